"""Modal behind the provider protocol."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from pathlib import Path

from rungway.ledger.money import rounded_up
from rungway.providers.clock import HOUR, start_of_hour
from rungway.providers.errors import AccountError, ProviderError, TooFewGpusError
from rungway.providers.machine import steady
from rungway.providers.modal import prices
from rungway.providers.modal.account import ModalAccount, call, stream
from rungway.providers.modal.boot import CACHE, LONGEST_TIMEOUT_S, boot
from rungway.providers.modal.prices import MOST_GPUS, PRICES, Rates
from rungway.providers.modal.sandbox import BUILD_LIMIT_S, JOBS, LABEL, Sandbox, project_tag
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

RATES_FRESH_S = 60
USUAL_BOOT_S = 30
# Every reservation sets aside a week of this much on the Volume. Only what was really stored is booked.
SET_ASIDE_BYTES = 5 << 30
SET_ASIDE_HOURS = 168


class ModalProvider(Provider):
    name = "modal"
    settings: ModalSettings

    def __init__(self, settings: ModalSettings, context: ProviderContext) -> None:
        self.settings = settings
        self.poll_s = settings.poll_seconds
        self._account = ModalAccount(settings, context.load_secret)
        self._sandbox = cache(lambda name: Sandbox(name, context, self._account, settings))
        self.cache_name = "/".join(filter(None, (settings.environment, settings.volume)))
        self.staging_name = "@".join(filter(None, (self.cache_name, settings.token_block)))
        self._staging = VolumeStaging(self._account, settings, context.owner)
        self._volume = Volume(self._account, settings.volume)
        self._live_rates: dict[str, Decimal] = {}
        self._rates_asked_at = 0.0

    def check(self, image: str | None) -> list[str]:
        call(self._account.client.hello.aio())
        rates = self._rates()
        order = self.settings.gpu_order
        too_costly = set(self._with_enough_gpus(order)) - {offer.gpu for offer in self._affordable(rates)}
        notes = [*_table_note(rates), *self._count_note(order)]
        if too_costly:
            notes.append(f"Over max_hourly_usd, and skipped: {', '.join(sorted(too_costly))}.")
        return notes

    def offers(self) -> list[Offer]:
        if not self._with_enough_gpus(self.settings.gpu_order):
            raise TooFewGpusError(f"no Sandbox has {self.settings.gpus} of any GPU in gpu_order")
        return self._affordable(self._rates())

    def dated_offers(self) -> tuple[list[Offer], str]:
        return self._affordable(Rates(live={}, table_factor=Decimal(1))), prices.PRICES_DATE

    def stock(self, everything: bool) -> StockReport:
        rates = self._rates()
        gpus = [gpu for gpu in PRICES if "!" not in gpu] if everything else self.settings.gpu_order
        offers = self._offers(rates, self._with_enough_gpus(gpus))
        lines = [StockLine(str(offer.gpu), offer.memory_gb or 0, offer.hourly_usd, {}) for offer in offers]
        notes = [*self._count_note(gpus), *_table_note(rates)]
        notes.append("Modal tells nothing of its stock: a GPU that is sold out shows as a wait.")
        return StockReport(datacenters=[], gpus=lines, suggested_order=None, notes=notes)

    def now(self) -> datetime:
        return datetime.fromtimestamp(self._account.clock.time(), UTC)

    def has_login(self) -> bool:
        saved = Path(os.environ.get("MODAL_CONFIG_PATH") or "~/.modal.toml").expanduser()
        return bool(os.environ.get("MODAL_TOKEN_ID")) or saved.exists()

    def inventory(self, prefixes: tuple[str, ...]) -> list[Found]:
        live = set()
        for prefix in prefixes:
            tagged = self._account.live_leases(project_tag(prefix))
            live |= {name for name in tagged if name.startswith(prefixes)}
        stored = {name for name in self._volume.names_in(JOBS) if name.startswith(prefixes)}
        return [self._found(name, name in live) for name in sorted(live | stored)]

    def look_afresh(self, name: str) -> None:
        self._sandbox(name).look_afresh()

    def cache_hourly_usd(self) -> Decimal:
        return prices.storage_hourly_usd(self._volume.measure(CACHE).size)

    def drop_cache(self) -> bool:
        if self._account.live_leases({}):
            return False
        self._volume.remove(CACHE)
        return True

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
            build_hourly_usd = self._rates().container_usd(self.settings.cpu, self.settings.memory_gb)
            boot(self._sandbox(launch.name), launch, build_hourly_usd)
        except FileNotFoundError as error:  # The environment or the image may not exist.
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
        since = start_of_hour(start)
        until = start_of_hour(end) + HOUR
        if sandbox.notes.sandbox_id is None or self.now() < until:
            return None
        try:
            stats = self._account.app.sandboxes.stats.aio(since=since, until=until, tags={"lease": name})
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
        highest_rate = max(offer.hourly_usd for offer in self._offers(self._rates(), self.settings.gpu_order))
        return Found(name, has_machine, hourly_usd=highest_rate)

    def _rates(self) -> Rates:
        now = steady.now()
        if now - self._rates_asked_at > RATES_FRESH_S:
            self._live_rates = self._account.rates()
            self._rates_asked_at = now
        return Rates(self._live_rates)

    def _affordable(self, rates: Rates) -> list[Offer]:
        offers = self._offers(rates, self._with_enough_gpus(self.settings.gpu_order))
        return [offer for offer in offers if self.settings.affords(offer.hourly_usd)]

    def _with_enough_gpus(self, gpus: list[str]) -> list[str]:
        """Keeps the GPUs of which one Sandbox can have as many as the settings ask for."""
        return [gpu for gpu in gpus if self.settings.gpus <= MOST_GPUS[gpu]]

    def _count_note(self, gpus: list[str]) -> list[str]:
        possible = self._with_enough_gpus(gpus)
        too_few = ", ".join(f"{gpu} (at most {MOST_GPUS[gpu]})" for gpu in gpus if gpu not in possible)
        if not too_few:
            return []
        return [f"Modal has no Sandbox with {self.settings.gpus} of these, so they are skipped: {too_few}."]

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
    if not rates.from_table:
        return []
    which = f"for {', '.join(sorted(rates.from_table))}" if rates.live else "to this workspace"
    return [
        f"Modal gives no rates {which}, so its prices of {prices.PRICES_DATE} are used, times {prices.SAFETY_FACTOR} "
        "for safety."
    ]
