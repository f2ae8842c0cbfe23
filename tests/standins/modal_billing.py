"""The Modal stand-in's price list, and the calls that report prices and costs."""

import time
from collections import Counter, defaultdict
from decimal import Decimal

from grpclib import GRPCError, Status
from modal_proto import api_pb2 as api

HOUR = 3600
# Name: (key among the rates, dollars a second, device name).
GPUS = {
    "T4": ("t4", "0.000164", "Tesla T4"),
    "L4": ("l4", "0.000222", "NVIDIA L4"),
    "A10": ("a10g", "0.000306", "NVIDIA A10"),
    "L40S": ("l40s", "0.000542", "NVIDIA L40S"),
    "A100-40GB": ("a100_40gb", "0.000583", "NVIDIA A100-SXM4-40GB"),
    "A100-80GB": ("a100_80gb", "0.000694", "NVIDIA A100-SXM4-80GB"),
    "RTX-PRO-6000": ("rtx6000", "0.000842", "NVIDIA RTX PRO 6000 Blackwell Server Edition"),
    "H100": ("h100", "0.001097", "NVIDIA H100 80GB HBM3"),
    "H200": ("h200", "0.001261", "NVIDIA H200"),
    "B200": ("b200", "0.001736", "NVIDIA B200"),
    "B300": ("b300", "0.001972", "NVIDIA B300"),
}
ALIASES = {"A10G": "A10", "A100": "A100-40GB", "H100!": "H100", "B200+": "B200"}
CORE, GIB = "0.00003942", "0.00000667"
BROAD_REGIONS = {"us", "eu", "ap"}


def card(gpu):
    return ALIASES.get(gpu, gpu)


def prices(definition, factor):
    """Dollars a second, by resource. With no request, a Sandbox is billed for Modal's smallest."""
    resources, regions = definition.resources, set(definition.scheduler_placement.regions)
    if regions:
        factor *= 1.15 if regions & BROAD_REGIONS else 1.75
    gpu = card(resources.gpu_config.gpu_type)
    return {
        gpu: factor * float(GPUS[gpu][1]) * resources.gpu_config.count,
        "CPU": factor * float(CORE) * (resources.milli_cpu or 125) / 1000,
        "Memory": factor * float(GIB) * (resources.memory_mb or 128) / 1024,
    }


class BillingCalls:
    def __init__(self, modal):
        self.modal = modal

    def WorkspaceBillingRates(self, request):
        if self.modal.refuses_rates:
            raise GRPCError(Status.PERMISSION_DENIED, "This token may not read the workspace's rates")
        rates = {f"gpu_hour_cost_{key}": price for key, price, _ in GPUS.values()}
        rates |= {"cpu_hour_cost_sandbox": CORE, "mem_gib_hour_cost_sandbox": GIB}
        factor = HOUR * Decimal(str(self.modal.price_factor))
        return api.WorkspaceBillingRatesResponse(
            rates={key: str(Decimal(price) * factor) for key, price in rates.items()}
        )

    def SandboxGetTimeRangeStats(self, request):
        """Only hours that have closed are counted, and a group with nothing in them is left out."""
        if self.modal.refuses_stats:
            raise GRPCError(Status.PERMISSION_DENIED, "Sandbox statistics are not part of this plan")
        self.modal.check_app(request.app_id)
        closed = time.time() // HOUR * HOUR
        since, until = request.since.seconds, request.until.seconds or closed
        if since % HOUR or until % HOUR or request.since.nanos or request.until.nanos:
            raise GRPCError(Status.INVALID_ARGUMENT, "`since` and `until` must be on a UTC hour boundary")
        if until - since > 7 * 24 * HOUR:
            raise GRPCError(Status.INVALID_ARGUMENT, "The maximum time range is 7 days")
        groups = defaultdict(Counter)
        for sandbox in self.modal.sandboxes_of(request.app_id, dict(request.tags)):
            if seconds := sandbox.billed_seconds(since, min(until, closed)):
                costs = groups[tuple((name, sandbox.tags.get(name)) for name in request.group_by_tags)]
                costs.update({resource: price * seconds for resource, price in sandbox.prices.items()})
        response = api.SandboxGetTimeRangeStatsResponse()
        for tags, costs in groups.items():
            rounded = {resource: f"{cost:.8f}" for resource, cost in costs.items()}
            response.groups.add(
                tags={name: {} if value is None else {"value": value} for name, value in tags},
                cost_str=str(sum(map(Decimal, rounded.values()))),
                cost_by_resource_str=rounded,
            )
        return response
