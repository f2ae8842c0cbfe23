"""A model's predictions for labelled rows, and their scores with 95% bootstrap intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rungway.trainer.runtime.outputs import Matrix, Targets

if TYPE_CHECKING:
    from rungway.trainer.task import Task

RESAMPLES = 2000
RANKING_METRICS = ("auroc", "auprc")
FEW_ROWS = 200
"""A verdict says that a score on fewer rows is thin evidence."""

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Score:
    """Of two scores on the same rows, the difference is a score too, with a paired interval."""

    value: float
    resampled: NDArray[np.float64]
    rows: int
    lowest_possible: float = 0

    @property
    def interval(self) -> list[float]:
        """Resampling cannot draw an error that the rows lack, so we widen it to the error rate that they could hide."""
        low, high = map(float, np.percentile(self.resampled, [2.5, 97.5]))
        could_hide = 1 - 0.025 ** (1 / self.rows)
        if high - low >= could_hide:
            return [low, high]
        low = min(low, self.value - could_hide)
        high = max(high, self.value + could_hide)
        return [max(low, self.lowest_possible), min(high, 1)]

    @property
    def is_reliably_positive(self) -> bool:
        low, _ = self.interval
        return low > 0

    def __sub__(self, other: "Score") -> "Score":
        return Score(self.value - other.value, self.resampled - other.resampled, self.rows, lowest_possible=-1)


Scores = dict[str, Score]
"""The keys are metrics."""


@dataclass(frozen=True, eq=False)
class Predictions:
    task: "Task"
    rows: Integers
    """Each prediction is for one of these. A row's predictions are resampled together, as seeds are not more data."""
    truth: Targets
    predicted: Targets
    probabilities: Matrix | None = None
    """With these, the RANKING_METRICS are scored too, which takes longer."""
    positive: str | None = None
    """The RANKING_METRICS are about this one label. Without it they are means over the labels."""

    @classmethod
    def pooled(cls, cells: Sequence["Predictions"]) -> "Predictions":
        probabilities = [cell.probabilities for cell in cells if cell.probabilities is not None]
        return replace(
            cells[0],
            rows=np.concatenate([cell.rows for cell in cells]),
            truth=np.concatenate([cell.truth for cell in cells]),
            predicted=np.concatenate([cell.predicted for cell in cells]),
            probabilities=np.concatenate(probabilities) if probabilities else None,
        )

    def at(self, places: Any) -> "Predictions":
        """Takes the places of some predictions, or a slice."""
        return replace(
            self,
            rows=self.rows[places],
            truth=self.truth[places],
            predicted=self.predicted[places],
            probabilities=None if self.probabilities is None else self.probabilities[places],
        )

    def always(self, label: str) -> "Predictions":
        """Gives the predictions of a model that has this one answer for every row."""
        answer = self.task.encode([self.task.only(label)])
        unranked = None if self.probabilities is None else np.zeros_like(self.probabilities)
        return replace(self, predicted=np.repeat(answer, len(self.rows), axis=0), probabilities=unranked)

    def among(self, labels: list[str]) -> "Predictions":
        """Restates the predictions for a list of labels that includes their own."""
        if labels == self.task.labels:
            return self
        task = replace(self.task, labels=labels)
        return replace(
            self,
            task=task,
            truth=task.encode(self.task.names(self.truth)),
            predicted=task.encode(self.task.names(self.predicted)),
            probabilities=None if self.probabilities is None else widened(self.probabilities, self.task.labels, labels),
        )

    def scores(self, resamples: int = RESAMPLES) -> Scores:
        """Gives the task's metrics, and with probabilities the RANKING_METRICS too."""
        reported = (*self.task.metrics, *RANKING_METRICS)
        return {metric: score for metric, score in self._bootstrap(resamples).items() if metric in reported}

    def score(self, metric: str, resamples: int = RESAMPLES) -> Score:
        return self._bootstrap(resamples)[metric]

    def value(self, metric: str) -> float:
        """Gives the score without its interval, which is much faster."""
        return self.score(metric, resamples=0).value

    def against(self, other: "Predictions", metric: str, resamples: int = RESAMPLES) -> Score:
        """Gives the gain over another model's predictions for the same rows."""
        if not np.array_equal(np.unique(self.rows), np.unique(other.rows)):
            raise ValueError("Predictions for different rows cannot be paired.")
        return self.score(metric, resamples) - other.score(metric, resamples)

    def _bootstrap(self, resamples: int) -> Scores:
        from rungway.models import bootstrap  # SciPy, which a command's run never needs

        distinct_rows, row_of = np.unique(self.rows, return_inverse=True)
        rows = len(distinct_rows)
        decisions = bootstrap.DecisionTallies(self.task, self.truth, self.predicted, row_of, rows)
        rankings = []
        if self.probabilities is not None:
            has_label, labels = self.task.indicators(self.truth), self.task.labels
            ranked_places = range(len(labels)) if self.positive is None else [labels.index(self.positive)]
            for place in ranked_places:
                rankings.append(bootstrap.LabelRanking(has_label[:, place], self.probabilities[:, place], row_of, rows))

        def metrics_of(weights: bootstrap.Weights) -> bootstrap.Metrics:
            metrics = decisions.metrics(weights)
            if rankings:
                metrics |= bootstrap.ranking_metrics(rankings, weights)
            return metrics

        as_they_are = metrics_of(np.ones((rows, 1)))
        batches = [as_they_are, *map(metrics_of, bootstrap.resampled_weights(rows, resamples))]
        scores = {}
        for metric in as_they_are:
            values = np.concatenate([batch[metric] for batch in batches])
            scores[metric] = Score(float(values[0]), values[1:], rows)
        return scores


def widened(probabilities: Matrix, labels: list[str], all_labels: list[str]) -> Matrix:
    """Gives a column for each of `all_labels`, which is zero for those that the model lacks."""
    place_of = {label: place for place, label in enumerate(all_labels)}
    wide = np.zeros((len(probabilities), len(all_labels)), dtype=probabilities.dtype)
    wide[:, [place_of[label] for label in labels]] = probabilities
    return wide


def with_intervals(scores: Scores) -> dict[str, Any]:
    """Gives the `metrics` and `intervals` of a JSON document."""
    return {
        "metrics": {metric: score.value for metric, score in scores.items()},
        "intervals": {metric: score.interval for metric, score in scores.items()},
    }
