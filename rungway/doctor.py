"""Checks a set-up: for free, and on a cloud's cheapest real machine for what no stand-in can show."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from typing import Any, Literal

from rungway.jobs.offers import survey
from rungway.jobs.run import new_run_id
from rungway.jobs.upkeep import beyond_the_clouds, staged_data
from rungway.ladder.trainer_job import bare_trainer_job
from rungway.leasing.controller import Controller
from rungway.leasing.download import collect
from rungway.leasing.failover import rent
from rungway.leasing.rental import Rental
from rungway.leasing.reserve import Request, check_clock
from rungway.leasing.signals import holding_signals
from rungway.leasing.teardown import tear_down
from rungway.leasing.watch import watch
from rungway.ledger.balance import read_balance
from rungway.ledger.errors import LedgerError
from rungway.ledger.money import HOURS_A_MONTH, usd
from rungway.ledger.rollup import roll_up
from rungway.providers.errors import ProviderError
from rungway.providers.job import Job
from rungway.providers.machine import layout
from rungway.providers.modal.compute import ModalProvider
from rungway.providers.protocol import Offer, Provider
from rungway.providers.runpod.compute import RunPodProvider
from rungway.settings.loading import Config
from rungway.trainer.errors import SetupError
from rungway.trainer.spec import SMOKE_FILE
from rungway.wording import counted

TARGET = "doctor"
# This prints the GPU's name, and proves that a file makes the whole way home.
PROBE = 'nvidia-smi --query-gpu=name --format=csv,noheader | tee "$RUNGWAY_OUTPUT_DIR/gpu.txt"'
TRAIN = f'{PROBE}; "$0" -m trainer --check'
TRAINED = "The steps are over."
UNTIL_STOPPED = f"trap exit TERM; {TRAIN}; echo {TRAINED}; sleep 3600 & wait"
# The script's $0 is then the Python that the provider has installed the trainer's packages for.
THROUGH_A_SHELL = 'import os, sys; os.execvp("sh", ["sh", "-c", sys.argv[1], sys.executable])'
INSTALL_AND_TRAIN_S = 300
CHEAP_GPUS = ["T4", "L4", "A10"]

Grade = Literal["ok", "note", "failed"]


@dataclass(frozen=True)
class Check:
    name: str
    result: Grade
    detail: str


Show = Callable[[Check], None]


def free_checks(controller: Controller, config: Config) -> Iterator[Check]:
    yield from _inventory_notes(controller)
    yield from _ledger_checks(controller, config)
    for entry in config.compute:
        yield from _provider_checks(controller, config, entry)


def _inventory_notes(controller: Controller) -> Iterator[Check]:
    stores, unchecked = staged_data(controller, everywhere=False)
    for message in (*unchecked, *beyond_the_clouds(controller)):
        yield Check("inventory", "note", message)
    for data in stores:
        price = f"{usd(data.staged.hourly_usd * HOURS_A_MONTH)} a month, until `rungway prune`"
        yield Check("inventory", "note", f"{data.provider.name} keeps staged data for {price}")


def _ledger_checks(controller: Controller, config: Config) -> Iterator[Check]:
    try:
        balance = read_balance(controller.books, config.budget, controller.clock.now())
        totals = f"{usd(balance.spent)} spent, {usd(balance.held)} held, in {controller.books.home.journal}"
    except LedgerError as error:
        yield Check("ledger", "failed", str(error))
        return
    yield Check("ledger", passed(not balance.stale), balance.stale or totals)
    if balance.overruled:
        yield Check("ledger", "note", balance.overruled)
    for lease in balance.unsettled:
        if lease.found:
            detail = f"no record explained {lease.name} on {lease.provider}; `rungway reap` ends it"
            yield Check("inventory", "note", detail)


def _provider_checks(controller: Controller, config: Config, entry: dict[str, Any]) -> Iterator[Check]:
    name = entry["provider"]
    try:
        found = survey(controller, [entry], config.batch_table)
        if found.offers:
            check_clock(controller, controller.provider(entry))
    except (ProviderError, SetupError) as error:
        yield Check(name, "failed", str(error))
        return
    in_stock = sum(offer.stock != "NONE" for _, offer in found.offers)
    yield Check(name, passed(bool(found.offers)), f"{in_stock} of {counted(len(found.offers), 'offer')} to be had")
    for message in found.notes:
        yield Check(name, "note", message)


@contextmanager
def trial_lease(
    controller: Controller, config: Config, provider: Provider, offers: list[Offer], script: str, show: Show
) -> Iterator[Rental]:
    """Goes through the same reservation, teardown and booking as any run."""

    def job(offer: Offer) -> Job:
        return replace(bare_trainer_job(offer, [TARGET], {}), command=["-c", THROUGH_A_SHELL, script])

    def needs_s(offer: Offer) -> float:
        return offer.shortest_s + INSTALL_AND_TRAIN_S + 4 * offer.margin_s

    request = Request(new_run_id(), TARGET, config.budget, 3600, needs_s)
    with holding_signals() as controller.cancelled:
        try:
            rental = rent(controller, request, [provider], job, lambda _: offers)
            try:
                yield rental
            finally:
                # Nothing on the machine is worth a recovery.
                rental.record(collected=True)
                tear_down(rental)
        finally:
            roll_up(controller.books)
    lease = rental.lease
    show(Check("clean-up", passed(lease.is_settled), f"{lease.name} cost {usd(lease.cost(controller.clock.now()))}"))
    show(Check("billing", "note", "run `rungway ledger reconcile` in a few hours to compare that with the bill"))


def check_output(rental: Rental) -> Check:
    collect(rental)
    result = rental.folder.outputs(TARGET) / "gpu.txt"
    gpu = result.read_text().strip() if result.exists() else ""
    return Check("job", passed(bool(gpu)), f"it ran on {gpu}, and its output verified" if gpu else "it saw no GPU")


def check_training(rental: Rental) -> Check:
    """Call this once the outputs are collected."""
    result = rental.folder.outputs(TARGET) / SMOKE_FILE
    if not result.exists():
        log = rental.logs / layout.LOG
        lines = log.read_text(errors="replace").replace(TRAINED, "").strip().splitlines() if log.exists() else []
        last_line = lines[-1] if lines else ""
        return Check("training", "failed", f"no step was taken: {last_line} See {log}")
    found = json.loads(result.read_bytes())
    how = f"{found['attention']} attention in {found['precision']}, with torch {found['versions']['torch']}"
    skipped = "".join(f"; not {path} ({reason})" for path, reason in found["attention_fallback"].items())
    took = f"{found['steps']} steps of a small BERT on {found['device']} took {found['step_median_s']:.3f} s each"
    return Check("training", "ok", f"{took}, by {how}{skipped}")


def passed(condition: bool) -> Grade:
    return "ok" if condition else "failed"


def comes_true(rental: Rental, condition: Callable[[], object], within_s: float) -> bool:
    controller = rental.controller
    give_up_at = controller.clock.now() + timedelta(seconds=within_s)
    while controller.clock.now() < give_up_at and not controller.cancelled():
        with suppress(ProviderError):
            if condition():
                return True
        controller.clock.sleep(rental.provider.poll_s)
    return False


def examine_runpod(controller: Controller, config: Config, entry: dict[str, Any], show: Show) -> None:
    """Checks a pod's boot, its price, its volume, and above all that it can remove itself."""
    patience_s = 2 * entry["margin_seconds"]
    provider = controller.provider(entry | {"gpus": 1, "collect_within_minutes": patience_s / 4 / 60})
    assert isinstance(provider, RunPodProvider)
    catalog = provider.catalog()
    stocked = [catalog.offer(gpu, place) for place in catalog.places for gpu in catalog.cheapest_in(place)]
    stocked.sort(key=lambda offer: offer.hourly_usd)
    offers = [replace(offer, set_aside_usd=Decimal(0)) for offer in stocked]
    with trial_lease(controller, config, provider, offers, TRAIN, show) as rental:
        lease = rental.lease
        waited = lease.seconds(rental.now())
        show(Check("boot", "ok", f"watchdog, SSH and driver of {lease.gpu} in {lease.datacenter} after {waited:.0f} s"))
        cost = next((pod.get("cost") for pod in provider.client.pods_named(lease.name)), None)
        reported = f"${cost}" if cost else "missing"
        prices = f"RunPod's own figure is {reported}; we book ${lease.hourly_usd} an hour with the disk"
        show(Check("price", "ok" if cost else "note", prices))
        watch(rental)
        if lease.storage_hourly_usd or lease.compute["volume"] not in ("auto", "none"):
            mirrored = comes_true(rental, lambda: provider.is_mirrored(lease.name), patience_s)
            show(Check("volume", passed(mirrored), f"results {'reach' if mirrored else 'do not reach'} it"))
        show(check_output(rental))
        show(check_training(rental))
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


