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


@dataclass(frozen=True)
class Cutoff:
    value: float
    """Rows with at least this score are given the answer."""
    shortfall: str | None = None
    """Why nothing is promised. The value then goes by the rows' own rate."""


def fewest_rows(error_rate: float, risk: float = RISK) -> int:
    """So many rows without an error bound the rate."""
    return math.ceil(math.log(risk) / math.log1p(-error_rate))


def for_precision(scores: Any, right: Any, precision: float, rows: int, floor: float = 0) -> Cutoff:
    """The lowest one from `floor` on. `rows` counts the held-out rows that the scores are from."""
    values, said, hits = (each[: np.unique(scores[scores >= floor]).size or 1] for each in by_cutoff(scores, right))
    if (kept := _bounded(said - hits, said, 1 - precision, PRECISION_RISK)).any():
        return Cutoff(max(float(values[kept][-1]), floor))
    cause = f"A precision of {percent(precision)} cannot be promised"
    useful = hits >= USEFUL_SHARE * right.sum()
    most = math.floor(100 * betaincinv(np.maximum(hits, 1e-9), said - hits + 1, PRECISION_RISK).max()) / 100
    instead = f" These rows can promise {percent(most)}." if most else ""
    if not (reached := useful & (hits > precision * said)).any():
        best = len(values) - 1 - int((hits / said * useful)[::-1].argmax())
        at_best = f"on the held-out rows the model reaches {percent(hits[best] / said[best])} at best"
        return Cutoff(max(float(values[best]), floor), f"{cause}: {at_best}. It needs more or better labels.{instead}")
    times = next(
        (times for times in 1.05 ** np.arange(1, 300) if _would_do(times, said, hits, reached, precision)), 1e6
    )
    fewest = fewest_rows(1 - precision, PRECISION_RISK)
    needs = (
        f"that takes {fewest:,} answers without an error, or more with some. At this model's "
        f"rate it needs about {math.ceil(times * rows):,} held-out rows, and there are {rows:,}"
    )
    return Cutoff(max(float(values[reached][-1]), floor), f"{cause}: {needs}.{instead}")


def for_fpr(negatives: Any, fpr: float) -> Cutoff:
    """`negatives` are the scores of the rows that lack the label."""
    count, highest = len(negatives), np.sort(negatives.astype(float))[::-1]
    passing = int(_bounded(np.arange(count), count, fpr).sum())
    value = float(np.nextafter(highest[max(passing - 1, 0)], 2)) if count else 0.5
    needs = f"that takes {fewest_rows(fpr):,} held-out rows without the label, and there are {count:,}"
    return Cutoff(value, None if passing else f"A false-positive rate of {percent(fpr)} cannot be promised: {needs}.")


def _would_do(times: float, said: Any, hits: Any, among: Any, precision: float) -> bool:
    return bool(_bounded(times * (said - hits)[among], times * said[among], 1 - precision, PRECISION_RISK).any())


def _bounded(errors: Any, rows: Any, rate: float, risk: float = RISK) -> Any:
    """Whether so few errors would be as rare as `risk`, were the true rate as high as `rate`."""
    return (errors < rows) & (betainc(np.maximum(rows - errors, 1e-9), errors + 1, 1 - rate) <= risk)
