"""Follows a running job: relays its events, pulls its checkpoints, and notices when it is over."""

from contextlib import suppress

from leasing.errors import PullError
from leasing.manifest import parse_manifest
from leasing.pull import pull_files, pull_logs
from leasing.rental import Rental
from providers import runner
from providers.errors import ProviderError


def watch(rental: Rental) -> None:
    """Returns when the job has ended or must be ended. Losing touch with the provider is not the end of a job."""
    desk = rental.desk
    pulled: bytes | None = None
    while True:
        now = desk.clock.now()
        with suppress(ProviderError):
            running = rental.provider.machine(rental.name).state == "running"
            _relay(rental)
            if not running:
                return None
            if now >= rental.lease.start_by and not (rental.logs / runner.EVENTS).exists():
                return rental.record(outcome="never-started")
            if (snapshot := rental.read(runner.SNAPSHOT)) and snapshot != pulled:
                pulled = snapshot
                with suppress(PullError):  # the job has moved on, and will publish a newer snapshot
                    pull_files(rental, parse_manifest(snapshot))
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
