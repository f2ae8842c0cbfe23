"""What a job asks of a machine, and what it would take and cost on each offer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import groupby
from typing import Any

from rungway.jobs.run import Run
from rungway.jobs.transfer_limits import upload_problem, with_data
from rungway.ladder.estimates import Estimate, Sample, least_memory_gb, read_history, speed_of, stored_gb
from rungway.leasing.failover import in_order
from rungway.leasing.reserve import price_of
from rungway.ledger.money import cost_of, usd
from rungway.providers import torch_range
from rungway.providers.protocol import Offer, Provider
from rungway.providers.registry import PROVIDERS
from rungway.settings.schema import Strategy
from rungway.trainer.memory import MOST_ON_A_GPU
from rungway.trainer.rungs.table import Rung
from rungway.wording import duration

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
        asked: dict[str, Any] = {"gpus": command.gpus, "image": command.image} if command else {}
        entries = self.run.config.compute_for(local=bool(self.rung and self.rung.local), **asked)
        return [self._with_room(entry) for entry in entries]

    @property
    def trials(self) -> int:
        return 1

    def _with_room(self, entry: dict[str, Any]) -> dict[str, Any]:
        """A volume or disk that is left at its default size grows to hold the job's checkpoints."""
        if not (self.rung and (size := self.run.training.size)):
            return entry
        at_once = entry.get("gpus", 1) * (self.run.config.cells_per_gpu or MOST_ON_A_GPU)
        stored = stored_gb(size, self.rung, min(self.trials * len(self.run.training.cells), at_once))
        # The disk also has the checkpoints that are being written, the base model and the packages.
        needed, fields = (
            {"volume_gb": stored, "disk_gb": 2 * stored + 10},
            PROVIDERS[entry["provider"]].settings.model_fields,
        )
        return entry | {
            key: max(entry[key], gb)
            for key, gb in needed.items()
            if key in fields and entry[key] == fields[key].default
        }

    @cached_property
    def history(self) -> list[Sample]:
        return read_history(self.run.project)

    def offers_of(self, provider: Provider) -> list[Offer]:
        if self.run.record.command is None and (image := getattr(provider.settings, "image", None)):
            torch_range.check_tag(image)
        return with_data(self.run, provider, provider.offers())

    def estimate(self, offer: Offer) -> Estimate | None:
        """Gives None if nothing is known of the job's length, as with the user's own command."""
        return None

    def unfit(self, offer: Offer) -> str | None:
        """Says why the job cannot run on an offer, if it cannot."""
        if reason := upload_problem(self.run, offer):
            return reason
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


@dataclass(frozen=True)
class Quote:
    provider: str
    offer: Offer
    estimate: Estimate | None
    unfit: str | None

    @property
    def place(self) -> str:
        return self.offer.place(self.provider)

    @property
    def expected_usd(self) -> Decimal:
        return cost_of(self.offer.hourly_usd, self.estimate.seconds if self.estimate else 0)

    @property
    def range_usd(self) -> list[Decimal]:
        return [cost_of(self.offer.hourly_usd, seconds) for seconds in self.estimate.range_s] if self.estimate else []

    @property
    def reserved_usd(self) -> Decimal:
        """What its first lease would hold, before any cap."""
        needs_s = seconds_to_reserve(self.offer, self.estimate)
        return price_of(self.offer, needs_s) if needs_s and self.offer.hourly_usd else Decimal(0)


def quote(demand: Demand, offers: Iterable[tuple[str, Offer]], strategy: Strategy) -> list[Quote]:
    """Gives the offers in the order in which a run tries them. Those that it would skip come last."""
    quotes = [Quote(name, offer, demand.estimate(offer), demand.unfit(offer)) for name, offer in offers]
    rank = ranking({each.offer: each.estimate for each in quotes}.get, strategy)
    turns = [quotes] if rank else [list(own) for _, own in groupby(quotes, key=lambda each: each.provider)]
    ordered = (each for turn in turns for each in in_order(turn, lambda each: each.offer, rank))
    return sorted(ordered, key=lambda each: each.unfit is not None)


def likely(quotes: list[Quote]) -> Quote | None:
    return next((each for each in quotes if not each.unfit and each.offer.stock != "NONE"), None)


def cheapest(quotes: list[Quote]) -> Quote | None:
    """Of those that could be had, for the whole job if its length is known."""
    usable = (each for each in quotes if not each.unfit and each.offer.stock != "NONE")
    return min(usable, key=lambda each: (each.expected_usd, each.offer.hourly_usd), default=None)


def quote_table(quotes: list[Quote], cap: Decimal | None = None) -> list[list[str]]:
    """The header, then a row for each GPU in its first datacenter. With a cap, also its lease's worst case."""
    by_gpu: dict[object, list[Quote]] = {}
    for each in quotes:
        by_gpu.setdefault((each.provider, each.offer.gpu, each.offer.hourly_usd), []).append(each)
    rows = [["", "Offer", "Stock", "Per hour", "Time", "Cost", *(["Lease at most"] if cap is not None else [])]]
    for first, *others in by_gpu.values():
        time = " to ".join(map(duration, first.estimate.range_s)) if first.estimate else ""
        figures = ["too small", ""] if first.unfit else [time, " to ".join(dict.fromkeys(map(usd, first.range_usd)))]
        worst = [] if cap is None else ["" if first.unfit else usd(min(first.reserved_usd, cap))]
        place, stock = first.place + (f" +{len(others)}" if others else ""), (first.offer.stock or "").lower()
        rows.append(["->" * (first is likely(quotes)), place, stock, usd(first.offer.hourly_usd), *figures, *worst])
    return rows
