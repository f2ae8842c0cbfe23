"""The CSV's own figures in the journal: costs from outside Rungway, and bills that people typed in.

A row has no id, so it is matched by its cells. Cells that were never seen before are a correction, and count. A row
that has vanished, or that shows an earlier version, is what git leaves behind, and brings no money back.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count

from rungway.ledger.journal import Journal, Record
from rungway.ledger.lease_files import LEASE, read_leases
from rungway.ledger.schema import Entry
from rungway.ledger.sheet import Sheet

COST = "cost"
STORAGE = "cache"
"""Begins the key of a cost that Rungway itself raises as the hours go by, and is the kind of the record of its rate."""
TEXTS = ("target", "notes", "lease", "run_id", "provider", "source")
AMOUNTS = ("est_cost_usd", "actual_cost_usd", "gpu_hours", "api_calls")


@dataclass
class Cost:
    when: str
    cells: dict[str, str]
    """Amounts are in Python's notation, and `timestamp` is as it was typed."""
    key: str = ""
    earlier: list[str] = field(default_factory=list)
    """The versions that it had before."""

    @property
    def usd(self) -> Decimal:
        return Decimal(self.cells.get("actual_cost_usd") or self.cells["est_cost_usd"])

    @property
    def minute(self) -> str:
        """A spreadsheet drops the seconds."""
        return self.when[:16]

    @property
    def version(self) -> str:
        get = self.cells.get
        if lease := get("lease"):
            return f"{lease} {get('actual_cost_usd') or get('est_cost_usd')} {get('notes')}"
        return " ".join([self.minute, *(get(name, "") for name in ("target", *AMOUNTS[:2], "notes"))])

    def record(self) -> Record:
        get, rank = self.cells.get, f"{len(self.earlier):09}{int(self.usd * 10**6):024}"
        billed = bool(get("actual_cost_usd"))
        summary = json.dumps([self.when, get("target"), get("provider", ""), str(self.usd), get("lease"), billed])
        return Record(COST, self.key, rank, json.dumps(asdict(self)), get("run_id", ""), False, summary)

    def changed_to(self, other: "Cost") -> "Cost":
        return replace(other, key=self.key, earlier=[*self.earlier, self.version])

    def as_cells(self, sheet: Sheet) -> dict[str, str]:
        amounts = {name: sheet.notation.format(Decimal(text)) for name in AMOUNTS[:3] if (text := self.cells.get(name))}
        timestamp = f"{datetime.fromisoformat(self.when):%Y-%m-%dT%H:%M:%SZ}"
        return {**dict.fromkeys(AMOUNTS[:2], ""), **self.cells, **amounts, "timestamp": timestamp}


def cost_of_cells(when: datetime, **cells: object) -> Cost:
    written = {name: f"{each.normalize():f}" if isinstance(each, Decimal) else each for name, each in cells.items()}
    return Cost(when.astimezone(UTC).isoformat(), {name: str(each) for name, each in written.items() if each})


def read_costs(journal: Journal, **only: object) -> list[Cost]:
    return [Cost(**json.loads(body)) for (body,) in journal.columns("body", after=0, kind=COST, **only)]


# What a row and its cost still have in common after one cell was corrected.
LIKENESSES: tuple[Callable[[Cost], Hashable], ...] = (
    lambda cost: (cost.minute, cost.cells.get("target")),
    lambda cost: (cost.cells.get("timestamp", cost.key), cost.cells.get("target")),
    lambda cost: (cost.minute, cost.usd),
    lambda cost: (cost.cells.get("target"), cost.usd, cost.cells.get("notes") or object()),
)


@dataclass
class Matching:
    lease_rows: dict[str, int]
    cost_rows: dict[str, int]
    """The row of each cost that has one, by its key."""
    behind: list[Cost]
    """The costs whose row is missing, or shows too little."""


