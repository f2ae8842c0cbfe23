"""Cutoffs that keep their promise on new rows, by the exact binomial bound."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betainc, betaincinv

from rungway.models.outcomes import by_cutoff
from rungway.wording import percent

RISK = 0.01
"""At 5%, the sampling noise of the new rows themselves would break more than one promise in ten."""
PRECISION_RISK = 0.001
"""A precision needs more room: the lowest of many cutoffs is taken, and the refitted model is surer than its folds."""
USEFUL_SHARE = 0.05
"""A precision that is reached by less than this share of the right answers says little of what more rows would do."""
NEARLY_ZERO = 1e-9
"""This stands in for a count of zero, for which the beta function is not defined."""


@dataclass(frozen=True)
class Cutoff:
    value: float
    """Rows with at least this score are given the answer."""
    shortfall: str | None = None
    """It says why nothing can be promised. The value then goes by the rows' own rate."""


def fewest_rows(error_rate: float, risk: float = RISK) -> int:
    """Counts the rows without an error that it takes to bound the rate."""
    return math.ceil(math.log(risk) / math.log1p(-error_rate))


def for_precision(scores: Any, right: Any, precision: float, rows: int, floor: float = 0) -> Cutoff:
    """Gives the lowest cutoff from `floor` on. `rows` counts the held-out rows that the scores are from."""
    allowed = max(np.unique(scores[scores >= floor]).size, 1)
    cutoffs, answers, hits = (from_the_highest[:allowed] for from_the_highest in by_cutoff(scores, right))
    cutoffs = np.maximum(cutoffs, floor)
    errors = answers - hits
    keeps_the_promise = _is_bounded(errors, answers, 1 - precision, PRECISION_RISK)
    if keeps_the_promise.any():
        return Cutoff(float(cutoffs[keeps_the_promise][-1]))

    is_useful = hits >= USEFUL_SHARE * right.sum()
    reaches_it = is_useful & (hits > precision * answers)
    if reaches_it.any():
        cutoff = cutoffs[reaches_it][-1]
        needed = math.ceil(_times_as_many_rows(errors[reaches_it], answers[reaches_it], precision) * rows)
        why = (
            f"that takes {fewest_rows(1 - precision, PRECISION_RISK):,} answers without an error, or more with some. "
            f"At this model's rate it needs about {needed:,} held-out rows, and there are {rows:,}."
        )
    else:
        precisions = hits / answers
        useful_precisions = np.where(is_useful, precisions, 0)
        best = np.flatnonzero(useful_precisions == useful_precisions.max())[-1]
        cutoff = cutoffs[best]
        why = (
            f"on the held-out rows the model reaches {percent(precisions[best])} at best. "
            "It needs more or better labels."
        )
    shortfall = f"A precision of {percent(precision)} cannot be promised: {why}"
    highest = _highest_promise(hits, errors)
    if highest:
        shortfall += f" These rows can promise {percent(highest)}."
    return Cutoff(float(cutoff), shortfall)


def for_fpr(negatives: Any, fpr: float) -> Cutoff:
    """`negatives` are the scores of the rows that lack the label."""
    count = len(negatives)
    tolerable_errors = np.flatnonzero(_is_bounded(np.arange(count), count, fpr))
    let_through = tolerable_errors.max(initial=0)
    cutoff = 0.5
    if count:
        highest_kept_out = np.sort(negatives.astype(float))[::-1][let_through]
        cutoff = float(np.nextafter(highest_kept_out, np.inf))
    if tolerable_errors.size:
        return Cutoff(cutoff)
    needs = f"that takes {fewest_rows(fpr):,} held-out rows without the label, and there are {count:,}"
    return Cutoff(cutoff, f"A false-positive rate of {percent(fpr)} cannot be promised: {needs}.")


def _highest_promise(hits: Any, errors: Any) -> float:
    """Gives the highest precision that any of the cutoffs could promise, rounded down to a whole percent."""
    lower_bounds = betaincinv(np.maximum(hits, NEARLY_ZERO), errors + 1, PRECISION_RISK)
    return float(math.floor(100 * lower_bounds.max()) / 100)


def _times_as_many_rows(errors: Any, answers: Any, precision: float) -> float:
    """Finds how many times the rows it would take, at the same rates, for one of the cutoffs to keep the promise."""
    for times in 1.05 ** np.arange(1, 300):
        if _is_bounded(times * errors, times * answers, 1 - precision, PRECISION_RISK).any():
            return float(times)
    return 1e6


def _is_bounded(errors: Any, rows: Any, rate: float, risk: float = RISK) -> Any:
    """Says whether so few errors would be as rare as `risk`, were the true rate as high as `rate`."""
    chance_of_so_few = betainc(np.maximum(rows - errors, NEARLY_ZERO), errors + 1, 1 - rate)
    return (errors < rows) & (chance_of_so_few <= risk)
