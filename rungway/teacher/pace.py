"""How many calls may be under way, when to wait, and when to give up on a host."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from rungway.leasing.controller import Clock

FIRST_WAIT_S = 0.5
LONGEST_WAIT_S = 60
PATIENCE = timedelta(minutes=15)
"""A host may be busy for this long."""
MOST_FAILURES = 8
MOST_FAILURES_AT_FIRST = 3


@dataclass
class Pace:
    """The first call goes alone, so that a wrong key or field is refused once. Each answer then allows one more."""

    clock: Clock
    most_at_once: int
    at_once: int = 1
    has_been_answered: bool = False
    _failures: int = 0
    _waits: int = 0
    _paused_until: datetime | None = None
    _troubled_since: datetime | None = None

    @property
    def is_paused(self) -> bool:
        return self._paused_until is not None and self.clock.now() < self._paused_until

    def note_answer(self) -> None:
        self.has_been_answered = True
        self.at_once = min(self.at_once + 1, self.most_at_once)
        self._failures = self._waits = 0
        self._troubled_since = None

    def note_failure(self) -> bool:
        """Says whether to go on. Calls that fail together count once."""
        if not self.is_paused:
            self._failures += 1
        most = MOST_FAILURES if self.has_been_answered else MOST_FAILURES_AT_FIRST
        return self.slow_down() and self._failures < most

    def slow_down(self, asked_s: float | None = None) -> bool:
        """Pauses for as long as the host has asked, and longer if it keeps asking. Says whether to go on."""
        now = self.clock.now()
        if not self.is_paused:
            self._waits += 1
            self.at_once = max(self.at_once // 2, 1)
        self._troubled_since = self._troubled_since or now
        wait_s = max(asked_s or 0, min(FIRST_WAIT_S * 2 ** (self._waits - 1), LONGEST_WAIT_S))
        if wait_s > (self._troubled_since + PATIENCE - now).total_seconds():
            return False
        self._paused_until = max(now + timedelta(seconds=wait_s), self._paused_until or now)
        return True
