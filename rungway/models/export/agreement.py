"""Checks an export against the model that it came from."""

import random
import time
from collections.abc import Callable
from pathlib import Path
from statistics import mean, median
from typing import Any

from rungway.data.new_rows import load_texts
from rungway.data.settings import DataSettings
from rungway.data.text_finder import TextFinder
from rungway.errors import ConfigError
from rungway.models.rows import RowsOfModel
from rungway.trainer.inference import SavedModel
from rungway.trainer.runtime.inputs import Text
from rungway.wording import short

MOST_ROWS = 5000


def texts_to_check(saved: SavedModel, data: DataSettings, rows_of_model: RowsOfModel) -> list[Text]:
    """Those of `data.train`, or else the rows that its run held out."""
    texts: list[Text]
    if data.train:
        texts = load_texts(data, TextFinder(saved.spec.inputs, data.text_columns, data.pair_column))
    elif rows := rows_of_model(saved.folder):
        texts = [row.input for row in rows.unseen]
    else:
        lost = f"{short(saved.folder)} is no longer in its run, so there are no held-out rows to check an export on"
        raise ConfigError(f"{lost}. Name a file of texts with --data. It needs no labels.")
    return random.Random(0).sample(texts, min(len(texts), MOST_ROWS))


def compare(
    expected: list[dict[str, Any]], answer: Callable[[Text], dict[str, Any]], texts: list[Text], tolerance: float
) -> dict[str, Any]:
    """Two answers agree if they predict and abstain alike, and their confidences are within `tolerance`."""
    seconds, agrees, gaps = [], [], []
    for text, theirs in zip(texts, expected, strict=True):
        started, ours = time.perf_counter(), answer(text)
        seconds.append(time.perf_counter() - started)
        gaps.append(abs(ours["confidence"] - theirs["confidence"]))
        agrees.append(gaps[-1] <= tolerance and ours | {"confidence": 0} == theirs | {"confidence": 0})
    timing = {"latency_ms": 1000 * median(seconds)}
    return {"agreement": sum(agrees) / len(texts), "rows": len(texts), "confidence_gap": mean(gaps), **timing}


def size_mb(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
