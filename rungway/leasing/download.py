"""Collects all that a job left: before its machine is torn down, or afterwards through a second machine."""

import socket
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from rungway.files import write_text
from rungway.leasing.errors import (
    DownloadError,
    DownloadStoppedError,
    NoRoomError,
    ResultsWaitingError,
    StillBillingError,
)
from rungway.leasing.failover import rent
from rungway.leasing.logs import download_logs
from rungway.leasing.manifest import Manifest, parse_manifest
from rungway.leasing.rental import Rental
from rungway.leasing.reserve import Request
from rungway.leasing.teardown import end_machine, holds_only_copy, note_overrun, tear_down
from rungway.leasing.transfer import NO_ROOM, SPARE_BYTES, download_files, free_bytes, no_room
from rungway.leasing.watch import has_started
from rungway.ledger.leases import Outcome
from rungway.providers.errors import AccountError, ProviderError, StorageOfflineError
from rungway.providers.job import Job
from rungway.providers.machine import layout, runner
from rungway.providers.protocol import HasInventory, HasOfflineStorage
from rungway.spelling import resume

DOWNLOAD_TRIES = 3
OUTAGE_PATIENCE = timedelta(minutes=30)
STOP_PATIENCE = timedelta(seconds=runner.STOP_GRACE_S + 120)  # Large results take time to hash.
SIGNAL_GRACE = timedelta(seconds=5)
"""After a signal, what arrives within this time is still downloaded."""
REPRIEVE = timedelta(minutes=2)
RECOVERY = "recovery"
TRANSFER_S = 4 * 3600
NAMED_FILES = 10
"""So many skipped files get a warning each."""


def collect(rental: Rental, *, patient: bool = True) -> None:
    """Ends the job if it is still running, and downloads all that it left.

    With `patient`, it waits out a lost connection, and a full disk while the machine has the only copy. The
    deadline and a cancellation still win.
    """
    if rental.lease.collected:
        return
    try:
        _reprieve_the_only_copy(rental)
        _keep_downloading(rental, patient)
    finally:
        rental.reprieved_until = None
    if rental.lease.is_booked_to_its_limit and not isinstance(rental.provider, HasInventory):
        _correct_end(rental)


def _reprieve_the_only_copy(rental: Rental) -> None:
    """A machine that is up past its reservation has passed the cap already. It need not cost the results as well."""
    lease, provider = rental.lease, rental.provider
    if lease.is_open and isinstance(provider, HasOfflineStorage):
        with suppress(ProviderError):
            now = rental.now()
            if now > lease.paid_until and provider.holds_only_copy(lease.name):
                rental.reprieved_until = now + REPRIEVE


def _keep_downloading(rental: Rental, patient: bool) -> None:
    controller = rental.controller
    run_id = rental.lease.run_id
    bytes_downloaded = rental.bytes_downloaded
    give_up_at = controller.clock.now() + OUTAGE_PATIENCE
    attempts = mismatches = 0
    has_warned = False
    while True:
        attempts += 1
        try:
            if rental.lease.is_open:
                _end_job(rental)
            _download_everything(rental, last_try=mismatches >= DOWNLOAD_TRIES - 1)
            return
        except StorageOfflineError as error:
            reason = f"{error}. {resume(run_id)} fetches them."
            raise ResultsWaitingError(f"{rental.name}: {reason}", reason) from None
        except NoRoomError as error:
            if not (patient and holds_only_copy(rental)) or controller.cancelled():
                raise NoRoomError(
                    f"{error} They are kept: make room, then {resume(run_id, instruction=True)}."
                ) from None
            if not has_warned:
                until = f"{rental.lease.deadline:%Y-%m-%d %H:%M:%S} UTC"
                controller.warn(f"{error} Its machine has the only copy, so it bills on until there is, or {until}.")
            has_warned = True
        except DownloadStoppedError:
            raise
        except (DownloadError, ProviderError, OSError) as error:
            if isinstance(error, DownloadError):
                mismatches += 1
            if (
                rental.bytes_downloaded > bytes_downloaded
            ):  # The transfer is making progress, so the patience starts again.
                bytes_downloaded = rental.bytes_downloaded
                give_up_at = controller.clock.now() + OUTAGE_PATIENCE
            can_wait = _can_wait_out(rental, error, give_up_at)
            if attempts >= DOWNLOAD_TRIES and not (patient and can_wait):
                raise DownloadError(
                    f"The results of {rental.name} could not be downloaded: {error}. What is stored of them is kept; "
                    f"{resume(run_id)} tries again."
                ) from error
        controller.clock.sleep(min(attempts, 5))


