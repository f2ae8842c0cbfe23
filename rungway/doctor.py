"""Checks a set-up: for free, and on a real pod for what no stand-in can show."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from typing import Any, Literal

from flows.config import RunConfig
from flows.signals import holding_signals
from leasing.desk import Desk
from leasing.failover import rent
from leasing.pull import collect
from leasing.rental import Rental
from leasing.reserve import Request
from leasing.teardown import tear_down
from leasing.watch import watch
from ledger.balance import read_balance
from ledger.errors import LedgerError
from ledger.money import usd
from ledger.rollup import roll_up
from providers.errors import AccountError, ProviderError
from providers.job import Job
from providers.runpod.compute import RunPodProvider
from tasks.compute import survey
from tasks.runs import new_run_id
from trainer.errors import SetupError

TARGET = "doctor"
# Prints the GPU, and proves that a file makes the whole way home.
PROBE = 'nvidia-smi --query-gpu=name --format=csv,noheader | tee "$RUNGWAY_OUTPUT_DIR/gpu.txt"'


@dataclass(frozen=True)
class Check:
    name: str
    result: Literal["ok", "note", "failed"]
    detail: str


def free_checks(desk: Desk, config: RunConfig) -> Iterator[Check]:
    try:
        balance = read_balance(desk.books, config.budget, desk.clock.now())
        yield Check("ledger", "ok", f"{usd(balance.spent)} spent, {usd(balance.held)} held")
    except LedgerError as error:
        yield Check("ledger", "failed", str(error))
    for entry in config.compute:
        try:
            found = survey(desk, [entry], None, config.batch_table)
        except (AccountError, SetupError) as error:
            yield Check(entry["provider"], "failed", str(error))
            continue
        stocked = sum(offer.stock != "NONE" for _, offer in found.offers)
        yield Check(
            entry["provider"], "ok" if found.offers else "failed", f"{stocked} of {len(found.offers)} offers in stock"
        )
        yield from (Check(entry["provider"], "note", message) for message in found.notes)


def live_checks(desk: Desk, config: RunConfig, entry: dict[str, Any], show: Callable[[Check], None]) -> None:
    """Goes through the same leases and caps as any run."""
    patience_s = 2 * entry["margin_seconds"]
    provider = desk.provider(entry | {"collect_within_minutes": patience_s / 4 / 60})
    assert isinstance(provider, RunPodProvider)
    catalog = provider.catalog()
    stocked = [catalog.offer(gpu, place) for place in catalog.places for gpu in catalog.cheapest_in(place)]
    offers = [replace(offer, set_aside_usd=Decimal(0)) for offer in sorted(stocked, key=lambda each: each.hourly_usd)]
    request = Request(new_run_id(), TARGET, config.budget, 3600, lambda offer: offer.boot_limit_s + 2 * patience_s)
    with holding_signals() as desk.cancelled:
        try:
            rental = rent(desk, request, [provider], lambda _: Job([TARGET], ["sh", "-c", PROBE]), lambda _: offers)
            try:
                _examine(rental, provider, patience_s, show)
            finally:
                rental.record(collected=True)  # there is nothing on it worth a recovery
                tear_down(rental)
        finally:
            roll_up(desk.books)
    lease = rental.lease
    show(
        Check(
            "clean-up", "ok" if lease.is_settled else "failed", f"{lease.name} cost {usd(lease.cost(desk.clock.now()))}"
        )
    )
    show(Check("billing", "note", "run `rungway ledger reconcile` in a few hours to compare that with RunPod's bill"))


def _examine(rental: Rental, provider: RunPodProvider, patience_s: float, show: Callable[[Check], None]) -> None:
    lease, clock = rental.lease, rental.desk.clock
    waited = lease.seconds(clock.now())
    show(Check("boot", "ok", f"watchdog, SSH and driver of {lease.gpu} in {lease.datacenter} after {waited:.0f} s"))
    cost = next((pod.get("cost") for pod in provider.client.pods_named(lease.name)), None)
    booked = f"we book ${lease.hourly_usd} an hour with the disk"
    show(
        Check(
            "price", "ok" if cost else "note", f"RunPod's own figure is {f'${cost}' if cost else 'missing'}; {booked}"
        )
    )
    watch(rental)
    if lease.storage_hourly_usd or lease.compute["volume"] not in ("auto", "none"):
        give_up_at = clock.now() + timedelta(seconds=patience_s)
        while not (mirrored := provider.is_mirrored(lease.name)) and clock.now() < give_up_at:
            clock.sleep(provider.poll_s)
        show(Check("volume", "ok" if mirrored else "failed", f"results {'reach' if mirrored else 'do not reach'} it"))
    collect(rental)
    result = rental.folder.outputs(TARGET) / "gpu.txt"
    gpu = result.read_text().strip() if result.exists() else ""
    show(
        Check("job", "ok" if gpu else "failed", f"it ran on {gpu}, and its output verified" if gpu else "it saw no GPU")
    )

    give_up_at = clock.now() + timedelta(seconds=patience_s)
    while clock.now() < give_up_at and not rental.desk.cancelled():
        with suppress(ProviderError):
            if not provider.machine(lease.name).billing:
                return show(Check("self-removal", "ok", "the pod removed itself with its own key"))
            if any(pod["status"] == "EXITED" for pod in provider.client.pods_named(lease.name)):
                detail = "the pod could only stop itself; that ends its GPU bill, and `reap` removes it"
                return show(Check("self-removal", "note", detail))
        clock.sleep(provider.poll_s)
    advice = "so a pod whose controller dies bills until `rungway reap`; keep the controller alive, or schedule `reap`"
    return show(Check("self-removal", "failed", f"the pod did not remove itself, {advice}"))
