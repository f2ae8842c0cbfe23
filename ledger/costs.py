"""The CSV's own figures in the journal: costs from outside Rungway, and bills that people typed in.

A row has no id, so it is matched by its cells. Cells that were never seen before are a correction, and count. A row
that has vanished, or that shows an earlier version, is what git leaves behind, and brings no money back.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count
from typing import NamedTuple, Self

from rungway.ledger.journal import Journal, Record, counted_rank
from rungway.ledger.lease_files import LEASE, read_leases
from rungway.ledger.leases import is_closed_rank
from rungway.ledger.money import in_millionths
from rungway.ledger.schema import Entry
from rungway.ledger.sheet import NUMBERS, Sheet, format_timestamp

COST = "cost"
STORAGE = "cache"
"""Begins the key of a cost that Rungway itself raises as the hours go by, and is the kind of the record of its rate."""
TEXTS = ("target", "notes", "lease", "run_id", "provider", "source")

ROWS_FACT = "rows"
"""Holds the keys of the costs that had a row when this copy last read or wrote its CSV."""
HIGHER_FACT = "higher"
"""Holds the amount of each row that shows an earlier version of its cost, where that version is the higher one."""


class CostSummary(NamedTuple):
    """What a total needs of a cost. The journal stores it as a JSON list."""

    when: str
    target: str
    provider: str
    usd: Decimal
    lease: str | None
    is_bill: bool

    def encode(self) -> str:
        return json.dumps([self.when, self.target, self.provider, str(self.usd), self.lease, self.is_bill])

    @classmethod
    def decode(cls, text: str) -> Self:
        when, target, provider, usd, lease, is_bill = json.loads(text)
        return cls(when, target, provider, Decimal(usd), lease, is_bill)


@dataclass
class Cost:
    when: str
    cells: dict[str, str]
    """Empty cells are left out. Amounts are in Python's notation, and `timestamp` is as it was typed."""
    key: str = ""
    earlier: list[str] = field(default_factory=list)
    """The versions that it had before."""

    @property
    def usd(self) -> Decimal:
        return Decimal(self.cells.get("actual_cost_usd") or self.cells["est_cost_usd"])

    @property
    def is_bill(self) -> bool:
        return "actual_cost_usd" in self.cells

    @property
    def target(self) -> str:
        return self.cells["target"]

    @property
    def lease(self) -> str | None:
        return self.cells.get("lease")

    @property
    def minute(self) -> str:
        """Times are compared to the minute, because a spreadsheet drops the seconds."""
        return self.when[: len("2026-03-21T09:15")]

    @property
    def version(self) -> str:
        """Two rows with the same version are the same row, unedited."""
        cells = self.cells
        if self.lease:
            amount = cells.get("actual_cost_usd") or cells.get("est_cost_usd")
            return f"{self.lease} {amount} {cells.get('notes')}"
        words = [cells.get(name, "") for name in ("target", "est_cost_usd", "actual_cost_usd", "notes")]
        return " ".join([self.minute, *words])

    def record(self) -> Record:
        """Of two records of a cost, the one that was corrected more often wins, and then the higher."""
        rank = f"{counted_rank(len(self.earlier))}{in_millionths(self.usd):024}"
        provider = self.cells.get("provider", "")
        summary = CostSummary(self.when, self.target, provider, self.usd, self.lease, self.is_bill)
        body = json.dumps(asdict(self))
        return Record(COST, self.key, rank, body, run_id=self.cells.get("run_id", ""), summary=summary.encode())

    def changed_to(self, other: "Cost") -> "Cost":
        return replace(other, key=self.key, earlier=[*self.earlier, self.version])

    def as_cells(self, sheet: Sheet) -> dict[str, str]:
        # The blanks clear an amount that the row shows and this version lacks.
        cells = {"est_cost_usd": "", "actual_cost_usd": "", **self.cells}
        for name in ("est_cost_usd", "actual_cost_usd", "gpu_hours"):
            if cells.get(name):
                cells[name] = sheet.notation.format(Decimal(cells[name]))
        cells["timestamp"] = format_timestamp(datetime.fromisoformat(self.when))
        return cells


def cost_of_cells(when: datetime, **values: object) -> Cost:
    cells = {}
    for name, value in values.items():
        if isinstance(value, Decimal):
            cells[name] = f"{value.normalize():f}"
        elif value:
            cells[name] = str(value)
    return Cost(when.astimezone(UTC).isoformat(), cells)


