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
from rungway.providers.runpod.client import PROFILE_FILE, SCOPES, Client, DeniedError, Json, find_key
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
        self.settings = settings
        self.poll_s = settings.poll_seconds
        self.staging_name = settings.key_block or settings.profile
        self._context = context
        self._pod = cache(lambda name: Pod(name, context, self.client, settings))
        self._readers: dict[str, Pod] = {}
        """For each lease whose pod is gone, this has the pod that was rented to read its volume."""
        self._denied_gpus: set[str | None] = set()

    @cached_property
    def client(self) -> Client:
        return Client(find_key(self.settings, self._context.load_secret))

    def catalog(self) -> Catalog:
        return Catalog.fetch(self.client, self.settings)

    def check(self, image: str | None) -> list[str]:
        catalog = self.catalog()
        offers = catalog.offers()
        notes = list(catalog.notes)
        if image_note := check_image(image or self.settings.image):
            notes.append(image_note)
        if offers:
            notes += self._balance_notes(offers)
        return notes

    def _balance_notes(self, offers: list[Offer]) -> list[str]:
        balance = self.client.balance()
        if balance is None:
            return []
        notes = []
        opening = f"Your RunPod balance is ${balance:.2f}."
        if balance < 2 * offers[0].hourly_usd:
            notes.append(f"{opening} Renting needs an hour's credit, and pods stop at zero.")
        if balance < VOLUME_NEEDS_BALANCE_USD and any(offer.storage_hourly_usd for offer in offers):
            notes.append(
                f"{opening} A volume needs ${VOLUME_NEEDS_BALANCE_USD}. Without one, a finished pod bills until it is "
                "collected, and its results go with it at its deadline."
            )
        return notes

    def offers(self) -> list[Offer]:
        catalog = self.catalog()
        listed = catalog.listed_gpus()
        if listed and not any(catalog.comes_in_count(gpu) for gpu in listed):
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
        """Chooses the one volume that the pod can mount, and boots it."""
        pod = self._pod(launch.name)
        offer = launch.offer
        if offer.recovers:
            boot(pod, launch, self._pod(offer.recovers).volume_id())
            self._readers[offer.recovers] = pod
        elif offer.staging and offer.staging.keys:
            # If no volume can be had, a lease without notes would be assumed to have a pod.
            pod.begin_notes()
            volume_id = self._data_volumes().provide(launch)
            boot(pod, launch, volume_id)
            self._data_volumes().note_filled(volume_id, launch.job.data)
        else:
            users_volume = self.catalog().users_volume if self.settings.names_users_volume else None
            boot(pod, launch, users_volume["id"] if users_volume else None)
            if users_volume and launch.job.data:
                self._data_volumes().note_filled(self.settings.volume, launch.job.data)

    def with_data(self, offers: list[Offer], data: Data) -> list[Offer]:
        return self._data_volumes().with_data(offers, data)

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
        reader = self._readers.get(name, pod)
        touched_at = time.monotonic()
        try:
            reader.session.call("touch", watchdog.CONTACT)
            root = None if reader is pod else reader.store()
            for chunk in read_file(reader.session, name, path, offset, root):
                yield chunk
                # During a long download, the watchdog must still see that somebody is there.
                if time.monotonic() > touched_at + 1:
                    touched_at = time.monotonic()
                    reader.session.call("touch", watchdog.CONTACT)
        except ProviderError:
            if path.startswith((OUTPUTS, CHECKPOINTS, BLOBS)):
                pod.fell_behind()
            if reader is not pod or pod.machine().billing:
                raise
            raise self._error_for_gone_pod(pod, path) from None

    def _error_for_gone_pod(self, pod: Pod, path: str) -> Exception:
        """Tells a file that was lost with the pod from one that its volume may still have."""
        if pod.volume_id() is None and pod.notes.look_for_volume and self.settings.volume == "auto":
            self._look_among_data_volumes(pod)
        if pod.volume_id() is None or pod.notes.stale_volume:
            return FileNotFoundError(path)
        return StorageOfflineError(f"the pod is gone, and its results are on volume {pod.notes.volume_id}")

    def _look_among_data_volumes(self, pod: Pod) -> None:
        """The notes that named the pod's volume are lost, which is no evidence that it had none."""
        volumes = self.staged()
        if len(volumes) > 1:
            ids = ", ".join(volume.handle for volume in volumes)
            raise ProviderError(f"its results may be in rungway/{pod.name} on any of the volumes {ids}")
        if volumes:
            [volume] = volumes
            pod.note_if_possible(volume_id=volume.handle, datacenter=volume.place, look_for_volume=False)

    def is_mirrored(self, name: str) -> bool:
        """Says whether the finished job's manifest has reached the volume."""
        pod = self._pod(name)
        pod.session.call("touch", watchdog.CONTACT)
        try:
            return bool(pod.volume_id() and pod.session.call("read", name, MANIFEST, 0, 1, root=pod.store()))
        except FileNotFoundError:
            return False

    def holds_only_copy(self, name: str) -> bool:
        """A job that is still running does not count, since its last checkpoint is on the volume."""
        pod = self._pod(name)
        if not pod.notes.launched:
            return False
        found = pod.find()
        if not found or found["status"] in DEAD:
            return False
        if pod.volume_id() is None:
            return True
        with suppress(ProviderError, FileNotFoundError):
            has_finished = bool(pod.session.call("read", name, MANIFEST, 0, 1))
            return has_finished and not self.is_mirrored(name)
        return False

    def keep_up(self, name: str, caught_up: bool) -> None:
        self._pod(name).is_caught_up = caught_up

    def now(self) -> datetime:
        return self.client.now()

    def has_login(self) -> bool:
        return bool(os.environ.get("RUNPOD_API_KEY")) or Path(PROFILE_FILE).expanduser().exists()

    def inventory(self, prefixes: tuple[str, ...]) -> list[Found]:
        found = {}
        for volume in self.client.volumes():
            if lease_of(volume).startswith(prefixes):
                name, _, label = volume["name"].partition(" ")
                rate = volume_hourly_usd(volume["size"], volume.get("type", ""))
                found[name] = Found(
                    name, has_machine=False, label=label, datacenter=volume["dataCenter"], storage_hourly_usd=rate
                )
        for listed in self.client.pods():
            if not str(listed.get("name")).startswith(prefixes):
                continue
            pod = self.client.pod(listed["id"])  # The list can lag behind a pod's end.
            if pod and pod["status"] != "TERMINATED":
                name = pod["name"]
                found[name] = self._with_pod(found.get(name, Found(name, has_machine=False)), pod)
        return list(found.values())

    def _with_pod(self, stored: Found, pod: Json) -> Found:
        """Adds what a live pod tells to what is known from its lease's volume."""
        environment = pod.get("env") or {}
        orders = json.loads(environment.get(watchdog.SETTINGS_VARIABLE, "{}"))
        gpu = pod.get("gpu") or {}
        return replace(
            stored,
            has_machine=True,
            label=orders.get("label", stored.label),
            gpu=gpu.get("id"),
            gpu_count=gpu.get("count") or 1,
            datacenter=pod.get("dataCenterId") or stored.datacenter,
            hourly_usd=Decimal(str(pod.get("cost") or 0)) + disk_hourly_usd(self.settings),
        )

    def look_afresh(self, name: str) -> None:
        self._pod(name).look_afresh()

    def stop(self, name: str) -> None:
        pod = self._pod(name)
        found = pod.find()
        if found and found["status"] in DEAD:  # Its disk is gone, and it will never answer.
            pod.remove()
        elif pod.notes.launched:
            pod.session.call("stop", name)

    def acknowledge(self, name: str) -> None:
        """Deletes our folder on the volume, which may be the user's own, while a pod can still reach it.

        If the pod was lost in mid-job and no other was rented to read its volume, the folder stays there.
        """
        pod = self._pod(name)
        reader = self._readers.pop(name, pod)
        if not pod.notes.launched or pod.notes.stale_volume:
            return
        if reader is pod:
            pod.session.call("touch", watchdog.COLLECTED)
        else:
            self._note_farewell(pod, reader)
        # A volume that was created for this lease is deleted as a whole, by `discard`.
        if pod.volume_id() and not pod.notes.volume_asked:
            reader.session.call("discard", name, root=reader.store())

    def _note_farewell(self, pod: Pod, reader: Pod) -> None:
        """The watchdog's last sign of life on the volume tells when the pod stopped billing."""
        with suppress(FileNotFoundError, ValueError, KeyError):
            farewell = json.loads(b"".join(read_file(reader.session, pod.name, watchdog.FAREWELL, 0, reader.store())))
            if farewell["removing"] or pod.notes.exited:
                pod.note_if_possible(gone_at=farewell["at"] + watchdog.tick_s(self.settings.margin_seconds))

    def terminate(self, name: str) -> None:
        self._pod(name).remove()

    def discard(self, name: str) -> None:
        pod = self._pod(name)
        volume_ids = self._volumes_created_for(pod)
        if pod.notes.volume_asked and not pod.same_account():
            raise AccountError("this is not the RunPod key that created its volume")
        unclear_at = pod.notes.volume_unclear_at
        if not volume_ids and unclear_at and pod.now() < unclear_at + self.settings.margin_seconds:
            raise ProviderError("RunPod has not said whether it created the volume")
        for volume_id in volume_ids:
            # RunPod refuses this while a pod has the volume, so success also shows that we missed no pod.
            self.client.delete_volume(volume_id)
            pod.note_if_possible(
                volume_id=volume_id, volume_deleted_at=pod.now(), volume_unclear_at=None, doubt_usd=Decimal(0)
            )
        # The notes stay, since the bill is asked for by the pod's id.
        for file in ("key", "known_hosts"):
            (pod.folder / file).unlink(missing_ok=True)

    def _volumes_created_for(self, pod: Pod) -> list[str]:
        known_id = pod.volume_id()  # If the notes were lost, this also finds out whether one was asked for.
        if not pod.notes.volume_asked:
            return []
        if known_id:
            return [known_id]
        return [volume["id"] for volume in self.client.volumes() if lease_of(volume) == pod.name]

    def recovery_offers(self, name: str) -> list[Offer]:
        pod = self._pod(name)
        pod.volume_id()  # If the notes were lost, this finds the volume's datacenter again.
        catalog = Catalog.fetch(self.client, self.settings.model_copy(update={"gpus": 1}))
        place = str(pod.notes.datacenter)
        offers = [catalog.offer(gpu, place) for gpu in catalog.cheapest_in(place)[:RECOVERY_OFFERS]]
        return [
            replace(offer, recovers=name, storage_hourly_usd=Decimal(0), set_aside_usd=Decimal(0))
            for offer in offers
            if self.settings.affords(offer.hourly_usd)
        ]

    def bill(self, name: str, start: datetime, end: datetime) -> Decimal | None:
        notes = self._pod(name).notes
        slack = timedelta(seconds=self.settings.margin_seconds)
        bills = []
        if notes.pod_id:
            bills.append(self.client.closed_bill("pods", notes.pod_id, start, end, slack))
        if notes.volume_asked and notes.volume_id and notes.volume_deleted_at:
            deleted_at = datetime.fromtimestamp(notes.volume_deleted_at, UTC)
            bills.append(self.client.closed_bill("network-volumes", notes.volume_id, start, deleted_at, slack))
        closed = [amount for amount in bills if amount is not None]
        may_have_unknown_pod = notes.create_sent_at is not None and notes.pod_id is None
        if not closed or len(closed) < len(bills) or may_have_unknown_pod:
            return None
        return sum(closed, Decimal(0))