def examine_modal(controller: Controller, config: Config, entry: dict[str, Any], show: Show) -> None:
    """Checks a Sandbox's image, its logs, the request to stop, and its Volume."""
    patience_s = entry["margin_seconds"]
    provider = controller.provider(entry | {"gpus": 1, "gpu_order": CHEAP_GPUS})
    assert isinstance(provider, ModalProvider)
    with trial_lease(controller, config, provider, provider.offers(), UNTIL_STOPPED, show) as rental:
        lease = rental.lease
        waited = (rental.now() - lease.created_at).total_seconds()
        show(Check("boot", "ok", f"image, upload and queue for {lease.gpu} took {waited:.0f} s"))
        heard = comes_true(rental, lambda: rental.read(layout.LOG), entry["boot_limit_minutes"] * 60)
        show(Check("logs", passed(heard), f"the job's output {'arrives' if heard else 'does not arrive'} as it runs"))
        comes_true(rental, lambda: TRAINED.encode() in (rental.read(layout.LOG) or b""), INSTALL_AND_TRAIN_S)
        provider.stop(rental.name)
        ended = comes_true(rental, lambda: not provider.machine(rental.name).billing, patience_s)
        outcome = (
            "the Sandbox ended with it" if ended else "the Sandbox kept running, so a cancelled job cannot checkpoint"
        )
        show(Check("stop", passed(ended), f"the job was asked to stop, and {outcome}"))
        show(check_output(rental))
        show(check_training(rental))
    cache = usd(provider.cache_hourly_usd() * HOURS_A_MONTH)
    show(Check("cache", "note", f"models on the Volume {entry['volume']} cost {cache} a month, booked as model-cache"))
