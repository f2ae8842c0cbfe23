"""On the cheapest real pod: its boot, its price, its volume, and above all that it can remove itself."""

from dataclasses import replace
from decimal import Decimal
from typing import Any

from leasing.controller import Controller
from leasing.rental import Rental
from leasing.watch import watch
from providers.runpod.compute import RunPodProvider
from rungway.doctor.checks import PROBE, Check, Show, check_output, comes_true, passed, trial_lease
from rungway_core.config.loading import Config


def examine_runpod(controller: Controller, config: Config, entry: dict[str, Any], show: Show) -> None:
    patience_s = 2 * entry["margin_seconds"]
    provider = controller.provider(entry | {"collect_within_minutes": patience_s / 4 / 60})
    assert isinstance(provider, RunPodProvider)
    catalog = provider.catalog()
    stocked = [catalog.offer(gpu, place) for place in catalog.places for gpu in catalog.cheapest_in(place)]
    offers = [replace(offer, set_aside_usd=Decimal(0)) for offer in sorted(stocked, key=lambda each: each.hourly_usd)]
    with trial_lease(controller, config, provider, offers, PROBE, show) as rental:
        lease = rental.lease
        waited = lease.seconds(controller.clock.now())
        show(Check("boot", "ok", f"watchdog, SSH and driver of {lease.gpu} in {lease.datacenter} after {waited:.0f} s"))
        cost = next((pod.get("cost") for pod in provider.client.pods_named(lease.name)), None)
        theirs = f"RunPod's own figure is {f'${cost}' if cost else 'missing'}"
        show(Check("price", "ok" if cost else "note", f"{theirs}; we book ${lease.hourly_usd} an hour with the disk"))
        watch(rental)
        if lease.storage_hourly_usd or lease.compute["volume"] not in ("auto", "none"):
            mirrored = comes_true(rental, lambda: provider.is_mirrored(lease.name), patience_s)
            show(Check("volume", passed(mirrored), f"results {'reach' if mirrored else 'do not reach'} it"))
        show(check_output(rental))
        show(_check_self_removal(rental, provider, patience_s))


def _check_self_removal(rental: Rental, provider: RunPodProvider, patience_s: float) -> Check:
    def stopped() -> bool:
        return any(pod["status"] == "EXITED" for pod in provider.client.pods_named(rental.name))

    if not comes_true(rental, lambda: not provider.machine(rental.name).billing or stopped(), patience_s):
        advice = (
            "so a pod whose controller dies bills until `rungway reap`; keep the controller alive, or schedule `reap`"
        )
        return Check("self-removal", "failed", f"the pod did not remove itself, {advice}")
    if stopped():
        return Check(
            "self-removal", "note", "the pod could only stop itself; that ends its GPU bill, and `reap` removes it"
        )
    return Check("self-removal", "ok", "the pod removed itself with its own key")
