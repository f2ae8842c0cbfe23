"""A lease in the hands of its one controller, and the folder that keeps what is pulled from its machine."""

from pathlib import Path
from typing import Any

from filelock import BaseFileLock, Timeout

from leasing.controller import Controller
from ledger.leases import Lease
from providers.protocol import Machine, Provider


class RunFolder:
    def __init__(self, project: Path, run_id: str) -> None:
        self.project, self.run_id = project, run_id

    @property
    def path(self) -> Path:
        return self.project / "runs" / self.run_id

    def outputs(self, target: str) -> Path:
        return self.path / target

    def checkpoints(self, target: str) -> Path:
        return self.path / "checkpoints" / target

    def logs(self, lease: str) -> Path:
        return self.path / "leases" / lease


class Rental:
    """Whoever holds the lease's file lock controls its machine and its record."""

    def __init__(self, controller: Controller, lease: Lease, provider: Provider, lock: BaseFileLock) -> None:
        self.controller, self.lease, self.provider, self._lock = controller, lease, provider, lock
        self.folder = RunFolder(controller.books.root, lease.run_id)
        self.name, self.logs = lease.name, self.folder.logs(lease.name)
        self.exhausts: str | None = None
        """The cap, if any, of which this lease reserved all that was left, and how to raise it."""
        self.cut_short = False
        """Whether the caps left it less time than its job asked for."""
        self.seen_billing = lease.termination_refused
        """Whether the machine was still up when we set about ending it."""
        self.bytes_pulled = 0
        self.verified: dict[Path, str] = {}
        """The SHA-256 of each file known to be in place, so that it is not hashed again for every snapshot."""

    @classmethod
    def adopt(cls, controller: Controller, name: str) -> "Rental | None":
        """Takes over a lease whose controller is dead. None while it has one."""
        lock = controller.books.lock(name)
        try:
            lock.acquire(timeout=0.3)  # long enough to outlast a `status` that is only looking
        except Timeout:
            return None
        try:
            lease = controller.books.lease(name)  # read under the lock: the last controller may have just closed it
            return cls(controller, lease, controller.provider(lease.compute), lock)
        except BaseException:
            lock.release()
            raise

    @property
    def past_deadline(self) -> bool:
        return self.controller.clock.now() >= self.lease.deadline

    def read(self, path: str, offset: int = 0) -> bytes | None:
        try:
            return b"".join(self.provider.read(self.name, path, offset))
        except FileNotFoundError:
            return None

    def record(self, **changes: Any) -> None:
        lease = self.lease.model_copy(update=changes)
        if lease != self.lease:
            self.controller.books.save(lease)
            self.lease = lease

    def note(self, machine: Machine) -> None:
        """Keeps what the provider says of the costs, where it says more than the offer did."""
        facts = {name: getattr(machine, name) for name in ("started_at", "extra_usd", "storage_hourly_usd")}
        rate = max(self.lease.hourly_usd, machine.hourly_usd or 0)
        self.record(hourly_usd=rate, **{name: fact for name, fact in facts.items() if fact is not None})

    def release(self) -> None:
        self._lock.release(force=True)
        if self.lease.is_settled:  # only `reconcile` comes back to it, and makes the lock file anew
            Path(self._lock.lock_file).unlink(missing_ok=True)
