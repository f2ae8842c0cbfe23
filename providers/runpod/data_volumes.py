"""Staged data on RunPod: a network volume for each set of data and datacenter, which outlives its leases.

A pod can mount only one volume, so that one also holds the pod's results, as the user's own volume would.
"""

import math
import re
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

from ledger.leases import prefix_of
from providers.errors import AccountError, NoCapacityError, ProviderError
from providers.protocol import Launch, Offer, ProviderContext
from providers.runpod.catalog import UNCOLLECTED_HOURS, VOLUME_USD_PER_GB_MONTH, tier_priced_in, volume_hourly_usd
from providers.runpod.client import Client
from providers.runpod.settings import RunPodSettings
from providers.staging import Data, Staged, Staging, distinct, joint_digest, turn_to_stage

BLOCK_BYTES = 64 << 10
"""Room for what each file takes beyond its own bytes."""


class DataVolumes:
    def __init__(self, client: Client, settings: RunPodSettings, context: ProviderContext) -> None:
        self._client, self._settings, self._private = client, settings, context.private
        self._prefix = f"{prefix_of(context.owner)}data-"

    def listed(self) -> list[Staged]:
        """A volume's name has its hash, and the time at which its billing began."""
        found = []
        for volume in self._client.volumes():
            if named := re.fullmatch(rf"{self._prefix}(\w+)-(\d+)", str(volume["name"])):
                place, since = volume["dataCenter"], datetime.fromtimestamp(int(named[2]), UTC)
                rate = volume_hourly_usd(volume["size"], volume.get("type", ""))
                key, size = f"{named[1]}-{place}", volume["size"] * 10**9
                found.append(Staged(key, volume["id"], place, size, since, rate, is_pinned=True))
        return sorted(found, key=lambda each: each.since)

    def fitted(self, offers: list[Offer], data: Data) -> list[Offer]:
        size, digest, have = sum(each.size() for each in distinct(data)), joint_digest(data), self.listed()

        def fit(offer: Offer) -> Offer:
            if not offer.storage_hourly_usd:  # what the user's own volume has is known only once a pod is on it
                staging = Staging(0) if offer.results_outlive else Staging(size, on_disk=True)
                return replace(offer, staging=staging)
            key = f"{digest}-{offer.datacenter}"
            rate = volume_hourly_usd(self._size_gb(data), tier_priced_in(offer, self._settings.volume_gb))
            missing = 0 if any(each.key == key for each in have) else size
            return replace(
                offer,
                staging=Staging(missing, ((key, ", ".join(data)),), hourly_usd=rate),
                storage_hourly_usd=Decimal(0),
                set_aside_usd=offer.set_aside_usd - offer.storage_hourly_usd * UNCOLLECTED_HOURS,
            )

        gpus, there = [offer.gpu for offer in offers], {each.place for each in have if each.key.startswith(digest)}
        return sorted(map(fit, offers), key=lambda offer: (gpus.index(offer.gpu), offer.datacenter not in there))

    def provide(self, launch: Launch) -> str:
        """Gives the volume's id. It is looked for by name first, so an unclear reply cannot lead to a second one."""
        staging, place, size_gb = launch.offer.staging, str(launch.offer.datacenter), self._size_gb(launch.job.data)
        assert staging is not None
        [(key, _)] = staging.keys
        tier = min(VOLUME_USD_PER_GB_MONTH, key=lambda tier: abs(volume_hourly_usd(size_gb, tier) - staging.hourly_usd))
        try:
            with turn_to_stage(self._private, key, launch.go_on):
                if found := next((each for each in self.listed() if each.key == key), None):
                    return found.handle
                name = f"{self._prefix}{joint_digest(launch.job.data)}-{int(self._client.now().timestamp())}"
                return str(self._client.create_volume(name, size_gb, place, tier)["id"])
        except AccountError:
            raise
        except ProviderError as error:
            raise NoCapacityError(f"no volume for the staged data could be had ({error})") from None

    def _size_gb(self, data: Data) -> int:
        size = sum(folder.size() + BLOCK_BYTES * len(folder.files) for folder in distinct(data))
        return math.ceil(size / 10**9) + self._settings.volume_gb
