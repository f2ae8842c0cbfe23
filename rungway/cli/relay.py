"""Joins the user's terminal to `providers.machine.terminal` on a machine."""

import json
import os
import select
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rungway.providers.errors import ProviderError
from rungway.providers.protocol import Pipe

KEYBOARD, SCREEN = 0, 1
SIGN_OF_LIFE_S, TICK_S = 5, 0.1


def relay(pipe: Pipe, cancelled: Callable[[], bool]) -> int | None:
    """Gives the exit code of the program on the machine, or None if that was not heard."""
    shower = threading.Thread(target=_show, args=[pipe], daemon=True)
    try:
        with _raw_keyboard(), suppress(ProviderError):
            shower.start()
            _forward_keys(pipe, lambda: shower.is_alive() and not cancelled())
    finally:
        ending = pipe.close()
    shower.join(1)
    return ending


def _show(pipe: Pipe) -> None:
    with suppress(OSError), open(SCREEN, "wb", closefd=False) as screen:
        for output in pipe.receive():
            screen.write(output)
            screen.flush()


def _forward_keys(pipe: Pipe, go_on: Callable[[], bool]) -> None:
    def send(**message: object) -> float:
        pipe.send(json.dumps(message).encode() + b"\n")
        return time.monotonic()

    size, watched = _size(), [KEYBOARD]
    sent_at = send(size=size, term=os.environ.get("TERM", "xterm"))
    while go_on():
        if select.select(watched, [], [], TICK_S)[0]:
            keys = b""
            with suppress(OSError):
                keys = os.read(KEYBOARD, 1 << 14)
            if size and not keys:  # the window was closed
                return
            sent_at = send(keys=keys.decode("latin-1")) if keys else send(end=True)
            watched = watched if keys else []
        elif size and (now := _size()) and now != size:
            sent_at = send(size=(size := now))
        elif time.monotonic() > sent_at + SIGN_OF_LIFE_S:
            sent_at = send()


def _size() -> tuple[int, ...] | None:
    with suppress(OSError):
        return tuple(os.get_terminal_size(KEYBOARD))
    return None


@contextmanager
def _raw_keyboard() -> Iterator[None]:
    """Ctrl-C and its like are for the shell on the machine."""
    settings = termios.tcgetattr(KEYBOARD) if os.isatty(KEYBOARD) else None
    if settings:
        tty.setraw(KEYBOARD, termios.TCSANOW)
    try:
        yield
    finally:
        with suppress(termios.error):
            if settings:
                termios.tcsetattr(KEYBOARD, termios.TCSADRAIN, settings)
