"""scikit-learn's `X` and `y`, as the table and the labels that a ladder reads."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.utils.multiclass import check_classification_targets, is_multilabel, type_of_target
from sklearn.utils.validation import check_array, column_or_1d

from rungway.api import is_frame
from rungway.data.formats.frames import frame_as_table
from rungway.data.labels import label_name
from rungway.trainer.runtime.inputs import without_half_characters

ONLY_COLUMN = "text"
"""What a plain list of texts is called, in the table and in the model."""
EMPTY_LABEL = "(empty)"
NOT_VECTORS = "Ladder takes texts, and X holds only numbers. It makes its own vectors, so leave any vectoriser out."


def as_table(X: Any) -> pd.DataFrame:
    if isinstance(X, str):
        raise TypeError("pass a list of texts, and not one text")
    if issparse(X):
        raise TypeError(NOT_VECTORS)
    # Left to itself, pandas would keep the texts in Arrow, which refuses half of an emoji.
    if isinstance(X, pd.DataFrame):
        table = pd.DataFrame(X)
    elif isinstance(X, dict):
        table = pd.DataFrame(X, dtype=object)
    elif is_frame(X):
        read = frame_as_table(X, "X")
        table = pd.DataFrame(read.rows, columns=read.columns, dtype=object)
    elif hasattr(X, "to_pandas"):
        table = pd.DataFrame(X.to_pandas())
    else:
        table = pd.DataFrame(list(X), dtype=object)
    table = table.reset_index(drop=True).rename(columns=str)
    table = table.apply(_storable)
    if list(table.columns) == ["0"]:
        return table.set_axis([ONLY_COLUMN], axis=1)
    return table


def _storable(column: "pd.Series[Any]") -> "pd.Series[Any]":
    if column.dtype != object:
        return column
    cells = [without_half_characters(cell) if isinstance(cell, str) else cell for cell in column]
    return pd.Series(cells, dtype=object)


def column_name(column: str | int, table: pd.DataFrame) -> str:
    """Gives the name that a column of `X` has in its table."""
    if column == 0 and list(table.columns) == [ONLY_COLUMN]:
        return ONLY_COLUMN
    return str(column)


def has_column_names(X: Any) -> bool:
    """A series has at most a name for itself, which says nothing of the column that it stands for."""
    is_records = isinstance(X, list) and len(X) > 0 and isinstance(X[0], dict)
    return is_frame(X) or isinstance(X, dict) or is_records


def refuse_vectors(table: pd.DataFrame) -> None:
    if len(table.columns) > 0 and all(map(pd.api.types.is_numeric_dtype, table.infer_objects().dtypes)):
        raise ValueError(NOT_VECTORS)


@dataclass(frozen=True)
class Labels:
    """`y`, and the texts that stand for its classes in a model."""

    classes: NDArray[Any]
    names: list[str | None]
    """The model's label for each class. Of classes that differ only in padding, all but the most common have None."""
    of_rows: list[Any]
    are_several: bool

    @classmethod
    def of(cls, y: Any) -> Self:
        y = _as_plain_values(y)
        with warnings.catch_warnings():
            # With few rows a class, scikit-learn wrongly suspects that the task is a regression.
            warnings.filterwarnings("ignore", "The number of unique classes")
            if type_of_target(y) == "continuous":
                raise ValueError("Unknown label type: continuous. To predict such numbers, set scores=True.")
            check_classification_targets(y)
        if is_multilabel(y):
            return cls._of_flags(y)
        classes, positions, counts = np.unique(column_or_1d(y, warn=True), return_inverse=True, return_counts=True)
        labels = [_label_for(own_class) for own_class in classes]
        names: list[str | None] = [None] * len(classes)
        commonest = {labels[position]: position for position in np.argsort(counts, kind="stable")}
        for label, position in commonest.items():
            names[position] = label
        return cls(classes, names, [labels[position] for position in positions], are_several=False)

    @classmethod
    def of_scores(cls, y: Any) -> Self:
        scores = check_array(column_or_1d(_as_plain_values(y), warn=True), ensure_2d=False, dtype=float, input_name="y")
        return cls(np.empty(0), [], list(map(repr, scores.tolist())), are_several=False)

    @classmethod
    def _of_flags(cls, y: Any) -> Self:
        flags = np.asarray(y) > 0
        classes = np.arange(flags.shape[1])
        labels = [_label_for(column) for column in getattr(y, "columns", classes)]
        if len(set(labels)) < len(labels):
            raise ValueError(f"Two columns of y have the same name, apart from spaces: {labels}.")
        of_rows = [[labels[position] for position in np.flatnonzero(row)] for row in flags]
        return cls(classes, list(labels), of_rows, are_several=True)

    def name_of(self, label: Any) -> str:
        """Takes one of `classes`, or a column's name. Anything else is left for the settings to refuse."""
        classes = self.classes.tolist()
        if label not in classes:
            return str(label)
        position = classes.index(label)
        return self.names[position] or _label_for(classes[position])

    def are_given_away_by(self, cells: Sequence[Any], *, in_other_words: bool) -> bool:
        """Tells whether a column of `X` holds the labels, or with `in_other_words` any code for them."""
        values = [label_name(str(cell)) for cell in cells]
        if not in_other_words:
            return values == self.of_rows
        if self.are_several:
            return any(_match_one_to_one(values, [name in row for row in self.of_rows]) for name in self.names)
        return _match_one_to_one(values, self.of_rows)


def _as_plain_values(y: Any) -> Any:
    """scikit-learn would turn pandas' nullable integers and booleans into floats, and 1 into "1.0"."""
    if y is None:
        raise ValueError("Ladder requires y to be passed, but the target y is None.")
    if issparse(y):
        y = y.toarray()
    elif hasattr(y, "to_pandas"):
        y = y.to_pandas()
    elif not isinstance(y, pd.Series | pd.DataFrame | np.ndarray):
        y = list(y) if hasattr(y, "__iter__") else np.asarray(y)
    cells = np.asarray(y, dtype=object)
    if any(isinstance(cell, list | tuple | set | np.ndarray) for cell in cells.flat):
        raise ValueError("For several labels, y needs a 0/1 column for each. MultiLabelBinarizer makes those of lists.")
    if pd.isna(cells).any():
        raise ValueError("y must have a label for each row, or a 0 or a 1 for each row and label.")
    return y.astype(object).infer_objects() if isinstance(y, pd.Series | pd.DataFrame) else y


def _label_for(own_class: object) -> str:
    return label_name(str(own_class)) or EMPTY_LABEL


def _match_one_to_one(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return 1 < len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))
