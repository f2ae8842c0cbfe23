"""Brings the CSV up to date with the lease records."""

from datetime import UTC, datetime
from decimal import Decimal

from intake.writing import defuse
from ledger.books import Books
from ledger.leases import Lease
from ledger.money import MICRO
from ledger.schema import Entry, validate
from ledger.sheet import Sheet


def roll_up(books: Books, now: datetime | None = None) -> bool:
    """Rebuilds the rows of closed leases, and says whether the file changed.

    Every other row and column, the notes, and a bill that the user typed in are kept. A damaged file is not touched.
    """
    with books.lock():
        sheet = books.sheet()
        closed = [lease for lease in books.leases() if not lease.is_open]
        booked = find_rows(validate(sheet), closed)
        changed = not books.csv.exists()
        for lease in closed:
            index = booked[lease.name] if lease.name in booked else sheet.append()
            changed |= sheet.update(index, _cells(lease, sheet, now or datetime.now(UTC)))
        if changed:
            sheet.save()
        books.note_outside_costs(sheet)
        return changed


def find_rows(entries: list[Entry], leases: list[Lease]) -> dict[str, int]:
    """The row of each lease that has one. Time and target still find it after the `lease` column was cut off."""
    rows = {entry.lease: index for index, entry in enumerate(entries) if entry.lease}
    unnamed: dict[tuple[datetime, str], list[int]] = {}
    for index, entry in enumerate(entries):
        if not entry.lease:
            unnamed.setdefault((entry.timestamp, entry.target), []).append(index)
    for lease in leases:
        if lease.name not in rows and (same := unnamed.get((lease.created_at.replace(microsecond=0), lease.target))):
            rows[lease.name] = same.pop(0)
    return rows


def _cells(lease: Lease, sheet: Sheet, now: datetime) -> dict[str, str]:
    number = sheet.notation.format
    hours = Decimal(lease.seconds(now) / 3600 if lease.gpu else 0).quantize(MICRO)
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
