"""Where a project keeps its accounts."""

import json
import secrets
from pathlib import Path

from filelock import FileLock, Timeout

from intake.writing import write_text
from ledger.errors import LedgerError
from ledger.leases import FORMAT_VERSION, Lease, load_lease
from ledger.sheet import REQUIRED, Sheet, read_sheet

OUTSIDE_COSTS = "ledger-has-outside-costs"


class Books:
    def __init__(self, root: Path) -> None:
        self.root, self.private_path = root, root / ".rungway"
        self.csv = root / "ledger" / "cost_ledger.csv"
        self.decisions = root / "ledger" / "cost_decisions.md"
        self.lease_folder = root / "ledger" / "leases"

    def private(self) -> Path:
        """The folder for what belongs to this copy of the project alone. It keeps itself out of git."""
        folder = self.private_path
        if not (folder / ".gitignore").exists():
            write_text(folder / ".gitignore", "*\n")
        return folder

    def lock(self, name: str = "ledger") -> FileLock:
        """The kernel releases it when its holder dies. `ledger` guards every reservation and every write of the CSV."""
        return FileLock(self.private() / "locks" / f"{name}.lock", thread_local=False)

    def is_locked(self, name: str) -> bool:
        if not (self.private_path / "locks" / f"{name}.lock").exists():
            return False
        try:
            with self.lock(name).acquire(timeout=0.1):
                return False
        except Timeout:
            return True

    def known_copy_id(self) -> str | None:
        """A project that was moved keeps its inode, and one that was restored keeps its path. A copy has neither."""
        folder = self.private_path
        try:
            stored = json.loads((folder / "copy.json").read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        same = stored["path"] == str(folder.resolve()) or stored["inode"] == folder.stat().st_ino
        return str(stored["id"]) if same else None

    def copy_id(self) -> str:
        folder = self.private()
        with self.lock("copy"):
            identity = {"id": self.known_copy_id() or secrets.token_hex(4), "path": str(folder.resolve())}
            text = json.dumps({"format_version": FORMAT_VERSION, **identity, "inode": folder.stat().st_ino})
            if not (path := folder / "copy.json").exists() or path.read_text() != text:
                write_text(path, text)
        return identity["id"]

    def sheet(self) -> Sheet:
        if self.csv.exists():
            return read_sheet(self.csv)
        if (self.private_path / OUTSIDE_COSTS).exists():  # starting afresh would reset the cap
            raise LedgerError(
                f"{self.csv} is missing, and it held costs that no lease record can rebuild. Restore it, or to start "
                f"again, create it with just this line: {','.join(REQUIRED)}"
            )
        return Sheet(self.csv)

    def note_outside_costs(self, sheet: Sheet) -> None:
        if not all(sheet.column("lease")):
            (self.private() / OUTSIDE_COSTS).touch()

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
        write_text(self.lease_folder / f"{lease.name}.json", lease.model_dump_json(indent=2) + "\n")
