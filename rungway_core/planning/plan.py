"""What a job would cost on each offer, and which one a run would take. It rents nothing."""

from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import groupby
from typing import Any

from leasing.controller import Desk
from leasing.failover import in_order
from leasing.reserve import price_of
from ledger.money import cost_of, usd
from providers.errors import AccountError, ProviderError
from providers.protocol import Offer
from providers.registry import CLOUDS
from rungway_core.config.settings import Execution, Strategy
from rungway_core.planning.estimates import Estimate
from rungway_core.planning.offers import Survey, survey
from rungway_core.verdict.scoreboard import duration
from rungway_core.work.base import Work, ranking, seconds_to_reserve
from trainer.gpus import find_row

WORTH_MENTIONING = Decimal("0.8")


@dataclass(frozen=True)
class Line:
    provider: str
    offer: Offer
    estimate: Estimate | None
    unfit: str | None
    reserved_usd: Decimal | None
    """What its first lease would hold, before any cap."""

    @property
    def range_usd(self) -> tuple[Decimal, ...]:
        return (
            tuple(cost_of(self.offer.hourly_usd, seconds) for seconds in self.estimate.range_s) if self.estimate else ()
        )


def plan_offers(work: Work | None, offers: list[tuple[str, Offer]], strategy: Strategy) -> list[Line]:
    """In the order in which a run tries them. Those that it would skip come last."""
    estimates = {offer: work.estimate(offer) for _, offer in offers} if work else {}
    rank = ranking(estimates.get, strategy)
    turns = [offers] if rank else [list(own) for _, own in groupby(offers, key=lambda each: each[0])]
    lines = []
    for name, offer in (each for turn in turns for each in in_order(turn, lambda each: each[1], rank)):
        needs_s = seconds_to_reserve(offer, estimates.get(offer))
        reserved = price_of(offer, needs_s) if needs_s and offer.hourly_usd else None
        lines.append(Line(name, offer, estimates.get(offer), work.unfit(offer) if work else None, reserved))
    return sorted(lines, key=lambda line: line.unfit is not None)


def likely(lines: list[Line]) -> Line | None:
    return next((line for line in lines if not line.unfit and line.offer.stock != "NONE"), None)


def survey_or_guess(desk: Desk, compute: list[dict[str, Any]], execution: Execution) -> tuple[Survey, list[str]]:
    """A cloud that cannot be asked is planned from its dated prices. Also gives the names of those."""
    whole, dated = Survey([], []), []
    for entry in compute:
        try:
            found = survey(desk, [entry], None, execution.batch_table)
        except AccountError as error:
            found = Survey([], [str(error)])
        if not found.offers and entry["provider"] in CLOUDS:
            offers, date = desk.provider(entry).dated_offers()
            found.offers.extend((entry["provider"], replace(offer, stock=None)) for offer in offers)
            found.notes.append(f"The prices for {entry['provider']} are not live: they are from a table of {date}.")
            dated.append(entry["provider"])
        whole.offers.extend(found.offers)
        whole.notes.extend(found.notes)
    return whole, dated


def unlisted_offers(desk: Desk, compute: list[dict[str, Any]], execution: Execution) -> list[tuple[str, Offer]]:
    """Every GPU that the listed clouds could rent out now, in enough detail for an estimate."""
    offers = []
    for provider in map(desk.provider, compute):
        try:
            report, listed = provider.stock(everything=True), provider.offers()
        except ProviderError:
            continue
        for line in report.gpus if report and listed else ():
            usable = (line.available or not line.stock) and find_row(line.gpu, execution.batch_table)
            if usable and line.gpu not in {offer.gpu for offer in listed}:
                changes: dict[str, Any] = {"gpu": line.gpu, "hourly_usd": line.hourly_usd, "memory_gb": line.memory_gb}
                offers.append((provider.name, replace(listed[0], datacenter=None, stock=None, **changes)))
    return offers


def advise(work: Work, lines: list[Line], unlisted: list[tuple[str, Offer]], at_home: Offer) -> list[str]:
    advice = list(dict.fromkeys(f"{line.offer.gpu} is {line.unfit}." for line in lines if line.unfit))
    taken = likely(lines)
    if taken is None or taken.estimate is None or not taken.offer.rented:
        return advice
    other = likely(plan_offers(work, unlisted, "cheapest"))
    cost = taken.estimate.usd(taken.offer)
    if other and other.estimate and (less := other.estimate.usd(other.offer)) < WORTH_MENTIONING * cost:
        advice.append(
            f"{other.offer.gpu} on {other.provider} is not in your gpu_order, and would do {work.target} for about "
            f"{usd(less)} in {duration(other.estimate.seconds)}, against {usd(cost)}."
        )
    if (local := work.estimate(at_home)) and local.seconds < taken.estimate.fixed_s:
        advice.append(
            f"{work.target} would finish here in about {duration(local.seconds)}, before {taken.provider} had booted "
            f"({duration(taken.estimate.fixed_s)}). Try --provider local."
        )
    return advice


def offer_table(lines: list[Line], cap: Decimal | None = None) -> list[list[str]]:
    """The header, then a row for each GPU in its first datacenter. With a cap, also its lease's worst case."""
    taken = likely(lines)
    rows = [["", "Offer", "Stock", "Per hour", "Time", "Cost", *(["Lease at most"] if cap is not None else [])]]
    for same in _by_gpu(lines).values():
        line = same[0]
        time = " to ".join(map(duration, line.estimate.range_s)) if line.estimate else ""
        cost = " to ".join(dict.fromkeys(map(usd, line.range_usd)))
        worst = [] if cap is None else ["" if line.unfit else usd(min(line.reserved_usd or 0, cap))]
        place = line.offer.place(line.provider) + (f" +{len(same) - 1}" if same[1:] else "")
        stock = (line.offer.stock or "").lower()
        figures = ["too small", ""] if line.unfit else [time, cost]
        rows.append(["->" * (line is taken), place, stock, usd(line.offer.hourly_usd), *figures, *worst])
    return rows


def _by_gpu(lines: list[Line]) -> dict[object, list[Line]]:
    groups: dict[object, list[Line]] = {}
    for line in lines:
        groups.setdefault((line.provider, line.offer.gpu, line.offer.hourly_usd), []).append(line)
    return groups
