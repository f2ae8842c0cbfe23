"""Follows a running job: relays its events, pulls its checkpoints, and notices when it is over."""

from contextlib import suppress
from datetime import timedelta

from rungway.leasing.errors import NoRoomError, PullError
from rungway.leasing.events import Tick
from rungway.leasing.logs import pull_logs
from rungway.leasing.manifest import parse_manifest
from rungway.leasing.rental import Rental
from rungway.leasing.transfer import pull_files
from rungway.providers.errors import ProviderError
from rungway.providers.machine import layout
from rungway.providers.protocol import HasOfflineStorage

START_GRACE = timedelta(seconds=30)
LOOK_UP_EVERY = timedelta(seconds=5)
WARN_AFTER_S = 120
GIVE_UP_AFTER_S = 1800


def watch(rental: Rental) -> None:
    """Returns when the job has ended or must be ended. Losing touch with the provider is not the end of a job."""
    controller, follower = rental.controller, _Follower(rental)
    silent_s = unreachable_s = 0.0
    began = now = controller.clock.now()
    while True:
        before, now, listed = now, controller.clock.now(), False
        pause_s = rental.provider.poll_s
        try:
            if (machine := rental.provider.machine(rental.name)).state != "running":
                with suppress(ProviderError):
                    follower.relay()
                return None
            listed = True
            rental.note(machine)
            follower.relay()
            silent_s = unreachable_s = 0.0
            # A long upload may have used up the limit.
            if now >= began + START_GRACE and rental.now() >= rental.lease.start_by and not has_started(rental):
                return rental.record(outcome="never-started")
            follower.pull_snapshot()
            pause_s = min(pause_s, (rental.lease.deadline - rental.now()).total_seconds())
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
        if rental.past_deadline:
            return rental.record(outcome="expired")
        follower.tick()
        controller.pause(pause_s)


def has_started(rental: Rental) -> bool:
    """Our copy of its events may have been deleted, or have had no room."""
    return (rental.logs / layout.EVENTS).exists() or rental.read(layout.HEARTBEAT) is not None


class _Follower:
    def __init__(self, rental: Rental) -> None:
        self._rental, self._clock = rental, rental.controller.clock
        self._pulled: bytes | None = None
        self._pulling: bytes | None = None
        """A snapshot is pulled to its end, across lost connections, however many newer ones appear."""
        self._looked_up_at, self._has_warned = self._clock.now(), False

    def relay(self) -> None:
        until = self._clock.now() + LOOK_UP_EVERY
        with suppress(OSError):  # a full disk here is no reason to end a healthy job
            pull_logs(self._rental, lambda: self._clock.now() < until and not self._must_end())

    def tick(self) -> None:
        with suppress(ProviderError):
            self._rental.controller.notify(Tick(lease_usd=self._rental.lease.estimate(self._rental.now())))

    def pull_snapshot(self) -> None:
        rental = self._rental
        snapshot = self._pulling = self._pulling or rental.read(layout.SNAPSHOT)
        if not snapshot:
            self._keep_up(True)
        elif snapshot != self._pulled:
            self._keep_up(False)
            self._looked_up_at = self._clock.now()
            try:
                pull_files(rental, parse_manifest(snapshot), self._attend)
                self._pulled = snapshot
                self._keep_up(snapshot == rental.read(layout.SNAPSHOT))
            except NoRoomError as error:
                if not self._has_warned:
                    rental.controller.warn(f"{error} The job goes on; make room before it ends.")
                self._has_warned = True
                rental.controller.pause(min(5, (rental.lease.deadline - rental.now()).total_seconds()))
            except (PullError, OSError):  # the job has moved on, and will publish a newer snapshot
                self._pulled = snapshot
        self._pulling = None

    def _attend(self) -> None:
        """A long transfer must not hide the deadline, a signal, the job's output or its end."""
        if self._must_end():
            raise PullError("the lease is ending")
        if self._clock.now() >= self._looked_up_at + LOOK_UP_EVERY:
            if self._rental.provider.machine(self._rental.name).state != "running":
                raise PullError("the job has ended")
            self.relay()
            self.tick()
            self._looked_up_at = self._clock.now()

    def _must_end(self) -> bool:
        return self._rental.controller.cancelled() or self._rental.past_deadline

    def _keep_up(self, level: bool) -> None:
        if isinstance(provider := self._rental.provider, HasOfflineStorage):
            provider.keep_up(self._rental.name, level)
