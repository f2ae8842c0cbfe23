"""Collects all that a job left: before its machine is torn down, or afterwards through a second machine."""

import socket
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import count

from rungway.files import write_text
from rungway.leasing.errors import NoRoomError, PullError, PullStoppedError, ResultsWaitingError, StillBillingError
from rungway.leasing.failover import rent
from rungway.leasing.logs import pull_logs
from rungway.leasing.manifest import Manifest, parse_manifest
from rungway.leasing.rental import Rental
from rungway.leasing.reserve import Request
from rungway.leasing.teardown import end_machine, holds_only_copy, note_overrun, tear_down
from rungway.leasing.transfer import NO_ROOM, SPARE_BYTES, free_bytes, no_room, pull_files
from rungway.leasing.watch import has_started
from rungway.providers.errors import AccountError, ProviderError, StorageOfflineError
from rungway.providers.job import Job
from rungway.providers.machine import layout, runner
from rungway.providers.protocol import HasInventory, HasOfflineStorage

PULL_TRIES = 3
OUTAGE_PATIENCE = timedelta(minutes=30)
STOP_PATIENCE = timedelta(seconds=runner.STOP_GRACE_S + 120)  # large results take time to hash
SIGNAL_GRACE = timedelta(seconds=5)
"""After a signal, what arrives within this time is still pulled."""
REPRIEVE = timedelta(minutes=2)
RECOVERY = "recovery"
TRANSFER_S = 4 * 3600
NAMED_FILES = 10


def collect(rental: Rental, *, patient: bool = True) -> None:
    """Ends the job if it is still running, and pulls all that it left.

    `patient` sits out a lost connection, and a full disk while the machine has the only copy. The deadline and a
    cancellation still win.
    """
    if rental.lease.collected:
        return
    try:
        _reprieve_the_only_copy(rental)
        _keep_pulling(rental, patient)
    finally:
        rental.reprieved_until = None
    if rental.lease.gone_at == rental.lease.paid_until and not isinstance(rental.provider, HasInventory):
        _correct_end(rental)


def _reprieve_the_only_copy(rental: Rental) -> None:
    """A machine that is up past its reservation has passed the cap already. It need not cost the results as well."""
    lease, provider = rental.lease, rental.provider
    if lease.is_open and isinstance(provider, HasOfflineStorage):
        with suppress(ProviderError):
            if (now := rental.now()) > lease.paid_until and provider.holds_only_copy(lease.name):
                rental.reprieved_until = now + REPRIEVE


def _keep_pulling(rental: Rental, patient: bool) -> None:
    controller, pulled, resume = rental.controller, rental.bytes_pulled, f"`rungway resume {rental.lease.run_id}`"
    give_up_at = controller.clock.now() + OUTAGE_PATIENCE
    mismatches, has_warned = 0, False
    for attempt in count(1):
        try:
            if rental.lease.is_open:
                _end_job(rental)
            return _pull_everything(rental, last_try=mismatches >= PULL_TRIES - 1)
        except StorageOfflineError as error:
            raise ResultsWaitingError(f"{rental.name}: {error}. {resume} fetches them.") from None
        except NoRoomError as error:
            if not (patient and holds_only_copy(rental)) or controller.cancelled():
                raise NoRoomError(f"{error} They are kept: make room, then {resume}.") from None
            if not has_warned:
                until = f"{rental.lease.deadline:%Y-%m-%d %H:%M:%S} UTC"
                controller.warn(f"{error} Its machine has the only copy, so it bills on until there is, or {until}.")
            has_warned = True
        except PullStoppedError:
            raise
        except (PullError, ProviderError, OSError) as error:
            mismatches += isinstance(error, PullError)
            if rental.bytes_pulled > pulled:
                pulled, give_up_at = rental.bytes_pulled, controller.clock.now() + OUTAGE_PATIENCE
            outage = isinstance(error, ProviderError) and not isinstance(error, AccountError)
            machine = rental.reader or rental
            in_time = controller.clock.now() < give_up_at and not (machine.past_deadline or controller.cancelled())
            if attempt >= PULL_TRIES and not (patient and outage and in_time and machine.lease.is_open):
                raise PullError(
                    f"The results of {rental.name} could not be pulled: {error}. What is stored of them is kept; "
                    f"{resume} tries again."
                ) from error
        controller.clock.sleep(min(attempt, 5))
    return None


def final_manifest(rental: Rental) -> Manifest | None:
    ours = rental.logs / layout.MANIFEST
    raw = ours.read_bytes() if ours.exists() else None if rental.lease.collected else rental.read(layout.MANIFEST)
    return None if raw is None else parse_manifest(raw)


def _end_job(rental: Rental) -> None:
    """Gives the job time to checkpoint. If it takes longer, or the deadline is here, the machine goes first."""
    clock, provider = rental.controller.clock, rental.provider
    try:
        billing = provider.machine(rental.name).billing
        rental.seen_billing |= billing
        if billing and rental.lease.outcome not in ("never-started", "lost"):
            provider.stop(rental.name)
            give_up_at = clock.now() + min(rental.lease.deadline + timedelta(seconds=1) - rental.now(), STOP_PATIENCE)
            while clock.now() < give_up_at and provider.machine(rental.name).state == "running":
                clock.sleep(provider.poll_s)
            if rental.read(layout.MANIFEST) is not None and not rental.past_deadline:
                return
    except ProviderError:
        if not rental.past_deadline:
            raise
    with suppress(ProviderError):
        note_overrun(rental)
    with suppress(ProviderError):  # teardown insists, and reports
        provider.terminate(rental.name)


