"""The user's Modal workspace, through the official client, with a deadline on every call."""

import asyncio
import io
import os
import random
import time
import warnings
from collections.abc import AsyncIterable, Awaitable, Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import cached_property
from typing import Any, TypeVar

from rungway.providers.clock import CloudClock
from rungway.providers.errors import AccountError, ProviderError
from rungway.providers.machine import steady
from rungway.providers.modal.settings import ModalSettings

T = TypeVar("T")

# The client alone would try a dead server for a minute, and a throttling one for ever.
CALL_LIMIT_S = 20
BLOCK_LIMIT_S = 300
LISTING_WAITS_S = (0.5, 1, 2, 4, 8)
CLOCK_FILE = "clock"
LOG_IN = "Log in with `modal setup`, set MODAL_TOKEN_ID and MODAL_TOKEN_SECRET, or name a block in compute.token_block."


@contextmanager
def translating_errors() -> Iterator[None]:
    """Turns the errors of Modal's client into FileNotFoundError or a ProviderError."""
    from modal import exception

    try:
        yield
    except (ProviderError, FileNotFoundError):
        raise
    except exception.NotFoundError as error:
        raise FileNotFoundError(str(error)) from None
    except exception.AuthError as error:
        raise AccountError(f"Modal does not accept the token ({error}). {LOG_IN}") from None
    except (exception.PermissionDeniedError, exception.VersionError) as error:
        raise billing_refusal(error) or AccountError(f"Modal refuses: {error}") from None
    except Exception as error:  # The client raises its own errors, gRPC's, and those of its HTTP client.
        refusal = billing_refusal(error) if isinstance(error, exception.Error) else None
        if refusal:
            raise refusal from None
        raise ProviderError(f"Modal: {type(error).__name__}: {error}".removesuffix(": ")) from error


def modal_said(error: ProviderError, words: str) -> bool:
    """Looks in the message of Modal's own error, which has no class or code for some failures."""
    return words in str(error.__cause__).lower()


def billing_refusal(error: Exception) -> AccountError | None:
    """Takes an error of Modal's client. Only its text tells a refusal to bill from others of the same class."""
    text = str(error).lower()
    if "payment method" in text:
        return AccountError(
            f"Modal rents GPUs only to a workspace with a payment method, even if it has credits ({error}). "
            "Add one in the workspace's billing settings, then resume."
        )
    if "spend limit" in text:
        return spend_limit(error)
    return None


def spend_limit(detail: object) -> AccountError:
    return AccountError(f"The Modal workspace has reached its spend limit ({detail}). Raise it there, then resume.")


def call(awaitable: Awaitable[T], limit_s: float = CALL_LIMIT_S) -> T:
    """Runs one call of Modal's client within a time limit. Raises FileNotFoundError or ProviderError."""

    async def bounded() -> T:
        return await asyncio.wait_for(awaitable, limit_s)

    with translating_errors():
        return asyncio.run(bounded())


def call_listing(listing: Callable[[], Awaitable[T]], limit_s: float = CALL_LIMIT_S) -> T:
    """Runs a call that lists a Volume. Listing has a rate limit, which the client does not wait out by itself."""
    for wait_s in LISTING_WAITS_S:
        try:
            return call(listing(), limit_s)
        except ProviderError as error:
            if not modal_said(error, "rate limit"):
                raise
        # The wait varies, so that runs side by side do not all come back at once.
        time.sleep(wait_s * random.uniform(1, 1.5))
    return call(listing(), limit_s)


def stream(items: AsyncIterable[T], limit_s: float | None = BLOCK_LIMIT_S) -> Iterator[T]:
    """Iterates over a stream of Modal's client. The time limit is for each item."""
    iterator = aiter(items)

    async def next_item() -> T:
        return await asyncio.wait_for(anext(iterator), limit_s)

    with asyncio.Runner() as loop, translating_errors():
        while True:
            try:
                item = loop.run(next_item())
            except StopAsyncIteration:
                return
            yield item


