"""RunPod behind the provider protocol."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache, cached_property

from providers.errors import AccountError, ProviderError, StorageOfflineError
from providers.link import read_file
from providers.machine import watchdog
from providers.machine.runner import CHECKPOINTS, MANIFEST, OUTPUTS
from providers.protocol import Launch, Machine, Offer, Provider, ProviderContext, StockReport
from providers.runpod.boot import boot
from providers.runpod.catalog import PRICES_DATE, Catalog, stock_report
from providers.runpod.client import Client, find_key
from providers.runpod.images import check_image
from providers.runpod.pod import DEAD, Pod
from providers.runpod.settings import RunPodSettings

RECOVERY_OFFERS = 5


class RunPodProvider(Provider):
    name = "runpod"
    settings: RunPodSettings

    def __init__(self, settings: RunPodSettings, context: ProviderContext) -> None:
        self.settings, self._context = settings, context
        self.poll_s = settings.poll_seconds
        self._pod = cache(lambda name: Pod(name, context.private / "runpod" / name, self.client, settings))
        self._readers: dict[str, Pod] = {}
        """For a lease whose pod is gone, the pod that now has its volume."""

    @cached_property
    def client(self) -> Client:
        return Client(find_key(self.settings, self._context.load_secret))

    def catalog(self) -> Catalog:
        return Catalog.fetch(self.client, self.settings)

    def check(self, image: str | None) -> list[str]:
        catalog = self.catalog()
        offers = catalog.offers()
        notes = [*catalog.notes, *filter(None, [check_image(image or self.settings.image)])]
        if offers and (balance := self.client.balance()) is not None and balance < 2 * offers[0].hourly_usd:
            notes.append(
                f"Your RunPod balance is ${balance:.2f}. Renting needs an hour's credit, and pods stop at zero."
            )
        return notes

    def offers(self) -> list[Offer]:
        return self.catalog().offers()

    def dated_offers(self) -> tuple[list[Offer], str]:
        return Catalog.dated(self.settings).offers(), PRICES_DATE

    def stock(self, everything: bool) -> StockReport:
        return stock_report(self.catalog(), everything)

    def launch(self, launch: Launch) -> None:
        pod, source = self._pod(launch.name), launch.offer.recovers
        if source:
            boot(pod, launch, self._pod(source).notes.volume_id)
            self._readers[source] = pod
        else:
            own = None if self.settings.volume in ("auto", "none") else self.catalog().own_volume
            boot(pod, launch, own["id"] if own else None)

    def machine(self, name: str) -> Machine:
        return self._pod(name).machine()

    def read(self, name: str, path: str, offset: int = 0) -> Iterator[bytes]:
        pod = self._pod(name)
        if not pod.notes.launched:
            raise FileNotFoundError(path)
        holder = self._readers.get(name, pod)
        try:
            holder.session.call("touch", watchdog.CONTACT)
            for chunk in read_file(holder.session, name, path, offset, holder.store() if holder is not pod else None):
                yield chunk
                if len(chunk) > 1 << 20:  # a long pull must not look like nobody being there
                    holder.session.call("touch", watchdog.CONTACT)
        except ProviderError:
            if path.startswith((OUTPUTS, CHECKPOINTS)):
                pod.fell_behind()
            if holder is not pod or pod.machine().billing:
                raise
            if pod.notes.volume_id is None or pod.notes.stale_volume:
                raise FileNotFoundError(path) from None
            raise StorageOfflineError(f"the pod is gone, and its results are on volume {pod.notes.volume_id}") from None

    def is_mirrored(self, name: str) -> bool:
        """Whether the finished job's manifest has reached the volume."""
        pod = self._pod(name)
        pod.session.call("touch", watchdog.CONTACT)
        try:
            return bool(pod.notes.volume_id and pod.session.call("read", name, MANIFEST, 0, 1, root=pod.store()))
        except FileNotFoundError:
            return False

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
                    pod.note(
                        gone_at=farewell["at"] - holder.session.skew_s + watchdog.tick_s(self.settings.margin_seconds)
                    )
        else:
            pod.session.call("touch", watchdog.COLLECTED)
        if holder.notes.volume_id and not pod.notes.volume_asked:
            holder.session.call("discard", name, root=holder.store())

    def terminate(self, name: str) -> None:
        self._pod(name).remove()

    def discard(self, name: str) -> None:
        pod = self._pod(name)
        if pod.notes.volume_asked:
            if pod.notes.key_fingerprint != self.client.fingerprint and not pod.same_account():
                raise AccountError("this is not the RunPod key that created its volume")
            named = (
                [] if pod.notes.volume_id else [each["id"] for each in self.client.volumes() if each["name"] == name]
            )
            if not named and time.time() < (pod.notes.volume_unclear_at or 0) + self.settings.margin_seconds:
                raise ProviderError("RunPod has not said whether it created the volume")
            for volume_id in filter(None, [pod.notes.volume_id, *named]):
                self.client.delete_volume(volume_id)
                pod.note(volume_id=volume_id, volume_deleted_at=time.time(), volume_unclear_at=None)
        for file in ("key", "known_hosts"):  # the notes stay: the bill is asked for by the pod's id
            (pod.folder / file).unlink(missing_ok=True)

    def recovery_offers(self, name: str) -> list[Offer]:
        catalog, place = self.catalog(), str(self._pod(name).notes.datacenter)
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
