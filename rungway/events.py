"""How any part of Rungway tells what it is doing, and how the terminal and Prefect listen."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import ClassVar

from pydantic import BaseModel, Field


class Event(BaseModel, arbitrary_types_allowed=True):
    sentence: ClassVar[str] = ""
    """Its line in the run's log, with its fields in braces. An event without one is not logged."""
    alert: ClassVar[str | None] = None
    """Its name in Prefect's feed, after `rungway.`, if users may act on it."""
    time: float = Field(default=0, exclude=True)
    """When an event of a job happened, by the machine's clock."""

    def __str__(self) -> str:
        return self.sentence.format(**vars(self))


class Message(Event):
    sentence = "{message}"
    message: str


class Info(Message):
    """A line for the terminal."""


class Notice(Message):
    """A warning, which the terminal shows too."""


class Phase(Event):
    sentence = "{phase}"
    phase: str


class Progress(Phase):
    sentence = "{phase}: {done:,} of {total:,}"
    done: int
    total: int
    loss: float | None = None
    cell: str = ""
    running: list[str] = []
    """The units that a batch is working on."""

    def __str__(self) -> str:
        line = super().__str__()
        if self.cell:
            line = f"{self.cell} {line}"
        if self.loss is not None:
            line += f", loss {self.loss:.4f}"
        return line


Listener = Callable[[Event, str], None]
"""Takes an event and its target, which is empty for an event of the whole run."""

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())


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
