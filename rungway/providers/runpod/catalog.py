"""Turns RunPod's catalog and the user's lists into offers, and into what `rungway gpus` shows."""

import re
from dataclasses import dataclass, field
from decimal import Decimal

from rungway.ledger.money import HOURS_A_MONTH, rounded_up
from rungway.providers.errors import AccountError, suggestion
from rungway.providers.protocol import Offer, StockLine, StockReport
from rungway.providers.runpod.client import Client, Json, RefusedError, ScopeError
from rungway.providers.runpod.settings import DEFAULT_GPUS, RunPodSettings
from rungway.trainer.gpus import memory_gb

ALIASES = {"nvidia h100 sxm": "NVIDIA H100 80GB HBM3"}
PRICES_DATE = "2026-08 to 2026-11"
# These display names and Secure Cloud prices are for planning without a key. Prices move too fast to base a cap on.
PRICES = {
    "NVIDIA A100-SXM4-80GB": ("A100 SXM", "1.79"),
    "NVIDIA A100 80GB PCIe": ("A100 PCIe", "1.79"),
    "NVIDIA H100 80GB HBM3": ("H100 SXM", "3.99"),
    "NVIDIA H100 NVL": ("H100 NVL", "3.19"),
    "NVIDIA H100 PCIe": ("H100 PCIe", "2.89"),
    "NVIDIA H200": ("H200 SXM", "4.59"),
    "NVIDIA L4": ("L4", "0.49"),
    "NVIDIA RTX A6000": ("RTX A6000", "0.53"),
    "NVIDIA GeForce RTX 4090": ("RTX 4090", "0.74"),
    "NVIDIA GeForce RTX 5090": ("RTX 5090", "0.99"),
}
UNPRICED = ("L40", "A40", "B200", "RTX A4000", "RTX A5000", "GeForce RTX 3090")
# If the catalog lacks one of these ids today, it is skipped. Any other name that the catalog lacks is a typing mistake.
REAL_IDS = (*DEFAULT_GPUS, *PRICES, *(f"NVIDIA {name}" for name in UNPRICED))
DISK_USD_PER_GB_MONTH = Decimal("0.10")
# The cheapest tier of network volume comes first.
VOLUME_USD_PER_GB_MONTH = {"STANDARD": Decimal("0.07"), "HIGH_PERFORMANCE": Decimal("0.14")}
VOLUME_NEEDS_BALANCE_USD = 5
ROUNDING_USD = Decimal("0.01")
UNCOLLECTED_HOURS = 72
USUAL_BOOT_S = 180


