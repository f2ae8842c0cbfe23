"""What the project has spent: over time, by target and by provider."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from itertools import accumulate

from ledger.balance import read_balance, shares
from ledger.books import Books
from ledger.gate import Level, level_of
from ledger.settings import BudgetSettings

OUTSIDE = "outside Rungway"
SHOWN_SHARES = 10


@dataclass(frozen=True)
class Point:
    when: datetime
    total: Decimal
    run_id: str | None


@dataclass(frozen=True)
class Spend:
    """What the budget's period has cost, as the gate counts it."""

    spent: Decimal
    held: Decimal
    level: Level
    period: str
    thresholds: dict[str, Decimal]
    points: list[Point]
    by_target: list[tuple[str, Decimal]]
    by_provider: list[tuple[str, Decimal]]
    now: datetime


def read_spend(books: Books, budget: BudgetSettings, now: datetime) -> Spend:
    """Raises LedgerError rather than add up a part of the books."""
    balance = read_balance(books, budget, now)
    charges = sorted(balance.counted, key=lambda charge: charge.when)
    totals = accumulate(charge.usd for charge in charges)
    return Spend(
        spent=balance.spent,
        held=balance.held,
        level=level_of(balance.spent, budget),
        period=budget.period,
        thresholds={"review": budget.review_usd, "soft cap": budget.soft_cap_usd, "hard cap": budget.hard_cap_usd},
        points=[Point(charge.when, total, charge.run_id) for charge, total in zip(charges, totals, strict=True)],
        by_target=_largest(shares(charges, lambda charge: charge.target)),
        by_provider=_largest(shares(charges, lambda charge: charge.provider or OUTSIDE)),
        now=now,
    )


def _largest(amounts: list[tuple[str, Decimal]]) -> list[tuple[str, Decimal]]:
    """An imported ledger may have a target for every row."""
    rest = [amount for _, amount in amounts[SHOWN_SHARES:]]
    return [*amounts[:SHOWN_SHARES], (f"{len(rest)} others", sum(rest, Decimal(0)))] if len(rest) > 1 else amounts
