"""The plan of a whole ladder, as one document."""

from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from leasing.limits import limits_for
from leasing.reserve import price_of
from ledger.balance import read_balance
from ledger.money import usd
from rungway.desks import desk_for
from rungway_core.config.loading import RunConfig
from rungway_core.planning.plan import Line, advise, likely, plan_offers, survey_or_guess, unlisted_offers
from rungway_core.runs.run import Training
from rungway_core.work.ladder import drafted_rungs


@dataclass(frozen=True)
class RungPlan:
    rung: str
    lines: list[Line]
    room_usd: Decimal
    """Under the tightest cap, once the rungs below have cost what is expected."""


@dataclass(frozen=True)
class Forecast:
    rungs: list[RungPlan]
    expected_usd: Decimal
    high_usd: Decimal
    worst_case_usd: Decimal
    """What the caps allow the run, however it goes."""
    room_usd: Decimal
    tightest: str
    dated: list[str]
    notes: list[str]

    def as_json(self) -> dict[str, Any]:
        amounts = ("expected_usd", "high_usd", "worst_case_usd", "room_usd")
        return {
            "rungs": [
                {"rung": each.rung, "offers": [_offer(self, each, line) for line in each.lines]} for each in self.rungs
            ],
            **{name: getattr(self, name) for name in amounts},
            "left_usd": self.room_usd - self.high_usd,
            "notes": self.notes,
        }


def forecast(project: Path, config: RunConfig, training: Training) -> Forecast:
    desk, budget = desk_for(project), config.budget
    limits = limits_for(desk.books, read_balance(desk.books, budget, datetime.now(UTC)), budget, "", "")
    tightest = min(limits, key=lambda limit: limit.room)
    room = max(tightest.room, Decimal(0))
    found, dated = survey_or_guess(desk, config.compute, config) if training.model else (None, [])
    unlisted = unlisted_offers(
        desk, [each for each in config.compute if found and each["provider"] not in dated], config
    )
    at_home = desk.provider(config.compute_for("classical-floor")[0]).offers()[0]
    plans, notes = [], list(found.notes) if found else []
    expected = high = worst = Decimal(0)
    for rung, work in drafted_rungs(project, training, config).items():
        offers = found.offers if found and rung != "classical-floor" else [("local", at_home)]
        lines, cap = plan_offers(work, offers, config.strategy), budget.rung_cap(rung)
        own_room = max(min(room - expected, room if cap is None else cap), Decimal(0))
        plans.append(RungPlan(rung, lines, own_room))
        notes += advise(work, lines, unlisted, at_home)
        if any(line.offer.hourly_usd for line in lines):
            worst = min(worst + (room if cap is None else cap), room)
        if (taken := likely(lines)) is None or taken.estimate is None:
            notes.append(f"No offer for {rung} is both in stock and large enough, so the totals leave it out.")
            continue
        expected, high = expected + taken.estimate.usd(taken.offer), high + taken.range_usd[1]
        if taken.offer.hourly_usd and (least := price_of(taken.offer, taken.offer.shortest_s)) > own_room:
            reason = f"its shortest lease reserves {usd(least)}, and the caps leave it {usd(own_room)}"
            notes.append(f"{rung} would be refused on {taken.offer.place(taken.provider)}: {reason}.")
        elif taken.range_usd[1] > own_room:
            notes.append(f"{rung} may cost {usd(taken.range_usd[1])}, and the caps leave it {usd(own_room)}.")
    return Forecast(plans, expected, high, worst, room, tightest.name, dated, list(dict.fromkeys(notes)))


def _offer(whole: Forecast, plan: RungPlan, line: Line) -> dict[str, Any]:
    offer, estimate = line.offer, line.estimate
    assert estimate is not None
    return {
        "provider": line.provider,
        **{name: getattr(offer, name) for name in ("gpu", "datacenter", "stock", "hourly_usd")},
        "live_price": line.provider not in whole.dated,
        "taken": line is likely(plan.lines),
        "unfit": line.unfit,
        "expected_s": estimate.seconds,
        "range_s": estimate.range_s,
        "expected_usd": estimate.usd(offer),
        "range_usd": line.range_usd,
        "worst_case_usd": min(line.reserved_usd or 0, plan.room_usd),
        "source": estimate.source,
    }
