"""A cloud's clock, as this process can tell it between the cloud's answers."""

import math
import time
from collections.abc import Callable

from rungway.providers.errors import ProviderError
from rungway.providers.machine import steady

RESOLUTION_S = 1.5
ASK_AGAIN_S = 5


class CloudClock:
    """It runs on `steady`, so that setting this computer's clock does not move it."""

    def __init__(self, ask: Callable[[], object]) -> None:
        """`ask` makes a call whose answer is passed to `observe`."""
        self._ask = ask
        self._offset_s: float | None = None
        self._wall_offset_s = 0.0
        self._failure: tuple[float, ProviderError | None] = -math.inf, None

    def observe(self, stamp: float, asked_at: float) -> None:
        """`stamp` is the cloud's time, cut to whole seconds, at a moment since `asked_at` by `steady`."""
        now = steady.now()
        self._wall_offset_s = time.time() - now
        least, most = stamp - now, stamp + 1 - asked_at
        # A clock that agrees is kept, since it has the fractions of a second that the stamp lacks.
        known = (each for each in (self._offset_s, self._wall_offset_s) if each is not None)
        agreeing = (each for each in known if least - RESOLUTION_S <= each <= most + RESOLUTION_S)
        self._offset_s = next(agreeing, most)  # an end is better booked late than early

    def time(self) -> float:
        """Raises ProviderError until the cloud has answered once."""
        # When the wall clock jumps, it was set, or this computer was paused without knowing it.
        jumped = abs(time.time() - steady.now() - self._wall_offset_s) > RESOLUTION_S
        if (self._offset_s is None or jumped) and steady.now() > self._failure[0] + ASK_AGAIN_S:
            try:
                self._ask()
            except ProviderError as error:
                self._failure = steady.now(), error
        if self._offset_s is None:
            raise self._failure[1] or ProviderError("its answers do not tell the time")
        return steady.now() + self._offset_s
