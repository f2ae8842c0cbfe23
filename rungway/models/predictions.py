"""A model's predictions for labelled rows, and their scores with 95% intervals, which resample whole clusters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from rungway.models.margins import ONE_SIDE, Estimate
from rungway.trainer.runtime.outputs import Matrix, Targets

if TYPE_CHECKING:
    from rungway.models.bootstrap import DecisionTallies, Tallies
    from rungway.trainer.task import Task

RESAMPLES = 1000
RANKING_METRICS = ("auroc", "auprc")
METRICS_BY_LABEL = ("macro_f1", *RANKING_METRICS)
"""These weigh each label alike, so a rare label's few rows decide much of them."""
FEW_ROWS = 200
"""A verdict says that a score on fewer clusters is thin evidence."""
MANY_UNTESTED = 0.1
"""If the rows lack this share of the labels, a mean over the labels says little."""

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Gain:
    """The difference between two scores on the same rows."""

    value: float
    resampled: NDArray[np.float64]
    leverage: float

    @property
    def standard_error(self) -> float:
        return float(self.resampled.std())

    @property
    def interval(self) -> list[float]:
        """Resampling cannot draw a difference that the rows lack, so we widen it to the one that they could hide."""
        low, high = map(float, np.percentile(self.resampled, [2.5, 97.5]))
        could_hide = 1 - ONE_SIDE**self.leverage
        if high - low >= could_hide:
            return [low, high]
        return [max(min(low, self.value - could_hide), -1), min(max(high, self.value + could_hide), 1)]

    @property
    def is_reliably_positive(self) -> bool:
        low, _ = self.interval
        return low > 0


@dataclass(frozen=True)
class Score:
    value: float
    resampled: NDArray[np.float64]
    clusters: int
    leverage: float
    """See `Estimate`."""
    untested_share: float = 0
    """The share of the labels that the score is a mean over on new rows, and that these rows lack."""
    bounds: tuple[float, float] = (0, 1)
    """The metric cannot leave these. Its interval is that of a rate, stretched between them."""

    @property
    def interval(self) -> list[float]:
        """An untested label could score anything."""
        least, most = self.bounds
        reach = most - least
        rate, variance = (self.value - least) / reach, float(self.resampled.var()) / reach**2
        low, high = Estimate(rate, variance, self.leverage).interval
        tested_share = 1 - self.untested_share
        return [least + reach * low * tested_share, least + reach * (high * tested_share + self.untested_share)]

    def __sub__(self, other: "Score") -> Gain:
        return Gain(self.value - other.value, self.resampled - other.resampled, 1 / self.clusters)


Scores = dict[str, Score]
"""The keys are metrics."""


@dataclass(frozen=True)
class Population:
    """The rows that a sample was split off. A small sample may have missed their large clusters and rare labels."""

    cluster_size: float
    """The size of the cluster that a row is in, on average."""

    @classmethod
    def of(cls, clusters: Integers) -> "Population":
        _, sizes = np.unique(clusters, return_counts=True)
        return cls(float(sizes @ sizes / sizes.sum()))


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
    clusters: Integers | None = None
    """The cluster of each prediction's row. Without them, each row is a cluster of its own."""
    population: Population | None = None
    """Without one, the rows stand for texts and labels like their own, as a user's own test file does."""
    is_a_part: bool = False
    """A part, such as one group, may lack a label by its nature. Its macro F1 is over the labels that it has."""

    @classmethod
    def pooled(cls, cells: Sequence["Predictions"]) -> "Predictions":
        probabilities = [cell.probabilities for cell in cells if cell.probabilities is not None]
        clusters = [cell.clusters for cell in cells if cell.clusters is not None]
        return replace(
            cells[0],
            clusters=np.concatenate(clusters) if clusters else None,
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
            clusters=None if self.clusters is None else self.clusters[places],
        )

    def in_clusters(self, of_all_rows: Integers, *, is_a_sample: bool) -> "Predictions":
        """Takes the cluster of every row in the data. A sample was split off those, and stands for them all."""
        population = Population.of(of_all_rows) if is_a_sample else None
        return replace(self, clusters=of_all_rows[self.rows], population=population)

    def on_rows(self, rows: Integers) -> "Predictions":
        return self.at(np.isin(self.rows, rows))

    @property
    def cluster_numbers(self) -> Integers:
        """Numbers each prediction's cluster, from 0."""
        _, numbers = np.unique(self.rows if self.clusters is None else self.clusters, return_inverse=True)
        return numbers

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

    def against(self, other: "Predictions", metric: str, resamples: int = RESAMPLES) -> Gain:
        """Gives the gain over another model's predictions for the same rows."""
        if not np.array_equal(np.unique(self.rows), np.unique(other.rows)):
            raise ValueError("Predictions for different rows cannot be paired.")
        return self.score(metric, resamples) - other.score(metric, resamples)

    def _bootstrap(self, resamples: int) -> Scores:
        from rungway.models import bootstrap  # SciPy, which a command's run never needs

        cluster_of = self.cluster_numbers
        clusters = int(cluster_of.max()) + 1
        tallies = bootstrap.tallies_of(self.task, self.truth, self.predicted, cluster_of, clusters)
        rankings = []
        if self.probabilities is not None and self.task.has_classes:
            has_label, labels = self.task.indicators(self.truth), self.task.labels
            ranked_places = range(len(labels)) if self.positive is None else [labels.index(self.positive)]
            for place in ranked_places:
                rankings.append(
                    bootstrap.LabelRanking(has_label[:, place], self.probabilities[:, place], cluster_of, clusters)
                )

        def metrics_of(weights: bootstrap.Weights) -> bootstrap.Metrics:
            metrics = tallies.metrics(weights, only_true_labels=self.is_a_part)
            if rankings:
                metrics |= bootstrap.ranking_metrics(rankings, weights)
            return metrics

        as_they_are = metrics_of(np.ones((clusters, 1)))
        batches = [as_they_are, *map(metrics_of, bootstrap.resampled_weights(clusters, resamples))]
        scores = {}
        for metric in as_they_are:
            values = np.concatenate([batch[metric] for batch in batches])
            leverage, untested_share = self._leverage(metric, tallies), self._untested_share(metric, tallies)
            scores[metric] = Score(
                float(values[0]), values[1:], clusters, leverage, untested_share, tallies.bounds(metric)
            )
        return scores

    def _leverage(self, metric: str, tallies: "Tallies") -> float:
        by_rows = leverage = tallies.leverage_by_rows()
        if metric in METRICS_BY_LABEL:
            is_about_one = metric in RANKING_METRICS and self.positive is not None
            labels = [self.task.labels.index(str(self.positive))] if is_about_one else None
            leverage = cast("DecisionTallies", tallies).leverage_by_labels(labels)
        leverage = max(leverage, by_rows)
        if self.population is None:
            return leverage
        own_cluster_size = by_rows * len(np.unique(self.rows))
        return min(leverage * max(self.population.cluster_size / own_cluster_size, 1), 1)

    def _untested_share(self, metric: str, tallies: "Tallies") -> float:
        is_mean_over_labels = metric == "macro_f1" or (metric in RANKING_METRICS and self.positive is None)
        if self.population is None or not is_mean_over_labels:
            return 0
        decisions = cast("DecisionTallies", tallies)
        counted = decisions.true_and_given if metric == "macro_f1" else decisions.true
        return float((counted.sum(axis=1) == 0).mean())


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
