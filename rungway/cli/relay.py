"""Joins the user's terminal to `rungway.providers.machine.terminal` on a machine."""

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

KEYBOARD = 0
SCREEN = 1
SIGN_OF_LIFE_S = 5
TICK_S = 0.1


def relay(pipe: Pipe, cancelled: Callable[[], bool]) -> int | None:
    """Gives the exit code of the program on the machine, or None if that was not heard."""
    display = threading.Thread(target=_show, args=[pipe], daemon=True)
    try:
        with _raw_keyboard(), suppress(ProviderError):
            display.start()
            _forward_keys(pipe, lambda: display.is_alive() and not cancelled())
    finally:
        exit_code = pipe.close()
    display.join(1)
    return exit_code


def _show(pipe: Pipe) -> None:
    with suppress(OSError), open(SCREEN, "wb", closefd=False) as screen:
        for output in pipe.receive():
            screen.write(output)
            screen.flush()


def _forward_keys(pipe: Pipe, go_on: Callable[[], bool]) -> None:
    def send(**message: object) -> float:
        pipe.send(json.dumps(message).encode() + b"\n")
        return time.monotonic()

    size = _size()
    watched = [KEYBOARD]
    sent_at = send(size=size, term=os.environ.get("TERM", "xterm"))
    while go_on():
        readable, _, _ = select.select(watched, [], [], TICK_S)
        if readable:
            keys = b""
            with suppress(OSError):
                keys = os.read(KEYBOARD, 1 << 14)
            if keys:
                sent_at = send(keys=keys.decode("latin-1"))
            elif size:  # the window was closed
                return
            else:  # piped input has ended
                sent_at = send(end=True)
                watched = []
        elif size and (new_size := _size()) and new_size != size:
            size = new_size
            sent_at = send(size=size)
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
