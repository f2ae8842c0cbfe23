"""A sheet as a workbook that is pleasant to fill in."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell import Cell, WriteOnlyCell
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation

from rungway.data.formats.workbook import LONGEST_CELL, WorkbookWriter, cell_for
from rungway.data.sheets import layout
from rungway.data.sheets.classes import DESCRIPTION, Classes
from rungway.data.table import Table, as_text

NARROWEST, WIDEST = 10, 70
"""Widths are in characters."""
LINE_HEIGHT, TALLEST_ROW = 15, 409
"""Heights are in points, and the second is Excel's limit."""
LONGEST_SHOWN = LONGEST_CELL // 2
"""A cell has room for this many characters even if many need escaping. The row's key stands for the whole text."""
WRAPPED = Alignment(wrap_text=True, vertical="top")
BOLD = Font(name="Calibri", size=11, bold=True)
TO_FILL_IN = PatternFill("solid", fgColor="FFF9E5")
AS_TEXT = "@"
"""With this format, Excel keeps a label such as 007 or 1-2 as it is typed."""


@dataclass(frozen=True)
class FormWriter:
    classes: list[str]
    listed: Classes
    """These are the user's own list, which the workbook keeps for the next round."""
    multi_label: bool

    def plan(self, part: Table) -> None:
        part.rows[:] = [list(map(_shortened, row)) for row in part.rows]
        WorkbookWriter().plan(part)

    def write(self, columns: list[str], parts: Iterable[Table], path: Path) -> list[str]:
        rows = [row for part in parts for row in part.rows]
        workbook = openpyxl.Workbook(write_only=True)
        tab = workbook.create_sheet("labels")
        label_column = columns.index(layout.LABEL)
        tab.freeze_panes = "A2"
        tab.auto_filter.ref = f"A1:{get_column_letter(len(columns))}{len(rows) + 1}"
        widths = []
        for column, name in enumerate(columns):
            cells = self.classes if column == label_column else [row[column] for row in rows]
            widths.append(_width_for(name, cells))
            tab.column_dimensions[get_column_letter(column + 1)].width = widths[-1]

        header = [_wrapped(tab, name) for name in columns]
        for cell in header:
            cell.font = BOLD
        tab.append(header)
        for number, row in enumerate(rows, start=2):
            tab.row_dimensions[number].height = _height_for(row, widths)
            wrapped = [_wrapped(tab, value) for value in row]
            wrapped[label_column].number_format = AS_TEXT
            wrapped[label_column].fill = TO_FILL_IN
            tab.append(wrapped)
        if self.classes:
            letter = get_column_letter(label_column + 1)
            tab.data_validations.append(self._drop_down(workbook, f"{letter}2:{letter}{max(len(rows), 1) + 1}"))
        workbook.save(path)
        return []

    def _drop_down(self, workbook: Any, cells: str) -> DataValidation:
        """A list within the rule could hold only 255 characters, and no comma. Other names may still be typed."""
        tab = workbook.create_sheet(layout.CLASSES_TAB)
        tab.sheet_state = "hidden"
        tab.append(["choice", layout.LABEL, DESCRIPTION])
        for name in self.classes:
            row = [name, name, self.listed[name]] if name in self.listed else [name]
            tab.append([cell_for(tab, _shortened(text)) for text in row])
        several = f"Put ; between several labels, and write {layout.NO_LABEL} if none applies."
        return DataValidation(
            type="list",
            formula1=f"{layout.CLASSES_TAB}!$A$2:$A${len(self.classes) + 1}",
            sqref=cells,
            allow_blank=True,
            showErrorMessage=not self.multi_label,
            errorStyle="warning",
            error="That is none of the classes so far. Keep it as a new one?",
            showInputMessage=self.multi_label,
            prompt=several if self.multi_label else None,
        )


def _shortened(value: object) -> object:
    text = as_text(value)
    return f"{text[:LONGEST_SHOWN]}…" if len(text) > LONGEST_SHOWN else value


def _width_for(name: str, cells: list[Any]) -> int:
    longest = max([len(name) + 2, *(len(as_text(cell)) for cell in cells)])  # the header has the filter's button
    return min(max(longest + 2, 2 * NARROWEST if name == layout.LABEL else NARROWEST), WIDEST)


def _height_for(row: list[object], widths: list[int]) -> int:
    """Not every spreadsheet fits a row to its wrapped text by itself."""
    lines = (
        sum(math.ceil(max(len(line), 1) / (width - 2)) for line in as_text(cell).split("\n"))
        for cell, width in zip(row, widths, strict=True)
    )
    return min(LINE_HEIGHT * max(lines) + 3, TALLEST_ROW)


def _wrapped(tab: Any, value: object) -> Any:
    cell = cell_for(tab, value)
    if not isinstance(cell, Cell):
        cell = WriteOnlyCell(tab, cell)
    cell.alignment = WRAPPED
    return cell
