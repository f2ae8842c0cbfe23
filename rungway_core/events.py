"""Passes a run's events to whoever is listening in this process, such as the terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from leasing.controller import Event

_listeners: ContextVar[tuple[Callable[[Event], None], ...]] = ContextVar("listeners", default=())


@contextmanager
def listening(listener: Callable[[Event], None]) -> Iterator[None]:
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)


def announce(event: Event) -> None:
    for listener in _listeners.get():
        with suppress(Exception):  # a closed terminal or a job's odd event must never come before teardown
            listener(event)
