"""The ledger CSV as cells, read and written in the style that its owner keeps it in."""

import csv
import hashlib
import io
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import cast

from rungway.data.decoding import WINDOWS_WESTERN, hold_text
from rungway.data.errors import DataError
from rungway.data.formats.delimited import Layout, open_delimited
from rungway.data.table import ReadOptions, column_key
from rungway.files import write_text
from rungway.ledger.cells import Notation
from rungway.ledger.errors import LedgerError

REQUIRED = ("timestamp", "target", "est_cost_usd", "actual_cost_usd", "gpu_hours", "api_calls", "notes")
OURS = ("lease", "run_id", "provider", "gpu", "datacenter", "hourly_usd", "outcome")
NUMBERS = ("est_cost_usd", "actual_cost_usd", "gpu_hours", "api_calls")
NUMBER_CELLS = slice(REQUIRED.index(NUMBERS[0]), REQUIRED.index(NUMBERS[-1]) + 1)


@dataclass
class Sheet:
    path: Path
    header: list[str] = field(default_factory=lambda: [*REQUIRED, *OURS])
    rows: list[list[str]] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    """The line of the file on which each row begins."""
    layout: Layout = field(default_factory=Layout)
    encoding: str = "utf-8"
    notation: Notation = field(default_factory=Notation)

    def __post_init__(self) -> None:
        self._positions = {column_key(name): index for index, name in enumerate(self.header)}
        self.changed: set[int] = set()

    def column(self, name: str) -> list[str]:
        """Gives empty cells if the file lacks the column."""
        index = self._positions.get(name)
        return ["" if index is None else row[index] for row in self.rows]

    def append(self) -> int:
        """Adds an empty row, and gives its index."""
        header_line = len(self.layout.preamble) + 1
        last_line = self.lines[-1] if self.lines else header_line
        self.rows.append([""] * len(self.header))
        self.lines.append(last_line + 1)
        return len(self.rows) - 1

    def update(self, index: int, cells: dict[str, str]) -> None:
        """Sets cells of one row, adding columns as needed."""
        before = list(self.rows[index])
        for name, value in cells.items():
            if name not in self._positions:
                self._positions[name] = len(self.header)
                self.header.append(name)
                for row in self.rows:
                    row.append("")
            self.rows[index][self._positions[name]] = value
        if self.rows[index] != before:
            self.changed.add(index)

    def changes(self) -> "Sheet":
        """Gives a sheet of only the rows that `update` has changed."""
        indices = sorted(self.changed)
        rows = [self.rows[index] for index in indices]
        lines = [self.lines[index] for index in indices]
        return replace(self, rows=rows, lines=lines)

    def save(self) -> str:
        """Gives the SHA-256 of what it wrote."""
        lines = list(self.layout.preamble)
        for cells in (self.header, *self.rows):
            # With both line-end characters in its terminator, the writer quotes a cell that holds either.
            line = io.StringIO()
            csv.writer(line, delimiter=self.layout.delimiter, lineterminator="\r\n").writerow(cells)
            lines.append(line.getvalue().removesuffix("\r\n"))
        # Windows-1252 cannot hold every note, and Excel reads UTF-8 when it is marked.
        encoding = "utf-8-sig" if self.encoding == WINDOWS_WESTERN else self.encoding
        text = self.layout.newline.join([*lines, ""])
        try:
            write_text(self.path, text, encoding)
        except OSError as error:
            raise LedgerError(f"{self.path}: cannot be written ({error.strerror}); it is unchanged.") from None
        return hashlib.sha256(text.encode(encoding)).hexdigest()


def format_timestamp(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def read_sheet(path: Path) -> Sheet:
    try:
        file = hold_text(path)
        stream, layout = open_delimited(file, ReadOptions(REQUIRED), strict=True)
        table = stream.whole()
    except DataError as error:
        raise LedgerError(str(error)) from None
    if missing := [name for name in REQUIRED if not table.matching([name])]:
        raise LedgerError(f"{path}: the header lacks {', '.join(missing)}. A ledger begins {','.join(REQUIRED)}.")
    if doubled := [name for name in (*REQUIRED, *OURS) if len(table.matching([name])) > 1]:
        raise LedgerError(f"{path}: the header has {', '.join(doubled)} more than once.")
    sheet = Sheet(path, table.columns, cast(list[list[str]], table.rows), table.lines, layout, file.encoding)
    for index, row in enumerate(sheet.rows):
        if _has_swallowed_a_row(row, layout.delimiter):
            raise LedgerError(f"{table.where(index)}: a quotation mark seems to have swallowed the rows below it.")
    numbers = (cell for name in NUMBERS for cell in sheet.column(name))
    sheet.notation = Notation.of(numbers, sheet.column("timestamp"), layout.delimiter)
    return sheet


def _has_swallowed_a_row(row: list[str], delimiter: str) -> bool:
    if "".join(row).isprintable():  # No cell has a second line.
        return False
    later_lines = [line for cell in row for line in cell.splitlines()[1:]]
    return any(_looks_like_a_row(line, delimiter) for line in later_lines)


def _looks_like_a_row(line: str, delimiter: str) -> bool:
    cells = line.split(delimiter)
    return len(cells) >= len(REQUIRED) and any(cell[:1].isdigit() for cell in cells[NUMBER_CELLS])
