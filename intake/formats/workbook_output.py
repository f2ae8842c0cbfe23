"""Writes an Excel workbook, in which text stays text whatever it begins with."""

import re
from collections.abc import Iterable
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from typing import Any, cast

import openpyxl
from openpyxl.cell import WriteOnlyCell

from intake.errors import DataError
from intake.formats.sheet_survey import LAST_COLUMN, LAST_ROW
from intake.table import Shown, Table, as_text, plain
from intake.writing import defuse

LONGEST_CELL = 32_767
EXACT_BELOW = 10**15
"""Excel rounds a number to 15 digits, which would change a long id."""
NEEDS_ESCAPE = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
ELSEWHERE = "Write CSV, JSON Lines or Parquet instead."


class WorkbookWriter:
    def __init__(self) -> None:
        self._rows = 1

    def plan(self, part: Table) -> None:
        self._rows += len(part.rows)
        if self._rows > LAST_ROW or len(part.columns) > LAST_COLUMN:
            raise DataError(
                f"{part.source}: an Excel sheet holds only {LAST_ROW:,} rows and {LAST_COLUMN:,} columns. {ELSEWHERE}"
            )
        for index, row in enumerate(part.rows):
            if any(len(_escaped(as_text(cell))) > LONGEST_CELL for cell in row if not isinstance(cell, float)):
                raise DataError(
                    f"{part.where(index)}: an Excel cell holds only {LONGEST_CELL:,} characters. {ELSEWHERE}"
                )

    def write(self, columns: list[str], parts: Iterable[Table], path: Path) -> list[str]:
        workbook = openpyxl.Workbook(write_only=True)
        sheet = workbook.create_sheet("predictions")
        sheet.freeze_panes = "A2"
        try:
            sheet.append([_cell(sheet, name) for name in columns])
            for row in (row for part in parts for row in part.rows):
                sheet.append([_cell(sheet, value) for value in row])
        finally:
            sheet.close()  # left open after an error, it would complain when the program exits
        workbook.save(path)
        return []


def _escaped(text: str) -> str:
    return NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def _cell(sheet: Any, value: Any) -> Any:
    if isinstance(value, Shown):
        cell = WriteOnlyCell(sheet, cast(Any, value.value))
        cell.number_format = value.number_format
        return cell
    native = plain(value)
    if isinstance(native, int | float | Decimal) and abs(float(native)) < EXACT_BELOW:
        return native
    if isinstance(native, date | time) and getattr(native, "tzinfo", None) is None:
        return native
    if not (text := as_text(value)):
        return None
    cell = WriteOnlyCell(sheet, _escaped(text))
    cell.data_type = "s"  # openpyxl would make a formula of =A1, and an error of #N/A
    if defuse(text) != text:
        cell.quotePrefix = True  # so that it stays text when someone edits it
    return cell
