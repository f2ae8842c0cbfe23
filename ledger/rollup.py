"""Brings the files under `ledger/` up to date with the journal."""

import json
import logging
from datetime import UTC, datetime
from decimal import Decimal

from rungway.files import defuse
from rungway.ledger import costs
from rungway.ledger.books import EXACT, Books
from rungway.ledger.errors import LedgerError
from rungway.ledger.lease_files import read_leases, write_lagging
from rungway.ledger.leases import Lease
from rungway.ledger.money import MICRO, usd
from rungway.ledger.schema import validate
from rungway.ledger.sheet import Sheet

log = logging.getLogger("rungway")


def roll_up(books: Books, now: datetime | None = None) -> bool:
    """Says whether the CSV changed."""
    books.share()
    with books.lock():
        changed = _roll_up(books, now or datetime.now(UTC))
    books.share()
    return changed


def current_sheet(books: Books) -> Sheet:
    """The CSV with all that the journal knows, for whoever holds the ledger's lock and adds to it."""
    _roll_up(books, datetime.now(UTC), create=False)
    return books.sheet()


def _roll_up(books: Books, now: datetime, create: bool = True) -> bool:
    """Rebuilds the rows of closed leases, and puts back those that have gone missing.

    Every other row and column, the notes, and a bill that the user typed in are kept. A damaged file is not touched.
    """
    journal = books.journal
    if damaged := books.scan():
        raise LedgerError("\n".join(damaged.values()))
    try:
        write_lagging(journal, books.lease_folder, books.home.id)
    except OSError as error:
        raise LedgerError(f"{books.lease_folder}: cannot be written ({error.strerror}).") from None
    seq, digest, sheet = journal.head().seq, books.sheet_digest(), books.sheet()
    rolled_digest, rolled_seq = json.loads(journal.fact("rolled") or '["", 0]')
    strictness = EXACT if journal.fact("sheet") == digest + EXACT else ""  # the dates that we write are exact
    if digest == rolled_digest and not journal.columns("key", after=rolled_seq, kind=costs.COST):
        # The file is as we left it, so only what has changed since needs a look.
        found = costs.Matching({name: index for index, name in enumerate(sheet.column("lease"))}, {}, [])
        leases = {lease.name: lease for lease in (*read_leases(journal, rolled_seq), *read_leases(journal, live=True))}
    else:
        found = costs.take_in(journal, sheet, validate(sheet) if sheet.rows else [])
        seq, leases = journal.head().seq, {lease.name: lease for lease in read_leases(journal)}
    for cost in found.behind:
        lease = cost.cells.get("lease")
        index = found.cost_rows.get(cost.key, found.lease_rows.get(lease) if lease else None)
        if cost.key in found.cost_rows and not cost.key.startswith(f"{costs.STORAGE}:"):
            log.warning(
                f"Note: the ledger's row for {cost.cells.get('target')} showed an older figure, and is set back to "
                f"{usd(cost.usd)}. If you meant that figure, enter it as a bill, or a cent off."
            )
        index = found.cost_rows[cost.key] = sheet.append() if index is None else index
        found.lease_rows |= {lease: index} if lease else {}
        sheet.update(index, cost.as_cells(sheet))
    for each in sorted((each for each in leases.values() if not each.is_open), key=lambda each: each.created_at):
        index = found.lease_rows[each.name] if each.name in found.lease_rows else sheet.append()
        sheet.update(index, _cells(each, sheet, now))
    changed = bool(sheet.changed) or (create and digest == "missing")
    before, digest = digest, sheet.save() if changed else digest
    books.rolled_up = before, digest, sheet.changes()
    if found.cost_rows:
        journal.set_facts({"rows": json.dumps(list(found.cost_rows))})
    if digest != "missing":
        journal.set_facts({"rolled": json.dumps([digest, seq]), "sheet": digest + strictness})
    return changed


def _cells(lease: Lease, sheet: Sheet, now: datetime) -> dict[str, str]:
    number = sheet.notation.format
    # A cloud's inventory may not name the GPU, and storage that it shows alone has no hourly price.
    gpus = lease.gpu_count if lease.gpu or (lease.found and lease.hourly_usd) else 0
    hours = Decimal(gpus * lease.seconds(now) / 3600).quantize(MICRO)
    bill = {} if lease.billed_usd is None else {"actual_cost_usd": number(lease.billed_usd)}
    return {
        "timestamp": f"{lease.created_at.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}",
        "target": lease.target,
        "est_cost_usd": number(lease.estimate(now)),
        **bill,
        "gpu_hours": number(hours),
        "api_calls": "0",
        "lease": lease.name,
        "run_id": lease.run_id,
        "provider": lease.provider,
        "gpu": defuse(lease.gpu or ""),
        "datacenter": defuse(lease.datacenter or ""),
        "hourly_usd": number(lease.hourly_usd),
        "outcome": lease.outcome or "",
    }