def read_costs(journal: Journal, **only: object) -> list[Cost]:
    return [Cost(**json.loads(body)) for (body,) in journal.columns("body", after=0, kind=COST, **only)]


def higher_figures(journal: Journal) -> dict[str, Decimal]:
    """Gives what HIGHER_FACT holds, by the key of the cost. Such an amount counts for as long as the CSV shows it."""
    stored = json.loads(journal.fact(HIGHER_FACT) or "{}")
    return {key: Decimal(amount) for key, amount in stored.items()}


@dataclass
class Matching:
    lease_rows: dict[str, int]
    """The row of each lease that has one, by its name."""
    cost_rows: dict[str, int]
    """The row of each cost that has one, by its key."""
    behind: list[Cost]
    """The costs whose row is missing, or shows too little."""


def take_in(journal: Journal, sheet: Sheet, entries: list[Entry]) -> Matching:
    """Adds the CSV's new and corrected rows to the journal, and says which rows lag behind the journal."""
    with journal.writing():
        closed = {name for name, rank in journal.columns("key", "rank", kind=LEASE) if is_closed_rank(rank)}
        lease_rows = _find_lease_rows(journal, entries, closed)
        pairing = _Pairing(_own_figures(sheet, entries, lease_rows, closed), read_costs(journal))
        pairing.pair_rows(keys_seen_here=set(json.loads(journal.fact(ROWS_FACT) or "[]")))
        pairing.doubt_lowered_rows()
        changed = [*pairing.corrected_costs(), *pairing.add_new_costs()]
        journal.merge(cost.record() for cost in changed)
        higher = pairing.higher_stale_figures()
        journal.set_facts({ROWS_FACT: json.dumps(list(pairing.row_of)), HIGHER_FACT: json.dumps(higher)})
    too_low = [pairing.known[key] for key in pairing.stale if key not in higher]
    # A closed lease's row is rebuilt from its record, so only a bill that was typed into it needs restoring.
    behind = [cost for cost in (*pairing.unmatched.values(), *too_low) if cost.lease not in closed or cost.is_bill]
    return Matching(lease_rows, pairing.row_of, sorted(behind, key=lambda cost: cost.when))


Mark = Callable[[Cost], Hashable]

# Each of these is what a row and its cost still have in common after one cell was corrected. If several cells
# change between two commands, or the date of a row without notes does, the row may count as a second cost.
LIKENESSES: tuple[Mark, ...] = (
    lambda cost: (cost.minute, cost.target),
    lambda cost: (cost.cells.get("timestamp", cost.key), cost.target),
    lambda cost: (cost.minute, cost.usd),
    lambda cost: (cost.target, cost.usd, cost.cells.get("notes") or object()),  # Empty notes match nothing.
)


