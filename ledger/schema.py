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
PANDERA = threading.Lock()


@cache
def schema() -> Any:
    import pandera.pandas as pa  # with pandas it takes a second, which `status` and `logs` should not wait for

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
            # What the row counts at: the bill, else the estimate. Unknown is not zero.
            "cost_usd": pa.Column(object),
        },
        name="cost ledger",
    )


@dataclass(frozen=True)
class Entry:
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
    """The typed rows, or a LedgerError that names each bad cell."""
    parsers: dict[str, Callable[[str], Any]] = {
        **dict.fromkeys(("target", "notes", "lease", "run_id"), str.strip),
        **dict.fromkeys(NUMBERS, sheet.notation.number),
        "timestamp": partial(sheet.notation.time, exact=exact_dates),
    }
    cells = {name: sheet.column(name) for name in parsers}
    values: dict[str, list[Any]] = {name: [None] * len(sheet.rows) for name in parsers}
    causes: dict[tuple[int, str], str] = {}
    for name, parse in parsers.items():
        parse_once = cache(parse)  # most columns repeat a few values
        for index, cell in enumerate(cells[name]):
            try:
                values[name][index] = parse_once(cell) if cell.strip() else None
            except ValueError as error:
                causes[index, name] = f"{cell!r} {error}"
    pairs = zip(values["actual_cost_usd"], values["est_cost_usd"], strict=True)
    values["cost_usd"] = [estimate if actual is None else actual for actual, estimate in pairs]

    for index, name, check in _failures(values):
        if name != "cost_usd":
            cause = "is empty" if check == "not_nullable" else f"{cells[name][index]!r} {check}"
            causes.setdefault((index, name), cause)
        elif (index, "actual_cost_usd") not in causes:
            causes.setdefault((index, "est_cost_usd"), "is empty, and so is actual_cost_usd; write 0 if it was free")
    if causes:
        problems = [
            f"{sheet.path}, line {sheet.lines[index]}, column {name}: {cause}."
            for (index, name), cause in sorted(causes.items())
        ]
        raise LedgerError(str(Problems(problems)))
    return list(map(Entry, *(values[field.name] for field in fields(Entry))))


def _failures(values: dict[str, list[Any]]) -> list[tuple[int, str, str]]:
    """The row, the column and the check of each cell that fails."""
    with PANDERA:
        import pandas as pd
        from pandera.errors import SchemaErrors

        try:
            schema().validate(pd.DataFrame(values, dtype=object), lazy=True)
        except SchemaErrors as errors:
            return list(errors.failure_cases[["index", "column", "check"]].itertuples(index=False))
    return []
