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
from rungway.ledger.costs import COST, CostSummary, higher_figures
from rungway.ledger.decisions import Standing, approve, standing
from rungway.ledger.errors import LedgerError
from rungway.ledger.journal import Journal
from rungway.ledger.lease_files import LEASE, LeaseSummary, read_leases
from rungway.ledger.leases import Lease
from rungway.ledger.money import usd
from rungway.ledger.schema import Entry
from rungway.ledger.settings import BudgetSettings
from rungway.ledger.terms import TERM_NAMES, THRESHOLDS, TeamTerms

CLOCKS_AGREE_WITHIN = timedelta(minutes=2)
PERIOD_FACT = "period"
"""Holds the period under which money was last reserved, and how many decisions had been recorded by then."""


class Charge(NamedTuple):
    when: datetime
    target: str
    run_id: str | None
    usd: Decimal
    provider: str
    """It is empty for a cost from outside Rungway."""
    lease: str | None = None


def total(charges: Iterable[Charge], **only: str) -> Decimal:
    """Every cost that is shown or gated is this sum. `only` picks charges by their fields, as in `run_id=...`."""
    for name, value in only.items():
        charges = [charge for charge in charges if getattr(charge, name) == value]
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
    """The closed leases, the settled calls, and the costs from outside."""
    budget: BudgetSettings
    """The project's own settings, or its team's where those are stricter."""
    now: datetime
    since: datetime | None
    """When the budget's period began. It is None if the period is the whole project."""
    unsettled: list[Lease] = field(default_factory=list)
    owners: set[str] = field(default_factory=set)
    decided: Standing = field(default_factory=Standing)
    highest_cap_usd: Decimal | None = None
    """The highest hard cap under which money was reserved."""
    stale: str | None = None
    """Why the team's latest records may be missing from this balance."""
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
    """Raises LedgerError if anything is damaged, since the total of a part of the books would be too low."""
    books.join(budget)
    if damaged := books.scan():
        raise LedgerError("\n".join(damaged.values()))
    stale = books.share()
    balance = _add_up(books, budget, now, stale)
    terms = _exchange_terms(books, balance)
    if terms is None:
        return balance
    applied = terms.applied_to(budget)
    if applied.period != budget.period:
        balance = _add_up(books, applied, now, stale)
    return replace(balance, budget=applied, overruled=_describe_overruled(budget, applied))


def balance_of(entries: list[Entry], budget: BudgetSettings, now: datetime) -> Balance:
    """Adds up a CSV that belongs to no project."""
    charges = [Charge(row.timestamp, row.target, row.run_id, row.cost_usd, provider="") for row in entries]
    return Balance(charges, budget, now, since=_start_of_month(now, budget))


def charges_so_far(books: Books, now: datetime, **only: str) -> list[Charge]:
    """Gives the costs to show: what the gate counts, and what open leases have run up.

    Unlike `read_balance`, it leaves out what is damaged and goes on.
    """

    def read(journal: Journal) -> list[Charge]:
        with suppress(LedgerError, OSError):
            books.take_in_sheet(journal)
        charges, _ = _charges_and_caps(journal, read_leases(journal, 0, live=True, **only), now, **only)
        return charges

    books.select(live=True)  # This takes in the lease files that have changed.
    return books.with_journal_or_spare(read)


def approve_with_settings(books: Books, budget: BudgetSettings, up_to: Decimal, reason: str, now: datetime) -> None:
    """In a team, an approval also puts everyone under its author's settings, though none rises past `up_to`."""
    books.join(budget)
    before = read_balance(books, budget, now) if books.team else None
    if before and before.stale:
        raise LedgerError(before.stale)
    approve(books, up_to, reason, now)
    if before and books.team:
        thresholds = {name: getattr(before.budget, name) for name in THRESHOLDS}
        # The hard cap is left out, because the approval itself lifts it.
        for name in {"review_usd", "soft_cap_usd"} & budget.model_fields_set:
            highest_allowed = max(thresholds[name], up_to)
            thresholds[name] = min(getattr(budget, name), highest_allowed)
        terms = TeamTerms(books.journal, books.team.token(books.journal), before.decided)
        terms.replace(budget.model_copy(update=thresholds))
        books.share()


def freed_by_the_month(balance: Balance) -> Decimal:
    """Gives the spending of earlier months, which would count as well if the period were the whole project."""
    restarted_at = balance.decided.restarted_at
    since_restart = [charge for charge in balance.charges if not restarted_at or charge.when >= restarted_at]
    return total(since_restart) - balance.spent


def may_go_by_the_month(journal: Journal, decided: Standing) -> bool:
    """Says whether money was last reserved under a monthly budget, or a decision has been recorded since."""
    noted = journal.fact(PERIOD_FACT)
    if not noted:
        return True
    period, decisions_then = json.loads(noted)
    return bool(period == "month" or decided.count > decisions_then)


def note_period(journal: Journal, period: str, decisions: int) -> None:
    journal.set_facts({PERIOD_FACT: json.dumps([period, decisions])})


def _exchange_terms(books: Books, balance: Balance) -> TeamTerms | None:
    """Tells the team of this member's settings, and gives the team's terms. Without a team it gives None."""
    if not (books.team and books.home.journal.exists()):
        return None
    token = books.team.token(books.journal)
    if not token:
        return None
    terms = TeamTerms(books.journal, token, balance.decided)
    seq_before = books.journal.head().seq
    if not balance.stale:
        if not terms.are_set:
            terms.state(_first_terms(books.journal, balance, books.team.is_newcomer(books.journal)))
        if balance.budget.store:  # A branch that does not name the store has no say in the terms.
            terms.state(balance.budget)
        if books.journal.head().seq != seq_before:
            books.share()
    return terms


