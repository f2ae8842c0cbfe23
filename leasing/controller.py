"""What the money rules are handed from outside, so that tests can supply their own time and providers."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from ledger.books import Books
from providers.protocol import Provider, Surroundings, no_secrets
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
    build_provider: Callable[[Mapping[str, Any], Surroundings], Provider] = build_provider
    notify: Callable[[Event], None] = lambda event: None
    cancelled: Callable[[], bool] = lambda: False
    load_secret: Callable[[str], str] = no_secrets
    _providers: dict[str, Provider] = field(default_factory=dict, repr=False)

    def provider(self, compute: Mapping[str, Any]) -> Provider:
        """Built once, so that its key is read once."""
        key = json.dumps(compute, sort_keys=True, default=str)
        if key not in self._providers:
            self._providers[key] = self.build_provider(compute, Surroundings(self.books.private_path, self.load_secret))
        return self._providers[key]

    def pause(self, seconds: float) -> None:
        """Sleeps, but not for long past a cancellation."""
        while seconds > 0 and not self.cancelled():
            self.clock.sleep(min(seconds, 0.5))
            seconds -= 0.5
