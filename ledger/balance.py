"""What has been spent and what is held: the union of the journals, the lease records and the CSV."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from ledger.books import Books
from ledger.costs import COST
from ledger.decisions import Standing, standing
from ledger.errors import LedgerError
from ledger.journal import Journal
from ledger.lease_files import LEASE, read_leases
from ledger.leases import Lease
from ledger.schema import Entry
from ledger.settings import BudgetSettings

CLOCKS_AGREE_WITHIN = timedelta(minutes=2)


class Charge(NamedTuple):
    when: datetime
    target: str
    run_id: str | None
    usd: Decimal
    provider: str
    """Empty for a cost from outside Rungway."""
    lease: str | None = None


def total(charges: Iterable[Charge], **only: str) -> Decimal:
    """Every cost that is shown or gated is this sum. `only` picks charges by their fields, as in `run_id=...`."""
    for name, value in only.items():
        charges = [each for each in charges if getattr(each, name) == value]
    return sum((charge.usd for charge in charges), Decimal(0))


def shares(charges: Iterable[Charge], name_of: Callable[[Charge], str]) -> list[tuple[str, Decimal]]:
    """Gives the total under each name, the largest first."""
    totals: dict[str, Decimal] = defaultdict(Decimal)
    for charge in charges:
        totals[name_of(charge)] += charge.usd
    return sorted(totals.items(), key=lambda share: -share[1])


@dataclass(frozen=True)
class Balance:
    charges: list[Charge]
    """The closed leases, and the costs from outside."""
    now: datetime
    since: datetime | None
    """When the budget's period began; None when it covers the whole project."""
    unsettled: list[Lease] = field(default_factory=list)
    owners: set[str] = field(default_factory=set)
    decided: Standing = field(default_factory=Standing)
    highest_cap_usd: Decimal | None = None
    """The highest hard cap under which money was reserved."""
    stale: str | None = None
    """Why the team's latest records may be missing from it."""

    @property
    def counted(self) -> list[Charge]:
        return [charge for charge in self.charges if self.since is None or charge.when >= self.since]

    @property
    def spent(self) -> Decimal:
        return total(self.counted)

    @property
    def held(self) -> Decimal:
        return sum((lease.held(self.now, self.owners) for lease in self.unsettled), Decimal(0))


def read_balance(books: Books, budget: BudgetSettings, now: datetime) -> Balance:
    """Raises LedgerError rather than add up a part of the books."""
    books.join(budget)
    if damaged := books.scan():
        raise LedgerError("\n".join(damaged.values()))
    stale, month = books.share(), _month_of(now, budget)

    def read(journal: Journal) -> Balance:
        books.take_in_sheet(journal, exact_dates=month is not None)
        decided = standing(books, journal, month)
        if journal.fact("period") is None:
            journal.set_facts({"period": json.dumps([budget.period, decided.count])})
        with journal.writing():  # one instant, or a lease that closes meanwhile could be in neither list
            unsettled = read_leases(journal, live=True)
            charges, caps = _charges(journal, [lease for lease in unsettled if not lease.is_open], now)
        highest = max([*caps, *(lease.hard_cap_usd for lease in unsettled if lease.hourly_usd)], default=None)
        # One that a wrong clock dated ahead would hide all that is spent until then.
        restarted = decided.restarted_at if (decided.restarted_at or now) <= now + CLOCKS_AGREE_WITHIN else None
        since = max(filter(None, (month, restarted)), default=None)
        return Balance(charges, now, since, unsettled, books.owners(), decided, highest, stale)

    # Where no journal can be created, as in some builds, the files are all that there is.
    return read(books.journal) if books.home.journal.exists() else books.however(read)


def balance_of(entries: list[Entry], budget: BudgetSettings, now: datetime) -> Balance:
    """For a CSV that belongs to no project."""
    charges = [Charge(entry.timestamp, entry.target, entry.run_id, entry.cost_usd, "") for entry in entries]
    return Balance(charges, now, _month_of(now, budget))


def charges_so_far(books: Books, now: datetime, **only: str) -> list[Charge]:
    """For showing costs: what the gate counts, and what open leases have run up. Damage hides only what it touches."""

    def read(journal: Journal) -> list[Charge]:
        with suppress(LedgerError, OSError):
            books.take_in_sheet(journal)
        return _charges(journal, read_leases(journal, 0, live=True, **only), now, **only)[0]

    books.select(live=True)
    return books.however(read)


def _month_of(now: datetime, budget: BudgetSettings) -> datetime | None:
    first = now.astimezone(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    return first if budget.period == "month" else None


def _charges(journal: Journal, unsettled: list[Lease], now: datetime, **only: str) -> tuple[list[Charge], set[Decimal]]:
    """A lease counts in the month it ends in, where it was held. Also gives the hard caps of the settled ones."""
    of_leases = {
        each.name: Charge(each.gone_at or now, each.target, each.run_id, each.cost(now), each.provider, each.name)
        for each in unsettled
    }
    billed, caps, others = {each.name for each in unsettled if each.billed_usd is not None}, set(), []
    for name, run_id, summary in journal.columns("key", "run_id", "summary", after=0, kind=LEASE, **only):
        if summary:
            when, target, provider, usd, has_bill, cap = summary.split("\t")
            of_leases[name] = Charge(datetime.fromisoformat(when), target, run_id, Decimal(usd), provider, name)
            billed.add(has_bill and name)
            caps.add(cap)
    higher = json.loads(journal.fact("higher") or "{}")
    for key, run_id, summary in journal.columns("key", "run_id", "summary", after=0, kind=COST, **only):
        when, target, provider, usd, lease, is_bill = json.loads(summary)
        cost = max(Decimal(usd), Decimal(higher.get(key, 0)))
        if lease not in of_leases:
            others.append(Charge(datetime.fromisoformat(when), target, run_id or None, cost, provider))
        elif is_bill and lease not in billed:
            of_leases[lease] = of_leases[lease]._replace(usd=cost)
    return [*others, *of_leases.values()], {Decimal(cap) for cap in caps if cap}
