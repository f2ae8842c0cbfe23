"""Cutoffs that keep their promise on new rows. Every row counts, and the clusters are the independent things."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rungway.models.margins import Estimate
from rungway.wording import percent

RISK = 0.01
"""At 5%, the sampling noise of the new rows themselves would break more than one promise in ten."""
PRECISION_RISK = 0.001
"""A precision needs more room: the lowest of many cutoffs is taken, and the refitted model is surer than its folds."""
USEFUL_SHARE = 0.05
"""A precision that is reached by less than this share of the right answers says little of what more rows would do."""
LEAST_USEFUL_PRECISION = 0.5
MOST_USEFUL_FPR = 0.25
"""A weaker promise than these would cost answers and assure nobody, so it is not offered."""
MOST_CUTOFFS = 5000


@dataclass(frozen=True)
class Cutoff:
    value: float
    """Rows with at least this score are given the answer."""
    shortfall: str | None = None
    """It says why nothing can be promised. The value then goes by the rows' own rate."""


@dataclass(frozen=True)
class Answers:
    """The answers that a model could give. It gives those whose score reaches the cutoff.

    For a rule about a label, each row's answer is that label, and it is right if the row has it.
    """

    scores: Any
    is_right: Any
    clusters: Any

    def at(self, places: Any) -> "Answers":
        return Answers(self.scores[places], self.is_right[places], self.clusters[places])

    def error_rates(self, cutoffs: Any) -> Estimate:
        """Gives the share of wrong ones among the answers that each cutoff gives."""
        order, given = self._from_the_highest(cutoffs)
        is_wrong, clusters = ~self.is_right[order], self.clusters[order]
        errors, cases = _running_counts(is_wrong, clusters), _running_counts(np.ones_like(is_wrong), clusters)
        errors_before, cases_before = errors - is_wrong, cases - 1
        steps = (
            is_wrong,
            np.ones(len(order)),
            errors**2 - errors_before**2,
            errors * cases - errors_before * cases_before,
            cases**2 - cases_before**2,
        )
        return Estimate.of_sums(*(_totals(step)[given] for step in steps))

    def false_positive_rates(self, cutoffs: Any) -> Estimate:
        """Gives the share of all the wrong answers that each cutoff gives."""
        wrong = self.at(~self.is_right)
        order, given = wrong._from_the_highest(cutoffs)
        _, clusters, sizes = np.unique(wrong.clusters[order], return_inverse=True, return_counts=True)
        errors = _running_counts(np.ones(len(order), dtype=bool), clusters)
        errors_squared, products = _totals(2 * errors - 1)[given], _totals(sizes[clusters])[given]
        return Estimate.of_sums(given, np.float64(len(order)), errors_squared, products, float(sizes @ sizes))

    def hits(self, cutoffs: Any) -> Any:
        order, given = self._from_the_highest(cutoffs)
        return _totals(self.is_right[order])[given]

    def _from_the_highest(self, cutoffs: Any) -> tuple[Any, Any]:
        """Gives the answers' order, and how many of them each cutoff gives."""
        negated = -self.scores.astype(float)
        order = np.argsort(negated, kind="stable")
        return order, np.searchsorted(negated[order], -cutoffs, side="right")


def fewest_rows(error_rate: float, risk: float = RISK) -> int:
    """Counts the independent rows without an error that it takes to bound the rate."""
    return math.ceil(math.log(risk) / math.log1p(-error_rate))


