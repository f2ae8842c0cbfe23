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
# Display names and Secure Cloud prices as last published, for planning without a key. They move too fast for a cap.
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
# Real ids. One that the catalog lacks today is skipped; any other name that it lacks is a typing mistake.
REAL_IDS = (*DEFAULT_GPUS, *PRICES, *(f"NVIDIA {name}" for name in UNPRICED))
DISK_USD_PER_GB_MONTH = Decimal("0.10")
# The tiers of network volume, cheapest first.
VOLUME_USD_PER_GB_MONTH = {"STANDARD": Decimal("0.07"), "HIGH_PERFORMANCE": Decimal("0.14")}
VOLUME_NEEDS_BALANCE_USD = 5
ROUNDING_USD = Decimal("0.01")
UNCOLLECTED_HOURS = 72
USUAL_BOOT_S = 180


@dataclass
class Catalog:
    settings: RunPodSettings
    gpus: dict[str, Json]
    """Those that have a price, by id."""
    datacenters: dict[str, Json]
    own_volume: Json | None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def fetch(cls, client: Client, settings: RunPodSettings) -> "Catalog":
        try:
            listed = client.gpus(settings.cuda_for(), settings.gpus)
            places = {place["id"]: place for place in client.datacenters()}
            volumes = [] if settings.volume in ("auto", "none") else client.volumes()
        except RefusedError as error:
            if error.status == 403:
                raise ScopeError(error.status, error.detail) from None
            raise
        for name in (name for name in settings.datacenters if name not in places):
            raise AccountError(f"RunPod has no datacenter {name}.{suggestion(name, places)}")
        own = [volume for volume in volumes if settings.volume in (volume["id"], volume["name"])]
        if len(own) != 1 and settings.volume not in ("auto", "none"):
            raise AccountError(f"compute.volume: your account has {len(own)} network volumes called {settings.volume}.")
        priced = {gpu["id"]: gpu for gpu in listed if (gpu.get("price") or {}).get("secure")}
        return cls(settings, priced, places, own[0] if own else None)

    @classmethod
    def dated(cls, settings: RunPodSettings) -> "Catalog":
        place = settings.datacenters[0]
        listed = [{"id": place, "availability": "UNKNOWN"}]
        gpus = {
            gpu: {"name": name, "memory": memory_gb(gpu), "price": {"secure": price}, "dataCenters": listed}
            for gpu, (name, price) in PRICES.items()
        }
        return cls(settings.model_copy(update={"datacenters": [place]}), gpus, {place: {}}, None)

    @property
    def places(self) -> list[str]:
        """Those that can keep results come first. The user's own volume pins a pod to its datacenter."""
        if self.own_volume:
            return [self.own_volume["dataCenter"]]
        return sorted(self.settings.datacenters, key=lambda place: self.volume_tier(place) is None)

    def volume_tier(self, place: str) -> str | None:
        """The cheapest in which a lease there can have a volume of its own."""
        offered = self.datacenters[place].get("networkVolumeTypes") or [] if self.settings.volume == "auto" else []
        return next((tier for tier in VOLUME_USD_PER_GB_MONTH if tier in offered), None)

    def listed_gpus(self) -> list[str]:
        return list(dict.fromkeys(gpu for name in self.settings.gpu_order for gpu in self._resolve(name)))

    def wanted_gpus(self) -> list[str]:
        ids = self.listed_gpus()
        if few := [gpu for gpu in ids if not self.comes_in_count(gpu)]:
            self._note(f"RunPod has no pod with {self.settings.gpus} of these, so they are skipped: {', '.join(few)}.")
        ids = [gpu for gpu in ids if gpu not in few]
        if dear := [gpu for gpu in ids if not self.settings.affords(self.hourly_usd(gpu))]:
            self._note(f"Over max_hourly_usd, and skipped: {', '.join(dear)}.")
        return [gpu for gpu in ids if gpu not in dear]

    def offers(self) -> list[Offer]:
        """Each GPU in every datacenter before the next GPU, so that a stock-out changes the place before the price."""
        return [self.offer(gpu, place) for gpu in self.wanted_gpus() for place in self.places]

    def cheapest_in(self, place: str) -> list[str]:
        stocked = [gpu for gpu in self.gpus if self.stock(gpu, place) != "NONE"]
        return sorted(stocked, key=self.hourly_usd)

    def stock(self, gpu: str, place: str) -> str:
        levels = {each["id"]: each["availability"] for each in self.gpus[gpu].get("dataCenters") or []}
        return str(levels.get(place, "NONE")) if self.comes_in_count(gpu) else "NONE"

    def comes_in_count(self, gpu: str) -> bool:
        """Whether RunPod has any machine with as many of this GPU as a lease is to have."""
        most = (self.gpus[gpu].get("maxCount") or {}).get("secure")
        return not most or self.settings.gpus <= most

    def hourly_usd(self, gpu: str, count: int | None = None) -> Decimal:
        """For the whole pod, which by default has the settings' number of GPUs."""
        each = Decimal(str(self.gpus[gpu]["price"]["secure"]))
        return each * (count or self.settings.gpus) + disk_hourly_usd(self.settings)

    def offer(self, gpu: str, place: str) -> Offer:
        settings = self.settings
        tier = self.volume_tier(place)
        outlives = tier is not None or self.own_volume is not None
        boot_s = settings.boot_limit_minutes * 60
        # If nobody is there when the job ends, a second pod has to read the volume, under the same caps.
        # The cheapest one may be sold out by then, and the volume bills meanwhile.
        reader = self.hourly_usd([gpu, *self.cheapest_in(place)[:2]][-1], count=1) + ROUNDING_USD
        storage = volume_hourly_usd(settings.volume_gb, tier) if tier else Decimal(0)
        reading = reader * Decimal(boot_s + 2 * settings.margin_seconds) / 3600
        recovery = reading + storage * UNCOLLECTED_HOURS if outlives else Decimal(0)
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
            storage_hourly_usd=storage,
            set_aside_usd=rounded_up(recovery),
            results_outlive=outlives,
            disk_bytes=settings.disk_gb * 10**9,
        )

    def _resolve(self, name: str) -> list[str]:
        """An id, a display name, or words such as `A100` that stand for every GPU with them, cheapest first."""
        name = ALIASES.get(name.lower(), name)
        exact = [key for key, gpu in self.gpus.items() if name.lower() in (key.lower(), str(gpu["name"]).lower())]
        if exact:
            return exact
        if name.lower() not in map(str.lower, REAL_IDS):
            if similar := [key for key in self.gpus if _words(name) and _words(name) <= _words(key)]:
                return sorted(similar, key=self.hourly_usd)
            raise AccountError(f"RunPod has no GPU {name!r}.{suggestion(name, self.gpus)} See `rungway gpus --all`.")
        self._note(f"RunPod does not offer {name} now, so it is skipped.")
        return []

    def _note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)


