"""What has been spent and what is held, from the CSV and the lease records together."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

from ledger.books import Books
from ledger.errors import LedgerError
from ledger.leases import Lease
from ledger.rollup import find_rows
from ledger.schema import Entry, validate
from ledger.settings import BudgetSettings
from ledger.sheet import Sheet


@dataclass(frozen=True)
class Charge:
    when: datetime
    target: str
    run_id: str | None
    usd: Decimal
    provider: str
    """Empty for a cost from outside Rungway."""
    lease: str | None = None


def total(charges: Iterable[Charge], **only: str) -> Decimal:
    """Every cost that is shown or gated is this sum. `only` picks charges by their fields, as in `run_id=...`."""
    picked = (each for each in charges if all(getattr(each, name) == value for name, value in only.items()))
    return sum((charge.usd for charge in picked), Decimal(0))


def shares(charges: Iterable[Charge], name_of: Callable[[Charge], str]) -> list[tuple[str, Decimal]]:
    """Gives the total under each name, the largest first."""
    totals: dict[str, Decimal] = defaultdict(Decimal)
    for charge in charges:
        totals[name_of(charge)] += charge.usd
    return sorted(totals.items(), key=lambda share: -share[1])


@dataclass(frozen=True)
class Balance:
    entries: list[Entry]
    leases: list[Lease]
    charges: list[Charge]
    """The CSV's rows, and the closed leases that are not in it yet."""
    copy_id: str | None
    now: datetime
    since: datetime | None
    """When the budget's period began; None when it covers the whole project."""

    @property
    def counted(self) -> list[Charge]:
        return [charge for charge in self.charges if self.since is None or charge.when >= self.since]

    @property
    def spent(self) -> Decimal:
        return total(self.counted)

    @property
    def held(self) -> Decimal:
        return sum((lease.held(self.now, self.copy_id) for lease in self.leases), Decimal(0))


def read_balance(books: Books, budget: BudgetSettings, now: datetime) -> Balance:
    return balance_of(books.sheet(), books.leases(), books.known_copy_id(), budget, now)


def balance_of(
    sheet: Sheet, leases: list[Lease], copy_id: str | None, budget: BudgetSettings, now: datetime
) -> Balance:
    monthly = budget.period == "month"
    entries = validate(sheet, exact_dates=monthly)
    month = now.astimezone(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    charges = _charges(entries, sheet.column("provider"), [lease for lease in leases if not lease.is_open], now)
    return Balance(entries, leases, charges, copy_id, now, month if monthly else None)


def charges_so_far(books: Books, now: datetime) -> list[Charge]:
    """For showing costs: what the gate counts, and what open leases have run up. Damage hides only what it touches."""
    try:
        entries, providers = validate(sheet := books.sheet()), sheet.column("provider")
    except (LedgerError, OSError):
        entries, providers = [], []
    return _charges(entries, providers, books.readable_leases()[0], now)


def _charges(entries: list[Entry], providers: list[str], leases: list[Lease], now: datetime) -> list[Charge]:
    rows = find_rows(entries, leases)
    charges = [
        Charge(entry.timestamp, entry.target, entry.run_id, entry.cost_usd, provider.strip())
        for entry, provider in zip(entries, providers, strict=True)
    ]
    for lease in leases:
        # A lease counts in the month it ends in, where it was held. Its record outranks an edited estimate.
        index = rows.get(lease.name)
        typed_bill = entries[index].actual_cost_usd if index is not None and lease.billed_usd is None else None
        cost = lease.cost(now) if typed_bill is None else typed_bill
        charge = Charge(lease.gone_at or now, lease.target, lease.run_id, cost, lease.provider, lease.name)
        if index is None:
            charges.append(charge)
        else:
            charges[index] = charge
    return charges
