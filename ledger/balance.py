"""What has been spent and what is held: the union of the journals, the lease records and the CSV."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from rungway.ledger.books import Books
from rungway.ledger.costs import COST
from rungway.ledger.decisions import Standing, approve, standing
from rungway.ledger.errors import LedgerError
from rungway.ledger.journal import Journal
from rungway.ledger.lease_files import LEASE, read_leases
from rungway.ledger.leases import Lease
from rungway.ledger.money import usd
from rungway.ledger.schema import Entry
from rungway.ledger.settings import BudgetSettings
from rungway.ledger.terms import NAMES, THRESHOLDS, TeamTerms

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
    budget: BudgetSettings
    """What applies: the project's own settings, or its team's where those are stricter."""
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
    overruled: str | None = None
    """Which of the project's own settings gave way to the team's, and how to change those."""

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
    balance = _add_up(books, budget, now, books.share())
    if (terms := _terms_of_team(books, balance)) is None:
        return balance
    applied = terms.applied_to(budget)
    if applied.period != budget.period:
        balance = _add_up(books, applied, now, balance.stale)
    return replace(balance, budget=applied, overruled=_describe_overruled(budget, applied))


def approve_with_settings(books: Books, budget: BudgetSettings, up_to: Decimal, reason: str, now: datetime) -> None:
    """In a team, an approval also puts everyone under its author's settings, though none rises past `up_to`."""
    books.join(budget)
    before = read_balance(books, budget, now) if books.team else None
    if before and before.stale:
        raise LedgerError(before.stale)
    approve(books, up_to, reason, now)
    if before and books.team:
        thresholds = {name: getattr(before.budget, name) for name in THRESHOLDS}
        for name in {"review_usd", "soft_cap_usd"} & budget.model_fields_set:  # the approval itself lifts the hard cap
            thresholds[name] = min(getattr(budget, name), max(thresholds[name], up_to))
        terms = TeamTerms(books.journal, books.team.token(books.journal), before.decided)
        terms.replace(budget.model_copy(update=thresholds))
        books.share()


def freed_by_the_month(balance: Balance) -> Decimal:
    """What would count as well if the period were the whole project."""
    restarted_at = balance.decided.restarted_at
    return total(each for each in balance.charges if not restarted_at or each.when >= restarted_at) - balance.spent


def may_go_by_the_month(journal: Journal, decided: Standing) -> bool:
    """Whether money was last reserved under that period, or a decision has been recorded since."""
    period, decisions = json.loads(journal.fact("period") or '["month", 0]')
    return bool(period == "month" or decided.count > decisions)


def note_period(journal: Journal, period: str, decisions: int) -> None:
    journal.set_facts({"period": json.dumps([period, decisions])})


def _terms_of_team(books: Books, own: Balance) -> TeamTerms | None:
    """Also tells the team of this member's settings. A branch that does not name the store has no say in them."""
    if not (books.team and books.home.journal.exists() and (token := books.team.token(books.journal))):
        return None
    terms, seq = TeamTerms(books.journal, token, own.decided), books.journal.head().seq
    if not own.stale:
        if not terms.are_set:
            terms.state(_spent_under(books.journal, own, books.team.is_newcomer(books.journal)))
        if own.budget.store:
            terms.state(own.budget)
        if books.journal.head().seq != seq:
            books.share()
    return terms


def _spent_under(journal: Journal, own: Balance, is_newcomer: bool) -> BudgetSettings:
    """A team's first terms. Its database may already hold costs, and no newcomer knows under which period."""
    budget = own.budget
    if own.highest_cap_usd:
        allowed = max(own.highest_cap_usd, own.decided.ever_approved_usd)
        budget = budget.model_copy(update={"hard_cap_usd": min(budget.hard_cap_usd, allowed)})
    if freed_by_the_month(own) > 0 and (is_newcomer or not may_go_by_the_month(journal, own.decided)):
        budget = budget.model_copy(update={"period": "project"})
    return budget


def _describe_overruled(own: BudgetSettings, applied: BudgetSettings) -> str | None:
    names = [name for name in NAMES if getattr(own, name) != getattr(applied, name)]
    if not names:
        return None
    values = (f"{name} {applied.period if name == 'period' else usd(getattr(applied, name))}" for name in names)
    return (
        f"The team's budget has {' and '.join(values)}, which your rungway.yaml cannot loosen without a decision. "
        "To change that for everyone: `rungway ledger approve --up-to USD --reason TEXT`."
    )


def _add_up(books: Books, budget: BudgetSettings, now: datetime, stale: str | None) -> Balance:
    month = _month_of(now, budget)

    def read(journal: Journal) -> Balance:
        books.take_in_sheet(journal, exact_dates=month is not None)
        decided = standing(books, journal, month)
        if journal.fact("period") is None:
            note_period(journal, *_last_period(journal, books.home.id) or (budget.period, decided.count))
        with journal.writing():  # one instant, or a lease that closes meanwhile could be in neither list
            unsettled = read_leases(journal, live=True)
            charges, caps = _charges(journal, [lease for lease in unsettled if not lease.is_open], now)
        highest = max([*caps, *(lease.hard_cap_usd for lease in unsettled if lease.hourly_usd)], default=None)
        # One that a wrong clock dated ahead would hide all that is spent until then.
        restarted = decided.restarted_at if (decided.restarted_at or now) <= now + CLOCKS_AGREE_WITHIN else None
        since = max(filter(None, (month, restarted)), default=None)
        return Balance(charges, budget, now, since, unsettled, books.owners(), decided, highest, stale)

    # Where no journal can be created, as in some builds, the files are all that there is.
    return read(books.journal) if books.home.journal.exists() else books.however(read)


def _last_period(journal: Journal, owner: str) -> tuple[str, int] | None:
    """A new journal learns it from the lease files."""
    periods = [lease.period for lease in read_leases(journal) if lease.owner == owner and lease.period]
    return periods[-1] if periods else None


def balance_of(entries: list[Entry], budget: BudgetSettings, now: datetime) -> Balance:
    """For a CSV that belongs to no project."""
    charges = [Charge(entry.timestamp, entry.target, entry.run_id, entry.cost_usd, "") for entry in entries]
    return Balance(charges, budget, now, _month_of(now, budget))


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