class ModalAccount:
    """`modal` is imported on first use, since that takes most of a second."""

    def __init__(self, settings: ModalSettings, load_secret: Callable[[str], str]) -> None:
        self._settings = settings
        self._load_secret = load_secret
        self.clock = CloudClock(self._ask_the_time)

    @cached_property
    def client(self) -> Any:
        import modal

        token = [os.environ.get(f"MODAL_TOKEN_{part}", "").strip() for part in ("ID", "SECRET")]
        if not all(token) and self._settings.token_block:
            token = self._load_secret(self._settings.token_block).strip().split(":")
            if len(token) != 2:
                raise AccountError(f"The block {self._settings.token_block!r} should hold TOKEN_ID:TOKEN_SECRET.")
        if not all(part.isascii() and part.isprintable() for part in token):  # gRPC's own error would quote it.
            raise AccountError("The Modal token holds a line break or another stray character. Copy it again.")
        try:
            if all(token):
                return call(modal.Client.from_credentials.aio(*token))
            return call(modal.Client.from_env.aio())
        except AccountError:
            raise AccountError(f"No Modal login was found. {LOG_IN}") from None

    @property
    def where(self) -> dict[str, Any]:
        """The arguments that make a look-up use our client and environment."""
        return {"client": self.client, "environment_name": self._settings.environment}

    @cached_property
    def workspace(self) -> Any:
        import modal

        return call(modal.Workspace.from_context(client=self.client).hydrate.aio())

    @cached_property
    def app(self) -> Any:
        import modal

        return call(modal.App.lookup.aio(self._settings.app, create_if_missing=True, **self.where))

    @cached_property
    def volume(self) -> Any:
        import modal

        return call(modal.Volume.from_name(self._settings.volume, create_if_missing=True, **self.where).hydrate.aio())

    @cached_property
    def data_volume(self) -> Any:
        """This Volume is of version 2, which has no limit on the number of its files."""
        import modal

        volume = modal.Volume.from_name(self._settings.data_volume, create_if_missing=True, version=2, **self.where)
        return call(volume.hydrate.aio())

    def live_leases(self, tags: dict[str, str]) -> list[str]:
        """Names the leases of the App's Sandboxes that have these tags and have not ended."""
        import modal

        try:
            app = call(modal.App.lookup.aio(self._settings.app, **self.where))
        except FileNotFoundError:
            return []
        sandboxes = list(stream(modal.Sandbox.list.aio(app_id=app.app_id, tags=tags, client=self.client), CALL_LIMIT_S))
        return [call(sandbox.get_tags.aio()).get("lease", "") for sandbox in sandboxes]

    def _ask_the_time(self) -> None:
        """The API has no clock to read, but it stamps each file that it is sent."""

        async def stamp(volume: Any) -> tuple[float, float]:
            asked_at = steady.now()
            async with volume.batch_upload.aio(force=True) as batch:
                batch.put_file(io.BytesIO(os.urandom(8)), CLOCK_FILE)
            listed = await volume.listdir.aio(CLOCK_FILE)
            return int(listed[0].mtime) or time.time(), asked_at

        try:
            stamped_at, asked_at = call_listing(lambda: stamp(self.volume))
        except FileNotFoundError as error:  # The environment may not exist.
            raise AccountError(f"Modal: {error}") from None
        self.clock.observe(stamped_at, asked_at)

    def rates(self) -> dict[str, Decimal]:
        """Gives the workspace's hourly prices, or none if its plan does not tell them."""
        from modal.exception import InvalidError, PermissionDeniedError, UnimplementedError

        workspace = self.workspace

        async def read() -> dict[str, Decimal]:
            try:
                rates = await workspace.billing.rates.aio()
            except (InvalidError, PermissionDeniedError, UnimplementedError):
                return {}
            with warnings.catch_warnings(action="ignore"):  # The client warns about keys that Modal will retire.
                return dict(rates)

        return call(read())


Account = ModalAccount
