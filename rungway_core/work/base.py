"""What the eight steps need to know about the thing that is run: a rung, a command, a smoke run or a batch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

from leasing.manifest import Manifest
from ledger.leases import Lease
from providers.job import Job
from providers.protocol import Offer
from rungway_core.config.settings import Strategy
from rungway_core.planning.cost_model import speed_of
from rungway_core.planning.estimates import Estimate

# A reservation only has to be enough; what is not used is freed.
RESERVED_TIMES_OVER, START_UP_S = 3, 120


class Work(ABC):
    target: str
    """Its name in the ledger, and its folder in the run."""
    resumable = True
    """Whether it may go on with a new lease."""
    image: str | None = None
    longest_s = math.inf
    side_by_side = 1
    """How many such jobs share the run's cap at once."""

    @property
    def runs_as(self) -> str:
        """The rung whose `compute:` list applies."""
        return self.target

    def prepare(self) -> None:  # noqa: B027
        """Checks all that can be checked for free, and creates the run if it does not exist."""

    @abstractmethod
    def unfinished(self, leases: list[Lease]) -> list[str]:
        """The units that still need a machine, given the leases that this work has had."""

    @abstractmethod
    def job(self, offer: Offer, leases: list[Lease]) -> Job:
        """The unfinished units with their checkpoints. Raises if they may not be started again."""

    def blame_units(self, lease: Lease, manifest: Manifest) -> bool:
        """Puts a job's bad end down to some of its units, so that the others go on. Says whether it could."""
        return False

    @abstractmethod
    def failure(self, manifest: Manifest, log: str) -> Exception | None:
        """The error that a job's end amounts to. None if it is done, or goes on with a new lease."""

    def finish(self, go_on: Callable[[], bool]) -> None:  # noqa: B027
        """Whatever needs no machine, once that is gone. It may be called again, and after a failure."""

    def estimate(self, offer: Offer) -> Estimate | None:
        return None

    def unfit(self, offer: Offer) -> str | None:
        """Why it cannot run on an offer."""
        return None


def seconds_to_reserve(offer: Offer, estimate: Estimate | None) -> float | None:
    """A generous guess at the job's time. None reserves the whole cap."""
    return offer.shortest_s + START_UP_S + RESERVED_TIMES_OVER * estimate.range_s[1] if estimate else None


def ranking(estimate_of: Callable[[Offer], Estimate | None], strategy: Strategy) -> Callable[[Offer], float] | None:
    """Work with no estimate, such as the user's own command, goes by the hour's price or the GPU's rating."""

    def cost(offer: Offer) -> float:
        return float(estimate.usd(offer) if (estimate := estimate_of(offer)) else offer.hourly_usd)

    def time(offer: Offer) -> float:
        return estimate.seconds if (estimate := estimate_of(offer)) else 1 / speed_of(offer.gpu).flops

    return {"ordered": None, "cheapest": cost, "fastest": time}[strategy]
