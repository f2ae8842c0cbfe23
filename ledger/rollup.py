"""Brings the files under `ledger/` up to date with the journal."""

import json
import logging
from datetime import UTC, datetime
from decimal import Decimal

from rungway.files import defuse
from rungway.ledger import costs
from rungway.ledger.books import NO_SHEET, SHEET_FACT, Books, RolledUp, marked_digest
from rungway.ledger.errors import LedgerError
from rungway.ledger.lease_files import read_leases, write_lagging
from rungway.ledger.leases import Lease
from rungway.ledger.money import MICRO, usd
from rungway.ledger.schema import validate
from rungway.ledger.sheet import Sheet, format_timestamp

ROLLED_FACT = "rolled"
"""Holds the CSV's digest after the latest rollup, and the journal's `seq` that the CSV then showed."""

log = logging.getLogger("rungway")


def roll_up(books: Books, now: datetime | None = None) -> bool:
    """Says whether the CSV changed."""
    books.share()
    with books.lock():
        changed = _roll_up(books, now or datetime.now(UTC))
    books.share()
    return changed


def current_sheet(books: Books) -> Sheet:
    """Gives the CSV with all that the journal knows, for a caller that holds the ledger's lock and adds to it."""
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

    seq = journal.head().seq
    digest = books.sheet_digest()
    sheet = books.sheet()
    rolled_digest, rolled_seq = json.loads(journal.fact(ROLLED_FACT) or '["", 0]')
    # The dates that we write are exact, so a file that had only exact dates keeps that mark.
    exact_dates = journal.fact(SHEET_FACT) == marked_digest(digest, exact_dates=True)
    if digest == rolled_digest and not journal.columns("key", after=rolled_seq, kind=costs.COST):
        # The file is as we left it, so only the leases that have changed since need a look.
        lease_rows = {name: index for index, name in enumerate(sheet.column("lease"))}
        matching = costs.Matching(lease_rows, cost_rows={}, behind=[])
        leases = [*read_leases(journal, after=rolled_seq), *read_leases(journal, live=True)]
    else:
        matching = costs.take_in(journal, sheet, validate(sheet) if sheet.rows else [])
        seq = journal.head().seq
        leases = read_leases(journal)
    for cost in matching.behind:
        _restore_row(sheet, cost, matching)
    _write_closed_leases(sheet, leases, matching.lease_rows, now)

    changed = bool(sheet.changed) or (create and digest == NO_SHEET)
    new_digest = sheet.save() if changed else digest
    books.rolled_up = RolledUp(digest, new_digest, sheet.changes())
    if matching.cost_rows:
        journal.set_facts({costs.ROWS_FACT: json.dumps(list(matching.cost_rows))})
    if new_digest != NO_SHEET:
        rolled = json.dumps([new_digest, seq])
        journal.set_facts({ROLLED_FACT: rolled, SHEET_FACT: marked_digest(new_digest, exact_dates)})
    return changed


def _restore_row(sheet: Sheet, cost: costs.Cost, matching: costs.Matching) -> None:
    """Writes the journal's figure into the cost's row or a new one, and notes that row in `matching`."""
    if cost.key in matching.cost_rows:
        index = matching.cost_rows[cost.key]
        if not cost.key.startswith(f"{costs.STORAGE}:"):  # A row of storage falls behind with every hour.
            log.warning(
                f"Note: the ledger's row for {cost.target} showed an older figure, and is set back to "
                f"{usd(cost.usd)}. If you meant that figure, enter it as a bill, or a cent off."
            )
    elif cost.lease and cost.lease in matching.lease_rows:
        index = matching.lease_rows[cost.lease]
    else:
        index = sheet.append()
    matching.cost_rows[cost.key] = index
    if cost.lease:
        matching.lease_rows[cost.lease] = index
    sheet.update(index, cost.as_cells(sheet))


def _write_closed_leases(sheet: Sheet, leases: list[Lease], lease_rows: dict[str, int], now: datetime) -> None:
    distinct = {lease.name: lease for lease in leases}
    closed = [lease for lease in distinct.values() if not lease.is_open]
    for lease in sorted(closed, key=lambda lease: lease.created_at):
        index = lease_rows[lease.name] if lease.name in lease_rows else sheet.append()
        sheet.update(index, _cells(lease, sheet, now))


def _cells(lease: Lease, sheet: Sheet, now: datetime) -> dict[str, str]:
    number = sheet.notation.format
    # A cloud's inventory may not name the GPU, and storage that it shows alone has no hourly price.
    had_gpus = lease.gpu or (lease.found and lease.hourly_usd)
    gpus = lease.gpu_count if had_gpus else 0
    hours = Decimal(gpus * lease.seconds(now) / 3600).quantize(MICRO)
    bill = {} if lease.billed_usd is None else {"actual_cost_usd": number(lease.billed_usd)}
    return {
        "timestamp": format_timestamp(lease.created_at),
        "target": lease.target,
        "est_cost_usd": number(lease.estimate(now)),
        **bill,
        "gpu_hours": number(hours),
        "api_calls": str(lease.calls.count if lease.calls else 0),
        "lease": lease.name,
        "run_id": lease.run_id,
        "provider": lease.provider,
        "gpu": defuse(lease.gpu or ""),
        "datacenter": defuse(lease.calls.host if lease.calls else lease.datacenter or ""),
        "hourly_usd": number(lease.hourly_usd),
        "outcome": lease.outcome or "",
    }
