"""A project's accounts: its journal, its team's, and the files that people read, edit and commit."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from filelock import Timeout

from rungway.files import write_text
from rungway.ledger import costs, lease_files
from rungway.ledger.errors import JournalError, LedgerError
from rungway.ledger.folder import Folder
from rungway.ledger.formats import NewerFormatError
from rungway.ledger.home import PRIVATE, Home, recognise
from rungway.ledger.journal import Journal, Record, counted_rank
from rungway.ledger.lease_files import read_leases, record_of
from rungway.ledger.leases import WHOLE_NOTES, Lease, load_lease, prefix_of
from rungway.ledger.locks import Lock
from rungway.ledger.schema import Entry, validate
from rungway.ledger.settings import NO_STORE, BudgetSettings
from rungway.ledger.sheet import REQUIRED, Sheet, read_sheet
from rungway.ledger.team import Team

T = TypeVar("T")

OUTSIDE_COSTS = "ledger-has-outside-costs"
"""A release without a journal left this file when the CSV had costs that no lease record can rebuild."""

# These are kinds of the journal's records.
NOTES = "notes"
COMPUTE = "compute"

STORE_FACT = "store"
"""Holds the `StoreSetting` that was last used."""
COMPUTES_FACT = "computes"
"""Holds the journal's `seq` up to which the settings of each lease have a COMPUTE record."""
SHEET_FACT = "sheet"
"""Holds the digest of the CSV that the journal took in last."""
PASSED_FACT = "passed"
"""Holds the digest of the CSV that passed `check_sheet` last."""

NO_SHEET = "missing"
"""Stands for the digest of a CSV that does not exist."""
EXACT = " exact"
"""Follows the digest of a CSV that has no date which could be read two ways."""


class StoreSetting(NamedTuple):
    address: str | None = None
    password_block: str | None = None


class RolledUp(NamedTuple):
    digest_before: str
    digest_after: str
    changed_rows: Sheet


class _Validated(NamedTuple):
    digest: str
    rows: list[Entry]


def marked_digest(digest: str, exact_dates: bool) -> str:
    """The mark comes last, so that with `startswith` a strict check also stands for a lenient one."""
    return digest + EXACT if exact_dates else digest


def _no_blocks(name: str) -> str:
    raise LedgerError(f"the Secret block {name!r} cannot be read here")


def _has_records(kind: str, journal: Journal) -> bool:
    return bool(journal.columns("key", kind=kind))


def _compute_record(lease: Lease) -> Record:
    compute = json.dumps(lease.compute, sort_keys=True)
    digest = hashlib.sha256(compute.encode()).hexdigest()[:16]
    return Record(COMPUTE, key=f"{lease.owner} {digest}", rank="0", body=compute)


