"""Follows a running job: relays its events, pulls its checkpoints, and notices when it is over."""

from contextlib import suppress
from datetime import timedelta

from leasing.errors import PullError
from leasing.manifest import parse_manifest
from leasing.pull import pull_files, pull_logs
from leasing.rental import Rental
from providers import runner
from providers.errors import ProviderError

START_GRACE = timedelta(seconds=30)
OUT_OF_TOUCH = timedelta(minutes=2)


def watch(rental: Rental) -> None:
    """Returns when the job has ended or must be ended. Losing touch with the provider is not the end of a job."""
    desk = rental.desk
    pulled: bytes | None = None
    heard_at = desk.clock.now()
    start_by = max(rental.lease.start_by, heard_at + START_GRACE)  # a long upload may have used up the boot limit
    while True:
        now = desk.clock.now()
        with suppress(ProviderError):
            if rental.provider.machine(rental.name).state != "running":
                with suppress(ProviderError):
                    _relay(rental)
                return None
            _relay(rental)
            heard_at = now
            if now >= start_by and not (rental.logs / runner.EVENTS).exists():
                return rental.record(outcome="never-started")
            if (snapshot := rental.read(runner.SNAPSHOT)) and snapshot != pulled:
                with suppress(PullError):  # the job has moved on, and will publish a newer snapshot
                    pull_files(rental, parse_manifest(snapshot), interruptible=True)
                pulled = snapshot
        if now - heard_at > OUT_OF_TOUCH:
            heard_at = rental.lease.deadline  # said once
            message = f"{rental.name} does not answer. Its job may be fine, and it stops by its deadline; still trying."
            desk.notify({"event": "warning", "message": message})
        if desk.cancelled():
            return rental.record(outcome="cancelled")
        if now >= rental.lease.deadline:
            return rental.record(outcome="expired")
        desk.notify({"event": "tick", "lease_usd": rental.lease.estimate(desk.clock.now())})
        desk.pause(min(rental.provider.poll_s, (rental.lease.deadline - desk.clock.now()).total_seconds()))


def _relay(rental: Rental) -> None:
    events, output = pull_logs(rental)
    for event in events:
        rental.desk.notify({**event, "from_job": True})
    if output:
        rental.desk.notify({"event": "output", "text": output})
