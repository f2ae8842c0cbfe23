"""What the project has spent: over time, by target and by provider."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from itertools import accumulate

from ledger.balance import Balance, read_balance
from ledger.books import Books
from ledger.gate import Level, level_of
from ledger.rollup import find_rows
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
    """Of the budget's period, as the gate counts it."""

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
    counted = [
        (charge, provider)
        for charge, provider in zip(balance.charges, _providers(books, balance), strict=False)
        if balance.since is None or charge.when >= balance.since
    ]
    charges = sorted(balance.counted, key=lambda charge: charge.when)
    totals = accumulate(charge.usd for charge in charges)
    return Spend(
        spent=balance.spent,
        held=balance.held,
        level=level_of(balance.spent, budget),
        period=budget.period,
        thresholds={"review": budget.review_usd, "soft cap": budget.soft_cap_usd, "hard cap": budget.hard_cap_usd},
        points=[Point(charge.when, total, charge.run_id) for charge, total in zip(charges, totals, strict=True)],
        by_target=_shares((charge.target, charge.usd) for charge in charges),
        by_provider=_shares((provider, charge.usd) for charge, provider in counted),
        now=now,
    )


def _providers(books: Books, balance: Balance) -> list[str]:
    """In the order of the charges: the CSV's rows, then the closed leases that are not in it yet."""
    closed = [lease for lease in balance.leases if not lease.is_open]
    rows = find_rows(balance.entries, closed)
    named = dict(enumerate(books.sheet().column("provider")))
    named |= {rows[lease.name]: lease.provider for lease in closed if lease.name in rows}
    booked = [named.get(index, "").strip() or OUTSIDE for index in range(len(balance.entries))]
    return booked + [lease.provider for lease in closed if lease.name not in rows]


def _shares(amounts: Iterable[tuple[str, Decimal]]) -> list[tuple[str, Decimal]]:
    totals: dict[str, Decimal] = defaultdict(Decimal)
    for name, amount in amounts:
        totals[name] += amount
    shares = sorted(totals.items(), key=lambda share: -share[1])
    if len(shares) > SHOWN_SHARES + 1:  # an imported ledger may have a target for every row
        rest = shares[SHOWN_SHARES:]
        shares[SHOWN_SHARES:] = [(f"{len(rest)} others", sum((amount for _, amount in rest), Decimal(0)))]
    return shares
