"""Staged data on RunPod: a network volume for each set of data and datacenter, which outlives its leases.

A pod can mount only one volume, so that one also holds the pod's results, as the user's own volume would. Pods
that run side by side share its `volume_gb` for those. Data on the user's own volume is reused, but is not booked,
listed or pruned.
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
from rungway.providers.staging import Data, Staged, Staging, distinct_folders, joint_digest, turn_to_stage

OVERHEAD_BYTES = 64 << 10
"""The room that each file takes on a volume, beyond its own bytes."""


class DataVolumes:
    def __init__(self, client: Client, settings: RunPodSettings, context: ProviderContext) -> None:
        self._client = client
        self._settings = settings
        self._context = context
        self._prefix = f"{prefix_of(context.owner)}data-"

    def listed(self) -> list[Staged]:
        """A volume's name has its hash, its size and the time at which its billing began."""
        found = []
        for volume in self._client.volumes():
            match = re.fullmatch(rf"{self._prefix}(\w+)-(\d+)", str(volume["name"]))
            if match is None:
                continue
            name, created_at = match.groups()
            found.append(
                Staged(
                    key=f"{name}-{volume['dataCenter']}",
                    handle=volume["id"],
                    place=volume["dataCenter"],
                    size=volume["size"] * 10**9,
                    since=datetime.fromtimestamp(int(created_at), UTC),
                    hourly_usd=volume_hourly_usd(volume["size"], volume.get("type", "")),
                    is_pinned=True,
                )
            )
        return sorted(found, key=lambda staged: staged.since)

    def with_data(self, offers: list[Offer], data: Data) -> list[Offer]:
        """Gives each offer its `staging`. For each GPU, the datacenters that have a volume for the data come first."""
        size = sum(folder.size() for folder in distinct_folders(data))
        existing = {staged.key: staged for staged in self.listed()}
        name = self._name_of(data)
        size_gb = self._size_gb(data)

        def key_of(offer: Offer) -> str:
            return f"{name}-{offer.datacenter}"

        def with_staging(offer: Offer) -> Offer:
            if not offer.results_outlive:  # The pod has no volume.
                return replace(offer, staging=Staging(size, on_disk=True))
            if not offer.storage_hourly_usd:  # The pod has the user's own volume.
                is_filled = self._is_filled(self._settings.volume, data)
                return replace(offer, staging=Staging(0 if is_filled else size))
            # The volume of staged data takes the place of the lease's own, and is paid for apart from the lease.
            key = key_of(offer)
            is_filled = key in existing and self._is_filled(existing[key].handle, data)
            tier = tier_priced_at(offer.storage_hourly_usd, self._settings.volume_gb)
            staging = Staging(
                missing_bytes=0 if is_filled else size,
                keys=((key, ", ".join(data)),),
                hourly_usd=volume_hourly_usd(size_gb, tier),
            )
            return replace(
                offer,
                staging=staging,
                storage_hourly_usd=Decimal(0),
                set_aside_usd=offer.set_aside_usd - offer.storage_hourly_usd * UNCOLLECTED_HOURS,
            )

        gpus = [offer.gpu for offer in offers]
        return sorted(
            (with_staging(offer) for offer in offers),
            key=lambda offer: (gpus.index(offer.gpu), key_of(offer) not in existing),
        )

    def note_filled(self, volume: str, data: Data) -> None:
        """Only a pod can see what a volume has, so a plan relies on this note of a finished upload."""
        self._context.notebook.note(f"volume-{volume}", dict.fromkeys(_digests(data), True), surely=False)

    def provide(self, launch: Launch) -> str:
        """Gives the volume's id. It is looked for by name first, so an unclear reply cannot lead to a second one."""
        staging = launch.offer.staging
        place = str(launch.offer.datacenter)
        size_gb = self._size_gb(launch.job.data)
        assert staging is not None
        [(key, _)] = staging.keys
        tier = tier_priced_at(staging.hourly_usd, size_gb)
        try:
            with turn_to_stage(self._context.private, key, launch.go_on):
                for staged in self.listed():
                    if staged.key == key:
                        return staged.handle
                name = f"{self._prefix}{self._name_of(launch.job.data)}-{int(self._client.now().timestamp())}"
                return str(self._client.create_volume(name, size_gb, place, tier)["id"])
        except AccountError:
            raise
        except ProviderError as error:
            raise NoCapacityError(f"no volume for the staged data could be had ({error})") from None

    def _is_filled(self, volume: str, data: Data) -> bool:
        return _digests(data) <= self._context.notebook.notes(f"volume-{volume}").keys()

    def _name_of(self, data: Data) -> str:
        """The name has the size, since results might not fit on a volume that was made for a smaller `volume_gb`."""
        return f"{joint_digest(data)}x{self._size_gb(data)}"

    def _size_gb(self, data: Data) -> int:
        size = sum(folder.size() + OVERHEAD_BYTES * len(folder.files) for folder in distinct_folders(data))
        return math.ceil(size / 10**9) + self._settings.volume_gb


def _digests(data: Data) -> set[str]:
    return {folder.digest for folder in data.values()}
