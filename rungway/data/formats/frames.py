"""pandas' DataFrames, and whatever else has a `to_pandas`."""

from collections.abc import Sequence
from types import NoneType
from typing import Any

import numpy as np
import pandas as pd

from rungway.data.limits import MAX_FIELD_CHARACTERS, check_columns, check_field
from rungway.data.table import Table, class_name


def frame_as_table(frame: Any, source: str) -> Table:
    """Rows are counted from 1, whatever the index."""
    return _table(source, *_columns_of(frame))


def frame_as_typed_table(frame: Any, source: str) -> Table:
    """Gives each column one type, as a Parquet file would: beside 2.5, the label 1 becomes 1.0."""
    names, columns = _columns_of(frame)
    check_columns(source, len(names))
    for position, cells in enumerate(columns):
        if not _has_one_plain_type(cells):
            from rungway.data.formats.parquet import as_stored  # This imports pyarrow.

            columns[position] = as_stored(cells)
    table = _table(source, names, columns)
    table.require_distinct_names()
    for cells in columns:
        for index, cell in enumerate(cells):
            if isinstance(cell, str) and len(cell) > MAX_FIELD_CHARACTERS:
                check_field(table.where(index), len(cell))
    return table


def _table(source: str, names: list[str], columns: list[list[object]]) -> Table:
    rows = [list(cells) for cells in zip(*columns, strict=True)]
    return Table(source, names, rows, list(range(1, len(rows) + 1)), unit="row")


def _columns_of(frame: Any) -> tuple[list[str], list[list[object]]]:
    """Gives the names of the columns, and their cells as plain Python values."""
    features = getattr(frame, "features", None)
    if not isinstance(frame, pd.DataFrame):
        frame = frame.to_pandas()
    columns = [[_python_value(cell) for cell in column.astype(object).tolist()] for _, column in frame.items()]
    if isinstance(features, dict):  # A Hugging Face dataset stores a class as its position.
        for position, feature in enumerate(features.values()):
            item_feature = getattr(feature, "feature", feature)
            class_names = dict(enumerate(getattr(item_feature, "names", ())))
            if class_names:
                columns[position] = [class_name(cell, class_names) for cell in columns[position]]
    return [str(name) for name in frame.columns], columns


def _python_value(value: Any) -> object:
    if type(value) is str:
        return value
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple | np.ndarray):
        return [_python_value(item) for item in value]
    if pd.isna(value) is True:
        return None
    return value.item() if isinstance(value, np.generic) else value


def _has_one_plain_type(cells: Sequence[Any]) -> bool:
    types = set(map(type, cells)) - {NoneType}
    if types == {list}:
        return _has_one_plain_type([item for cell in cells if cell for item in cell])
    return len(types) <= 1 and types <= {str, int, float, bool}