class _Pairing:
    """Works out which row of the CSV is which cost of the journal. It reads and writes neither."""

    def __init__(self, rows: dict[int, Cost], costs: list[Cost]) -> None:
        self.rows = rows
        """The CSV's figures, by the index of their row."""
        self.known = {cost.key: cost for cost in costs}
        self.unmatched = dict(self.known)
        self.row_of: dict[str, int] = {}
        """The index of each paired cost's row, by the cost's key."""
        self.stale: list[str] = []
        """The keys of the costs whose row shows an earlier version."""
        self.edited: list[str] = []
        """The keys of the costs whose row has cells that were never seen before."""

    def pair_rows(self, keys_seen_here: set[str]) -> None:
        """Goes from the surest likeness to the least sure."""
        self._pair(lambda row: row.version, lambda cost: [cost.version])
        self.stale = self._pair(lambda row: row.version, lambda cost: cost.earlier)
        self.edited = self._pair(lambda row: _key_of_lease(row.lease), lambda cost: [cost.key])
        if self.unmatched:
            for likeness in LIKENESSES:
                self.edited += self._pair_alike(likeness, keys_seen_here)

    def doubt_lowered_rows(self) -> None:
        """A row that is lower than its cost would bring money back, so it is a correction only if nothing else fits."""
        for key in list(self.edited):
            cost, row = self.known[key], self._row(key)
            if row.usd >= cost.usd:
                continue
            if cost.is_bill and not row.is_bill:  # This is the row as it was before its bill was typed in.
                self.edited.remove(key)
                self.stale.append(key)
            elif not cost.lease and _texts_differ(cost, row):  # This is another row that only looks alike.
                self.edited.remove(key)
                self.unmatched[key] = cost
                del self.row_of[key]

    def corrected_costs(self) -> list[Cost]:
        return [self.known[key].changed_to(self._row(key)) for key in self.edited]

    def add_new_costs(self) -> list[Cost]:
        """Makes a cost of each row that has none, and gives those."""
        added = []
        for index in sorted(self.rows.keys() - self.row_of.values()):
            row = self.rows[index]
            key = next(key for key in _possible_keys(row) if key not in self.known)
            self.known[key] = replace(row, key=key)
            self.row_of[key] = index
            added.append(self.known[key])
        return added

    def higher_stale_figures(self) -> dict[str, str]:
        return {key: str(self._row(key).usd) for key in self.stale if self._row(key).usd > self.known[key].usd}

    def _row(self, key: str) -> Cost:
        return self.rows[self.row_of[key]]

    def _pair_alike(self, likeness: Mark, keys_seen_here: set[str]) -> list[str]:
        """Only a cost that had a row in this CSV can have been edited in it."""
        return self._pair(likeness, lambda cost: [likeness(cost)] if cost.key in keys_seen_here else [])

    def _pair(self, mark_of_row: Mark, marks_of_cost: Callable[[Cost], Sequence[Hashable]]) -> list[str]:
        """Pairs each free row with the first free cost that has its mark. Gives the keys of those costs."""
        keys_by_mark = defaultdict(list)
        for cost in reversed(self.unmatched.values()):  # They are taken from the end of each list.
            for mark in marks_of_cost(cost):
                keys_by_mark[mark].append(cost.key)
        taken = set(self.row_of.values())
        paired = []
        for index, row in self.rows.items():
            if index in taken:
                continue
            candidates = keys_by_mark.get(mark_of_row(row))
            while candidates:
                key = candidates.pop()
                if key in self.unmatched:
                    del self.unmatched[key]
                    self.row_of[key] = index
                    paired.append(key)
                    break
        return paired


def _texts_differ(cost: Cost, row: Cost) -> bool:
    """A text that the cost lacks is no difference, since a correction may add a note."""
    return any(row.cells.get(name) != cost.cells[name] for name in TEXTS if name in cost.cells)


def _key_of_lease(lease: str | None) -> str:
    return f"lease:{lease}"


def _possible_keys(cost: Cost) -> Iterator[str]:
    """The keys are the same in every checkout, so that a row which two members take in at once counts once."""
    if cost.lease:
        yield _key_of_lease(cost.lease)
    for number in count():
        yield hashlib.sha256(f"{cost.version} {number}".encode()).hexdigest()[:20]


def _find_lease_rows(journal: Journal, entries: list[Entry], closed: set[str]) -> dict[str, int]:
    """Time and target still find a lease's row after the `lease` column was cut off."""
    lease_rows = {}
    unnamed_rows = defaultdict(list)
    for index, entry in enumerate(entries):
        if entry.lease:
            lease_rows[entry.lease] = index
        else:
            unnamed_rows[entry.timestamp, entry.target].append(index)
    if not unnamed_rows:
        return lease_rows
    without_row = [lease for name in closed - lease_rows.keys() for lease in read_leases(journal, key=name)]
    for lease in sorted(without_row, key=lambda lease: (lease.created_at, lease.name)):
        candidates = unnamed_rows.get((lease.created_at.replace(microsecond=0), lease.target))
        if candidates:
            lease_rows[lease.name] = candidates.pop(0)
    return lease_rows


def _own_figures(sheet: Sheet, entries: list[Entry], lease_rows: dict[str, int], closed: set[str]) -> dict[int, Cost]:
    """Leaves out the rows that only repeat a closed lease's record, which outranks an edited estimate."""
    lease_of_row = {index: name for name, index in lease_rows.items()}
    columns = {name: sheet.column(name) for name in (*TEXTS, "timestamp")}
    figures = {}
    for index, entry in enumerate(entries):
        lease = lease_of_row.get(index)
        if lease in closed and entry.actual_cost_usd is None:
            continue
        texts = {name: column[index].strip() for name, column in columns.items()} | {"lease": lease}
        amounts = {name: getattr(entry, name) for name in NUMBERS}
        figures[index] = cost_of_cells(entry.timestamp, **texts, **amounts)
    return figures
