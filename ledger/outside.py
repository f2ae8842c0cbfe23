"""Books costs that no lease of ours accounts for."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

from intake.writing import defuse
from ledger.books import Books
from ledger.schema import validate
from ledger.sheet import Sheet


@dataclass(frozen=True)
class OutsideCost:
    when: datetime
    target: str
    usd: Decimal
    billed: bool = False
    gpu_hours: Decimal | None = None
    api_calls: int = 0
    notes: str = ""
    source: str | None = None
    """Where an imported cost came from, so that it is never booked twice."""


def book(books: Books, costs: Sequence[OutsideCost]) -> None:
    with books.lock():
        sheet = books.sheet()
        validate(sheet)
        append_and_save(books, sheet, costs)


def append_and_save(books: Books, sheet: Sheet, costs: Sequence[OutsideCost]) -> None:
    """The caller holds the ledger's lock."""
    number = sheet.notation.format
    for cost in costs:
        cells = {
            "timestamp": f"{cost.when.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}",
            "target": defuse(cost.target),
            "actual_cost_usd" if cost.billed else "est_cost_usd": number(cost.usd),
            "gpu_hours": "" if cost.gpu_hours is None else number(cost.gpu_hours),
            "api_calls": str(cost.api_calls),
            "notes": defuse(cost.notes),
        }
        sheet.update(sheet.append(), cells | ({"source": defuse(cost.source)} if cost.source else {}))
    validate(sheet)  # never write what the next read would refuse
    sheet.save()
    books.note_outside_costs(sheet)
