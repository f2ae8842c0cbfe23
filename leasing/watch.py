"""Follows a running job: relays its events, pulls its checkpoints, and notices when it is over."""

from contextlib import suppress
from datetime import timedelta

from leasing.errors import PullError
from leasing.events import Output, Tick
from leasing.rental import Rental
from leasing.transfer import parse_manifest, pull_files, pull_logs
from providers.errors import ProviderError
from providers.machine import runner

START_GRACE = timedelta(seconds=30)
WARN_AFTER_S = 120
GIVE_UP_AFTER_S = 1800


def watch(rental: Rental) -> None:
    """Returns when the job has ended or must be ended. Losing touch with the provider is not the end of a job."""
    controller = rental.controller
    # A long upload may have used up the limit.
    start_by = max(rental.lease.start_by, controller.clock.now() + START_GRACE)
    pulled: bytes | None = None
    silent_s = unreachable_s = 0.0
    now = controller.clock.now()
    while True:
        before, now, listed = now, controller.clock.now(), False
        try:
            if (machine := rental.provider.machine(rental.name)).state != "running":
                with suppress(ProviderError):
                    _relay(rental)
                return None
            listed = True
            with suppress(OSError):
                rental.note(machine)
            _relay(rental)
            silent_s = unreachable_s = 0.0
            if now >= start_by and not (rental.logs / runner.EVENTS).exists():
                return rental.record(outcome="never-started")
            if (snapshot := rental.read(runner.SNAPSHOT)) and snapshot != pulled:
                with suppress(PullError):  # the job has moved on, and will publish a newer snapshot
                    pull_files(rental, parse_manifest(snapshot), interruptible=True)
                pulled = snapshot
        except ProviderError as error:
            waited_s = min((now - before).total_seconds(), 60)  # a laptop's sleep is not the machine's silence
            if silent_s < WARN_AFTER_S <= silent_s + waited_s:
                controller.warn(f"{rental.name} does not answer ({error}). Its job may be fine; still trying.")
            silent_s += waited_s
            unreachable_s += waited_s * listed  # the provider answers, so it is not our own network that is down
        if unreachable_s >= GIVE_UP_AFTER_S:
            return rental.record(outcome="lost")
        if controller.cancelled():
            return rental.record(outcome="cancelled")
        if now >= rental.lease.deadline:
            return rental.record(outcome="expired")
        controller.notify(Tick(lease_usd=rental.lease.estimate(controller.clock.now())))
        controller.pause(min(rental.provider.poll_s, (rental.lease.deadline - controller.clock.now()).total_seconds()))


def _relay(rental: Rental) -> None:
    events, output = pull_logs(rental)
    for event in events:
        rental.controller.notify(event)
    if output:
        rental.controller.notify(Output(text=output))
