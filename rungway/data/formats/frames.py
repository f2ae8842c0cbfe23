"""pandas' DataFrames, and whatever else has a `to_pandas`."""

from typing import Any

import numpy as np
import pandas as pd

from rungway.data.table import Table, class_name


def frame_as_table(frame: Any, source: str) -> Table:
    """Rows are counted from 1, whatever the index."""
    features, frame = getattr(frame, "features", None), frame if isinstance(frame, pd.DataFrame) else frame.to_pandas()
    columns = [list(map(_cell, frame.iloc[:, at].astype(object))) for at in range(frame.shape[1])]
    for at, feature in enumerate(features.values() if isinstance(features, dict) else ()):  # a Hugging Face dataset
        if names := dict(enumerate(getattr(getattr(feature, "feature", feature), "names", ()))):
            columns[at] = [class_name(cell, names) for cell in columns[at]]
    rows = list(map(list, zip(*columns, strict=True)))
    return Table(source, list(map(str, frame.columns)), rows, list(range(1, len(rows) + 1)), unit="row")


def _cell(value: Any) -> object:
    if isinstance(value, list | tuple | set | frozenset | np.ndarray):
        return [_cell(item) for item in (sorted(value, key=str) if isinstance(value, set | frozenset) else value)]
    return None if pd.isna(value) is True else value.item() if isinstance(value, np.generic) else value
