"""The ladder as a scikit-learn classifier."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from rungway.api import Classifier, StrPath, run
from rungway.data.labels import trimmed

PROJECTS_OWN_DATA = (
    "validation",
    "test",
    "split_column",
    "group_column",
    "label_separator",
    "extends",
    "unknown_label",
)
"""What rungway.yaml says of the project's own file, and not of the rows that `fit` is given."""


class Ladder(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Each `fit` is a run of the project, and the estimator then predicts with the model that it ships.

    `X` holds texts, or is a table. Of a table, the `text_column`s are joined; by default, all but the `pair_column`.
    `y` holds a label for each row, or for multi-label data a 0/1 column for each label.
    """

    def __init__(
        self,
        *,
        rungs: Sequence[str] | None = None,
        model: StrPath | Sequence[StrPath] | None = None,
        text_column: str | int | Sequence[str | int] | None = None,
        pair_column: str | int | None = None,
        provider: str | None = None,
        gpus: int | None = None,
        cap_usd: float | None = None,
        project: StrPath | None = None,
        config: StrPath | None = None,
        yes: bool = False,
        max_latency_ms: float | None = None,
    ) -> None:
        self.rungs, self.model, self.text_column, self.pair_column = rungs, model, text_column, pair_column
        self.provider, self.gpus, self.cap_usd = provider, gpus, cap_usd
        self.project, self.config, self.yes, self.max_latency_ms = project, config, yes, max_latency_ms

    def fit(self, X: Any, y: Any) -> Self:
        table = _as_table(X)
        check_consistent_length(table, y)
        if not hasattr(y, "toarray") and pd.DataFrame(y).isna().any(axis=None):
            raise ValueError("y must have a label for each row, or a 0 or a 1 for each row and label.")
        check_classification_targets(y)
        self.multi_label_ = bool(is_multilabel(y))
        if self.multi_label_:
            flags = np.asarray(y.toarray() if hasattr(y, "toarray") else y) > 0
            self.classes_ = np.arange(flags.shape[1])
            self._names = _names_for(getattr(y, "columns", self.classes_))
            labels: list[Any] = [[self._names[at] for at in np.flatnonzero(row)] for row in flags]
        else:
            self.classes_, positions = np.unique(column_or_1d(y, warn=True), return_inverse=True)
            self._names = _names_for(self.classes_)
            labels = [self._names[at] for at in positions]
        pair = None if self.pair_column is None else str(self.pair_column)
        chosen = [name for name in table.columns if name != pair] if self.text_column is None else self.text_column
        texts = list(map(str, [chosen] if isinstance(chosen, str | int) else chosen))
        answers = [] if self.multi_label_ else list(map(str, np.ravel(y)))
        if copied := [name for name in texts if name in table and list(map(str, table[name])) == answers]:
            raise ValueError(f"The column {copied[0]!r} of X is y itself. Drop it, or set text_column.")
        label = next(name for n in range(len(table.columns) + 1) if (name := "label" + "_" * n) not in table.columns)
        columns: dict[str, Any] = {"text_column": texts, "pair_column": pair or "", "label_column": label}
        columns |= dict.fromkeys(PROJECTS_OWN_DATA, "")
        self.result_ = run(
            table.assign(**{label: labels}), multi_label=self.multi_label_, **self.get_params() | columns
        )
        [enough] = (each for each in self.result_["rungs"] if each["rung"] == self.result_["recommended"])
        self.model_dir_ = (self.result_["ship"] or enough)["model_dir"]
        self._columns = list(table.columns)
        self.__dict__.pop("_classifier", None)
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Has a column for each of `classes_`."""
        check_is_fitted(self)
        rows = self._classifier.probabilities(self._as_fitted(X))
        found = np.array([[row.get(name, 0.0) for name in self._names] for row in rows]).reshape(-1, len(self._names))
        return found if self.multi_label_ else found / found.sum(axis=1, keepdims=True)  # to 64 bits, as metrics ask

    def predict(self, X: Any) -> NDArray[Any]:
        check_is_fitted(self)
        answers = self._classifier.predict(self._as_fitted(X))
        if self.multi_label_:
            return np.array([[name in own for name in self._names] for own in answers], int).reshape(
                -1, len(self._names)
            )
        return np.asarray(self.classes_[list(map(self._names.index, answers))])

    def _as_fitted(self, X: Any) -> pd.DataFrame:
        """Columns that have no names of their own go by their order."""
        table = _as_table(X)
        unnamed = not isinstance(X, pd.DataFrame) and len(table.columns) == len(self._columns)
        return table.set_axis(self._columns, axis=1) if unnamed else table

    @cached_property
    def _classifier(self) -> Classifier:
        return Classifier(self.model_dir_)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle names the model's folder, and does not hold the model."""
        return {name: value for name, value in super().__getstate__().items() if name != "_classifier"}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = tags.classifier_tags.multi_label = True
        return tags


def _names_for(classes: Any) -> list[str]:
    """What the run calls them: their own names, unless one is empty or two would read alike."""
    names = [trimmed(str(name)) for name in classes]
    return names if len(set(names) - {""}) == len(names) else list(map(str, range(len(names))))


def _as_table(X: Any) -> pd.DataFrame:
    if isinstance(X, str):
        raise TypeError("pass a list of texts, and not one text")
    if not isinstance(X, pd.DataFrame):
        X = X.to_pandas() if hasattr(X, "to_pandas") else list(X)
    table = pd.DataFrame(X).reset_index(drop=True).rename(columns=str)
    return table.set_axis(["text"], axis=1) if list(table.columns) == ["0"] else table
