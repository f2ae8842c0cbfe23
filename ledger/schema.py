"""The pandera schema of the ledger. No row counts towards a total until the whole file has passed it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, fields
from datetime import datetime
from decimal import Decimal
from functools import cache, partial
from typing import Any

from rungway.data.errors import Problems
from rungway.ledger.errors import LedgerError
from rungway.ledger.sheet import NUMBERS, Sheet

# pandera imports its own modules as it first validates, and two threads that do so at once can deadlock.
PANDERA_LOCK = threading.Lock()


@cache
def schema() -> Any:
    import pandera.pandas as pa  # With pandas it takes a second, which `status` and `logs` should not wait for.

    not_negative = pa.Check(lambda value: value >= 0, element_wise=True, error="is negative")
    whole = pa.Check(lambda value: value == int(value), element_wise=True, error="is not a whole number")
    return pa.DataFrameSchema(
        {
            "timestamp": pa.Column(object),
            "target": pa.Column(object),
            "est_cost_usd": pa.Column(object, not_negative, nullable=True),
            "actual_cost_usd": pa.Column(object, not_negative, nullable=True),
            "gpu_hours": pa.Column(object, not_negative, nullable=True),
            "api_calls": pa.Column(object, [not_negative, whole], nullable=True),
            "notes": pa.Column(object, nullable=True),
            "lease": pa.Column(
                object,
                pa.Check(lambda names: ~names.duplicated(keep=False), error="is booked more than once"),
                nullable=True,
            ),
            "run_id": pa.Column(object, nullable=True),
            # A row counts at its bill, or else at its estimate. It must have one, since unknown is not zero.
            "cost_usd": pa.Column(object),
        },
        name="cost ledger",
    )


@dataclass(frozen=True)
class Entry:
    """One row of the CSV, parsed and checked."""

    timestamp: datetime
    target: str
    est_cost_usd: Decimal | None
    actual_cost_usd: Decimal | None
    gpu_hours: Decimal | None
    api_calls: Decimal | None
    notes: str | None
    lease: str | None
    run_id: str | None
    cost_usd: Decimal


def validate(sheet: Sheet, *, exact_dates: bool = False) -> list[Entry]:
    """Gives the parsed rows, or raises a LedgerError that names each bad cell."""
    values, causes = _parse(sheet, exact_dates)
    pairs = zip(values["actual_cost_usd"], values["est_cost_usd"], strict=True)
    values["cost_usd"] = [estimate if actual is None else actual for actual, estimate in pairs]

    cells_of = cache(sheet.column)
    # A cell that could not be parsed also fails here as empty, and keeps its first cause.
    for index, name, check in _failures(values):
        if name == "cost_usd":
            if (index, "actual_cost_usd") not in causes:
                cause = "is empty, and so is actual_cost_usd; write 0 if it was free"
                causes.setdefault((index, "est_cost_usd"), cause)
        elif check == "not_nullable":
            causes.setdefault((index, name), "is empty")
        else:
            causes.setdefault((index, name), f"{cells_of(name)[index]!r} {check}")
    if causes:
        problems = [
            f"{sheet.path}, line {sheet.lines[index]}, column {name}: {cause}."
            for (index, name), cause in sorted(causes.items())
        ]
        raise LedgerError(str(Problems(problems)))
    columns = [values[field.name] for field in fields(Entry)]
    return [Entry(*row) for row in zip(*columns, strict=True)]


def _parse(sheet: Sheet, exact_dates: bool) -> tuple[dict[str, list[Any]], dict[tuple[int, str], str]]:
    """Gives each column's values, with None for an empty or bad cell, and why each bad one is, by row and column."""
    parsers: dict[str, Callable[[str], Any]] = {
        **dict.fromkeys(("target", "notes", "lease", "run_id"), str.strip),
        **dict.fromkeys(NUMBERS, sheet.notation.number),
        "timestamp": partial(sheet.notation.time, exact=exact_dates),
    }
    values: dict[str, list[Any]] = {name: [None] * len(sheet.rows) for name in parsers}
    causes: dict[tuple[int, str], str] = {}
    for name, parse in parsers.items():
        parse_once = cache(parse)  # Most columns repeat a few values.
        for index, cell in enumerate(sheet.column(name)):
            try:
                values[name][index] = parse_once(cell) if cell.strip() else None
            except ValueError as error:
                causes[index, name] = f"{cell!r} {error}"
    return values, causes


def _failures(values: dict[str, list[Any]]) -> list[tuple[int, str, str]]:
    """Gives the row, the column and the check of each cell that fails."""
    with PANDERA_LOCK:
        import pandas as pd
        from pandera.errors import SchemaErrors

        try:
            schema().validate(pd.DataFrame(values, dtype=object), lazy=True)
        except SchemaErrors as errors:
            return list(errors.failure_cases[["index", "column", "check"]].itertuples(index=False))
    return []
