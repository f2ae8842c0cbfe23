"""How far a rate on new rows can be from the rate on these, when the rows come in clusters.

We add one imagined cluster of the typical size that is all wrong, and match a beta distribution to the mean and the
variance that result. If each row is a cluster of its own, that is Clopper and Pearson's exact bound. The imagined
cluster stands for the kind of error that the rows happen to lack, which no variance of theirs could show.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

ONE_SIDE = 0.025
"""A 95% interval leaves this much on each side."""
NEARLY_ZERO = 1e-12


@dataclass(frozen=True)
class Estimate:
    """Each field is a number, or an array with a number for each of several rates."""

    rate: Any
    variance: Any
    leverage: Any
    """The share of the rate that the typical row's cluster decides. For N independent rows, it is 1 / N."""

    @classmethod
    def of_sums(cls, events: Any, cases: Any, events_squared: Any, products: Any, cases_squared: Any) -> Self:
        """Each argument is a sum over the clusters, of how many cases each has and how many of those are events."""
        all_cases = np.maximum(cases, 1)
        rate = events / all_cases
        spread = np.maximum(events_squared - 2 * rate * products + rate**2 * cases_squared, 0)
        return cls(np.where(cases > 0, rate, 1.0), spread / all_cases**2, np.maximum(cases_squared, 1) / all_cases**2)

    @classmethod
    def of_cases(cls, is_event: Any, clusters: Any) -> Self:
        _, numbers = np.unique(clusters, return_inverse=True)
        events, cases = np.bincount(numbers, is_event), np.bincount(numbers).astype(float)
        return cls.of_sums(events.sum(), cases.sum(), events @ events, events @ cases, cases @ cases)

    def with_more_rows(self, times: float) -> Self:
        return type(self)(self.rate, self.variance / times, self.leverage / times)

    def highest(self, risk: float) -> Any:
        """The true rate is above this with a probability of `risk`."""
        from scipy.special import betaincinv  # SciPy, which a command's run never needs

        mean = np.minimum((self.rate + self.leverage) / (1 + self.leverage), 1 - NEARLY_ZERO)
        spread = self.variance + self.leverage * (mean - self.rate) ** 2 + (self.leverage * (1 - mean)) ** 2
        as_many_rows = mean * (1 - mean) * (1 + self.leverage) ** 2 / spread
        bound = betaincinv(mean * as_many_rows, (1 - mean) * as_many_rows, 1 - risk)
        return np.where(self.rate < 1, np.maximum(bound, self.rate), 1.0)

    @property
    def interval(self) -> list[float]:
        opposite = Estimate(1 - self.rate, self.variance, self.leverage)
        return [1 - float(opposite.highest(ONE_SIDE)), float(self.highest(ONE_SIDE))]
