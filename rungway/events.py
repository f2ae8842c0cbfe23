"""What happens to a run, and the way to listen to it and to the events of `leasing.events`."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal
from typing import Literal
from uuid import UUID

from rungway.leasing.events import Event, Message, Notice
from rungway.ledger.leases import Lease

Listener = Callable[[Event, str], None]
"""Takes an event and its target, which is empty for an event of the whole run."""

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())


class Info(Message):
    """A line for the terminal."""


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


class Table(Event):
    subject: Literal["plan", "failover", "budget", "results"]
    rows: list[list[str]]
    """The header comes first."""
    headline: str = ""
    number_columns: tuple[int, ...] = ()
    best_row: int | None = None


class StepEnded(Event):
    task_run_id: UUID | None


class AttemptEnded(Event):
    errors: list[BaseException]


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)


def announce(event: Event, target: str = "") -> None:
    """A listener's fault is shown and not raised, since nothing may come before teardown."""
    for listener in _listeners.get():
        try:
            listener(event, target)
        except Exception:
            logging.getLogger(__name__).critical("%r could not be shown.", event, exc_info=True)


def inform(message: str) -> None:
    announce(Info(message=message))


def warn(message: str) -> None:
    announce(Notice(message=message))