@dataclass
class Catalog:
    settings: RunPodSettings
    gpus: dict[str, Json]
    """The GPUs that have a price, by id."""
    datacenters: dict[str, Json]
    users_volume: Json | None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def fetch(cls, client: Client, settings: RunPodSettings) -> "Catalog":
        try:
            listed = client.gpus(settings.cuda_for(), settings.gpus)
            places = {place["id"]: place for place in client.datacenters()}
            volumes = client.volumes() if settings.names_users_volume else []
        except RefusedError as error:
            if error.status == 403:
                raise ScopeError(error.status, error.detail) from None
            raise
        for name in settings.datacenters:
            if name not in places:
                raise AccountError(f"RunPod has no datacenter {name}.{suggestion(name, places)}")
        matches = [volume for volume in volumes if settings.volume in (volume["id"], volume["name"])]
        if settings.names_users_volume and len(matches) != 1:
            raise AccountError(
                f"compute.volume: your account has {len(matches)} network volumes called {settings.volume}."
            )
        priced = {gpu["id"]: gpu for gpu in listed if (gpu.get("price") or {}).get("secure")}
        return cls(settings, priced, places, matches[0] if matches else None)

    @classmethod
    def dated(cls, settings: RunPodSettings) -> "Catalog":
        """Builds a catalog from the built-in prices, with no call to RunPod."""
        place = settings.datacenters[0]
        listed = [{"id": place, "availability": "UNKNOWN"}]
        gpus = {
            gpu: {"name": name, "memory": memory_gb(gpu), "price": {"secure": price}, "dataCenters": listed}
            for gpu, (name, price) in PRICES.items()
        }
        return cls(settings.model_copy(update={"datacenters": [place]}), gpus, {place: {}}, None)

    @property
    def places(self) -> list[str]:
        """Datacenters that can keep results come first. The user's own volume pins a pod to its datacenter."""
        if self.users_volume:
            return [self.users_volume["dataCenter"]]
        return sorted(self.settings.datacenters, key=lambda place: self.volume_tier(place) is None)

    def volume_tier(self, place: str) -> str | None:
        """Gives the cheapest tier in which a lease there can have a volume of its own."""
        if self.settings.volume != "auto":
            return None
        offered = self.datacenters[place].get("networkVolumeTypes") or []
        return next((tier for tier in VOLUME_USD_PER_GB_MONTH if tier in offered), None)

    def listed_gpus(self) -> list[str]:
        """Gives the ids of the GPUs that `gpu_order` names."""
        return list(dict.fromkeys(gpu for name in self.settings.gpu_order for gpu in self._resolve(name)))

    def wanted_gpus(self) -> list[str]:
        """Gives the listed GPUs that can be rented under the settings, and notes why the others cannot."""
        listed = self.listed_gpus()
        too_few = [gpu for gpu in listed if not self.comes_in_count(gpu)]
        if too_few:
            names = ", ".join(too_few)
            self._note(f"RunPod has no pod with {self.settings.gpus} of these, so they are skipped: {names}.")
        possible = [gpu for gpu in listed if gpu not in too_few]
        too_costly = [gpu for gpu in possible if not self.settings.affords(self.hourly_usd(gpu))]
        if too_costly:
            self._note(f"Over max_hourly_usd, and skipped: {', '.join(too_costly)}.")
        return [gpu for gpu in possible if gpu not in too_costly]

    def offers(self) -> list[Offer]:
        """A GPU is offered in every datacenter before the next GPU, so a stock-out changes the place first."""
        return [self.offer(gpu, place) for gpu in self.wanted_gpus() for place in self.places]

    def cheapest_in(self, place: str) -> list[str]:
        stocked = [gpu for gpu in self.gpus if self.stock(gpu, place) != "NONE"]
        return sorted(stocked, key=self.hourly_usd)

    def stock(self, gpu: str, place: str) -> str:
        levels = {center["id"]: center["availability"] for center in self.gpus[gpu].get("dataCenters") or []}
        return str(levels.get(place, "NONE")) if self.comes_in_count(gpu) else "NONE"

    def comes_in_count(self, gpu: str) -> bool:
        """Says whether RunPod has any machine with as many of this GPU as a lease is to have."""
        most = (self.gpus[gpu].get("maxCount") or {}).get("secure")
        return not most or self.settings.gpus <= most

    def hourly_usd(self, gpu: str, count: int | None = None) -> Decimal:
        """Gives the price of the whole pod, which by default has the settings' number of GPUs."""
        one_gpu_usd = Decimal(str(self.gpus[gpu]["price"]["secure"]))
        return one_gpu_usd * (count or self.settings.gpus) + disk_hourly_usd(self.settings)

    def offer(self, gpu: str, place: str) -> Offer:
        settings = self.settings
        tier = self.volume_tier(place)
        outlives = tier is not None or self.users_volume is not None
        boot_s = settings.boot_limit_minutes * 60
        storage_hourly_usd = volume_hourly_usd(settings.volume_gb, tier) if tier else Decimal(0)
        # If nobody is there when the job ends, the volume goes on billing, and a second pod has to read it. The same
        # caps apply to both.
        recovery_usd = Decimal(0)
        if outlives:
            recovery_usd = self._reading_usd(gpu, place) + storage_hourly_usd * UNCOLLECTED_HOURS
        return Offer(
            hourly_usd=self.hourly_usd(gpu),
            gpu=gpu,
            gpu_count=settings.gpus,
            datacenter=place,
            stock=self.stock(gpu, place),
            memory_gb=self.gpus[gpu]["memory"],
            shortest_s=boot_s,
            usual_boot_s=min(USUAL_BOOT_S, boot_s),
            boot_limit_s=boot_s,
            margin_s=settings.margin_seconds,
            tolerance_usd=ROUNDING_USD * settings.gpus,
            storage_hourly_usd=storage_hourly_usd,
            set_aside_usd=rounded_up(recovery_usd),
            results_outlive=outlives,
            disk_bytes=settings.disk_gb * 10**9,
        )

    def _reading_usd(self, gpu: str, place: str) -> Decimal:
        """Prices a pod that only reads a volume. It takes the second cheapest GPU, as the cheapest may sell out."""
        two_cheapest = self.cheapest_in(place)[:2]
        readers_gpu = two_cheapest[-1] if two_cheapest else gpu
        hourly_usd = self.hourly_usd(readers_gpu, count=1) + ROUNDING_USD
        seconds = self.settings.boot_limit_minutes * 60 + 2 * self.settings.margin_seconds
        return hourly_usd * Decimal(seconds) / 3600

    def _resolve(self, name: str) -> list[str]:
        """Takes an id, a display name, or words such as `A100`, which give every GPU that has them, cheapest first."""
        name = ALIASES.get(name.lower(), name)
        exact = [key for key, gpu in self.gpus.items() if name.lower() in (key.lower(), str(gpu["name"]).lower())]
        if exact:
            return exact
        if any(name.lower() == real_id.lower() for real_id in REAL_IDS):
            self._note(f"RunPod does not offer {name} now, so it is skipped.")
            return []
        words = _words(name)
        similar = [key for key in self.gpus if words and words <= _words(key)]
        if not similar:
            raise AccountError(f"RunPod has no GPU {name!r}.{suggestion(name, self.gpus)} See `rungway gpus --all`.")
        return sorted(similar, key=self.hourly_usd)

    def _note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)


