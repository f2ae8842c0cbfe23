"""A project's accounts: its journal, its team's, and the files that people read, edit and commit."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from filelock import Timeout

from rungway.files import write_text
from rungway.ledger import costs, lease_files
from rungway.ledger.errors import JournalError, LedgerError
from rungway.ledger.folder import Folder
from rungway.ledger.formats import NewerFormatError
from rungway.ledger.home import PRIVATE, Home, recognise
from rungway.ledger.journal import Journal, Record
from rungway.ledger.lease_files import read_leases, record_of
from rungway.ledger.leases import WHOLE_NOTES, Lease, load_lease, prefix_of
from rungway.ledger.locks import Lock
from rungway.ledger.schema import Entry, validate
from rungway.ledger.settings import NO_STORE, BudgetSettings
from rungway.ledger.sheet import REQUIRED, Sheet, read_sheet
from rungway.ledger.team import Team

T = TypeVar("T")

OUTSIDE_COSTS = "ledger-has-outside-costs"
NOTES, COMPUTE = "notes", "compute"
EXACT = " exact"
"""Follows the digest of a CSV that has no date which could be read two ways."""


def _no_blocks(name: str) -> str:
    raise LedgerError(f"the Secret block {name!r} cannot be read here")


def _has(kind: str, journal: Journal) -> bool:
    return bool(journal.columns("key", kind=kind))


def _compute_of(lease: Lease) -> Record:
    compute = json.dumps(lease.compute, sort_keys=True)
    return Record(COMPUTE, f"{lease.owner} {hashlib.sha256(compute.encode()).hexdigest()[:16]}", "0", compute)


class Books:
    """Looking changes nothing in the working tree, and neither looking nor `save` needs a journal that works."""

    def __init__(self, root: Path, load_secret: Callable[[str], str] = _no_blocks) -> None:
        self.folder, self._load_secret = Folder.at(root), cache(load_secret)
        self._spare: Journal | None = None
        self._store: tuple[str | None, str | None] | None = None
        self._team: Team | None = None
        self._validated: tuple[str, list[Entry]] | None = None
        self._damaged: dict[str, str] | None = None
        self._has_marked = False
        self.rolled_up: tuple[str, str, Sheet] | None = None
        """The CSV's digests before and after the latest rollup, and the rows that it changed."""

    @property
    def root(self) -> Path:
        return self.folder.path

    @property
    def csv(self) -> Path:
        return self.root / "ledger" / "cost_ledger.csv"

    @property
    def decisions(self) -> Path:
        return self.root / "ledger" / "cost_decisions.md"

    @property
    def lease_folder(self) -> Path:
        return self.root / "ledger" / "leases"

    @cached_property
    def home(self) -> Home:
        self.root.mkdir(parents=True, exist_ok=True)
        home = recognise(self.root)
        self.folder.shelter = home.shelter
        return home

    @cached_property
    def journal(self) -> Journal:
        return Journal.in_file(self.home.journal)

    def private(self) -> Path:
        """The folder in the working tree that belongs to this copy alone. Nothing in it matters to the money."""
        home, folder = self.home, self.root / PRIVATE
        if not (folder / ".gitignore").exists():
            write_text(folder / ".gitignore", "*\n")
        elif self._has_marked:
            return folder
        home.leave_markers(self.root)
        self._has_marked = True
        return folder

    def lock(self, name: str = "ledger") -> Lock:
        """`ledger` guards every reservation and every write of the CSV."""
        with suppress(OSError):
            self.private()
        return Lock(self.lock_files(name))

    def is_locked(self, name: str) -> bool:
        try:
            with Lock([path for path in self.lock_files(name) if path.exists()]).acquire(timeout=0.1):
                return False
        except Timeout:
            return True

    def lock_names(self, pattern: str) -> set[str]:
        """The names of the locks that may be held."""
        return {found.stem for path in self.lock_files(pattern) for found in path.parent.glob(path.name)}

    def lock_files(self, name: str) -> list[Path]:
        return [folder / "locks" / f"{name}.lock" for folder in (self.home.path, self.root / PRIVATE)]

    def however(self, action: Callable[[Journal], T]) -> T:
        """While the journal cannot be used, one in memory stands in for it, and is merged into it afterwards."""
        try:
            if spare := self._spare:
                self.journal.merge(spare.records())
                self._spare = None
            return action(self.journal)
        except JournalError:
            if (spare := self._spare) is None:
                spare = self._spare = Journal.in_memory()
                with suppress(JournalError):
                    spare.merge(self.journal.records())
                lease_files.take_in(spare, self.lease_folder)
            return action(spare)

    def join(self, budget: BudgetSettings) -> None:
        """A store that has been used is remembered, so that a branch which does not name it cannot spend alone."""
        if budget.store and self._store != (store := (budget.store, budget.store_block)):
            self._store, self._team = store, None

    @property
    def store(self) -> tuple[str, str | None] | None:
        """The address of the team's database, and the name of the block with its password."""
        if self._store is None:
            remembered = self.however(lambda journal: journal.fact("store"))
            self._store = tuple(json.loads(remembered)) if remembered else self._store_of_last_lease()
        address, block = self._store
        return (address, block) if address and address != NO_STORE else None

    @property
    def team(self) -> Team | None:
        if self._team is None and self.store:
            address, block = self.store
            self._team = Team(address, lambda: block and self._load_secret(block), self.home, self.journal)
        return self._team

    def _store_of_last_lease(self) -> tuple[str | None, str | None]:
        """A new journal remembers none."""
        ours = (name for name in lease_files.names_in(self.lease_folder) if name.startswith(prefix_of(self.home.id)))
        if last := max(ours, default=None):
            with suppress(LedgerError, NewerFormatError):  # such a file blocks renting by itself
                return load_lease(self.lease_folder / f"{last}.json").store or (None, None)
        return None, None

    def share(self) -> str | None:
        """Exchanges records with the team, if there is one. Gives the reason why that failed."""
        if team := self.team:
            team.exchange()
        if self._store and self._store[0] and not (team and team.problem):
            with suppress(JournalError):
                if self.journal.fact("store") != (store := json.dumps(self._store)):
                    self.journal.set_facts({"store": store})
        return team.problem if team else None

    def owners(self) -> set[str]:
        """The copies whose leases this one may look after: itself and its team."""
        return {self.home.id, *(self.however(self.team.members) if self.team else ())}

    @contextmanager
    def reserving(self, *, paid: bool) -> Iterator[None]:
        """Nobody who shares a cap with us can reserve meanwhile."""
        if self.folder.is_lost:
            raise LedgerError("The project's folder was deleted or moved. Go on with `rungway resume` where it is now.")
        with self.lock(), self.team.exclusively() if paid and self.team else nullcontext():
            yield

    def scan(self, *, afresh: bool = False) -> dict[str, str]:
        """Takes in the lease files that have changed. Gives the error of each that cannot be made good, by its name.

        Those of settled leases are many, so they are looked at only the first time, and when asked `afresh`.
        """

        def take_in(journal: Journal) -> dict[str, str]:
            names = None
            if self._damaged is not None and not afresh:
                settled = {name for (name,) in journal.columns("key", kind=lease_files.LEASE, live=False)}
                names = (lease_files.names_in(self.lease_folder) - settled) | {*self._damaged}
            return lease_files.take_in(journal, self.lease_folder, names)

        self._damaged = self.however(take_in)
        return self._damaged

    def select(self, **only: object) -> list[Lease]:
        """Leases by `run_id`, `key` or being `live`, oldest first. A damaged record hides no other."""

        def read(journal: Journal) -> list[Lease]:
            # Another user of this folder, or an earlier release, tells of its leases through their files alone.
            names = [name for (name,) in journal.columns("key", kind=lease_files.LEASE, live=True)]
            lease_files.take_in(journal, self.lease_folder, {*names, str(only.get("key", ""))})
            return read_leases(journal, 0, **only)

        if self._damaged is None and "key" not in only:
            self.scan()
        return self.however(read)

    def unsettled(self) -> tuple[list[Lease], dict[str, str]]:
        """The team's too. Also gives what `scan` does."""
        damaged = self.scan()
        self.share()
        return self.select(live=True), damaged

    def leases(self) -> list[Lease]:
        """All of them or an error."""
        if damaged := self.scan(afresh=True):
            raise LedgerError("\n".join(damaged.values()))
        return self.select()

    def find(self, name: str) -> Lease | None:
        return next(iter(self.select(key=name)), None)

    def lease(self, name: str) -> Lease:
        if (found := self.find(name)) is None:
            raise LedgerError(f"There is no lease {name}.")
        return found

    def create(self, lease: Lease) -> None:
        """Raises unless the record is safely written, since a machine comes next."""
        self.journal.merge([record_of(lease), Record(NOTES, lease.name, f"{0:09}", json.dumps(WHOLE_NOTES))])
        with suppress(OSError):
            lease_files.write_file(self.lease_folder, lease)

    def save(self, lease: Lease, **changes: Any) -> Lease:
        """Lays `changes` over the latest version of the record, wherever that can be written, and gives the result.

        It needs neither the CSV nor its lock, so that a broken ledger never stands in the way of teardown.
        """

        def write(journal: Journal) -> Lease:
            with journal.writing():
                latest = max([lease, *read_leases(journal, key=lease.name)], key=lambda each: each.rank)
                saved = latest.model_copy(update={**changes, "revision": latest.revision + 1})
                journal.merge([record_of(saved)])
                with suppress(OSError):
                    lease_files.write_file(self.lease_folder, saved)
            return saved

        saved = self.however(write)
        self.share()
        return saved

    def is_in_use(self) -> bool:
        """Whether the journal has anything that the files should show."""
        return any(self.however(partial(_has, kind)) for kind in (lease_files.LEASE, costs.COST))

    def computes_used(self) -> list[dict[str, Any]]:
        """The settings of this copy's leases, whether the journal or only their files told of them."""

        def read(journal: Journal) -> list[Record]:
            seq, indexed = journal.head().seq, int(journal.fact("computes") or 0)
            if new := {_compute_of(lease) for lease in read_leases(journal, indexed)}:
                journal.merge(new)
                journal.set_facts({"computes": str(seq)})
            return journal.records(kind=COMPUTE)

        self.scan()
        return [json.loads(each.body) for each in self.however(read) if each.key.startswith(self.home.id)]

    def notes(self, name: str) -> dict[str, Any]:
        found = self.however(lambda journal: journal.records(kind=NOTES, key=name))
        return dict(json.loads(found[0].body)) if found else {}

    def note(self, name: str, changes: dict[str, Any], *, surely: bool) -> None:
        """Keeps a provider's notes on a lease. They are in the journals only, where no checkout can turn them back."""

        def write(journal: Journal) -> None:
            with journal.writing():
                [old] = journal.records(kind=NOTES, key=name) or [Record(NOTES, name, "0", "{}")]
                if (body := json.dumps(json.loads(old.body) | changes)) != old.body:
                    journal.merge([old._replace(rank=f"{int(old.rank) + 1:09}", body=body)])

        if surely and changes != WHOLE_NOTES:
            with self.team.exclusively() if self.team else nullcontext():
                write(self.journal)
        else:
            self.however(write)
            self.share()

    def sheet(self) -> Sheet:
        if self.csv.exists():
            return read_sheet(self.csv)
        if (self.root / PRIVATE / OUTSIDE_COSTS).exists() and not self.journal.fact("sheet"):
            raise LedgerError(  # an earlier release left that mark, and starting afresh would reset the cap
                f"{self.csv} is missing, and it held costs that no lease record can rebuild. Restore it, or to start "
                f"again, create it with just this line: {','.join(REQUIRED)}"
            )
        return Sheet(self.csv)

    def sheet_digest(self) -> str:
        with suppress(FileNotFoundError):
            return hashlib.sha256(self.csv.read_bytes()).hexdigest()
        return "missing"

    def entries(self, *, exact_dates: bool) -> list[Entry]:
        """The CSV's rows as they stand."""
        digest = self.sheet_digest() + EXACT * exact_dates
        if self._validated and self._validated[0].startswith(digest):
            return self._validated[1]
        return validate(self.sheet(), exact_dates=exact_dates)

    def check_sheet(self, *, exact_dates: bool) -> None:
        """Validates the CSV as it stands on disk. Of one that had passed, only the rows that rollup changed since."""
        digest, strictness = self.sheet_digest(), EXACT * exact_dates
        passed = self.however(lambda journal: journal.fact("passed")) or ""
        before, after, changes = self.rolled_up or ("", "", None)
        is_known = after == digest and passed.startswith(before + strictness)
        validate(changes if changes and is_known else self.sheet(), exact_dates=exact_dates)
        with suppress(JournalError):
            self.journal.set_facts({"passed": digest + strictness})

    def take_in_sheet(self, journal: Journal, *, exact_dates: bool = False) -> None:
        """Validates the CSV and learns its own figures, unless it is byte for byte what was taken in last."""
        digest = self.sheet_digest() + EXACT * exact_dates
        if not (journal.fact("sheet") or "").startswith(digest):
            sheet = self.sheet()
            self._validated = digest, validate(sheet, exact_dates=exact_dates) if sheet.rows else []
            costs.take_in(journal, sheet, self._validated[1])
            journal.set_facts({"sheet": digest})
