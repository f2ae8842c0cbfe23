"""Staged data on RunPod: a network volume for each set of data and datacenter, which outlives its leases.

A pod can mount only one volume, so that one also holds the pod's results, as the user's own volume would.
"""

import math
import re
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

from rungway.ledger.leases import prefix_of
from rungway.providers.errors import AccountError, NoCapacityError, ProviderError
from rungway.providers.protocol import Launch, Offer, ProviderContext
from rungway.providers.runpod.catalog import UNCOLLECTED_HOURS, tier_priced_at, volume_hourly_usd
from rungway.providers.runpod.client import Client
from rungway.providers.runpod.settings import RunPodSettings
from rungway.providers.staging import Data, Staged, Staging, distinct, joint_digest, turn_to_stage

BLOCK_BYTES = 64 << 10
"""Room for what each file takes beyond its own bytes."""


class DataVolumes:
    def __init__(self, client: Client, settings: RunPodSettings, context: ProviderContext) -> None:
        self._client, self._settings, self._context = client, settings, context
        self._prefix = f"{prefix_of(context.owner)}data-"

    def listed(self) -> list[Staged]:
        """A volume's name has its hash, its size and the time at which its billing began."""
        found = []
        for volume in self._client.volumes():
            if named := re.fullmatch(rf"{self._prefix}(\w+)-(\d+)", str(volume["name"])):
                place, since = volume["dataCenter"], datetime.fromtimestamp(int(named[2]), UTC)
                rate = volume_hourly_usd(volume["size"], volume.get("type", ""))
                key, size = f"{named[1]}-{place}", volume["size"] * 10**9
                found.append(Staged(key, volume["id"], place, size, since, rate, is_pinned=True))
        return sorted(found, key=lambda each: each.since)

    def fitted(self, offers: list[Offer], data: Data) -> list[Offer]:
        size, have = sum(each.size() for each in distinct(data)), {each.key: each for each in self.listed()}
        name, size_gb = self._name_of(data), self._size_gb(data)

        def key_of(offer: Offer) -> str:
            return f"{name}-{offer.datacenter}"

        def fit(offer: Offer) -> Offer:
            if not offer.results_outlive:
                return replace(offer, staging=Staging(size, on_disk=True))
            if not offer.storage_hourly_usd:
                return replace(offer, staging=Staging(size * (not self._is_filled(self._settings.volume, data))))
            rate = volume_hourly_usd(size_gb, tier_priced_at(offer.storage_hourly_usd, self._settings.volume_gb))
            is_there = key_of(offer) in have and self._is_filled(have[key_of(offer)].handle, data)
            return replace(
                offer,
                staging=Staging(0 if is_there else size, ((key_of(offer), ", ".join(data)),), hourly_usd=rate),
                storage_hourly_usd=Decimal(0),
                set_aside_usd=offer.set_aside_usd - offer.storage_hourly_usd * UNCOLLECTED_HOURS,
            )

        gpus = [offer.gpu for offer in offers]
        return sorted(map(fit, offers), key=lambda offer: (gpus.index(offer.gpu), key_of(offer) not in have))

    def note_filled(self, volume: str, data: Data) -> None:
        """Only a pod can see what a volume has, so the plan goes by what the last upload to it came to."""
        self._context.notebook.note(f"volume-{volume}", dict.fromkeys(_digests(data), True), surely=False)

    def provide(self, launch: Launch) -> str:
        """Gives the volume's id. It is looked for by name first, so an unclear reply cannot lead to a second one."""
        staging, place, size_gb = launch.offer.staging, str(launch.offer.datacenter), self._size_gb(launch.job.data)
        assert staging is not None
        [(key, _)] = staging.keys
        tier = tier_priced_at(staging.hourly_usd, size_gb)
        try:
            with turn_to_stage(self._context.private, key, launch.go_on):
                if found := next((each for each in self.listed() if each.key == key), None):
                    return found.handle
                name = f"{self._prefix}{self._name_of(launch.job.data)}-{int(self._client.now().timestamp())}"
                return str(self._client.create_volume(name, size_gb, place, tier)["id"])
        except AccountError:
            raise
        except ProviderError as error:
            raise NoCapacityError(f"no volume for the staged data could be had ({error})") from None

    def _is_filled(self, volume: str, data: Data) -> bool:
        return _digests(data) <= self._context.notebook.notes(f"volume-{volume}").keys()

    def _name_of(self, data: Data) -> str:
        """With another `volume_gb` it is another volume, or the results might not fit."""
        return f"{joint_digest(data)}x{self._size_gb(data)}"

    def _size_gb(self, data: Data) -> int:
        size = sum(folder.size() + BLOCK_BYTES * len(folder.files) for folder in distinct(data))
        return math.ceil(size / 10**9) + self._settings.volume_gb


def _digests(data: Data) -> set[str]:
    return {folder.digest for folder in data.values()}
