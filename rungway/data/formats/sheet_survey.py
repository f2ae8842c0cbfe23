"""What openpyxl's read-only mode leaves out of a sheet: its true size, merged cells and formulas with no result."""

from collections import defaultdict
from typing import IO
from xml.parsers import expat

from openpyxl.utils.cell import column_index_from_string, coordinate_to_tuple

from rungway.data.limits import MAX_NESTING

LAST_ROW = 1_048_576
LAST_COLUMN = 16_384
# The XML nests as worksheet, sheetData, row, c, and then a value (v), an inline string (is) or a formula (f).
ROW_DEPTH = 3
CELL_CONTENT_DEPTH = 5


class SheetSurvey:
    """Rows and columns count from 1. Raises ValueError for a sheet that no spreadsheet could have saved."""

    def __init__(self, xml: IO[bytes]) -> None:
        self.last_filled: dict[int, int] = {}
        """By column, the last row that holds something. Formatting alone can reach a million rows further."""
        self.merged: dict[int, dict[int, int]] = defaultdict(dict)
        """The last row of each merged range, by its first row and first column."""
        self.uncalculated: dict[int, set[int]] = defaultdict(set)
        """The columns of the formulas with no result, by row."""
        self._depth = 0
        self._row = 0
        self._column = 0
        self._cells_in_row = 0
        self._kind: str | None = None
        self._awaiting_result = False
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        self._parser.ParseFile(xml)
        self.last_row = max(self.last_filled.values(), default=0)
        self.last_column = max(self.last_filled, default=0)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        name = tag.rpartition(":")[2]
        if name == "c":
            letters = attributes.get("r", "").rstrip("0123456789")
            self._column = column_index_from_string(letters) if letters else self._column + 1
            self._kind = attributes.get("t")
            self._cells_in_row += 1
        elif name == "row" and self._depth == ROW_DEPTH:
            row = int(float(attributes.get("r", self._row + 1)))
            if row <= self._row:
                raise ValueError(f"row {row} is out of order")  # openpyxl would skip it.
            self._row = row
            self._column = 0
            self._cells_in_row = 0
        elif name in ("v", "is", "f") and self._depth == CELL_CONTENT_DEPTH and self._column:
            self.last_filled[self._column] = self._row
            if name == "f":
                self._awaiting_result = self._kind != "str"  # The result may be the empty text.
            elif self._awaiting_result:
                self._parser.CharacterDataHandler = self._stop_awaiting
        elif name == "mergeCell":
            first, _, last = attributes["ref"].partition(":")
            row, column = coordinate_to_tuple(first)
            self.merged[row][column] = coordinate_to_tuple(last or first)[0]
        if self._depth > MAX_NESTING or self._row > LAST_ROW or self._cells_in_row > LAST_COLUMN:
            raise ValueError("a sheet has more rows, columns or nesting than Excel allows")

    def _stop_awaiting(self, _result: str = "") -> None:
        self._awaiting_result = False
        self._parser.CharacterDataHandler = None

    def _end(self, tag: str) -> None:
        self._depth -= 1
        if self._depth == 1:
            self._column = 0  # What follows the cells has elements of the same names.
        if self._awaiting_result and tag.rpartition(":")[2] == "c":
            self.uncalculated[self._row].add(self._column)
            self._stop_awaiting()
