"""Keeps `ledger/leases/` and the journal in step: the journal learns from the files, and writes those that lag."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rungway.files import write_text
from rungway.ledger.errors import LedgerError
from rungway.ledger.formats import NewerFormatError
from rungway.ledger.journal import Journal, Record
from rungway.ledger.leases import Lease, load_lease, parse_lease

LEASE = "lease"
SEEN = "file:"
"""A fact for each file: its size and times when it was last read, and the rank of what it held."""


def record_of(lease: Lease) -> Record:
    """The summary of a settled lease is what `ledger.balance` adds up."""
    summary = ""
    if lease.is_settled and lease.gone_at:
        cost, cap = lease.cost(lease.gone_at), lease.hard_cap_usd if lease.hourly_usd else ""
        facts = lease.gone_at.isoformat(), lease.target, lease.provider, cost, lease.billed_usd is not None or "", cap
        summary = "\t".join(map(str, facts))
    return Record(LEASE, lease.name, lease.rank, lease.model_dump_json(), lease.run_id, not lease.is_settled, summary)


def read_leases(journal: Journal, after: int = 0, **only: object) -> list[Lease]:
    """Oldest first."""
    rows = journal.columns("key", "body", after=after, kind=LEASE, **only)
    try:
        leases = [parse_lease(body, f"The journal's record of {name}") for name, body in rows]
    except NewerFormatError as error:
        raise LedgerError(str(error)) from None
    return sorted(leases, key=lambda lease: (lease.created_at, lease.name))


def write_file(folder: Path, lease: Lease) -> None:
    write_text(folder / f"{lease.name}.json", json.dumps(lease.model_dump(mode="json"), indent=2) + "\n")


def take_in(journal: Journal, folder: Path, names: Iterable[str] | None = None) -> dict[str, str]:
    """Reads the files that have changed, of those named or of all. Gives the error of each that nothing makes good."""
    stamps = _stamps(folder, names)
    seen = journal.facts(SEEN) if names is None else {SEEN + name: journal.fact(SEEN + name) or "" for name in stamps}
    records, read, damaged = [], {}, {}
    for name in (name for name, stamp in stamps.items() if not seen.get(SEEN + name, "").startswith(stamp)):
        try:
            records.append(record_of(lease := load_lease(folder / f"{name}.json")))
            read[SEEN + name] = stamps[name] + lease.rank
        except (LedgerError, NewerFormatError) as error:
            if isinstance(error, NewerFormatError) or not journal.columns("key", kind=LEASE, key=name):
                damaged[name] = str(error)
    if records:
        with journal.writing():
            journal.merge(records, ties_too=True)
            journal.set_facts(read)
    return damaged


def write_lagging(journal: Journal, folder: Path, owner: str) -> None:
    """Takes in every changed file, and puts back those that are missing, damaged or behind.

    Another's lease is written once it has closed.
    """
    stamps, seen = _stamps(folder, None), journal.facts(SEEN)
    ranks = journal.columns("key", "rank", kind=LEASE)
    differing = [name for name, rank in ranks if seen.get(SEEN + name) != stamps.get(name, "missing") + rank]
    if damaged := take_in(journal, folder, differing):
        raise LedgerError("\n".join(damaged.values()))
    for name in differing:
        with journal.writing():  # so that a controller's newer record cannot come between
            [lease] = read_leases(journal, key=name)
            is_current = journal.fact(SEEN + name) == _stamps(folder, [name]).get(name, "missing") + lease.rank
            if not is_current and (lease.owner == owner or not lease.is_open):
                write_file(folder, lease)


def names_in(folder: Path) -> set[str]:
    listed = os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208
    return {name.removesuffix(".json") for name in listed if name.endswith(".json") and name[0] != "."}


def _stamps(folder: Path, names: Iterable[str] | None) -> dict[str, str]:
    stamps, within = {}, f"{folder}/"
    for name in names_in(folder) if names is None else names:
        with suppress(FileNotFoundError):
            facts = os.stat(f"{within}{name}.json")  # noqa: PTH116
            stamps[name] = f"{facts.st_size} {facts.st_ctime_ns} {facts.st_ino} "
    return stamps
