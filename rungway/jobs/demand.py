"""What a job asks of a machine, and what it would take and cost on each offer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from itertools import groupby
from typing import Any

from rungway.jobs.events import Table
from rungway.jobs.run import Run
from rungway.leasing.failover import in_order
from rungway.leasing.reserve import price_of
from rungway.ledger.money import cost_of, usd
from rungway.providers.protocol import Offer, Provider
from rungway.settings.schema import Strategy
from rungway.trainer.gpus import GPUS, best_match
from rungway.wording import counted, duration

BUFFER = 1.2
# A reservation only has to be enough, since what is not used is freed.
RESERVED_TIMES_OVER = 3
START_UP_S = 120
PEAK_TFLOPS = {name.partition("-")[0]: gpu.peak_tflops for name, gpu in GPUS.items()}
"""A GPU has the same rating whatever its memory."""
UNLISTED_PEAK_TFLOPS = 60

Compute = list[dict[str, Any]]
"""The entries of a `compute:` list."""


@dataclass(frozen=True)
class Estimate:
    fixed_s: float
    """The time for boot, set-up and transfer."""
    work_s: float
    spread: float
    """The factor by which it may be off, either way."""
    source: str

    @property
    def seconds(self) -> float:
        return self.fixed_s + self.work_s

    @property
    def range_s(self) -> tuple[float, float]:
        return self.seconds / self.spread, self.seconds * self.spread * BUFFER


class Demand:
    """As it stands, a job that any machine will do for. Each kind of job overrides what it knows better."""

    run: Run
    name: str
    """The job's target in the ledger, and its folder in the run."""

    @property
    def compute(self) -> Compute:
        return self.run.config.compute_for(local=self.is_always_local)

    @property
    def is_always_local(self) -> bool:
        """Whether it runs on this machine's CPU, whatever `compute:` lists."""
        return False

    @property
    def image(self) -> str | None:
        """The container image that it needs in place of the provider's own."""
        return None

    def offers_of(self, provider: Provider) -> list[Offer]:
        return provider.offers()

    def estimate(self, offer: Offer) -> Estimate | None:
        """Gives None if nothing is known of the job's length, as with the user's own command."""
        return None

    def unfit(self, offer: Offer) -> str | None:
        """Says why the job cannot run on an offer, if it cannot."""
        return None

    def check_offers(self, offers: list[tuple[str, Offer]]) -> None:
        """Raises if these offers, each with its provider's name, show that there is no point in starting."""


@dataclass(frozen=True)
class CallsPlan:
    """What a run will ask of a paid API, beside any machines."""

    target: str
    model: str
    host: str
    leaves_this_machine: bool
    wanted_rows: int
    rows: int
    """So many of the `wanted_rows` should fit under the caps."""
    examples: int
    expected_usd: Decimal
    every_row_usd: Decimal
    most_usd: Decimal
    is_paid: bool
    notes: list[str]

    @property
    def needs_consent(self) -> bool:
        return self.is_paid or (self.leaves_this_machine and self.wanted_rows > 0)

    def __str__(self) -> str:
        if not self.wanted_rows:
            return f"{self.model} has nothing left to be asked"
        share = f"about {self.rows:,} of" if self.rows < self.wanted_rows else "up to"
        line = f"sends {share} {counted(self.wanted_rows, 'text')} to {self.model} at {self.host}"
        if self.examples:
            line += f", each with {counted(self.examples, 'labelled one')}"
        if not self.is_paid:
            return f"{line}, for free"
        line += f"; about {usd(self.expected_usd)}; at most {usd(self.most_usd)}"
        return line if self.rows == self.wanted_rows else f"{line} (all would cost about {usd(self.every_row_usd)})"

    def table(self) -> Table:
        header = ["Model", "Host", "Texts", "Expected", "At most"]
        row = [self.model, self.host, f"{self.rows:,}", usd(self.expected_usd), usd(self.most_usd)]
        return Table(subject="calls", rows=[header, row])


def costs_money(compute: Compute) -> bool:
    """An entry that names no rate is a cloud's."""
    return any(float(entry.get("hourly_rate_usd", "inf")) > 0 for entry in compute)


