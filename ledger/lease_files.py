"""Keeps `ledger/leases/` and the journal in step: the journal learns from the files, and writes those that lag."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple, Self

from rungway.files import write_text
from rungway.ledger.errors import LedgerError
from rungway.ledger.formats import NewerFormatError
from rungway.ledger.journal import Journal, Record
from rungway.ledger.leases import Lease, load_lease, parse_lease

LEASE = "lease"
SEEN = "file:"
"""Begins the name of a fact for each file, which holds its stamp when it was last read and then the rank in it."""
NO_FILE = "missing"
"""Stands for the stamp of a file that does not exist."""


class LeaseSummary(NamedTuple):
    """What a total needs of a settled lease. The journal stores it with tabs between the fields."""

    gone_at: datetime
    target: str
    provider: str
    usd: Decimal
    is_billed: bool
    hard_cap_usd: Decimal | None
    """It is None for a lease that was free."""

    def encode(self) -> str:
        billed = "True" if self.is_billed else ""
        cap = "" if self.hard_cap_usd is None else str(self.hard_cap_usd)
        return "\t".join([self.gone_at.isoformat(), self.target, self.provider, str(self.usd), billed, cap])

    @classmethod
    def decode(cls, text: str) -> Self:
        gone_at, target, provider, usd, billed, cap = text.split("\t")
        hard_cap_usd = Decimal(cap) if cap else None
        return cls(datetime.fromisoformat(gone_at), target, provider, Decimal(usd), bool(billed), hard_cap_usd)


def record_of(lease: Lease) -> Record:
    summary = ""
    if lease.is_settled and lease.gone_at:
        summary = LeaseSummary(
            gone_at=lease.gone_at,
            target=lease.target,
            provider=lease.provider,
            usd=lease.cost(lease.gone_at),
            is_billed=lease.billed_usd is not None,
            hard_cap_usd=lease.hard_cap_usd if lease.is_paid else None,
        ).encode()
    body = lease.model_dump_json()
    return Record(LEASE, lease.name, lease.rank, body, lease.run_id, live=not lease.is_settled, summary=summary)


def read_leases(journal: Journal, after: int = 0, **only: object) -> list[Lease]:
    """Gives the oldest first. The arguments are those of `Journal.records`."""
    rows = journal.columns("key", "body", after=after, kind=LEASE, **only)
    try:
        leases = [parse_lease(body, f"The journal's record of {name}") for name, body in rows]
    except NewerFormatError as error:
        raise LedgerError(str(error)) from None
    return sorted(leases, key=lambda lease: (lease.created_at, lease.name))


def write_file(folder: Path, lease: Lease) -> None:
    write_text(folder / f"{lease.name}.json", json.dumps(lease.model_dump(mode="json"), indent=2) + "\n")


def take_in(journal: Journal, folder: Path, names: Iterable[str] | None = None) -> dict[str, str]:
    """Reads the files that have changed, of those named or of all.

    Gives the error of each that is damaged and that the journal cannot repair, by its lease's name.
    """
    stamps = _stamps(folder, names)
    # One query for all the facts is the faster for the whole folder, and the slower for a few files.
    seen = journal.facts(SEEN) if names is None else _seen_facts(journal, stamps)

    records = []
    newly_seen = {}
    damaged = {}
    for name, stamp in stamps.items():
        if seen.get(SEEN + name, "").startswith(stamp):
            continue
        try:
            lease = load_lease(folder / f"{name}.json")
        except NewerFormatError as error:
            damaged[name] = str(error)
        except LedgerError as error:
            if not journal.columns("key", kind=LEASE, key=name):
                damaged[name] = str(error)
        else:
            records.append(record_of(lease))
            newly_seen[SEEN + name] = stamp + lease.rank
    if records:
        with journal.writing():
            journal.merge(records, ties_too=True)
            journal.set_facts(newly_seen)
    return damaged


def write_lagging(journal: Journal, folder: Path, owner: str) -> None:
    """Takes in every changed file, and puts back those that are missing, damaged or behind.

    The lease of another owner is written only once it has closed.
    """
    stamps = _stamps(folder, None)
    seen = journal.facts(SEEN)
    ranks = journal.columns("key", "rank", kind=LEASE)
    differing = [name for name, rank in ranks if seen.get(SEEN + name) != stamps.get(name, NO_FILE) + rank]
    if damaged := take_in(journal, folder, differing):
        raise LedgerError("\n".join(damaged.values()))
    for name in differing:
        with journal.writing():  # A controller's newer record must not come between the read and the write.
            [lease] = read_leases(journal, key=name)
            is_current = journal.fact(SEEN + name) == _stamps(folder, [name]).get(name, NO_FILE) + lease.rank
            if not is_current and (lease.owner == owner or not lease.is_open):
                write_file(folder, lease)


def _seen_facts(journal: Journal, names: Iterable[str]) -> dict[str, str]:
    return {SEEN + name: journal.fact(SEEN + name) or "" for name in names}


# The two functions below avoid pathlib, which is slow for a folder of thousands of leases.
def names_in(folder: Path) -> set[str]:
    listed = os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208
    return {name.removesuffix(".json") for name in listed if name.endswith(".json") and not name.startswith(".")}


def _stamps(folder: Path, names: Iterable[str] | None) -> dict[str, str]:
    """A stamp changes whenever its file does. Files that do not exist are left out."""
    if names is None:
        names = names_in(folder)
    stamps = {}
    for name in names:
        with suppress(FileNotFoundError):
            status = os.stat(f"{folder}/{name}.json")  # noqa: PTH116
            stamps[name] = f"{status.st_size} {status.st_ctime_ns} {status.st_ino} "
    return stamps
