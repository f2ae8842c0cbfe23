"""Scores with intervals, from one set of resampled rows shared by all rungs so that their differences are paired."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 2000
CELLS_AT_ONCE = 5_000_000
METRICS = ("accuracy", "macro_f1")

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Predictions:
    """Pooled over cells, so a row appears once for each cell that scored it."""

    rows: Integers
    truth: Integers
    predicted: Integers


@dataclass(frozen=True)
class Score:
    value: float
    resampled: NDArray[np.float64]

    @property
    def interval(self) -> list[float]:
        return [float(bound) for bound in np.percentile(self.resampled, [2.5, 97.5])]

    def __sub__(self, other: "Score") -> "Score":
        return Score(self.value - other.value, self.resampled - other.resampled)


def bootstrap(rungs: dict[str, Predictions], classes: int) -> dict[str, dict[str, Score]]:
    """Each metric of each rung. Rows are drawn with all their predictions: more seeds are not more data."""
    rows = np.unique(np.concatenate([each.rows for each in rungs.values()]))
    tallies = {rung: _tallies(each, rows, classes) for rung, each in rungs.items()}
    rng = np.random.default_rng(0)
    parts = {rung: [_metrics(np.ones((1, len(rows))), *tally)] for rung, tally in tallies.items()}
    at_once = max(1, CELLS_AT_ONCE // len(rows))
    for start in range(0, RESAMPLES, at_once):
        draws = rng.integers(len(rows), size=(min(at_once, RESAMPLES - start), len(rows)))
        weights = np.stack([np.bincount(draw, minlength=len(rows)) for draw in draws]).astype(float)
        for rung, tally in tallies.items():
            parts[rung].append(_metrics(weights, *tally))
    return {
        rung: {name: Score(float(row[0]), row[1:]) for name, row in zip(METRICS, np.hstack(each), strict=True)}
        for rung, each in parts.items()
    }


def _tallies(predictions: Predictions, rows: Integers, classes: int) -> tuple[Any, Any, Any]:
    """For each row and class: how often it was rightly predicted, was the truth, and was predicted."""
    from scipy.sparse import csr_array  # slow to import, and only a ladder gets here

    position = np.searchsorted(rows, predictions.rows)

    def tally(counts: Any, columns: Integers) -> Any:
        return csr_array((counts.astype(float), (position, columns)), shape=(len(rows), classes))

    ones, right = np.ones(len(position)), predictions.truth == predictions.predicted
    return tally(right, predictions.truth), tally(ones, predictions.truth), tally(ones, predictions.predicted)


def _metrics(weights: Any, right: Any, truth: Any, predicted: Any) -> Any:
    hits, support, guesses = weights @ right, weights @ truth, weights @ predicted
    seen = support + guesses
    f1 = 2 * hits / np.maximum(seen, 1)
    return np.stack([hits.sum(axis=1) / support.sum(axis=1), f1.sum(axis=1) / (seen > 0).sum(axis=1)])
