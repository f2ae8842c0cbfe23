"""What the money rules are handed from outside, so that tests can supply their own time and providers."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ledger.books import Books
from providers.protocol import Provider
from providers.registry import build_provider

Event = dict[str, Any]


class Clock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


@dataclass
class Desk:
    books: Books
    clock: Clock = field(default_factory=Clock)
    build_provider: Callable[[Mapping[str, Any], Path], Provider] = build_provider
    notify: Callable[[Event], None] = lambda event: None
    cancelled: Callable[[], bool] = lambda: False

    def provider(self, compute: Mapping[str, Any]) -> Provider:
        return self.build_provider(compute, self.books.private())

    def pause(self, seconds: float) -> None:
        """Sleeps, but not for long past a cancellation."""
        while seconds > 0 and not self.cancelled():
            self.clock.sleep(min(seconds, 0.5))
            seconds -= 0.5