def take_in(journal: Journal, sheet: Sheet, entries: list[Entry]) -> Matching:
    with journal.writing():
        closed = {name for name, rank in journal.columns("key", "rank", kind=LEASE) if rank[4] == "1"}
        lease_rows = _find_lease_rows(journal, entries, closed)
        rows = dict(_own_figures(sheet, entries, {index: name for name, index in lease_rows.items()}, closed))
        known = {cost.key: cost for cost in read_costs(journal)}
        unmatched, paired = dict(known), dict[str, int]()

        def pair(of_row: Callable[[Cost], Hashable], of_cost: Callable[[Cost], list[Hashable]]) -> list[str]:
            waiting, keys, taken = defaultdict(list), [], set(paired.values())
            for cost in reversed(unmatched.values()):
                for mark in of_cost(cost):
                    waiting[mark].append(cost.key)
            for index, row in (each for each in rows.items() if each[0] not in taken):
                while candidates := waiting.get(of_row(row)):
                    if unmatched.pop(key := candidates.pop(), None):
                        paired[key] = index
                        keys.append(key)
                        break
            return keys

        pair(lambda row: row.version, lambda cost: [cost.version])
        stale = pair(lambda row: row.version, lambda cost: list(cost.earlier))
        edited = pair(lambda row: f"lease:{row.cells.get('lease')}", lambda cost: [cost.key])
        was_here = set(json.loads(journal.fact("rows") or "[]"))
        for likeness in LIKENESSES if unmatched else ():
            edited += pair(likeness, lambda cost: [likeness(cost)] if cost.key in was_here else [])  # noqa: B023
        for key in [key for key in edited if rows[paired[key]].usd < known[key].usd]:  # money would come back
            was, now = known[key].cells, rows[paired[key]].cells
            if "actual_cost_usd" in was.keys() - now.keys():  # the row as it was before its bill
                stale.append(key)
                edited.remove(key)
            elif "lease" not in was and any(now.get(name) != was[name] for name in TEXTS if name in was):  # another row
                unmatched[key] = known[key]
                edited.remove(key)
                del paired[key]
        changed = [known[key].changed_to(rows[paired[key]]) for key in edited]
        for index in sorted(rows.keys() - paired.values()):
            changed.append(replace(rows[index], key=next(key for key in _keys(rows[index]) if key not in known)))
            known[changed[-1].key], paired[changed[-1].key] = changed[-1], index
        journal.merge(cost.record() for cost in changed)
        # An earlier version that is higher counts for as long as the file shows it.
        higher = {key: str(rows[paired[key]].usd) for key in stale if rows[paired[key]].usd > known[key].usd}
        journal.set_facts({"rows": json.dumps(list(paired)), "higher": json.dumps(higher)})
    lacking = [*unmatched.values(), *(known[key] for key in stale if key not in higher)]
    matters = (each for each in lacking if each.cells.get("lease") not in closed or "actual_cost_usd" in each.cells)
    return Matching(lease_rows, paired, sorted(matters, key=lambda cost: cost.when))


def _keys(cost: Cost) -> Iterator[str]:
    """The same in every checkout, so that a row which two members take in at once counts once."""
    if lease := cost.cells.get("lease"):
        yield f"lease:{lease}"
    yield from (hashlib.sha256(f"{cost.version} {number}".encode()).hexdigest()[:20] for number in count())


def _find_lease_rows(journal: Journal, entries: list[Entry], closed: set[str]) -> dict[str, int]:
    """Time and target still find a lease's row after the `lease` column was cut off."""
    rows, unnamed = {entry.lease: index for index, entry in enumerate(entries) if entry.lease}, defaultdict(list)
    for index, entry in enumerate(entries):
        if not entry.lease:
            unnamed[entry.timestamp, entry.target].append(index)
    leases = (each for name in (closed - rows.keys() if unnamed else ()) for each in read_leases(journal, key=name))
    for lease in sorted(leases, key=lambda lease: (lease.created_at, lease.name)):
        if same := unnamed.get((lease.created_at.replace(microsecond=0), lease.target)):
            rows[lease.name] = same.pop(0)
    return rows


def _own_figures(
    sheet: Sheet, entries: list[Entry], leases: dict[int, str], closed: set[str]
) -> Iterator[tuple[int, Cost]]:
    """Leaves out the rows that only repeat a lease's record, which outranks an edited estimate."""
    columns = {name: sheet.column(name) for name in (*TEXTS, "timestamp")}
    for index, entry in enumerate(entries):
        if leases.get(index) not in closed or entry.actual_cost_usd is not None:
            cells = {name: column[index].strip() for name, column in columns.items()} | {"lease": leases.get(index)}
            yield index, cost_of_cells(entry.timestamp, **cells, **{name: getattr(entry, name) for name in AMOUNTS})
