"""On the cheapest real Sandbox: its image, its logs, the request to stop, and its Volume."""

from typing import Any

from leasing.controller import Controller
from ledger.money import usd
from providers.machine import runner
from providers.modal.compute import ModalProvider
from rungway.doctor.checks import PROBE, Check, Show, check_output, comes_true, passed, trial_lease
from rungway_core.config.loading import Config

CHEAP_GPUS = ["T4", "L4", "A10"]
UNTIL_STOPPED = f"trap exit TERM; {PROBE}; sleep 3600 & wait"


def examine_modal(controller: Controller, config: Config, entry: dict[str, Any], show: Show) -> None:
    provider, patience_s = controller.provider(entry | {"gpu_order": CHEAP_GPUS}), entry["margin_seconds"]
    assert isinstance(provider, ModalProvider)
    with trial_lease(controller, config, provider, provider.offers(), UNTIL_STOPPED, show) as rental:
        lease = rental.lease
        waited = (controller.clock.now() - lease.created_at).total_seconds()
        show(Check("boot", "ok", f"image, upload and queue for {lease.gpu} took {waited:.0f} s"))
        heard = comes_true(rental, lambda: rental.read(runner.LOG), entry["boot_limit_minutes"] * 60)
        show(Check("logs", passed(heard), f"the job's output {'arrives' if heard else 'does not arrive'} as it runs"))
        provider.stop(rental.name)
        ended = comes_true(rental, lambda: not provider.machine(rental.name).billing, patience_s)
        outcome = "the Sandbox ended with it" if ended else "the Sandbox went on, so a cancelled job cannot checkpoint"
        show(Check("stop", passed(ended), f"the job was asked to stop, and {outcome}"))
        show(check_output(rental))
    cache = usd(provider.cache_monthly_usd())
    show(Check("cache", "note", f"models on the Volume {entry['volume']} cost {cache} a month, outside the ledger"))
