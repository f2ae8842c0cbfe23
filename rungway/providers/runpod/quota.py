"""Keeps polling within its share of the account's quota of calls, for all the pods of a process together."""

import re
import threading
from collections import deque
from functools import cache

from rungway.providers.machine import steady

# The header looks like this: "minute";q=180;w=60, "hour";q=7200;w=3600
POLICY = re.compile(r";\s*q=(\d+);\s*w=([1-9]\d*)")
POLLS_SHARE = 0.4
SLICES = 6
"""The share is dealt out in parts of the window, or a burst of polls would be followed by a long silence."""


class Quota:
    """A poll that finds no room is left out. No call waits here, so a deletion never stands behind a poll."""

    def __init__(self) -> None:
        self.calls = 180
        self.window_s = 60
        self._polled_at: deque[float] = deque()
        self._lock = threading.Lock()

    def learn(self, policy: str) -> None:
        """Takes the shortest window of a RateLimit-Policy header."""
        windows = [(int(window_s), int(calls)) for calls, window_s in POLICY.findall(policy)]
        if windows:
            self.window_s, self.calls = min(windows)

    def admits_poll(self, last_asked_at: float) -> bool:
        """A pod that has not been asked about for a whole window is admitted anyway, so that none is starved."""
        with self._lock:
            now = steady.now()
            while self._polled_at and self._polled_at[0] <= now - self.window_s / SLICES:
                self._polled_at.popleft()
            has_room = len(self._polled_at) < POLLS_SHARE * self.calls / SLICES
            if not has_room and now - last_asked_at < self.window_s:
                return False
            self._polled_at.append(now)
            return True


@cache
def quota_of(url: str, key_fingerprint: str) -> Quota:
    """All clients with the same address and key share one quota."""
    return Quota()
