"""What planning and renting need to know about a job."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from providers.protocol import Offer
from rungway_core.config.settings import Strategy
from rungway_core.planning.cost_model import least_memory_gb, speed_of
from rungway_core.planning.estimates import Estimate, Sample, read_history
from rungway_core.runs.run import Run
from trainer.rungs.table import Rung

# A reservation only has to be enough; what is not used is freed.
RESERVED_TIMES_OVER, START_UP_S = 3, 120


class Demand:
    run: Run
    name: str
    """The job's target in the ledger, and its folder in the run."""
    rung: Rung | None = None

    @property
    def compute(self) -> list[dict[str, Any]]:
        command = self.run.record.command
        return self.run.config.compute_for(
            local=bool(self.rung and self.rung.local), gpus=command.gpus if command else ()
        )

    @cached_property
    def history(self) -> list[Sample]:
        return read_history(self.run.project)

    def estimate(self, offer: Offer) -> Estimate | None:
        """Gives None if nothing is known of the job's length, as with the user's own command."""
        return None

    def unfit(self, offer: Offer) -> str | None:
        """Says why the job cannot run on an offer, if it cannot."""
        if self.rung and offer.memory_gb and not self.rung.local and (size := self.run.training.size):
            needed = least_memory_gb(size, self.rung)
            if needed > offer.memory_gb:
                return f"too small: {self.rung.name} needs over {needed:.0f} GB, and it has {offer.memory_gb}"
        return None


def costs_money(compute: list[dict[str, Any]]) -> bool:
    return any(float(entry.get("hourly_rate_usd", "inf")) > 0 for entry in compute)


def seconds_to_reserve(offer: Offer, estimate: Estimate | None) -> float | None:
    """A generous guess at the job's time. None reserves the whole cap."""
    return offer.shortest_s + START_UP_S + RESERVED_TIMES_OVER * estimate.range_s[1] if estimate else None


def ranking(estimate_of: Callable[[Offer], Estimate | None], strategy: Strategy) -> Callable[[Offer], float] | None:
    """Work with no estimate, such as the user's own command, goes by the hour's price or the GPU's rating."""

    def cost(offer: Offer) -> float:
        return float(offer.hourly_usd) * (estimate.seconds if (estimate := estimate_of(offer)) else 3600)

    def time(offer: Offer) -> float:
        return estimate.seconds if (estimate := estimate_of(offer)) else 1 / speed_of(offer.gpu).flops

    return {"ordered": None, "cheapest": cost, "fastest": time}[strategy]
