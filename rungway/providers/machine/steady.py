"""A clock that reads like the wall clock when the process starts, and that nobody can set afterwards."""

import time


def ticks() -> float:
    """Gives the seconds since the machine booted, its sleep included. All of its processes read the same."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


_BOOTED_AT = time.time() - ticks()


def now() -> float:
    return _BOOTED_AT + ticks()