def for_precision(scenarios: Sequence[Answers], precision: float, rows: int, floor: float = 0) -> Cutoff:
    """Gives the lowest cutoff from `floor` on that keeps the promise in each of the `scenarios`.

    The first of those has the held-out answers, which are from so many `rows`.
    """
    right_answers = int(scenarios[0].is_right.sum())
    clusters = len(np.unique(scenarios[0].clusters))
    # With many labels, nearly all the answers are far under any cutoff that could keep the promise.
    most_answers = min(math.ceil(2 * right_answers / precision) + 1, len(scenarios[0].scores))
    lowest_score = np.partition(scenarios[0].scores, -most_answers)[-most_answers]
    scenarios = [scenario.at(scenario.scores >= lowest_score) for scenario in scenarios]
    held_out = scenarios[0]
    cutoffs = _thinned(np.maximum(held_out.scores.astype(float), floor))
    estimates = [scenario.error_rates(cutoffs) for scenario in scenarios]
    lowest_precisions = 1 - _highest(estimates, PRECISION_RISK)
    keeps_the_promise = lowest_precisions >= precision
    if keeps_the_promise.any():
        return Cutoff(float(cutoffs[keeps_the_promise][0]))

    precisions = 1 - np.max([estimate.rate for estimate in estimates], axis=0)
    is_useful = held_out.hits(cutoffs) >= USEFUL_SHARE * right_answers
    reaches_it = is_useful & (precisions > precision)
    if reaches_it.any():
        cutoff = cutoffs[reaches_it][0]
        times = _times_as_many_rows(scenarios, cutoffs[reaches_it], precision)
        if clusters < rows:
            needs = f"{math.ceil(times * clusters):,} groups or unrelated texts, and there are {clusters:,}"
        else:
            needs = f"{math.ceil(times * rows):,} held-out rows, and there are {rows:,}"
        why = (
            f"that takes {fewest_rows(1 - precision, PRECISION_RISK):,} unrelated answers without an error, or more "
            f"with some. At this model's rate it needs about {needs}."
        )
    else:
        best = np.argmax(np.where(is_useful, precisions, -1))
        cutoff = cutoffs[best]
        why = (
            f"on the held-out rows the model reaches {percent(precisions[best])} at best. "
            "It needs more or better labels."
        )
    shortfall = f"A precision of {percent(precision)} cannot be promised: {why}"
    highest = math.floor(100 * lowest_precisions.max()) / 100
    if highest >= LEAST_USEFUL_PRECISION:
        shortfall += f" These rows can promise {percent(highest)}."
    return Cutoff(float(cutoff), shortfall)


def for_fpr(scenarios: Sequence[Answers], fpr: float) -> Cutoff:
    """Gives the lowest cutoff that keeps the promise in each of the `scenarios`. The first has the held-out answers."""
    is_negative = ~scenarios[0].is_right
    negatives = np.concatenate([scenario.scores[~scenario.is_right] for scenario in scenarios]).astype(float)
    cutoffs = np.nextafter(_thinned(negatives), np.inf) if len(negatives) else np.array([0.5])
    estimates = [scenario.false_positive_rates(cutoffs) for scenario in scenarios]
    highest_rates = _highest(estimates, RISK)
    keeps_the_promise = highest_rates <= fpr
    if keeps_the_promise.any():
        return Cutoff(float(cutoffs[keeps_the_promise][0]))

    rows = int(is_negative.sum())
    unrelated = math.floor(1 / estimates[0].leverage + 1e-6)
    there_are = (
        f"{rows:,}" if unrelated >= rows else f"{rows:,}, whose groups or copies make them weigh as {unrelated:,}"
    )
    shortfall = (
        f"A false-positive rate of {percent(fpr)} cannot be promised: that takes {fewest_rows(fpr):,} unrelated "
        f"held-out rows without the label, and there are {there_are}."
    )
    lowest = math.ceil(1000 * highest_rates.min()) / 1000
    if lowest <= MOST_USEFUL_FPR:
        shortfall += f" These rows can promise {percent(lowest)}."
    return Cutoff(float(cutoffs[-1]), shortfall)


def _highest(estimates: list[Estimate], risk: float) -> Any:
    return np.max([estimate.highest(risk) for estimate in estimates], axis=0)


def _thinned(scores: Any) -> Any:
    """Gives the distinct scores from the lowest up. Of very many, it keeps more where they are high."""
    distinct = np.unique(scores)
    if len(distinct) <= MOST_CUTOFFS:
        return distinct
    evenly, near_the_top = np.linspace(1, len(distinct), MOST_CUTOFFS), np.geomspace(1, len(distinct), MOST_CUTOFFS)
    return np.unique(distinct[-np.r_[evenly, near_the_top].round().astype(int)])


def _times_as_many_rows(scenarios: Sequence[Answers], cutoffs: Any, precision: float) -> float:
    """Finds how many times the rows it would take, at the same rates, for one of the cutoffs to keep the promise."""
    some_cutoffs = cutoffs[:: math.ceil(len(cutoffs) / 200)]
    estimates = [scenario.error_rates(some_cutoffs) for scenario in scenarios]
    for times in 1.05 ** np.arange(1, 300):
        with_more_rows = [estimate.with_more_rows(times) for estimate in estimates]
        if _highest(with_more_rows, PRECISION_RISK).min() <= 1 - precision:
            return float(times)
    return 1e6


def _running_counts(is_counted: Any, clusters: Any) -> Any:
    """Counts, for each place, the marked places of its own cluster up to and including it."""
    order = np.argsort(clusters, kind="stable")
    totals = _totals(is_counted[order])
    starts = np.searchsorted(clusters[order], clusters[order])
    counts = np.empty(len(order))
    counts[order] = totals[1:] - totals[starts]
    return counts


def _totals(steps: Any) -> Any:
    """The total of no step comes first."""
    return np.r_[0, np.cumsum(steps, dtype=float)]