class Books:
    """Reading the books changes nothing in the working tree. Reading them and `save` also work without a journal."""

    def __init__(self, root: Path, load_secret: Callable[[str], str] = _no_blocks) -> None:
        self.folder = Folder.at(root)
        self.rolled_up: RolledUp | None = None
        """What the latest rollup did to the CSV."""
        self._load_secret = cache(load_secret)
        self._spare: Journal | None = None
        self._store: StoreSetting | None = None
        self._team: Team | None = None
        self._validated: _Validated | None = None
        self._damaged: dict[str, str] | None = None
        """What the latest `scan` gave. It is None before the first."""
        self._has_left_markers = False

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
        """Gives the folder in the working tree that belongs to this copy alone. Nothing in it matters to the money."""
        home = self.home
        folder = self.root / PRIVATE
        if not (folder / ".gitignore").exists():
            write_text(folder / ".gitignore", "*\n")
        elif self._has_left_markers:
            return folder
        home.leave_markers(self.root)
        self._has_left_markers = True
        return folder

    def lock(self, name: str = "ledger") -> Lock:
        """The lock named `ledger` guards every reservation and every write of the CSV."""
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
        """Gives the names of the locks that have a file, and so may be held."""
        return {found.stem for path in self.lock_files(pattern) for found in path.parent.glob(path.name)}

    def lock_files(self, name: str) -> list[Path]:
        return [folder / "locks" / f"{name}.lock" for folder in (self.home.path, self.root / PRIVATE)]

    def with_journal_or_spare(self, action: Callable[[Journal], T]) -> T:
        """Runs `action` on the journal, or on a spare one in memory while the journal cannot be used.

        The spare is merged into the journal as soon as that works again.
        """
        try:
            spare = self._spare
            if spare is not None:
                self.journal.merge(spare.records())
                self._spare = None
            return action(self.journal)
        except JournalError:
            spare = self._spare
            if spare is None:
                spare = self._spare = Journal.in_memory()
                with suppress(JournalError):
                    spare.merge(self.journal.records())
                lease_files.take_in(spare, self.lease_folder)
            return action(spare)

    def join(self, budget: BudgetSettings) -> None:
        """Switches to the team that `budget` names, if it names one.

        Otherwise the last store still applies, so that a branch which does not name it cannot spend alone.
        """
        setting = StoreSetting(budget.store, budget.store_block)
        if budget.store and setting != self._store:
            self._store = setting
            self._team = None

    @property
    def store(self) -> tuple[str, str | None] | None:
        """The address of the team's database, and the name of the block with its password."""
        if self._store is None:
            remembered = self.with_journal_or_spare(lambda journal: journal.fact(STORE_FACT))
            self._store = StoreSetting(*json.loads(remembered)) if remembered else self._store_of_last_lease()
        address, block = self._store
        return (address, block) if address and address != NO_STORE else None

    @property
    def team(self) -> Team | None:
        if self._team is None and self.store:
            address, block = self.store

            def password() -> str | None:
                return self._load_secret(block) if block else None

            self._team = Team(address, password, self.home, self.journal)
        return self._team

    def _store_of_last_lease(self) -> StoreSetting:
        """A new journal remembers no store, and learns it from the lease files."""
        ours = [name for name in lease_files.names_in(self.lease_folder) if name.startswith(prefix_of(self.home.id))]
        if ours:
            with suppress(LedgerError, NewerFormatError):  # A file that cannot be read blocks renting by itself.
                last = load_lease(self.lease_folder / f"{max(ours)}.json")
                if last.store:
                    return StoreSetting(*last.store)
        return StoreSetting()

    def share(self) -> str | None:
        """Exchanges records with the team, if there is one. If that fails, it gives the reason."""
        team = self.team
        if team:
            team.exchange()
        has_failed = team is not None and team.problem
        if self._store and self._store.address and not has_failed:
            with suppress(JournalError):
                setting = json.dumps(self._store)
                if self.journal.fact(STORE_FACT) != setting:
                    self.journal.set_facts({STORE_FACT: setting})
        return team.problem if team else None

    def owners(self) -> set[str]:
        """Gives the copies of the project whose leases this one may look after: itself and its team."""
        owners = {self.home.id}
        if self.team:
            owners |= self.with_journal_or_spare(self.team.members)
        return owners

    @contextmanager
    def reserving(self, *, paid: bool) -> Iterator[None]:
        """Nobody who shares a cap with us can reserve meanwhile."""
        if self.folder.is_lost:
            raise LedgerError(
                "The project's folder was deleted or moved. Continue with `rungway resume` where it is now."
            )
        with self.lock(), self._holding_off_team() if paid else nullcontext():
            yield

    def _holding_off_team(self) -> AbstractContextManager[None]:
        return self.team.exclusively() if self.team else nullcontext()

    def scan(self, *, afresh: bool = False) -> dict[str, str]:
        """Takes in the lease files that have changed. Gives the error of each that cannot be repaired, by its name.

        The files of settled leases are many, so they are looked at only the first time, and when asked `afresh`.
        """

        def take_in(journal: Journal) -> dict[str, str]:
            if self._damaged is None or afresh:
                return lease_files.take_in(journal, self.lease_folder)
            settled = {name for (name,) in journal.columns("key", kind=lease_files.LEASE, live=False)}
            unsettled = lease_files.names_in(self.lease_folder) - settled
            return lease_files.take_in(journal, self.lease_folder, unsettled | set(self._damaged))

        self._damaged = self.with_journal_or_spare(take_in)
        return self._damaged

    def select(self, **only: object) -> list[Lease]:
        """Gives leases by `run_id`, `key` or being `live`, oldest first. A damaged record hides no other."""

        def read(journal: Journal) -> list[Lease]:
            # Another user of this folder tells of their leases through the files alone.
            names = {name for (name,) in journal.columns("key", kind=lease_files.LEASE, live=True)}
            if "key" in only:
                names.add(str(only["key"]))
            lease_files.take_in(journal, self.lease_folder, names)
            return read_leases(journal, 0, **only)

        if self._damaged is None and "key" not in only:
            self.scan()
        return self.with_journal_or_spare(read)

    def unsettled(self) -> tuple[list[Lease], dict[str, str]]:
        """Gives the unsettled leases, with the team's, and the error of each damaged record by its name."""
        damaged = self.scan()
        self.share()
        return self.select(live=True), damaged

    def leases(self) -> list[Lease]:
        """Gives every lease. Raises LedgerError if any record is damaged."""
        if damaged := self.scan(afresh=True):
            raise LedgerError("\n".join(damaged.values()))
        return self.select()

    def find(self, name: str) -> Lease | None:
        found = self.select(key=name)
        return found[0] if found else None

    def lease(self, name: str) -> Lease:
        lease = self.find(name)
        if lease is None:
            raise LedgerError(f"There is no lease {name}.")
        return lease

    def create(self, lease: Lease) -> None:
        """Raises unless the record is safely written, since a machine comes next."""
        first_notes = Record(NOTES, lease.name, counted_rank(0), json.dumps(WHOLE_NOTES))
        self.journal.merge([record_of(lease), first_notes])
        with suppress(OSError):
            lease_files.write_file(self.lease_folder, lease)

    def save(self, lease: Lease, **changes: Any) -> Lease:
        """Lays `changes` over the latest version of the record, wherever that can be written, and gives the result.

        It needs neither the CSV nor its lock, so that a broken ledger never stands in the way of teardown.
        """

        def write(journal: Journal) -> Lease:
            with journal.writing():
                versions = [lease, *read_leases(journal, key=lease.name)]
                latest = max(versions, key=lambda version: version.rank)
                saved = latest.model_copy(update={**changes, "revision": latest.revision + 1})
                journal.merge([record_of(saved)])
                with suppress(OSError):
                    lease_files.write_file(self.lease_folder, saved)
            return saved

        saved = self.with_journal_or_spare(write)
        self.share()
        return saved

    def is_in_use(self) -> bool:
        """Says whether the journal has anything that the files should show."""
        kinds = (lease_files.LEASE, costs.COST)
        return any(self.with_journal_or_spare(partial(_has_records, kind)) for kind in kinds)

    def computes_used(self) -> list[dict[str, Any]]:
        """Gives the provider settings of this copy's leases, whether the journal or only their files told of them."""

        def read(journal: Journal) -> list[Record]:
            seq = journal.head().seq
            indexed_up_to = int(journal.fact(COMPUTES_FACT) or 0)
            new = {_compute_record(lease) for lease in read_leases(journal, after=indexed_up_to)}
            if new:
                journal.merge(new)
                journal.set_facts({COMPUTES_FACT: str(seq)})
            return journal.records(kind=COMPUTE)

        self.scan()
        records = self.with_journal_or_spare(read)
        return [json.loads(record.body) for record in records if record.key.startswith(self.home.id)]

    def notes(self, name: str) -> dict[str, Any]:
        found = self.with_journal_or_spare(lambda journal: journal.records(kind=NOTES, key=name))
        return dict(json.loads(found[0].body)) if found else {}

    def note(self, name: str, changes: dict[str, Any], *, surely: bool) -> None:
        """Keeps a provider's notes on a lease. They are in the journals only, where no checkout can turn them back.

        With `surely`, it raises JournalError unless they reach the journal, and the team's too.
        """

        def write(journal: Journal) -> None:
            with journal.writing():
                stored = journal.records(kind=NOTES, key=name)
                old = stored[0] if stored else Record(NOTES, name, rank="0", body="{}")
                body = json.dumps(json.loads(old.body) | changes)
                if body != old.body:
                    journal.merge([old._replace(rank=counted_rank(int(old.rank) + 1), body=body)])

        if surely and changes != WHOLE_NOTES:
            with self._holding_off_team():
                write(self.journal)
        else:
            self.with_journal_or_spare(write)
            self.share()

    def sheet(self) -> Sheet:
        if self.csv.exists():
            return read_sheet(self.csv)
        # If no journal has taken in those costs, an empty sheet would reset the cap.
        if (self.root / PRIVATE / OUTSIDE_COSTS).exists() and not self.journal.fact(SHEET_FACT):
            raise LedgerError(
                f"{self.csv} is missing, and it held costs that no lease record can rebuild. Restore it, or to start "
                f"again, create it with just this line: {','.join(REQUIRED)}"
            )
        return Sheet(self.csv)

    def sheet_digest(self) -> str:
        try:
            return hashlib.sha256(self.csv.read_bytes()).hexdigest()
        except FileNotFoundError:
            return NO_SHEET

    def entries(self, *, exact_dates: bool) -> list[Entry]:
        """Gives the CSV's rows as they stand."""
        digest = marked_digest(self.sheet_digest(), exact_dates)
        if self._validated and self._validated.digest.startswith(digest):
            return self._validated.rows
        return validate(self.sheet(), exact_dates=exact_dates)

    def check_sheet(self, *, exact_dates: bool) -> None:
        """Validates the CSV on disk. If it passed before the latest rollup, only the rows changed by that are read."""
        digest = self.sheet_digest()
        passed = self.with_journal_or_spare(lambda journal: journal.fact(PASSED_FACT)) or ""
        rollup = self.rolled_up
        if (
            rollup is not None
            and rollup.digest_after == digest
            and passed.startswith(marked_digest(rollup.digest_before, exact_dates))
        ):
            validate(rollup.changed_rows, exact_dates=exact_dates)
        else:
            validate(self.sheet(), exact_dates=exact_dates)
        with suppress(JournalError):
            self.journal.set_facts({PASSED_FACT: marked_digest(digest, exact_dates)})

    def take_in_sheet(self, journal: Journal, *, exact_dates: bool = False) -> None:
        """Validates the CSV and learns its own figures, unless it is byte for byte what was taken in last."""
        digest = marked_digest(self.sheet_digest(), exact_dates)
        taken_in = journal.fact(SHEET_FACT) or ""
        if taken_in.startswith(digest):
            return
        sheet = self.sheet()
        rows = validate(sheet, exact_dates=exact_dates) if sheet.rows else []
        self._validated = _Validated(digest, rows)
        costs.take_in(journal, sheet, rows)
        journal.set_facts({SHEET_FACT: digest})