def _first_terms(journal: Journal, balance: Balance, is_newcomer: bool) -> BudgetSettings:
    """A team's database may hold costs before it has terms. Its first terms are no looser than what those were under.

    A newcomer cannot know which period that was, and so assumes the whole project.
    """
    budget = balance.budget
    if balance.highest_cap_usd:
        allowed = max(balance.highest_cap_usd, balance.decided.ever_approved_usd)
        budget = budget.model_copy(update={"hard_cap_usd": min(budget.hard_cap_usd, allowed)})
    if freed_by_the_month(balance) > 0 and (is_newcomer or not may_go_by_the_month(journal, balance.decided)):
        budget = budget.model_copy(update={"period": "project"})
    return budget


def _describe_overruled(asked: BudgetSettings, applied: BudgetSettings) -> str | None:
    differences = []
    for name in TERM_NAMES:
        value = getattr(applied, name)
        if value != getattr(asked, name):
            differences.append(f"{name} {usd(value) if name in THRESHOLDS else value}")
    if not differences:
        return None
    return (
        f"The team's budget has {' and '.join(differences)}, which your rungway.yaml cannot loosen without a decision. "
        "To change that for everyone: `rungway ledger approve --up-to USD --reason TEXT`."
    )


def _add_up(books: Books, budget: BudgetSettings, now: datetime, stale: str | None) -> Balance:
    month = _start_of_month(now, budget)

    def read(journal: Journal) -> Balance:
        books.take_in_sheet(journal, exact_dates=month is not None)
        decided = standing(books, journal, month)
        if journal.fact(PERIOD_FACT) is None:
            period, decisions = _period_of_last_lease(journal, books.home.id) or (budget.period, decided.count)
            note_period(journal, period, decisions)
        # Without one transaction, a lease that closes between the two reads could be in neither list.
        with journal.writing():
            unsettled = read_leases(journal, live=True)
            charged = [lease for lease in unsettled if not lease.has_machine]
            charges, caps = _charges_and_caps(journal, charged, now)
        unsettled_caps = [lease.hard_cap_usd for lease in unsettled if lease.is_paid]
        return Balance(
            charges=charges,
            budget=budget,
            now=now,
            since=_start_of_period(month, decided.restarted_at, now),
            unsettled=unsettled,
            owners=books.owners(),
            decided=decided,
            highest_cap_usd=max([*caps, *unsettled_caps], default=None),
            stale=stale,
        )

    if books.home.journal.exists():
        return read(books.journal)
    # Where no journal can be created, as in some builds, the files are all that there is.
    return books.with_journal_or_spare(read)


def _period_of_last_lease(journal: Journal, owner: str) -> tuple[str, int] | None:
    """A new journal learns the period from the lease files."""
    periods = [lease.period for lease in read_leases(journal) if lease.owner == owner and lease.period]
    return periods[-1] if periods else None


def _start_of_month(now: datetime, budget: BudgetSettings) -> datetime | None:
    """Gives None unless the budget is monthly."""
    if budget.period != "month":
        return None
    return now.astimezone(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)


def _start_of_period(month: datetime | None, restarted_at: datetime | None, now: datetime) -> datetime | None:
    # A restart that a wrong clock dated in the future is ignored, since it would hide all that is spent until then.
    if restarted_at is None or restarted_at > now + CLOCKS_AGREE_WITHIN:
        return month
    return restarted_at if month is None else max(month, restarted_at)


def _charges_and_caps(
    journal: Journal, unsettled: list[Lease], now: datetime, **only: str
) -> tuple[list[Charge], set[Decimal]]:
    """Gives the charges of the journal and of `unsettled`, and the hard caps that settled leases were reserved under.

    A lease counts in the month in which it ends, because that is the month in which its money was last held.
    """
    by_lease: dict[str, Charge] = {}
    for lease in unsettled:
        when = lease.gone_at or now
        by_lease[lease.name] = Charge(when, lease.target, lease.run_id, lease.cost(now), lease.provider, lease.name)
    billed_by_provider = {lease.name for lease in unsettled if lease.billed_usd is not None}

    caps = set()
    for name, run_id, summary in journal.columns("key", "run_id", "summary", after=0, kind=LEASE, **only):
        if not summary:  # The lease is not settled.
            continue
        settled = LeaseSummary.decode(summary)
        by_lease[name] = Charge(settled.gone_at, settled.target, run_id, settled.usd, settled.provider, name)
        if settled.is_billed:
            billed_by_provider.add(name)
        if settled.hard_cap_usd is not None:
            caps.add(settled.hard_cap_usd)

    others = []
    higher = higher_figures(journal)
    for key, run_id, summary in journal.columns("key", "run_id", "summary", after=0, kind=COST, **only):
        cost = CostSummary.decode(summary)
        amount = max(cost.usd, higher.get(key, Decimal(0)))
        if cost.lease is None or cost.lease not in by_lease:
            others.append(Charge(datetime.fromisoformat(cost.when), cost.target, run_id or None, amount, cost.provider))
        elif cost.is_bill and cost.lease not in billed_by_provider:  # A bill that was typed in beats our estimate.
            by_lease[cost.lease] = by_lease[cost.lease]._replace(usd=amount)
    return [*others, *by_lease.values()], caps
