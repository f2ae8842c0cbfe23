"""A lease in the hands of its one controller, and the folder that keeps what is downloaded from its machine."""

import codecs
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import Timeout

from rungway.leasing.controller import Controller
from rungway.leasing.limits import Limit
from rungway.ledger.books import Books
from rungway.ledger.claims import Claim
from rungway.ledger.errors import JournalError
from rungway.ledger.folder import Folder
from rungway.ledger.leases import Lease
from rungway.providers.errors import OutOfSightError, ProviderError
from rungway.providers.protocol import HasInventory, Machine, Provider

OUTLAST_A_LOOK_S = 0.3
"""`status` takes a lease's locks for a moment, to see whether they are free."""


class RunFolder:
    def __init__(self, project: Path | Folder, run_id: str) -> None:
        self._project = Folder.at(project) if isinstance(project, Path) else project
        self.run_id = run_id

    @property
    def project(self) -> Path:
        """Where the project is now, which a rename may have changed."""
        return self._project.path

    @property
    def path(self) -> Path:
        return self.project / "runs" / self.run_id

    def outputs(self, target: str) -> Path:
        return self.path / target

    def checkpoints(self, target: str) -> Path:
        return self.path / "checkpoints" / target

    def logs(self, lease: str) -> Path:
        return self.path / "leases" / lease


class Hold:
    """Whoever has it controls a lease's machine and its record: a lock on this host, and a claim among the team's."""

    def __init__(self, books: Books, name: str) -> None:
        self.lock = books.lock(name)
        self._name = name
        self._team = books.team
        self._claim: Claim | None = None

    def take(self, *, is_ours: bool, wait_s: float = 0) -> bool:
        """With the team's database down, the lock is enough for a lease of our own, and no other's can be had."""
        try:
            self.lock.acquire(timeout=wait_s)
        except Timeout:
            return False
        if self._team:
            self._claim = self._team.claims.take(self._name, is_ours=is_ours)
            if self._claim is None:
                self.lock.release()
        return self.lock.is_held

    def release(self) -> None:
        if self._claim:
            self._claim.release()
        self._claim = None
        self.lock.release()


def hold_abandoned(books: Books, lease: Lease) -> tuple[Hold, Lease] | None:
    """Gives its hold and its record as it now stands, or None while it has a controller, or that cannot be told."""
    hold = Hold(books, lease.name)
    if not hold.take(is_ours=lease.owner == books.home.id, wait_s=OUTLAST_A_LOOK_S):
        return None
    try:
        books.share()
        return hold, books.find(lease.name) or lease  # The last controller may have just closed it.
    except BaseException:
        hold.release()
        raise


def has_controller(books: Books, lease: Lease) -> bool:
    if books.is_locked(lease.name):
        return True
    if books.team and not books.team.problem:
        with suppress(JournalError):
            return books.team.claims.is_held(lease.name)
    # Without the database's word, another member's lease is taken to have a controller.
    return lease.owner in books.owners() and lease.owner != books.home.id


class Rental:
    def __init__(self, controller: Controller, lease: Lease, provider: Provider, hold: Hold) -> None:
        self.controller = controller
        self.lease = lease
        self.provider = provider
        self.hold = hold
        self.name = lease.name
        self.folder = RunFolder(controller.books.folder, lease.run_id)
        self.reader: Rental | None = None
        """The second machine, through which this one's stored results are being read."""
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.exhausts: Limit | None = None
        """The cap, if any, of which this lease reserved all that was left."""
        self.cut_short = False
        """Whether the caps left it less time than its job asked for."""
        self.seen_billing = lease.termination_refused
        """Whether the machine was still up when we set about ending it."""
        self.reprieved_until: datetime | None = None
        """Stands in for the deadline while the only copy is downloaded from a machine that has long outlived it."""
        self.bytes_downloaded = 0
        self.verified: dict[str, str] = {}
        """The SHA-256 of each file known to be in place, so that it is not hashed again for every snapshot."""

    @classmethod
    def adopt(cls, controller: Controller, lease: Lease) -> "Rental | None":
        """Takes over a lease whose controller is dead. Gives None while it has one, or that cannot be told."""
        taken = hold_abandoned(controller.books, lease)
        if taken is None:
            return None
        hold, lease = taken
        try:
            return cls(controller, lease, controller.provider(lease.compute), hold)
        except BaseException:
            hold.release()
            raise

    @property
    def logs(self) -> Path:
        return self.folder.logs(self.name)

    def now(self) -> datetime:
        """Gives the time by the lease's own clock. Raises ProviderError if that is not known."""
        return self.controller.time_at(self.provider)

    @property
    def past_deadline(self) -> bool:
        """Our own clock may be wrong, and is no reason to end a cloud's machine."""
        with suppress(ProviderError):
            return self.now() >= (self.reprieved_until or self.lease.deadline)
        return False

    def out_of_sight(self) -> str | None:
        """Says why its job, on the user's own machine, cannot be looked after from here, and where it can."""
        if self.lease.needs_controller and not isinstance(self.provider, HasInventory):
            try:
                self.provider.machine(self.name)
            except OutOfSightError as error:
                return str(error)
            except ProviderError:  # A host that does not answer is waited for, like any other machine.
                return None
        return None

    def read(self, path: str, offset: int = 0) -> bytes | None:
        try:
            return b"".join(self.provider.read(self.name, path, offset))
        except FileNotFoundError:
            return None

    def record(self, **changes: Any) -> None:
        if any(getattr(self.lease, name) != value for name, value in changes.items()):
            self.lease = self.controller.books.save(self.lease, **changes)

    def note(self, machine: Machine) -> None:
        """Keeps what the provider says of the costs, where it says more than the offer did."""
        told = {
            "started_at": machine.started_at,
            "extra_usd": machine.extra_usd,
            "storage_hourly_usd": machine.storage_hourly_usd,
        }
        changes = {name: value for name, value in told.items() if value is not None}
        self.record(hourly_usd=max(self.lease.hourly_usd, machine.hourly_usd or 0), **changes)

    def release(self) -> None:
        self.hold.release()
        if self.lease.is_settled:  # Only `reconcile` comes back to it, and makes the lock files anew.
            with suppress(OSError):
                self.hold.lock.remove()
