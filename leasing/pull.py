"""Collects all that a job left: before its machine is torn down, or afterwards through a second machine."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from itertools import count

from intake.writing import write_text
from leasing.errors import PullError, ResultsWaitingError
from leasing.failover import rent
from leasing.rental import Rental
from leasing.reserve import Request
from leasing.teardown import tear_down
from leasing.transfer import Manifest, parse_manifest, pull_files, pull_logs
from providers.errors import AccountError, ProviderError, StorageOfflineError
from providers.job import Job
from providers.machine import runner
from providers.protocol import HasOfflineStorage

PULL_TRIES = 3
OUTAGE_PATIENCE = timedelta(minutes=30)
STOP_PATIENCE = timedelta(seconds=runner.STOP_GRACE_S + 120)  # large results take time to hash
RECOVERY = "recovery"
TRANSFER_S = 4 * 3600


def collect(rental: Rental, *, patient: bool = True) -> None:
    """Ends the job if it is still running, and pulls all that it left.

    `patient` sits out a lost connection, since teardown comes next and may take the only copy with it. The deadline
    and a cancellation still win.
    """
    if rental.lease.collected:
        return None
    controller, pulled = rental.controller, rental.bytes_pulled
    give_up_at = controller.clock.now() + OUTAGE_PATIENCE
    mismatches = 0
    for attempt in count(1):
        try:
            if rental.lease.is_open:
                _end_job(rental)
            return _pull_everything(rental, last_try=mismatches >= PULL_TRIES - 1)
        except StorageOfflineError as error:
            message = f"{rental.name}: {error}. `rungway resume {rental.lease.run_id}` fetches them."
            raise ResultsWaitingError(message) from None
        except (PullError, ProviderError, OSError) as error:
            mismatches += isinstance(error, PullError)
            if rental.bytes_pulled > pulled:
                pulled, give_up_at = rental.bytes_pulled, controller.clock.now() + OUTAGE_PATIENCE
            outage = isinstance(error, ProviderError) and not isinstance(error, AccountError)
            in_time = controller.clock.now() < give_up_at and not (rental.past_deadline or controller.cancelled())
            if attempt >= PULL_TRIES and not (patient and outage and in_time and rental.lease.is_open):
                raise PullError(
                    f"The results of {rental.name} could not be pulled: {error}. What is stored of them is kept; "
                    f"`rungway resume {rental.lease.run_id}` tries again."
                ) from error
        controller.clock.sleep(min(attempt, 10))
    return None


def final_manifest(rental: Rental) -> Manifest | None:
    ours = rental.logs / runner.MANIFEST
    raw = ours.read_bytes() if ours.exists() else None if rental.lease.collected else rental.read(runner.MANIFEST)
    return None if raw is None else parse_manifest(raw)


def _end_job(rental: Rental) -> None:
    """Gives the job time to checkpoint. If it takes longer, or the deadline is here, the machine goes first."""
    clock, provider = rental.controller.clock, rental.provider
    try:
        billing = provider.machine(rental.name).billing
        rental.seen_billing |= billing
        if billing and rental.lease.outcome not in ("never-started", "lost"):
            provider.stop(rental.name)
            give_up_at = min(rental.lease.deadline + timedelta(seconds=1), clock.now() + STOP_PATIENCE)
            while clock.now() < give_up_at and provider.machine(rental.name).state == "running":
                clock.sleep(provider.poll_s)
            if rental.read(runner.MANIFEST) is not None and not rental.past_deadline:
                return
    except ProviderError:
        if not rental.past_deadline:
            raise
    with suppress(ProviderError):  # teardown insists, and reports
        provider.terminate(rental.name)


def _pull_everything(rental: Rental, last_try: bool) -> None:
    pull_logs(rental)
    manifest = final_manifest(rental)
    if manifest:
        pull_files(rental, manifest)
    else:
        machine = rental.provider.machine(rental.name)
        if machine.billing and rental.lease.outcome != "never-started":
            raise PullError("the job has not ended")
        if snapshot := rental.read(runner.SNAPSHOT):
            _salvage(rental, parse_manifest(snapshot), last_try)
        if machine.out_of_memory:
            manifest = Manifest(format_version=1, outcome="out-of-memory", areas=[], files={})
    if manifest:
        write_text(rental.logs / runner.MANIFEST, manifest.model_dump_json(indent=2))
    # What the controller saw, such as a stall, says more than the runner's view of being stopped.
    said = manifest.outcome if manifest else None
    started = (rental.logs / runner.EVENTS).exists()
    seen = rental.lease.outcome if said in (None, "cancelled", "lost") else None
    rental.record(collected=True, outcome=seen or said or ("lost" if started else "never-started"))
    if isinstance(rental.provider, HasOfflineStorage):
        with suppress(ProviderError, OSError):
            rental.provider.acknowledge(rental.name)


def _salvage(rental: Rental, snapshot: Manifest, last_try: bool) -> None:
    """A lost machine may have moved on from its last snapshot. Then each area that still matches is taken alone."""
    if not last_try:
        return pull_files(rental, snapshot)
    for area in snapshot.areas:
        files = {name: listed for name, listed in snapshot.files.items() if name.startswith(f"{area}/")}
        if files:
            with suppress(PullError):
                pull_files(rental, snapshot.model_copy(update={"areas": [area], "files": files}))
    return None


def recover(rental: Rental, request: Request) -> None:
    """`rental` is a closed lease. `request` is its run's, whose caps apply."""
    with suppress(ResultsWaitingError):
        return collect(rental, patient=False)
    controller, provider = rental.controller, rental.provider
    assert isinstance(provider, HasOfflineStorage)  # no other provider's results can be waiting
    message = (
        f"Renting the cheapest machine that can read the results of {rental.name}. "
        f"To do without them instead: `rungway reap --abandon {rental.name}`."
    )
    controller.warn(message)
    reader = rent(
        controller,
        replace(request, target=RECOVERY, needs_s=lambda offer: offer.boot_limit_s + TRANSFER_S),
        [rental.provider],
        lambda offer: Job([RECOVERY], ["true"]),  # we read through the machine; its job has nothing to do
        offers_of=lambda _: provider.recovery_offers(rental.name),
    )
    try:
        collect(rental)
    finally:
        with suppress(OSError):
            reader.record(collected=True, outcome="completed" if rental.lease.collected else "failed")
        tear_down(reader)
    # Its end was booked at the latest that it could have been. The results may say when it really was.
    with suppress(ProviderError):
        ended = rental.provider.machine(rental.name).gone_at
        if ended and rental.lease.gone_at and rental.lease.created_at < ended < rental.lease.gone_at:
            rental.record(gone_at=ended)
    return None
