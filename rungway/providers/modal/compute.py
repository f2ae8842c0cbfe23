"""Modal behind the provider protocol."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache
from pathlib import Path

from rungway.ledger.money import rounded_up
from rungway.providers.errors import AccountError, ProviderError, TooFewGpusError
from rungway.providers.machine import steady
from rungway.providers.modal import prices
from rungway.providers.modal.account import Account, call, stream
from rungway.providers.modal.boot import CACHE, LONGEST_TIMEOUT_S, boot
from rungway.providers.modal.prices import MOST_GPUS, PRICES, Rates
from rungway.providers.modal.sandbox import BUILD_LIMIT_S, JOBS, LABEL, Sandbox
from rungway.providers.modal.settings import ModalSettings
from rungway.providers.modal.staging import VolumeStaging
from rungway.providers.modal.volume import Volume
from rungway.providers.protocol import (
    Found,
    Launch,
    Machine,
    Offer,
    Pipe,
    Provider,
    ProviderContext,
    StockLine,
    StockReport,
)
from rungway.providers.staging import Data, Staged
from rungway.trainer.gpus import memory_gb

HOUR = timedelta(hours=1)
RATES_FRESH_S = 60
USUAL_BOOT_S = 30
# Every reservation sets aside a week of this much on the Volume. Only what was really stored is booked.
SET_ASIDE_BYTES, SET_ASIDE_HOURS = 5 << 30, 168


class ModalProvider(Provider):
    name = "modal"
    settings: ModalSettings

    def __init__(self, settings: ModalSettings, context: ProviderContext) -> None:
        self.settings, self.poll_s = settings, settings.poll_seconds
        self._account = Account(settings, context.load_secret)
        self._sandbox = cache(lambda name: Sandbox(name, context, self._account, settings))
        self.cache_name = "/".join(filter(None, (settings.environment, settings.volume)))
        self.staging_name = "@".join(filter(None, (self.cache_name, settings.token_block)))
        self._staging = VolumeStaging(self._account, settings, context.owner)
        self._volume = Volume(self._account, settings.volume)
        self._live_rates: tuple[float, dict[str, Decimal]] = (0, {})

    def check(self, image: str | None) -> list[str]:
        call(self._account.client.hello.aio())
        rates = self._rates()
        order = self.settings.gpu_order
        dear = set(self._in_count(order)) - {offer.gpu for offer in self._affordable(rates)}
        skipped = [f"Over max_hourly_usd, and skipped: {', '.join(sorted(dear))}."] if dear else []
        return [*_table_note(rates), *self._count_note(order), *skipped]

    def offers(self) -> list[Offer]:
        if not self._in_count(self.settings.gpu_order):
            raise TooFewGpusError(f"no Sandbox has {self.settings.gpus} of any GPU in gpu_order")
        return self._affordable(self._rates())

    def dated_offers(self) -> tuple[list[Offer], str]:
        return self._affordable(Rates({}, Decimal(1))), prices.PRICES_DATE

    def stock(self, everything: bool) -> StockReport:
        rates = self._rates()
        gpus = [gpu for gpu in PRICES if "!" not in gpu] if everything else self.settings.gpu_order
        offers = self._offers(rates, self._in_count(gpus))
        lines = [StockLine(str(offer.gpu), offer.memory_gb or 0, offer.hourly_usd, {}) for offer in offers]
        notes = [*_table_note(rates), "Modal tells nothing of its stock: a GPU that is sold out shows as a wait."]
        return StockReport([], lines, None, [*self._count_note(gpus), *notes])

    def now(self) -> datetime:
        return datetime.fromtimestamp(self._account.clock.time(), UTC)

    def has_login(self) -> bool:
        saved = Path(os.environ.get("MODAL_CONFIG_PATH") or "~/.modal.toml").expanduser()
        return bool(os.environ.get("MODAL_TOKEN_ID")) or saved.exists()

    def inventory(self, prefixes: tuple[str, ...]) -> list[Found]:
        tagged = (self._account.live_leases({"rungway": prefix.split("-")[1]}) for prefix in prefixes)
        live = {name for names in tagged for name in names if name.startswith(prefixes)}
        stored = {name for name in self._volume.names_in(JOBS) if name.startswith(prefixes)}
        return [self._found(name, name in live) for name in sorted(live | stored)]

    def look_afresh(self, name: str) -> None:
        self._sandbox(name).look_afresh()

    def cache_hourly_usd(self) -> Decimal:
        return prices.storage_hourly_usd(self._volume.measure(CACHE).size)

    def drop_cache(self) -> bool:
        if idle := not self._account.live_leases({}):
            self._volume.remove(CACHE)
        return idle

    def with_data(self, offers: list[Offer], data: Data) -> list[Offer]:
        staging = self._staging.needed_for(data)
        return [replace(offer, staging=staging) for offer in offers]

    def staged(self) -> list[Staged]:
        return self._staging.listed(self.staging_name)

    def unstage(self, staged: Staged) -> None:
        self._staging.remove(staged)

    def open_terminal(self, name: str) -> Pipe:
        return self._sandbox(name).open_terminal()

    def launch(self, launch: Launch) -> None:
        try:
            building = self._rates().container_usd(self.settings.cpu, self.settings.memory_gb)
            boot(self._sandbox(launch.name), launch, building)
        except FileNotFoundError as error:  # such as an environment or an image that does not exist
            raise AccountError(f"Modal: {error}") from None

    def machine(self, name: str) -> Machine:
        return self._sandbox(name).machine()

    def read(self, name: str, path: str, offset: int = 0) -> Iterator[bytes]:
        return self._sandbox(name).read(path, offset)

    def stop(self, name: str) -> None:
        self._sandbox(name).stop()

    def terminate(self, name: str) -> None:
        self._sandbox(name).terminate()

    def discard(self, name: str) -> None:
        self._sandbox(name).discard()

    def bill(self, name: str, start: datetime, end: datetime) -> Decimal | None:
        """Modal itemises only the Sandbox, so our figure for its build and its storage is added."""
        sandbox = self._sandbox(name)
        first, last = (moment.astimezone(UTC).replace(minute=0, second=0, microsecond=0) for moment in (start, end))
        if sandbox.notes.sandbox_id is None or self.now() < last + HOUR:
            return None
        try:
            stats = self._account.app.sandboxes.stats.aio(since=first, until=last + HOUR, tags={"lease": name})
            cost = sum((group.cost for group in stream(stats)), Decimal(0))
        except (AccountError, FileNotFoundError) as error:
            raise ProviderError(f"this Modal workspace gives no costs for each Sandbox ({error})") from None
        hours = Decimal((sandbox.notes.discarded_at or sandbox.now()) - start.timestamp()) / 3600
        stored = prices.storage_hourly_usd(sandbox.notes.stored_bytes or 0) * hours
        return rounded_up(cost + sandbox.other_usd() + stored) if cost else None

    def _found(self, name: str, has_machine: bool) -> Found:
        with suppress(FileNotFoundError):
            label = self._volume.read(f"{JOBS}/{name}/{LABEL}")
            return Found(name, has_machine, label.decode(errors="replace"))
        dearest = max(offer.hourly_usd for offer in self._offers(self._rates(), self.settings.gpu_order))
        return Found(name, has_machine, hourly_usd=dearest)

    def _rates(self) -> Rates:
        if steady.now() - self._live_rates[0] > RATES_FRESH_S:
            self._live_rates = steady.now(), self._account.rates()
        return Rates(self._live_rates[1])

    def _affordable(self, rates: Rates) -> list[Offer]:
        offers = self._offers(rates, self._in_count(self.settings.gpu_order))
        return [each for each in offers if self.settings.affords(each.hourly_usd)]

    def _in_count(self, gpus: list[str]) -> list[str]:
        """Those of which one Sandbox can have as many as a lease is to have."""
        return [gpu for gpu in gpus if self.settings.gpus <= MOST_GPUS[gpu]]

    def _count_note(self, gpus: list[str]) -> list[str]:
        few = ", ".join(f"{gpu} (at most {MOST_GPUS[gpu]})" for gpu in gpus if gpu not in self._in_count(gpus))
        return [f"Modal has no Sandbox with {self.settings.gpus} of these, so they are skipped: {few}."] if few else []

    def _offers(self, rates: Rates, gpus: Iterable[str]) -> list[Offer]:
        settings = self.settings
        surcharge, highest = prices.region_factors(settings.region)
        container = rates.container_usd(settings.sandbox_cores, settings.sandbox_memory_gb)
        all_in = {gpu: rates.gpu_usd(gpu) * settings.gpus + container for gpu in gpus}
        starting_s = (settings.queue_minutes + settings.boot_limit_minutes) * 60
        return [
            Offer(
                hourly_usd=rounded_up(rate * surcharge),
                gpu=gpu,
                gpu_count=settings.gpus,
                datacenter=settings.region,
                memory_gb=memory_gb(gpu),
                shortest_s=starting_s,
                longest_s=LONGEST_TIMEOUT_S,
                usual_boot_s=min(USUAL_BOOT_S, starting_s),
                boot_limit_s=BUILD_LIMIT_S + starting_s,
                margin_s=settings.margin_seconds,
                tolerance_usd=rounded_up(rate * (highest - surcharge)),
                set_aside_usd=rounded_up(prices.storage_hourly_usd(SET_ASIDE_BYTES) * SET_ASIDE_HOURS),
            )
            for gpu, rate in all_in.items()
        ]


def _table_note(rates: Rates) -> list[str]:
    what = f"for {', '.join(sorted(rates.from_table))}" if rates.live else "to this workspace"
    note = (
        f"Modal gives no rates {what}, so its prices of {prices.PRICES_DATE} are used, times {prices.SAFETY_FACTOR} "
        "for safety."
    )
    return [note] if rates.from_table else []
