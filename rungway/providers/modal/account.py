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
def sorting_errors() -> Iterator[None]:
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
    except Exception as error:  # its own, gRPC's and those of the HTTP client that moves the bytes
        if isinstance(error, exception.Error) and (refusal := billing_refusal(error)):
            raise refusal from None
        raise ProviderError(f"Modal: {type(error).__name__}: {error}".removesuffix(": ")) from error


def billing_refusal(error: Exception) -> AccountError | None:
    """Only the text tells these from other errors of the same class."""
    if "payment method" in str(error).lower():
        return AccountError(
            f"Modal rents GPUs only to a workspace with a payment method, even if it has credits ({error}). "
            "Add one in the workspace's billing settings, then resume."
        )
    return spend_limit(error) if "spend limit" in str(error).lower() else None


def spend_limit(detail: object) -> AccountError:
    return AccountError(f"The Modal workspace has reached its spend limit ({detail}). Raise it there, then resume.")


def call(awaitable: Awaitable[T], limit_s: float = CALL_LIMIT_S) -> T:
    """Raises FileNotFoundError or ProviderError."""

    async def bounded() -> T:
        return await asyncio.wait_for(awaitable, limit_s)

    with sorting_errors():
        return asyncio.run(bounded())


def call_listing(listing: Callable[[], Awaitable[T]], limit_s: float = CALL_LIMIT_S) -> T:
    """For a call that lists a Volume. That has a rate limit, which the client does not wait out by itself."""
    for wait_s in LISTING_WAITS_S:
        try:
            return call(listing(), limit_s)
        except ProviderError as error:
            if "rate limit" not in str(error).lower():
                raise
        time.sleep(wait_s * random.uniform(1, 1.5))  # or runs side by side would all come back at once
    return call(listing(), limit_s)


def stream(items: AsyncIterable[T], limit_s: float | None = BLOCK_LIMIT_S) -> Iterator[T]:
    """The limit is for each item."""
    iterator = aiter(items)

    async def following() -> list[T]:
        try:
            return [await asyncio.wait_for(anext(iterator), limit_s)]
        except StopAsyncIteration:
            return []

    with asyncio.Runner() as loop, sorting_errors():
        while found := loop.run(following()):
            yield found[0]


class Account:
    """`modal` is imported on first use, since that takes most of a second."""

    def __init__(self, settings: ModalSettings, load_secret: Callable[[str], str]) -> None:
        self._settings, self._load_secret = settings, load_secret
        self.clock = CloudClock(self._ask_the_time)

    @cached_property
    def client(self) -> Any:
        import modal

        token = [os.environ.get(f"MODAL_TOKEN_{part}", "").strip() for part in ("ID", "SECRET")]
        if not all(token) and self._settings.token_block:
            token = self._load_secret(self._settings.token_block).strip().split(":")
            if len(token) != 2:
                raise AccountError(f"The block {self._settings.token_block!r} should hold TOKEN_ID:TOKEN_SECRET.")
        if not all(part.isascii() and part.isprintable() for part in token):  # gRPC's own error would quote it
            raise AccountError("The Modal token holds a line break or another stray character. Copy it again.")
        try:
            return call(modal.Client.from_credentials.aio(*token) if all(token) else modal.Client.from_env.aio())
        except AccountError:
            raise AccountError(f"No Modal login was found. {LOG_IN}") from None

    @property
    def where(self) -> dict[str, Any]:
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
        """It is of version 2, which has no limit on the number of its files."""
        import modal

        volume = modal.Volume.from_name(self._settings.data_volume, create_if_missing=True, version=2, **self.where)
        return call(volume.hydrate.aio())

    def live_leases(self, tags: dict[str, str]) -> list[str]:
        """The leases of the App's Sandboxes that have these tags and have not ended."""
        import modal

        try:
            app = call(modal.App.lookup.aio(self._settings.app, **self.where))
        except FileNotFoundError:
            return []
        sandboxes = list(stream(modal.Sandbox.list.aio(app_id=app.app_id, tags=tags, client=self.client), CALL_LIMIT_S))
        return [call(each.get_tags.aio()).get("lease", "") for each in sandboxes]

    def _ask_the_time(self) -> None:
        """The API has no clock to read, but it stamps each file that it is sent."""

        async def stamp(volume: Any) -> tuple[float, float]:
            asked_at = steady.now()
            async with volume.batch_upload.aio(force=True) as batch:
                batch.put_file(io.BytesIO(os.urandom(8)), CLOCK_FILE)
            return int((await volume.listdir.aio(CLOCK_FILE))[0].mtime) or time.time(), asked_at

        try:
            self.clock.observe(*call_listing(lambda: stamp(self.volume)))
        except FileNotFoundError as error:  # such as an environment that does not exist
            raise AccountError(f"Modal: {error}") from None

    def rates(self) -> dict[str, Decimal]:
        """Empty if the workspace's plan does not give them."""
        from modal.exception import InvalidError, PermissionDeniedError, UnimplementedError

        workspace = self.workspace

        async def read() -> dict[str, Decimal]:
            try:
                rates = await workspace.billing.rates.aio()
            except (InvalidError, PermissionDeniedError, UnimplementedError):
                return {}
            with warnings.catch_warnings(action="ignore"):  # about keys that are to be retired
                return dict(rates)

        return call(read())