def _can_wait_out(rental: Rental, error: Exception, give_up_at: datetime) -> bool:
    controller = rental.controller
    source = rental.reader or rental
    if controller.clock.now() >= give_up_at or source.past_deadline or controller.cancelled():
        return False
    is_outage = isinstance(error, ProviderError) and not isinstance(error, AccountError)
    return is_outage and source.lease.is_open


def final_manifest(rental: Rental) -> Manifest | None:
    our_copy = rental.logs / layout.MANIFEST
    if our_copy.exists():
        return parse_manifest(our_copy.read_bytes())
    if rental.lease.collected:
        return None
    raw = rental.read(layout.MANIFEST)
    return None if raw is None else parse_manifest(raw)


def _end_job(rental: Rental) -> None:
    """Gives the job time to checkpoint. If it takes longer, or the deadline is here, the machine goes first."""
    clock, provider = rental.controller.clock, rental.provider
    try:
        billing = provider.machine(rental.name).billing
        rental.seen_billing |= billing
        if billing and rental.lease.outcome not in ("never-started", "lost"):
            provider.stop(rental.name)
            stopped_at = clock.now()
            time_left = rental.lease.deadline + timedelta(seconds=1) - rental.now()
            give_up_at = stopped_at + min(time_left, STOP_PATIENCE)
            while clock.now() < give_up_at and provider.machine(rental.name).state == "running":
                clock.sleep(provider.poll_s)
            if rental.read(layout.MANIFEST) is not None and not rental.past_deadline:
                return
    except ProviderError:
        if not rental.past_deadline:
            raise
    with suppress(ProviderError):
        note_overrun(rental)
    with suppress(ProviderError):  # Teardown tries again, and reports a failure.
        provider.terminate(rental.name)


class _Attendant:
    """Keeps the deadline, and heeds a signal, in the middle of the last transfer."""

    def __init__(self, rental: Rental) -> None:
        self._rental = rental
        self._stop_at: datetime | None = None

    def __call__(self) -> None:
        controller = self._rental.controller
        source = self._rental.reader or self._rental
        if source.lease.is_open and source.past_deadline and not source.lease.termination_refused:
            # What is stored can still be read afterwards. If this fails, teardown tries again and reports it.
            with suppress(StillBillingError):
                end_machine(source, patient=False)
        if controller.cancelled():
            if self._stop_at is None:
                self._stop_at = controller.clock.now() + SIGNAL_GRACE
            if controller.clock.now() >= self._stop_at:
                raise DownloadStoppedError(
                    f"The download of {self._rental.name} was stopped. Its results are kept, and "
                    f"{resume(self._rental.lease.run_id)} continues it."
                )

    def go_on(self) -> bool:
        self()
        return True