def disk_hourly_usd(settings: RunPodSettings) -> Decimal:
    return rounded_up(DISK_USD_PER_GB_MONTH * settings.disk_gb / HOURS_A_MONTH)


def volume_hourly_usd(size_gb: int, tier: str) -> Decimal:
    """A tier that we do not know is taken to be the most expensive."""
    monthly = VOLUME_USD_PER_GB_MONTH.get(tier, max(VOLUME_USD_PER_GB_MONTH.values()))
    return rounded_up(monthly * size_gb / HOURS_A_MONTH)


def tier_priced_at(hourly_usd: Decimal, size_gb: int) -> str:
    """Gives the tier that has an offer's price, so that the volume that is created is the one that is booked."""
    return min(VOLUME_USD_PER_GB_MONTH, key=lambda tier: abs(volume_hourly_usd(size_gb, tier) - hourly_usd))


def _words(name: str) -> set[str]:
    """A size loses its unit, so that 80, 80G and 80GB are one word."""
    without_units = re.sub(r"(\d)gb?\b", r"\1", name.lower())
    return set(re.findall(r"[a-z0-9]+", without_units))


def stock_report(catalog: Catalog, everything: bool) -> StockReport:
    def line_for(gpu: str) -> StockLine:
        stock = {place: catalog.stock(gpu, place) for place in catalog.places}
        return StockLine(gpu, catalog.gpus[gpu]["memory"], catalog.hourly_usd(gpu), stock)

    wanted = [line_for(gpu) for gpu in catalog.wanted_gpus()]
    by_price = sorted(catalog.gpus, key=catalog.hourly_usd)
    rentable = [line_for(gpu) for gpu in by_price if catalog.comes_in_count(gpu)]
    notes = list(catalog.notes)
    suggested_order = None
    if wanted and not wanted[0].available:
        suggested_order = _order_by_stock(wanted, rentable)
        first_choice = wanted[0].gpu
        elsewhere = [place for place in catalog.datacenters if catalog.stock(first_choice, place) != "NONE"]
        if elsewhere:
            notes.append(f"{first_choice} is in stock in {', '.join(elsewhere)}, outside your datacenters.")
    return StockReport(catalog.places, rentable if everything else wanted, suggested_order, notes)


def _order_by_stock(wanted: list[StockLine], rentable: list[StockLine]) -> list[str] | None:
    """Suggests a `gpu_order` that begins with what is in stock, if anything is."""
    in_stock = sorted((line for line in wanted if line.available), key=lambda line: line.hourly_usd)
    if not in_stock:
        # The whole list is sold out, so we look beyond it, but not at less memory than the user would have taken.
        least_memory_gb = min(line.memory_gb for line in wanted)
        in_stock = [line for line in rentable if line.available and line.memory_gb >= least_memory_gb][:3]
    if not in_stock:
        return None
    return list(dict.fromkeys(line.gpu for line in (*in_stock, *wanted)))
