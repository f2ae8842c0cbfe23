"""Follows a running job: relays its events, downloads its checkpoints, and notices when it is over."""

from contextlib import suppress
from datetime import timedelta

from rungway.leasing.errors import DownloadError, NoRoomError
from rungway.leasing.events import Tick
from rungway.leasing.logs import download_logs
from rungway.leasing.manifest import parse_manifest
from rungway.leasing.rental import Rental
from rungway.leasing.transfer import download_files
from rungway.ledger.leases import Outcome
from rungway.providers.errors import ProviderError
from rungway.providers.machine import layout
from rungway.providers.protocol import HasOfflineStorage

START_GRACE = timedelta(seconds=30)
LOOK_UP_EVERY = timedelta(seconds=5)
WARN_AFTER_S = 120
GIVE_UP_AFTER_S = 1800
LONGEST_GAP_S = 60
"""A longer gap between two looks counts as this, since a laptop's sleep is not the machine's silence."""


def watch(rental: Rental) -> None:
    """Returns when the job has ended or must be ended. Losing touch with the provider is not the end of a job."""
    controller = rental.controller
    follower = _Follower(rental)
    silence = _Silence(rental)
    began = now = controller.clock.now()
    while True:
        last_look = now
        now = controller.clock.now()
        is_listed = False
        pause_s = rental.provider.poll_s
        try:
            machine = rental.provider.machine(rental.name)
            if machine.state != "running":
                with suppress(ProviderError):
                    follower.relay()
                return
            is_listed = True
            rental.note(machine)
            follower.relay()
            silence.end()
            # The grace is for a job whose long upload has used up its time to start.
            if now >= began + START_GRACE and rental.now() >= rental.lease.start_by and not has_started(rental):
                rental.record(outcome="never-started")
                return
            follower.download_snapshot()
            pause_s = min(pause_s, _seconds_left(rental))
        except ProviderError as error:
            silence.add(now - last_look, error, is_listed)
        if outcome := _reason_to_stop(rental, silence):
            rental.record(outcome=outcome)
            return
        follower.tick()
        controller.pause(pause_s)


def has_started(rental: Rental) -> bool:
    """Our copy of its events may have been deleted, or have had no room."""
    return (rental.logs / layout.EVENTS).exists() or rental.read(layout.HEARTBEAT) is not None


def _seconds_left(rental: Rental) -> float:
    return (rental.lease.deadline - rental.now()).total_seconds()


def _reason_to_stop(rental: Rental, silence: "_Silence") -> Outcome | None:
    if silence.unreachable_s >= GIVE_UP_AFTER_S:
        return "lost"
    if rental.controller.cancelled():
        return "cancelled"
    if rental.past_deadline:
        return "expired"
    return None


class _Silence:
    """Measures how long the machine has not answered."""

    def __init__(self, rental: Rental) -> None:
        self._rental = rental
        self._silent_s = 0.0
        self.unreachable_s = 0.0
        """The part of the silence in which the provider did answer, so that our own network was not to blame."""

    def end(self) -> None:
        self._silent_s = self.unreachable_s = 0.0

    def add(self, gap: timedelta, error: ProviderError, is_listed: bool) -> None:
        gap_s = min(gap.total_seconds(), LONGEST_GAP_S)
        if self._silent_s < WARN_AFTER_S <= self._silent_s + gap_s:
            message = f"{self._rental.name} does not answer ({error}). Its job may be fine; still trying."
            self._rental.controller.warn(message)
        self._silent_s += gap_s
        if is_listed:
            self.unreachable_s += gap_s


class _Follower:
    def __init__(self, rental: Rental) -> None:
        self._rental = rental
        self._clock = rental.controller.clock
        self._downloaded: bytes | None = None
        self._downloading: bytes | None = None
        """A snapshot is downloaded to its end, across lost connections, however many newer ones appear."""
        self._looked_up_at = self._clock.now()
        self._has_warned = False

    def relay(self) -> None:
        until = self._clock.now() + LOOK_UP_EVERY
        with suppress(OSError):  # A full disk here is no reason to end a healthy job.
            download_logs(self._rental, lambda: self._clock.now() < until and not self._must_end())

    def tick(self) -> None:
        with suppress(ProviderError):
            self._rental.controller.notify(Tick(lease_usd=self._rental.lease.estimate(self._rental.now())))

    def download_snapshot(self) -> None:
        rental = self._rental
        snapshot = self._downloading or rental.read(layout.SNAPSHOT)
        self._downloading = snapshot
        if not snapshot:
            self._tell_provider(up_to_date=True)
        elif snapshot != self._downloaded:
            self._tell_provider(up_to_date=False)
            self._looked_up_at = self._clock.now()
            try:
                download_files(rental, parse_manifest(snapshot), self._attend)
                self._downloaded = snapshot
                self._tell_provider(up_to_date=snapshot == rental.read(layout.SNAPSHOT))
            except NoRoomError as error:
                if not self._has_warned:
                    rental.controller.warn(f"{error} The job continues; make room before it ends.")
                self._has_warned = True
                rental.controller.pause(min(5, _seconds_left(rental)))
            except (DownloadError, OSError):  # The job has moved on, and will publish a newer snapshot.
                self._downloaded = snapshot
        self._downloading = None

    def _attend(self) -> None:
        """A long transfer must not hide the deadline, a signal, the job's output or its end."""
        if self._must_end():
            raise DownloadError("the lease is ending")
        if self._clock.now() >= self._looked_up_at + LOOK_UP_EVERY:
            if self._rental.provider.machine(self._rental.name).state != "running":
                raise DownloadError("the job has ended")
            self.relay()
            self.tick()
            self._looked_up_at = self._clock.now()

    def _must_end(self) -> bool:
        return self._rental.controller.cancelled() or self._rental.past_deadline

    def _tell_provider(self, *, up_to_date: bool) -> None:
        """Says whether we have the job's latest snapshot."""
        provider = self._rental.provider
        if isinstance(provider, HasOfflineStorage):
            provider.keep_up(self._rental.name, up_to_date)
