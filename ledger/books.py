"""Where a project keeps its accounts."""

import secrets
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from intake.writing import write_text
from ledger.errors import LedgerError
from ledger.leases import Lease, load_lease, save_lease
from ledger.sheet import Sheet, read_sheet


@dataclass(frozen=True)
class Books:
    root: Path

    @property
    def csv(self) -> Path:
        return self.root / "ledger" / "cost_ledger.csv"

    @property
    def decisions(self) -> Path:
        return self.root / "ledger" / "cost_decisions.md"

    @property
    def lease_folder(self) -> Path:
        return self.root / "ledger" / "leases"

    def private(self) -> Path:
        """The folder for what belongs to this copy of the project alone. It keeps itself out of git."""
        folder = self.root / ".rungway"
        if not (folder / ".gitignore").exists():
            write_text(folder / ".gitignore", "*\n")
        return folder

    def lock(self, name: str = "ledger") -> FileLock:
        """The kernel releases it when its holder dies. `ledger` guards every reservation and every write of the CSV."""
        return FileLock(self.private() / "locks" / f"{name}.lock", thread_local=False)

    def is_locked(self, name: str) -> bool:
        try:
            with self.lock(name).acquire(timeout=0.1):
                return False
        except Timeout:
            return True

    def copy_id(self) -> str:
        path = self.private() / "copy-id"
        if not path.exists():
            with self.lock("copy-id"):
                if not path.exists():
                    write_text(path, secrets.token_hex(4) + "\n")
        return path.read_text().strip()

    def sheet(self) -> Sheet:
        return read_sheet(self.csv) if self.csv.exists() else Sheet(self.csv)

    def readable_leases(self) -> tuple[list[Lease], dict[str, str]]:
        """The sound records, oldest first, and the error of each other one by its name."""
        leases, damaged = [], {}
        for path in sorted(self.lease_folder.glob("[!.]*.json")):
            try:
                leases.append(load_lease(path))
            except LedgerError as error:
                damaged[path.stem] = str(error)
        return sorted(leases, key=lambda lease: lease.created_at), damaged

    def leases(self) -> list[Lease]:
        """All of them or an error, for whoever adds up money."""
        leases, damaged = self.readable_leases()
        if damaged:
            raise LedgerError("\n".join(damaged.values()))
        return leases

    def lease(self, name: str) -> Lease:
        return load_lease(self.lease_folder / f"{name}.json")

    def save(self, lease: Lease) -> None:
        """Needs neither the CSV nor its lock, so that a broken ledger never stands in the way of teardown."""
        save_lease(self.lease_folder, lease)