def peak_tflops(gpu: str) -> float:
    return best_match(gpu, PEAK_TFLOPS) or UNLISTED_PEAK_TFLOPS


def seconds_to_reserve(offer: Offer, estimate: Estimate | None) -> float | None:
    """Gives a generous guess at the job's time. None reserves the whole cap."""
    if estimate is None:
        return None
    _, longest_s = estimate.range_s
    return offer.shortest_s + START_UP_S + RESERVED_TIMES_OVER * longest_s


def ranking(estimate_of: Callable[[Offer], Estimate | None], strategy: Strategy) -> Callable[[Offer], float] | None:
    """Work with no estimate, such as the user's own command, goes by the hour's price or the GPU's rating."""

    def cost(offer: Offer) -> float:
        estimate = estimate_of(offer)
        return float(offer.hourly_usd) * (estimate.seconds if estimate else 3600)

    def time(offer: Offer) -> float:
        if estimate := estimate_of(offer):
            return estimate.seconds
        return 1 / peak_tflops(offer.gpu) if offer.gpu else 1  # a CPU is slower than any GPU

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
    def is_usable(self) -> bool:
        return not self.unfit and self.offer.stock != "NONE"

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


def quotes_for(demand: Demand, offers: Iterable[tuple[str, Offer]], strategy: Strategy) -> list[Quote]:
    """Gives the offers in the order in which a run tries them. Those that it would skip come last."""
    quotes = [Quote(provider, offer, demand.estimate(offer), demand.unfit(offer)) for provider, offer in offers]
    estimates = {quote.offer: quote.estimate for quote in quotes}
    rank = ranking(estimates.get, strategy)
    # Without a ranking, a run tries all of one provider's offers before the next one's.
    by_provider = [list(group) for _, group in groupby(quotes, key=lambda quote: quote.provider)]
    groups = [quotes] if rank else by_provider
    ordered: list[Quote] = []
    for group in groups:
        ordered += in_order(group, lambda quote: quote.offer, rank)
    return sorted(ordered, key=lambda quote: quote.unfit is not None)


def likely(quotes: list[Quote]) -> Quote | None:
    """Gives the one that a run would take if it started now."""
    return next((quote for quote in quotes if quote.is_usable), None)


def cheapest(quotes: list[Quote]) -> Quote | None:
    """Goes by the cost of the whole job if its length is known, and otherwise by the hour's price."""
    usable = [quote for quote in quotes if quote.is_usable]
    return min(usable, key=lambda quote: (quote.expected_usd, quote.offer.hourly_usd), default=None)


def by_gpu(quotes: list[Quote]) -> list[list[Quote]]:
    """Groups the offers that differ only in their datacenter."""
    groups: dict[object, list[Quote]] = {}
    for quote in quotes:
        groups.setdefault((quote.provider, quote.offer.gpu, quote.offer.hourly_usd), []).append(quote)
    return list(groups.values())


def quote_table(quotes: list[Quote], cap: Decimal | None = None) -> list[list[str]]:
    """Gives the header, then a row for each GPU in its first datacenter. A cap adds the lease's worst case."""
    header = ["", "Offer", "Stock", "Per hour", "Time", "Cost"]
    if cap is not None:
        header.append("Lease at most")
    rows = [header]
    taken = likely(quotes)
    for quote, *elsewhere in by_gpu(quotes):
        row = [
            "->" if quote is taken else "",
            f"{quote.place} +{len(elsewhere)}" if elsewhere else quote.place,
            (quote.offer.stock or "").lower(),
            usd(quote.offer.hourly_usd),
            *_time_and_cost(quote),
        ]
        if cap is not None:
            row.append("" if quote.unfit else usd(min(quote.reserved_usd, cap)))
        rows.append(row)
    return rows


def _time_and_cost(quote: Quote) -> tuple[str, str]:
    if quote.unfit:
        return "too small", ""
    if quote.estimate is None:
        return "", ""
    distinct_costs = dict.fromkeys(map(usd, quote.range_usd))
    return " to ".join(map(duration, quote.estimate.range_s)), " to ".join(distinct_costs)