def disk_hourly_usd(settings: RunPodSettings) -> Decimal:
    return rounded_up(DISK_USD_PER_GB_MONTH * settings.disk_gb / HOURS_A_MONTH)


def volume_hourly_usd(size_gb: int, tier: str) -> Decimal:
    """A tier that we do not know is taken to be the dearest."""
    monthly = VOLUME_USD_PER_GB_MONTH.get(tier, max(VOLUME_USD_PER_GB_MONTH.values()))
    return rounded_up(monthly * size_gb / HOURS_A_MONTH)


def tier_priced_at(hourly_usd: Decimal, size_gb: int) -> str:
    """The tier that has an offer's price, so that the volume that is created is the one that is booked."""
    return min(VOLUME_USD_PER_GB_MONTH, key=lambda tier: abs(volume_hourly_usd(size_gb, tier) - hourly_usd))


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", re.sub(r"(\d)gb?\b", r"\1", name.lower())))


def stock_report(catalog: Catalog, everything: bool) -> StockReport:
    def line(gpu: str) -> StockLine:
        stock = {place: catalog.stock(gpu, place) for place in catalog.places}
        return StockLine(gpu, catalog.gpus[gpu]["memory"], catalog.hourly_usd(gpu), stock)

    listed = [line(gpu) for gpu in catalog.wanted_gpus()]
    whole = [line(gpu) for gpu in sorted(catalog.gpus, key=catalog.hourly_usd) if catalog.comes_in_count(gpu)]
    suggested, notes = None, list(catalog.notes)
    if listed and not listed[0].available:
        in_stock = sorted((each for each in listed if each.available), key=lambda each: each.hourly_usd)
        # With the whole list sold out, look beyond it, but not at less memory than the user would have taken.
        least = min(each.memory_gb for each in listed)
        in_stock = in_stock or [each for each in whole if each.available and each.memory_gb >= least][:3]
        if in_stock:
            suggested = list(dict.fromkeys(each.gpu for each in (*in_stock, *listed)))
        top = listed[0].gpu
        if elsewhere := [place for place in catalog.datacenters if catalog.stock(top, place) != "NONE"]:
            notes.append(f"{top} is in stock in {', '.join(elsewhere)}, outside your datacenters.")
    return StockReport(catalog.places, whole if everything else listed, suggested, notes)