def _download_everything(rental: Rental, last_try: bool) -> None:
    """The results come before the logs, which may be large and matter less."""
    attend = _Attendant(rental)
    manifest = final_manifest(rental)
    if manifest:
        download_files(rental, manifest, attend, take_any=last_try)
    else:
        manifest = _download_without_manifest(rental, attend, last_try)
    try:
        if manifest:
            write_text(rental.logs / layout.MANIFEST, manifest.model_dump_json(exclude_defaults=True))
        download_logs(rental, attend.go_on, relay=False)
    except OSError as error:
        if error.errno in NO_ROOM:
            raise no_room(rental, SPARE_BYTES) from None
        raise
    if manifest:
        _warn_of_skipped(rental, manifest)

    outcome = _outcome_of(rental, manifest)
    is_ours = rental.lease.owner == rental.controller.books.home.id
    results_in = None if is_ours else f"{socket.gethostname()}:{rental.folder.path}"
    rental.record(collected=True, outcome=outcome, results_in=results_in)
    if isinstance(rental.provider, HasOfflineStorage):
        with suppress(ProviderError, OSError):
            rental.provider.acknowledge(rental.name)


def _download_without_manifest(rental: Rental, attend: _Attendant, last_try: bool) -> Manifest | None:
    """Downloads the last snapshot of a job that did not end in order. If it ran out of memory, gives a manifest."""
    machine = rental.provider.machine(rental.name)
    if machine.billing and rental.lease.outcome != "never-started":
        raise DownloadError("the job has not ended")
    if rental.read(layout.ENDING) is not None:
        raise DownloadError("the job has ended, and its machine could not list them; is that machine's disk full?")
    if snapshot := rental.read(layout.SNAPSHOT):
        _salvage(rental, parse_manifest(snapshot), attend, last_try)
    if machine.out_of_memory:
        return Manifest(format_version=layout.MANIFEST_VERSION, outcome="out-of-memory", areas=[], files={})
    return None


def _warn_of_skipped(rental: Rental, manifest: Manifest) -> None:
    skipped = list(manifest.skipped.items())
    for name, reason in skipped[:NAMED_FILES]:
        rental.controller.warn(f"{name!a} is not among the results: {reason}.")
    if len(skipped) > NAMED_FILES:
        rental.controller.warn(f"Nor are {len(skipped) - NAMED_FILES:,} more; see {rental.logs / layout.MANIFEST}.")


def _outcome_of(rental: Rental, manifest: Manifest | None) -> Outcome:
    reported = manifest.outcome if manifest else None
    # What the controller saw, such as a stall, says more than the runner's view of being stopped.
    if rental.lease.outcome and reported in (None, "cancelled", "lost"):
        return rental.lease.outcome
    if reported:
        return reported
    return "lost" if has_started(rental) else "never-started"


def _salvage(rental: Rental, snapshot: Manifest, attend: _Attendant, last_try: bool) -> None:
    """A lost machine may have moved on from its last snapshot. Then each area that still matches is taken alone."""
    try:
        download_files(rental, snapshot, attend, take_any=last_try)
    except DownloadError as error:
        if isinstance(error, DownloadStoppedError) or not last_try:
            raise
        rental.controller.warn(f"{rental.name} was lost with a part of its results: {error}.")


def recover(rental: Rental, request: Request) -> None:
    """Collects the results of a closed lease, if need be through a second machine under the caps of `request`."""
    with suppress(ResultsWaitingError):
        collect(rental, patient=False)
        return
    controller, provider = rental.controller, rental.provider
    assert isinstance(provider, HasOfflineStorage)  # No other provider's results can be waiting.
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
        lambda offer: Job([RECOVERY], ["true"]),  # We only read through the machine, so its job does nothing.
        offers_of=lambda _: provider.recovery_offers(rental.name),
    )
    try:
        collect(rental)
    finally:
        rental.reader = None
        reader.record(collected=True, outcome="completed" if rental.lease.collected else "failed")
        tear_down(reader)
    _correct_end(rental)


def _correct_end(rental: Rental) -> None:
    """The lease's end was booked at the latest that it could have been. The results may say when it really was."""
    with suppress(ProviderError):
        ended = rental.provider.machine(rental.name).gone_at
        if ended and rental.lease.gone_at and rental.lease.created_at < ended < rental.lease.gone_at:
            rental.record(gone_at=ended)
