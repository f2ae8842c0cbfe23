"""RunPod behind the provider protocol."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache, cached_property
from pathlib import Path

from rungway.providers.errors import AccountError, ProviderError, StorageOfflineError, TooFewGpusError
from rungway.providers.link import read_file
from rungway.providers.machine import watchdog
from rungway.providers.machine.layout import BLOBS, CHECKPOINTS, MANIFEST, OUTPUTS
from rungway.providers.protocol import Found, Launch, Machine, Offer, Pipe, Provider, ProviderContext, StockReport
from rungway.providers.runpod.boot import boot
from rungway.providers.runpod.catalog import (
    PRICES_DATE,
    VOLUME_NEEDS_BALANCE_USD,
    Catalog,
    disk_hourly_usd,
    stock_report,
    volume_hourly_usd,
)
from rungway.providers.runpod.client import PROFILE_FILE, SCOPES, Client, DeniedError, find_key
from rungway.providers.runpod.data_volumes import DataVolumes
from rungway.providers.runpod.images import check_image
from rungway.providers.runpod.pod import DEAD, Pod, lease_of
from rungway.providers.runpod.settings import RunPodSettings
from rungway.providers.staging import Data, Staged

RECOVERY_OFFERS = 5


class RunPodProvider(Provider):
    name = "runpod"
    settings: RunPodSettings

    def __init__(self, settings: RunPodSettings, context: ProviderContext) -> None:
        self.settings, self._context = settings, context
        self.poll_s, self.staging_name = settings.poll_seconds, settings.key_block or settings.profile
        self._pod = cache(lambda name: Pod(name, context, self.client, settings))
        self._readers: dict[str, Pod] = {}
        """For a lease whose pod is gone, the pod that now has its volume."""
        self._denied_gpus: set[str | None] = set()

    @cached_property
    def client(self) -> Client:
        return Client(find_key(self.settings, self._context.load_secret))

    def catalog(self) -> Catalog:
        return Catalog.fetch(self.client, self.settings)

    def check(self, image: str | None) -> list[str]:
        catalog = self.catalog()
        offers = catalog.offers()
        notes = [*catalog.notes, *filter(None, [check_image(image or self.settings.image)])]
        if offers and (balance := self.client.balance()) is not None:
            told = f"Your RunPod balance is ${balance:.2f}."
            if balance < 2 * offers[0].hourly_usd:
                notes.append(f"{told} Renting needs an hour's credit, and pods stop at zero.")
            if balance < VOLUME_NEEDS_BALANCE_USD and any(offer.storage_hourly_usd for offer in offers):
                notes.append(
                    f"{told} A volume needs ${VOLUME_NEEDS_BALANCE_USD}. Without one, a finished pod bills until it is "
                    "collected, and its results go with it at its deadline."
                )
        return notes

    def offers(self) -> list[Offer]:
        catalog = self.catalog()
        if (listed := catalog.listed_gpus()) and not any(map(catalog.comes_in_count, listed)):
            raise TooFewGpusError(f"no pod has {self.settings.gpus} of any GPU in gpu_order")
        return catalog.offers()

    def dated_offers(self) -> tuple[list[Offer], str]:
        return Catalog.dated(self.settings).offers(), PRICES_DATE

    def stock(self, everything: bool) -> StockReport:
        return stock_report(self.catalog(), everything)

    def launch(self, launch: Launch) -> None:
        try:
            self._boot(launch)
        except DeniedError as error:
            self._denied_gpus.add(launch.offer.gpu)
            if self._denied_gpus >= set(self.catalog().wanted_gpus()):
                raise AccountError(
                    f"Every GPU in gpu_order is denied to this key or account ({error}). {SCOPES}"
                ) from None
            raise

    def _boot(self, launch: Launch) -> None:
        pod, source = self._pod(launch.name), launch.offer.recovers
        if source:
            boot(pod, launch, self._pod(source).volume_id())
            self._readers[source] = pod
        elif launch.offer.staging and launch.offer.staging.keys:
            pod.begin_notes()  # without them, a pod would be taken to exist if no volume can be had
            boot(pod, launch, volume_id := self._data_volumes().provide(launch))
            self._data_volumes().note_filled(volume_id, launch.job.data)
        else:
            own = None if self.settings.volume in ("auto", "none") else self.catalog().own_volume
            boot(pod, launch, own["id"] if own else None)
            if own and launch.job.data:
                self._data_volumes().note_filled(self.settings.volume, launch.job.data)

    def with_data(self, offers: list[Offer], data: Data) -> list[Offer]:
        return self._data_volumes().fitted(offers, data)

    def staged(self) -> list[Staged]:
        return self._data_volumes().listed()

    def unstage(self, staged: Staged) -> None:
        self.client.delete_volume(staged.handle)

    def _data_volumes(self) -> DataVolumes:
        return DataVolumes(self.client, self.settings, self._context)

    def open_terminal(self, name: str) -> Pipe:
        return self._pod(name).session.open_terminal(name)

    def machine(self, name: str) -> Machine:
        return self._pod(name).machine()

    def read(self, name: str, path: str, offset: int = 0) -> Iterator[bytes]:
        pod = self._pod(name)
        if not pod.notes.launched:
            raise FileNotFoundError(path)
        holder, touched_at = self._readers.get(name, pod), time.monotonic()
        try:
            holder.session.call("touch", watchdog.CONTACT)
            for chunk in read_file(holder.session, name, path, offset, holder.store() if holder is not pod else None):
                yield chunk
                if time.monotonic() > touched_at + 1:  # a long pull must not look like nobody being there
                    touched_at = time.monotonic()
                    holder.session.call("touch", watchdog.CONTACT)
        except ProviderError:
            if path.startswith((OUTPUTS, CHECKPOINTS, BLOBS)):
                pod.fell_behind()
            if holder is not pod or pod.machine().billing:
                raise
            if pod.volume_id() is None and pod.notes.look_for_volume and self.settings.volume == "auto":
                self._look_among_data_volumes(pod)
            if pod.volume_id() is None or pod.notes.stale_volume:
                raise FileNotFoundError(path) from None
            raise StorageOfflineError(f"the pod is gone, and its results are on volume {pod.notes.volume_id}") from None

    def _look_among_data_volumes(self, pod: Pod) -> None:
        """The notes that named the pod's volume are lost, which is no evidence that it had none."""
        volumes = self.staged()
        if volumes[1:]:
            ids = ", ".join(volume.handle for volume in volumes)
            raise ProviderError(f"its results may be in rungway/{pod.name} on any of the volumes {ids}")
        for volume in volumes:
            pod.note_if_possible(volume_id=volume.handle, datacenter=volume.place, look_for_volume=False)

    def is_mirrored(self, name: str) -> bool:
        """Whether the finished job's manifest has reached the volume."""
        pod = self._pod(name)
        pod.session.call("touch", watchdog.CONTACT)
        try:
            return bool(pod.volume_id() and pod.session.call("read", name, MANIFEST, 0, 1, root=pod.store()))
        except FileNotFoundError:
            return False

    def holds_only_copy(self, name: str) -> bool:
        """A job that is still running has its last checkpoint on the volume."""
        pod = self._pod(name)
        if not (pod.notes.launched and (found := pod.find())) or found["status"] in DEAD:
            return False
        if pod.volume_id() is None:
            return True
        with suppress(ProviderError, FileNotFoundError):
            return bool(pod.session.call("read", name, MANIFEST, 0, 1)) and not self.is_mirrored(name)
        return False

    def keep_up(self, name: str, level: bool) -> None:
        self._pod(name).level = level

    def now(self) -> datetime:
        return self.client.now()

    def has_login(self) -> bool:
        return bool(os.environ.get("RUNPOD_API_KEY")) or Path(PROFILE_FILE).expanduser().exists()

    def inventory(self, prefixes: tuple[str, ...]) -> list[Found]:
        found = {}
        for volume in (each for each in self.client.volumes() if lease_of(each).startswith(prefixes)):
            name, _, label = volume["name"].partition(" ")
            rate = volume_hourly_usd(volume["size"], volume.get("type", ""))
            found[name] = Found(name, False, label, datacenter=volume["dataCenter"], storage_hourly_usd=rate)
        for listed in (each for each in self.client.pods() if str(each.get("name")).startswith(prefixes)):
            if (pod := self.client.pod(listed["id"])) and pod["status"] != "TERMINATED":  # the list can lag
                stored = found.get(name := pod["name"], Found(name, False))
                orders = json.loads((pod.get("env") or {}).get(watchdog.SETTINGS_VARIABLE, "{}"))
                rate = Decimal(str(pod.get("cost") or 0)) + disk_hourly_usd(self.settings)
                gpu = pod.get("gpu") or {}
                found[name] = replace(
                    stored,
                    has_machine=True,
                    label=orders.get("label", stored.label),
                    gpu=gpu.get("id"),
                    gpu_count=gpu.get("count") or 1,
                    datacenter=pod.get("dataCenterId") or stored.datacenter,
                    hourly_usd=rate,
                )
        return list(found.values())

    def look_afresh(self, name: str) -> None:
        self._pod(name).look_afresh()

    def stop(self, name: str) -> None:
        pod = self._pod(name)
        if (found := pod.find()) and found["status"] in DEAD:  # its disk is gone, and it will never answer
            pod.remove()
        elif pod.notes.launched:
            pod.session.call("stop", name)

    def acknowledge(self, name: str) -> None:
        """Deletes our folder on the volume, which may be the user's own, while a pod can still reach it."""
        pod = self._pod(name)
        holder = self._readers.pop(name, pod)
        if not pod.notes.launched or pod.notes.stale_volume:
            return
        if holder is not pod:
            with suppress(FileNotFoundError, ValueError, KeyError):
                farewell = json.loads(b"".join(read_file(holder.session, name, watchdog.FAREWELL, 0, holder.store())))
                if farewell["removing"] or pod.notes.exited:
                    pod.note_if_possible(gone_at=farewell["at"] + watchdog.tick_s(self.settings.margin_seconds))
        else:
            pod.session.call("touch", watchdog.COLLECTED)
        if pod.volume_id() and not pod.notes.volume_asked:
            holder.session.call("discard", name, root=holder.store())

    def terminate(self, name: str) -> None:
        self._pod(name).remove()

    def discard(self, name: str) -> None:
        pod = self._pod(name)
        if (known := pod.volume_id()) and pod.notes.volume_asked:
            volumes = [known]
        else:
            listed = self.client.volumes() if pod.notes.volume_asked else []
            volumes = [each["id"] for each in listed if lease_of(each) == name]
        if pod.notes.volume_asked and not pod.same_account():
            raise AccountError("this is not the RunPod key that created its volume")
        if not volumes and (asked := pod.notes.volume_unclear_at) and pod.now() < asked + self.settings.margin_seconds:
            raise ProviderError("RunPod has not said whether it created the volume")
        for volume_id in volumes:
            self.client.delete_volume(volume_id)  # refused while a pod has it, so there is none that we missed
            pod.note_if_possible(
                volume_id=volume_id, volume_deleted_at=pod.now(), volume_unclear_at=None, doubt_usd=Decimal(0)
            )
        for file in ("key", "known_hosts"):  # the notes stay: the bill is asked for by the pod's id
            (pod.folder / file).unlink(missing_ok=True)

    def recovery_offers(self, name: str) -> list[Offer]:
        self._pod(name).volume_id()
        catalog = Catalog.fetch(self.client, self.settings.model_copy(update={"gpus": 1}))
        place = str(self._pod(name).notes.datacenter)
        offers = [catalog.offer(gpu, place) for gpu in catalog.cheapest_in(place)[:RECOVERY_OFFERS]]
        free = Decimal(0)
        return [
            replace(offer, recovers=name, storage_hourly_usd=free, set_aside_usd=free)
            for offer in offers
            if self.settings.affords(offer.hourly_usd)
        ]

    def bill(self, name: str, start: datetime, end: datetime) -> Decimal | None:
        notes, slack = self._pod(name).notes, timedelta(seconds=self.settings.margin_seconds)
        parts = [self.client.closed_bill("pods", notes.pod_id, start, end, slack)] if notes.pod_id else []
        if notes.volume_asked and notes.volume_id and notes.volume_deleted_at:
            deleted = datetime.fromtimestamp(notes.volume_deleted_at, UTC)
            parts.append(self.client.closed_bill("network-volumes", notes.volume_id, start, deleted, slack))
        known = [part for part in parts if part is not None]
        unnamed = notes.create_sent_at is not None and notes.pod_id is None
        return sum(known, Decimal(0)) if known and known == parts and not unnamed else None
