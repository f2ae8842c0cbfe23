"""What happens to a run. `rungway.leasing.events` has what happens to one lease."""

from decimal import Decimal
from typing import Literal
from uuid import UUID

from pydantic import BaseModel, Field

from rungway.events import Event, Message
from rungway.ledger.leases import Lease


class Concluded(Message):
    """A run's score, and where its model and its report are."""


class Renting(Event):
    """The search for a machine has begun."""


class LeaseStarted(Event):
    sentence = (
        "Lease {lease.name} is running on {lease.place}, until {lease.deadline:%Y-%m-%d %H:%M} UTC at the latest."
    )
    lease: Lease
    reattached: bool
    units: list[str]
    run_usd: Decimal


class LeaseEnded(Event):
    sentence = "Lease {lease.name} is gone: {lease.outcome}, for ${lease_usd:.4f}."
    lease: Lease
    lease_usd: Decimal


class RoundStarted(Event):
    done: int
    total: int
    run_usd: Decimal


class BudgetLevel(Message):
    alert = "budget_level"
    level: str
    total_usd: float


class ApprovalNeeded(Message):
    alert = "approval_needed"


class DriftFound(Message):
    alert = "drift"
    model_dir: str
    texts: str
    signals: list[str]


class VerdictEntry(BaseModel):
    title: str
    lines: list[str]
    command: str | None = None

    def __str__(self) -> str:
        first, *others = [*self.lines, *filter(None, [self.command])]
        return "\n".join([f"{self.title:<9}{first}", *(" " * 9 + line for line in others)])


class Table(Event):
    subject: Literal["plan", "failover", "budget", "results", "groups", "calls", "labels", "drift"]
    rows: list[list[str]]
    """The header comes first."""
    headline: str = ""
    verdict: list[VerdictEntry] = Field(default_factory=list)
    number_columns: tuple[int, ...] = ()
    best_row: int | None = None


class StepEnded(Event):
    task_run_id: UUID | None


class AttemptEnded(Event):
    errors: list[BaseException]
