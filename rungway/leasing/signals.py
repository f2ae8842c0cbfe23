"""Holds back Ctrl-C, SIGTERM and SIGHUP while a machine may exist."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

HELD = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_holder: ContextVar[Callable[[], bool] | None] = ContextVar("holder", default=None)


@contextmanager
def holding_signals(deliver: bool = True) -> Iterator[Callable[[], bool]]:
    """Yields a function that says whether one has arrived, and delivers the first on the way out.

    An exception thrown from a handler could land between a create call and its record, or in the middle of teardown.
    A flag cannot, however many signals follow.
    """
    if outer := _holder.get():  # The batches of a series run in threads, which get no signals.
        yield outer
        return
    received: list[int] = []
    previous_handlers = {}
    token = _holder.set(lambda: bool(received))
    if threading.current_thread() is threading.main_thread():
        for number in HELD:
            if signal.getsignal(number) is not signal.SIG_IGN:  # One that is ignored, as under nohup, stays so.
                previous_handlers[number] = signal.signal(number, lambda number, _: received.append(number))
    try:
        yield lambda: bool(received)
    finally:
        _holder.reset(token)
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        if received and deliver:
            signal.raise_signal(received[0])