class _Attendant:
    """Keeps the deadline, and heeds a signal, in the middle of the last transfer."""

    def __init__(self, rental: Rental) -> None:
        self._rental = rental
        self._stop_at: datetime | None = None

    def __call__(self) -> None:
        controller, machine = self._rental.controller, self._rental.reader or self._rental
        if machine.lease.is_open and machine.past_deadline and not machine.lease.termination_refused:
            with suppress(StillBillingError):  # teardown insists, and reports; what is stored can still be read
                end_machine(machine, patient=False)
        if controller.cancelled():
            self._stop_at = self._stop_at or controller.clock.now() + SIGNAL_GRACE
            if controller.clock.now() >= self._stop_at:
                raise PullStoppedError(
                    f"The pull of {self._rental.name} was stopped. Its results are kept, and "
                    f"`rungway resume {self._rental.lease.run_id}` goes on with it."
                )

    def go_on(self) -> bool:
        self()
        return True


def _pull_everything(rental: Rental, last_try: bool) -> None:
    """The results come before the logs, which may be large and matter less."""
    attend, books = _Attendant(rental), rental.controller.books
    if manifest := final_manifest(rental):
        pull_files(rental, manifest, attend, take_any=last_try)
    else:
        machine = rental.provider.machine(rental.name)
        if machine.billing and rental.lease.outcome != "never-started":
            raise PullError("the job has not ended")
        if rental.read(layout.ENDING) is not None:
            raise PullError("the job has ended, and its machine could not list them; is that machine's disk full?")
        if snapshot := rental.read(layout.SNAPSHOT):
            _salvage(rental, parse_manifest(snapshot), attend, last_try)
        if machine.out_of_memory:
            manifest = Manifest(format_version=layout.MANIFEST_VERSION, outcome="out-of-memory", areas=[], files={})
    try:
        if manifest:
            write_text(rental.logs / layout.MANIFEST, manifest.model_dump_json(exclude_defaults=True))
        pull_logs(rental, attend.go_on, relay=False)
    except OSError as error:
        raise no_room(rental, SPARE_BYTES) if error.errno in NO_ROOM else error from None
    skipped = list(manifest.skipped.items()) if manifest else []
    for name, reason in skipped[:NAMED_FILES]:
        rental.controller.warn(f"{name!a} is not among the results: {reason}.")
    if skipped[NAMED_FILES:]:
        rental.controller.warn(f"Nor are {len(skipped) - NAMED_FILES:,} more; see {rental.logs / layout.MANIFEST}.")
    # What the controller saw, such as a stall, says more than the runner's view of being stopped.
    said = manifest.outcome if manifest else None
    seen = rental.lease.outcome if said in (None, "cancelled", "lost") else None
    outcome = seen or said or ("lost" if has_started(rental) else "never-started")
    place = None if rental.lease.owner == books.home.id else f"{socket.gethostname()}:{rental.folder.path}"
    rental.record(collected=True, outcome=outcome, results_in=place)
    if isinstance(rental.provider, HasOfflineStorage):
        with suppress(ProviderError, OSError):
            rental.provider.acknowledge(rental.name)


def _salvage(rental: Rental, snapshot: Manifest, attend: _Attendant, last_try: bool) -> None:
    """A lost machine may have moved on from its last snapshot. Then each area that still matches is taken alone."""
    try:
        pull_files(rental, snapshot, attend, take_any=last_try)
    except PullError as error:
        if isinstance(error, PullStoppedError) or not last_try:
            raise
        rental.controller.warn(f"{rental.name} was lost with a part of its results: {error}.")


def recover(rental: Rental, request: Request) -> None:
    """`rental` is a closed lease. `request` is its run's, whose caps apply."""
    with suppress(ResultsWaitingError):
        return collect(rental, patient=False)
    controller, provider = rental.controller, rental.provider
    assert isinstance(provider, HasOfflineStorage)  # no other provider's results can be waiting
    if free_bytes(rental.folder.path) < rental.lease.needs_bytes:
        raise no_room(rental, rental.lease.needs_bytes)
    message = (
        f"Renting the cheapest machine that can read the results of {rental.name}. "
        f"To do without them instead: `rungway reap --abandon {rental.name}`."
    )
    controller.warn(message)
    reader = rental.reader = rent(
        controller,
        replace(request, target=RECOVERY, needs_s=lambda offer: offer.boot_limit_s + TRANSFER_S),
        [rental.provider],
        lambda offer: Job([RECOVERY], ["true"]),  # we read through the machine; its job has nothing to do
        offers_of=lambda _: provider.recovery_offers(rental.name),
    )
    try:
        collect(rental)
    finally:
        rental.reader = None
        reader.record(collected=True, outcome="completed" if rental.lease.collected else "failed")
        tear_down(reader)
    return _correct_end(rental)


def _correct_end(rental: Rental) -> None:
    """Its end was booked at the latest that it could have been. The results may say when it really was."""
    with suppress(ProviderError):
        ended = rental.provider.machine(rental.name).gone_at
        if ended and rental.lease.gone_at and rental.lease.created_at < ended < rental.lease.gone_at:
            rental.record(gone_at=ended)
