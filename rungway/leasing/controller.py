"""The process that controls leases, as the money rules see it. Tests supply their own clock and providers."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, cast

from rungway.events import Event, Notice
from rungway.ledger.books import Books
from rungway.ledger.home import PRIVATE
from rungway.providers.machine import steady
from rungway.providers.protocol import HasInventory, Provider, ProviderContext, no_secrets
from rungway.providers.registry import build_provider

CHECK_FOR_CANCEL_S = 0.5


class Clock:
    def now(self) -> datetime:
        """This time never jumps, so it can measure a wait."""
        return datetime.fromtimestamp(steady.now(), UTC)

    def wall(self) -> datetime:
        return datetime.now(UTC)

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


@dataclass
class Controller:
    books: Books
    clock: Clock = field(default_factory=Clock)
    build_provider: Callable[[Mapping[str, Any], ProviderContext], Provider] = build_provider
    notify: Callable[[Event], None] = lambda event: None
    cancelled: Callable[[], bool] = lambda: False
    load_secret: Callable[[str], str] = no_secrets
    _providers: dict[str, Provider] = field(default_factory=dict, repr=False)

    def provider(self, compute: Mapping[str, Any]) -> Provider:
        """Each provider is built once, so that its key is read once."""
        key = json.dumps(compute, sort_keys=True, default=str)
        if key not in self._providers:
            books = self.books
            home = books.home
            context = ProviderContext(home.path, self.load_secret, books, books.root / PRIVATE, home.id, books.find)
            self._providers[key] = self.build_provider(compute, context)
        return self._providers[key]

    def time_at(self, provider: Provider) -> datetime:
        """Gives the time by which a provider's leases go. Raises ProviderError if a cloud has never told its own."""
        if hasattr(provider, "now"):
            return cast(HasInventory, provider).now()
        return self.clock.now()

    def warn(self, message: str) -> None:
        self.notify(Notice(message=message))

    def pause(self, seconds: float) -> None:
        """Sleeps, but not for long past a cancellation."""
        while seconds > 0 and not self.cancelled():
            self.clock.sleep(min(seconds, CHECK_FOR_CANCEL_S))
            seconds -= CHECK_FOR_CANCEL_S
