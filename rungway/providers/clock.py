"""A cloud's clock, as this process can tell it between the cloud's answers."""

import math
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from rungway.providers.errors import ProviderError
from rungway.providers.machine import steady

RESOLUTION_S = 1.5
ASK_AGAIN_S = 5
HOUR = timedelta(hours=1)


def start_of_hour(moment: datetime) -> datetime:
    """The clouds itemise their bills by whole hours of UTC."""
    return moment.astimezone(UTC).replace(minute=0, second=0, microsecond=0)


class CloudClock:
    """Keeps the cloud's time as an offset from `steady`, so that setting this computer's clock does not move it."""

    def __init__(self, ask: Callable[[], object]) -> None:
        """`ask` makes a call whose answer is passed to `observe`."""
        self._ask = ask
        self._offset_s: float | None = None
        self._wall_offset_s = 0.0
        self._failure: ProviderError | None = None
        self._failed_at = -math.inf

    def observe(self, stamp: float, asked_at: float) -> None:
        """`stamp` is the cloud's time, cut to whole seconds, at some moment between `asked_at` and now."""
        now = steady.now()
        self._wall_offset_s = time.time() - now
        least_offset_s = stamp - now
        most_offset_s = stamp + 1 - asked_at
        # A clock that agrees with the stamp is kept, since it has the fractions of a second that the stamp lacks.
        for offset_s in (self._offset_s, self._wall_offset_s):
            if offset_s is not None and least_offset_s - RESOLUTION_S <= offset_s <= most_offset_s + RESOLUTION_S:
                self._offset_s = offset_s
                return
        # It is safer to book a machine's end too late than too early.
        self._offset_s = most_offset_s

    def time(self) -> float:
        """Raises ProviderError until the cloud has answered once."""
        # When the wall clock jumps, it was set, or this computer was paused without knowing it.
        jumped = abs(time.time() - steady.now() - self._wall_offset_s) > RESOLUTION_S
        if (self._offset_s is None or jumped) and steady.now() > self._failed_at + ASK_AGAIN_S:
            try:
                self._ask()
            except ProviderError as error:
                self._failed_at = steady.now()
                self._failure = error
        if self._offset_s is None:
            raise self._failure or ProviderError("its answers do not tell the time")
        return steady.now() + self._offset_s
