"""Modal's prices, and the all-in rate of a Sandbox.

Egress is not booked. It costs $0.04 a GB above a workspace's monthly allowance of 1 TB or more, and applies only to
what a job itself sends out. Our own transfers go through the Volume, which is exempt.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from rungway.ledger.money import HOURS_A_MONTH

PRICES_DATE = "2026-10-19"
SAFETY_FACTOR = Decimal("1.25")
"""A price that comes from our table, and not from the workspace, is multiplied by this."""


class Price(NamedTuple):
    key: str
    """The price's key among the workspace's rates, which are for an hour."""
    usd_a_second: str


PRICES = {
    "T4": Price("gpu_hour_cost_t4", "0.000164"),
    "L4": Price("gpu_hour_cost_l4", "0.000222"),
    "A10": Price("gpu_hour_cost_a10g", "0.000306"),
    "L40S": Price("gpu_hour_cost_l40s", "0.000542"),
    "A100-40GB": Price("gpu_hour_cost_a100_40gb", "0.000583"),
    "A100-80GB": Price("gpu_hour_cost_a100_80gb", "0.000694"),
    "RTX-PRO-6000": Price("gpu_hour_cost_rtx6000", "0.000842"),
    "H100": Price("gpu_hour_cost_h100", "0.001097"),
    "H100!": Price("gpu_hour_cost_h100", "0.001097"),  # Modal never upgrades this one to an H200.
    "H200": Price("gpu_hour_cost_h200", "0.001261"),
    "B200": Price("gpu_hour_cost_b200", "0.001736"),
    "B300": Price("gpu_hour_cost_b300", "0.001972"),
}
ALIASES = {"A10G": "A10", "A100": "A100-40GB", "A100-40G": "A100-40GB", "A100-80G": "A100-80GB"}
MOST_GPUS = dict.fromkeys(PRICES, 8) | {"A10": 4}
"""How many of each GPU one Sandbox can have."""
CORE = Price("cpu_hour_cost_sandbox", "0.00003942")
MEMORY_GIB = Price("mem_gib_hour_cost_sandbox", "0.00000667")
VOLUME_USD_PER_GIB_HOUR = Decimal("0.09") / HOURS_A_MONTH
BILLED_AFTER_DELETION_HOURS = 96
BROAD_REGIONS = ("us", "eu", "ap")


def region_factors(region: str | None) -> tuple[Decimal, Decimal]:
    """Gives the surcharge that we book, and the highest that has been published, which we reserve."""
    if region is None:
        return Decimal(1), Decimal(1)
    if region.lower() in BROAD_REGIONS:
        return Decimal("1.15"), Decimal("1.5")
    return Decimal("1.75"), Decimal("1.75")


def storage_hourly_usd(size: int) -> Decimal:
    return Decimal(size) / 2**30 * VOLUME_USD_PER_GIB_HOUR


@dataclass
class Rates:
    live: Mapping[str, Decimal]
    table_factor: Decimal = SAFETY_FACTOR
    from_table: set[str] = field(default_factory=set)
    """The keys that were asked for, and that `live` lacks."""

    def container_usd(self, cores: float, memory_gb: int) -> Decimal:
        return self._hourly(CORE) * Decimal(str(cores)) + self._hourly(MEMORY_GIB) * memory_gb

    def gpu_usd(self, gpu: str) -> Decimal:
        return self._hourly(PRICES[gpu])

    def _hourly(self, price: Price) -> Decimal:
        if self.live.get(price.key):  # A rate of zero is ignored, since it would buy a lease without end.
            return self.live[price.key]
        self.from_table.add(price.key)
        return Decimal(price.usd_a_second) * 3600 * self.table_factor
