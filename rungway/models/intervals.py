"""Scores with intervals, from one set of resampled rows shared by all rungs so that their differences are paired."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 2000
CELLS_AT_ONCE = 5_000_000
METRICS = ("accuracy", "macro_f1", "micro_f1")
RANKING_METRICS = ("auroc", "auprc")

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Predictions:
    """Pooled over cells, so a row appears once for each cell that scored it."""

    rows: Integers
    truth: NDArray[Any]
    """The position of each row's label; or for multi-label data, a truth value for each label."""
    predicted: NDArray[Any]
    probabilities: NDArray[Any] | None = None
    """With these, the RANKING_METRICS are scored too, which takes longer."""
    positive: int | None = None
    """The one label that those are about. Without it they are means over the labels."""

    @classmethod
    def pooled(cls, cells: "list[Predictions]") -> "Predictions":
        probabilities = [cell.probabilities for cell in cells if cell.probabilities is not None]
        return cls(
            np.concatenate([cell.rows for cell in cells]),
            np.concatenate([cell.truth for cell in cells]),
            np.concatenate([cell.predicted for cell in cells]),
            np.concatenate(probabilities) if probabilities else None,
            cells[0].positive,
        )


@dataclass(frozen=True)
class Score:
    value: float
    resampled: NDArray[np.float64]
    rows: int
    least: float = 0

    @property
    def interval(self) -> list[float]:
        """Resampling cannot draw an error that the rows lack, so it is at least as wide as they could hide."""
        low, high = map(float, np.percentile(self.resampled, [2.5, 97.5]))
        if high - low < (unseen := 1 - 0.025 ** (1 / self.rows)):
            return [max(min(low, self.value - unseen), self.least), min(max(high, self.value + unseen), 1)]
        return [low, high]

    def __sub__(self, other: "Score") -> "Score":
        return Score(self.value - other.value, self.resampled - other.resampled, self.rows, least=-1)


def bootstrap(rungs: dict[str, Predictions], classes: int, resamples: int = RESAMPLES) -> dict[str, dict[str, Score]]:
    """Each metric of each rung. Rows are drawn with all their predictions: more seeds are not more data."""
    rows = np.unique(np.concatenate([each.rows for each in rungs.values()]))
    scorers = {rung: _scorer(each, rows, classes) for rung, each in rungs.items()}
    rng = np.random.default_rng(0)
    parts = {rung: [scorer(np.ones((1, len(rows))))] for rung, scorer in scorers.items()}
    at_once = max(1, CELLS_AT_ONCE // len(rows))
    for start in range(0, resamples, at_once):
        draws = rng.integers(len(rows), size=(min(at_once, resamples - start), len(rows)))
        weights = np.stack([np.bincount(draw, minlength=len(rows)) for draw in draws]).astype(float)
        for rung, scorer in scorers.items():
            parts[rung].append(scorer(weights))
    names = (*METRICS, *RANKING_METRICS)
    return {
        rung: {
            name: Score(float(row[0]), row[1:], len(rows)) for name, row in zip(names, np.hstack(each), strict=False)
        }
        for rung, each in parts.items()
    }


def _scorer(predictions: Predictions, rows: Integers, classes: int) -> Callable[[Any], Any]:
    """From weightings of the rows to a line of scores for each metric."""
    from rungway.models.ranking import ranking_metrics, ranking_tallies  # SciPy, as below

    tallies, truth, scores = _tallies(predictions, rows, classes), predictions.truth, predictions.probabilities
    if scores is None:
        return lambda weights: _metrics(weights, *tallies)
    position, positive = np.searchsorted(rows, predictions.rows), predictions.positive
    labels = [
        ranking_tallies(position, len(rows), truth == label if truth.ndim == 1 else truth[:, label], scores[:, label])
        for label in (range(classes) if positive is None else [positive])
    ]
    return lambda weights: np.vstack([_metrics(weights, *tallies), ranking_metrics(weights, labels)])


def _tallies(predictions: Predictions, rows: Integers, classes: int) -> tuple[Any, ...]:
    """For each row and class: how often it was rightly predicted, was the truth, and was predicted.

    Then for each row: how often it was wholly right, and was scored.
    """
    from scipy.sparse import csr_array, eye_array  # slow to import, and only a ladder gets here

    position, one_hot = np.searchsorted(rows, predictions.rows), eye_array(classes, format="csr")
    by_row = eye_array(len(rows), format="csr")[position].T
    truth, predicted = (
        one_hot[each] if each.ndim == 1 else csr_array(each, dtype=float)
        for each in (predictions.truth, predictions.predicted)
    )
    right = abs(truth - predicted).sum(axis=1) == 0
    return tuple(by_row @ each for each in (truth * predicted, truth, predicted, right * 1.0, np.ones(len(right))))


def _metrics(weights: Any, *tallies: Any) -> Any:
    hits, support, guesses, right, scored = (weights @ each for each in tallies)
    seen = support + guesses
    macro = (2 * hits / np.maximum(seen, 1)).sum(axis=1) / np.maximum((seen > 0).sum(axis=1), 1)
    return np.stack([right / scored, macro, 2 * hits.sum(axis=1) / np.maximum(seen.sum(axis=1), 1)])
