"""The metrics of many resamples of the rows at once.

A resample is a column of weights, which say how often each cluster was drawn. What each cluster adds to a metric's
counts is tallied once, in a sparse matrix, so that the counts of all resamples are one product. scikit-learn would take
a call for each resample. The tests hold these metrics equal to the trainer's, which are for one set of rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, eye_array

from rungway.trainer.runtime.model_spec import Scale
from rungway.trainer.runtime.outputs import Output, Targets

WEIGHTS_AT_ONCE = 5_000_000
"""This bounds the memory, whatever the number of rows."""
UNDEFINED_AUROC = 0.5
UNDEFINED_AUPRC = 0.0
"""These stand in where every label is on all of a resample's rows, or on none."""

Weights = NDArray[np.float64]
"""There is a row for each cluster of the data, and a column for each resample."""
Metrics = dict[str, NDArray[np.float64]]
"""Each metric has a value for each resample."""


def resampled_weights(clusters: int, resamples: int) -> Iterator[Weights]:
    """The seed is fixed, so two models that are scored on the same rows meet the same resamples, and can be paired."""
    rng = np.random.default_rng(0)
    at_once = max(1, WEIGHTS_AT_ONCE // clusters)
    for start in range(0, resamples, at_once):
        times_drawn = np.empty((min(at_once, resamples - start), clusters), dtype=np.int32)
        for resample, drawn in enumerate(rng.integers(clusters, size=times_drawn.shape)):
            times_drawn[resample] = np.bincount(drawn, minlength=clusters)
        yield np.ascontiguousarray(times_drawn.T, dtype=float)


class Tallies(ABC):
    """`cluster_of` numbers the cluster of each prediction."""

    def __init__(self, cluster_of: Any, clusters: int) -> None:
        self.scored = np.bincount(cluster_of, minlength=clusters).astype(float)

    @abstractmethod
    def metrics(self, weights: Weights, *, only_true_labels: bool) -> Metrics: ...

    def bounds(self, metric: str) -> tuple[float, float]:
        return 0, 1

    def leverage_by_rows(self) -> float:
        shares = self.scored / self.scored.sum()
        return float(shares @ shares)


def tallies_of(output: Output, truth: Targets, predicted: Targets, cluster_of: Any, clusters: int) -> Tallies:
    if output.scale:
        return ScoreTallies(output.scale, truth, predicted, cluster_of, clusters)
    return DecisionTallies(output, truth, predicted, cluster_of, clusters)


class DecisionTallies(Tallies):
    """What each cluster adds to accuracy and F1."""

    def __init__(self, output: Output, truth: Targets, predicted: Targets, cluster_of: Any, clusters: int) -> None:
        super().__init__(cluster_of, clusters)
        has_label = _sparse_indicators(output, truth)
        was_given = _sparse_indicators(output, predicted)
        is_right = abs(has_label - was_given).sum(axis=1) == 0
        sum_by_cluster = eye_array(clusters, format="csr")[cluster_of].T
        self.hits = (sum_by_cluster @ (has_label * was_given)).T
        self.true = (sum_by_cluster @ has_label).T
        self.true_and_given = (sum_by_cluster @ (has_label + was_given)).T
        self.right = np.bincount(cluster_of, is_right, minlength=clusters)

    def leverage_by_labels(self, labels: list[int] | None = None) -> float:
        """Each of the labels that the rows have gets an equal share, which its rows divide."""
        true = self.true if labels is None else self.true.tocsr()[labels]
        counts = true.sum(axis=1)
        shares = (1 / np.maximum(counts, 1)) @ true / max(np.count_nonzero(counts), 1)
        return float(shares @ shares)

    def metrics(self, weights: Weights, *, only_true_labels: bool) -> Metrics:
        hits = self.hits @ weights
        true_and_given = self.true_and_given @ weights
        f1_by_label = 2 * hits / np.maximum(true_and_given, 1)
        labels_present = ((self.true @ weights if only_true_labels else true_and_given) > 0).sum(axis=0)
        return {
            "accuracy": (self.right @ weights) / (self.scored @ weights),
            "macro_f1": f1_by_label.sum(axis=0) / np.maximum(labels_present, 1),
            "micro_f1": 2 * hits.sum(axis=0) / np.maximum(true_and_given.sum(axis=0), 1),
        }


class ScoreTallies(Tallies):
    """What each cluster adds to the metrics of scores. A correlation that a resample does not define counts as 0."""

    def __init__(self, scale: Scale, truth: Targets, predicted: Targets, cluster_of: Any, clusters: int) -> None:
        super().__init__(cluster_of, clusters)
        self.cluster_of = cluster_of
        self.sum_by_cluster = eye_array(clusters, format="csr")[cluster_of].T
        errors = abs(truth.astype(float) - predicted)
        self.errors = self.sum_by_cluster @ errors
        self.largest_error = max(scale.highest - scale.lowest, float(errors.max()))
        self.ranked = [self._by_value(values) for values in (truth, predicted)]
        grades = np.array([truth, predicted.round()], dtype=float) - scale.centre
        self.moments = (self.sum_by_cluster @ np.vstack([grades, grades**2, grades.prod(axis=0)]).T).T

    def bounds(self, metric: str) -> tuple[float, float]:
        return (0, self.largest_error) if metric == "mae" else (-1, 1)

    def metrics(self, weights: Weights, *, only_true_labels: bool) -> Metrics:
        rows = self.scored @ weights
        true, given, true_squared, given_squared, product = self.moments @ weights / rows
        by_chance = true_squared + given_squared - 2 * true * given
        # Ranks are taken row by row, and a cluster may have thousands of rows.
        at_once = max(1, WEIGHTS_AT_ONCE // len(self.cluster_of))
        parts = np.split(weights, range(at_once, weights.shape[1], at_once), axis=1)
        return {
            "mae": self.errors @ weights / rows,
            "spearman": np.concatenate(list(map(self._rank_correlations, parts))),
            "kappa": 2 * (product - true * given) / np.maximum(by_chance, 1e-9),
        }

    def _by_value(self, values: Any) -> tuple[Any, Any]:
        """Gives each row's place among the distinct values, and how many rows each cluster has of each value."""
        distinct, places = np.unique(values, return_inverse=True)
        return places, (self.sum_by_cluster @ eye_array(len(distinct), format="csr")[places]).T

    def _rank_correlations(self, weights: Weights) -> Any:
        ranks, spreads = [], []
        for places, tally in self.ranked:
            counts = tally @ weights
            from_the_middle = counts.cumsum(axis=0) - counts / 2 - counts.sum(axis=0) / 2
            ranks.append(from_the_middle[places])
            spreads.append(np.sqrt((counts * from_the_middle**2).sum(axis=0)))
        together = np.einsum("ij,ij,ij->j", weights[self.cluster_of], *ranks)
        return (together / np.maximum(spreads[0] * spreads[1], 1e-9)).clip(-1, 1)


class LabelRanking:
    """How the rows rank for one label.

    Both curves change only at the probability of a positive, which is a row that has the label. Those probabilities
    are the thresholds, from the highest down, and each row is tallied at the first threshold that it counts for.
    """

    def __init__(self, is_positive: Any, probabilities: Any, cluster_of: Any, clusters: int) -> None:
        descending = -probabilities
        thresholds = np.unique(descending[is_positive])
        first_reached = np.searchsorted(thresholds, descending, "left")
        first_exceeded = np.searchsorted(thresholds, descending, "right")

        def tally(threshold_of: Any, among: Any) -> Any:
            places = cluster_of[among], threshold_of[among]
            # The last place is for the rows that are under every threshold.
            return csr_array((np.ones(among.sum()), places), shape=(clusters, len(thresholds) + 1)).T

        self.positives = tally(first_reached, is_positive)
        self.negatives_reaching = tally(first_reached, ~is_positive)
        self.negatives_exceeding = tally(first_exceeded, ~is_positive)

    def areas(self, weights: Weights) -> tuple[Any, Any, Any]:
        """Gives each resample's AUROC and AUPRC, and whether it has the positives and negatives that define them."""
        positives = self.positives @ weights
        true_positives = positives.cumsum(axis=0)
        false_positives = (self.negatives_reaching @ weights).cumsum(axis=0)
        negatives_above = (self.negatives_exceeding @ weights).cumsum(axis=0)
        all_positives = true_positives[-1]
        pairs = all_positives * negatives_above[-1]

        # A negative above a positive is in both counts and a tie is in one, so a tie is half a misordered pair.
        twice_misordered = (positives * (negatives_above + false_positives)).sum(axis=0)
        auroc = 1 - twice_misordered / np.maximum(2 * pairs, 1)
        precisions = positives * true_positives / np.maximum(true_positives + false_positives, 1)
        auprc = precisions.sum(axis=0) / np.maximum(all_positives, 1)
        return auroc, auprc, pairs > 0


def ranking_metrics(rankings: list[LabelRanking], weights: Weights) -> Metrics:
    """Gives the means over the labels for which a resample defines them."""
    auroc_sum, auprc_sum, labels = np.zeros((3, weights.shape[1]))
    for ranking in rankings:
        auroc, auprc, is_defined = ranking.areas(weights)
        auroc_sum += auroc * is_defined
        auprc_sum += auprc * is_defined
        labels += is_defined
    return {
        "auroc": np.where(labels > 0, auroc_sum / np.maximum(labels, 1), UNDEFINED_AUROC),
        "auprc": np.where(labels > 0, auprc_sum / np.maximum(labels, 1), UNDEFINED_AUPRC),
    }


def _sparse_indicators(output: Output, targets: Targets) -> Any:
    if output.labels_compete:  # with many classes, the dense indicators would take longer than all the rest
        return eye_array(len(output.labels), format="csr")[targets]
    return csr_array(output.indicators(targets), dtype=float)
