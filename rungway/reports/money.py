"""The facts of money.html: where each lease's billed time went, and what the project has spent."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from itertools import accumulate
from pathlib import Path

from rungway.events import Event, Progress
from rungway.jobs.logs import job_events
from rungway.leasing.events import JobEnded, JobStarted, UnitStarted
from rungway.leasing.rental import RunFolder
from rungway.ledger.balance import read_balance, shares
from rungway.ledger.books import Books
from rungway.ledger.gate import level_of
from rungway.ledger.leases import NOT_STARTED, Lease
from rungway.ledger.settings import BudgetSettings
from rungway.trainer.rungs.table import RUNGS

BOOT = "boot"
SET_UP = "set-up"
TRAINING = "training"
TRANSFER = "transfer"
PARTS = (BOOT, SET_UP, TRAINING, TRANSFER)
UNRECORDED = "unrecorded"
"""It takes the place of the four parts, for a job that ran and whose events are not in this copy of the project."""
OUTCOMES_OF_A_JOB = ("completed", "failed", "out-of-memory", "stalled")
OUTSIDE = "outside Rungway"
SHOWN_SHARES = 10


@dataclass(frozen=True)
class Billed:
    lease: Lease
    usd: Decimal
    parts: dict[str, float]
    """The seconds of each part, which add up to the lease's."""
    cut_short: bool = False
    """The machine went before its job reported an end, so the last part holds time that nobody saw."""

    @property
    def sold_out(self) -> bool:
        """Whether no machine was to be had. One search for a GPU can leave a hundred such records."""
        return self.lease.outcome == "no-capacity" and not self.usd


@dataclass(frozen=True)
class Total:
    leases: int
    usd: Decimal
    parts: dict[str, float]


def billed_time(project: Path, lease: Lease, cost: Decimal, now: datetime) -> Billed:
    folder = RunFolder(project, lease.run_id)
    total = lease.seconds(now)
    events = job_events(folder, lease, JobStarted, UnitStarted, Progress, JobEnded)
    # These say when the job first did each thing, by the machine's clock. Any progress shows that its work has begun.
    times: dict[type[Event], float] = {}
    for event in events:
        step = UnitStarted if isinstance(event, Progress) else type(event)
        times.setdefault(step, event.time)
    if JobStarted not in times:
        # A lease may be cancelled or expire while it boots. Its lack of events shows that, if its run is here.
        in_boot = lease.outcome in NOT_STARTED or (lease.outcome not in OUTCOMES_OF_A_JOB and folder.path.exists())
        return Billed(lease, cost, {BOOT if in_boot else UNRECORDED: total})

    end = (lease.gone_at or now).timestamp()
    origin = end - total  # it is counted back, so that the lease alone says when its billing began
    started, last = times[JobStarted], max(times.values())
    # The machine's clock is not ours. Its durations are still good, so the job is moved into the lease as a whole.
    shift = max(origin - started, min(end - last, 0))

    def into_lease(kind: type[Event], default: float) -> float:
        return min(max(times[kind] + shift - origin, 0), total) if kind in times else default

    booted = into_lease(JobStarted, 0)
    ended = max(into_lease(JobEnded, total), booted)
    # A rung always says when its work begins. A user's command may not, and then all of it counts as work.
    if_unreported = ended if lease.target in RUNGS else booted
    working = min(max(into_lease(UnitStarted, if_unreported), booted), ended)
    parts = {BOOT: booted, SET_UP: working - booted, TRAINING: ended - working, TRANSFER: total - ended}
    return Billed(lease, cost, parts, cut_short=JobEnded not in times and not lease.is_open)


def add_up(billed: Iterable[Billed]) -> Total:
    bills = list(billed)
    parts = {part: sum(bill.parts.get(part, 0.0) for bill in bills) for part in (*PARTS, UNRECORDED)}
    return Total(len(bills), sum((bill.usd for bill in bills), Decimal(0)), parts)


def by_target(billed: list[Billed]) -> dict[str, Total]:
    targets = dict.fromkeys(bill.lease.target for bill in billed)
    return {target: add_up(bill for bill in billed if bill.lease.target == target) for target in targets}


@dataclass(frozen=True)
class Called:
    place: str
    calls: int
    usd: Decimal


def by_host(leases: Iterable[Lease], costs: Mapping[str | None, Decimal]) -> list[Called]:
    """Adds up the calls to each model at each host. `costs` has each lease's, by its name."""
    calls: Counter[str] = Counter()
    amounts: dict[str, Decimal] = defaultdict(Decimal)
    for lease in leases:
        if lease.calls:
            calls[lease.place] += lease.calls.count
            amounts[lease.place] += costs.get(lease.name, Decimal(0))
    return [Called(place, calls[place], amount) for place, amount in amounts.items()]


class Spend:
    """What the budget's period has cost, as the gate counts it: over time, by target and by provider."""

    def __init__(self, books: Books, budget: BudgetSettings, now: datetime) -> None:
        """Raises LedgerError rather than add up a part of the books."""
        balance = read_balance(books, budget, now)
        budget = balance.budget  # a team's terms may overrule the project's
        self.now = now
        self.period = budget.period
        self.spent = balance.spent
        self.held = balance.held
        self.level = level_of(balance.spent, budget)
        self.thresholds = {
            "review": budget.review_usd,
            "soft cap": budget.soft_cap_usd,
            "hard cap": budget.hard_cap_usd,
        }
        self.charges = sorted(balance.counted, key=lambda charge: charge.when)
        self.running_totals = list(accumulate(charge.usd for charge in self.charges))
        self.by_target = _largest(shares(self.charges, lambda charge: charge.target))
        self.by_provider = _largest(shares(self.charges, lambda charge: charge.provider or OUTSIDE))


def _largest(amounts: list[tuple[str, Decimal]]) -> list[tuple[str, Decimal]]:
    """Sums up all but the largest, since an imported ledger may have a target for every row."""
    rest = [amount for _, amount in amounts[SHOWN_SHARES:]]
    if len(rest) <= 1:
        return amounts
    return [*amounts[:SHOWN_SHARES], (f"{len(rest)} others", sum(rest, Decimal(0)))]
