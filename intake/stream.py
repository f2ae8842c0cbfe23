"""A table that is read a part at a time, so that memory does not grow with the file."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from intake.table import Table, column_key

TITLE_ROWS = 20
"""How far down a header is looked for."""
SAMPLE_ROWS = 200
PART_ROWS = 4096
PART_SIZE = 4_000_000
"""In characters and cells together."""

Record = tuple[int, Sequence[object], int]
"""Where a row starts, its cells, and roughly how many characters they hold."""


@dataclass(frozen=True)
class Wanted:
    """What the caller is looking for in a file."""

    names: Collection[str] = ()
    """Names that the header is likely to hold. They tell it from a title above it."""
    find_columns: Callable[[Table], object] = lambda table: None
    """Raises DataError if the table lacks them. It picks a workbook's sheet."""
    encoding: str | None = None
    in_memory: bool = True
    """Whether the rows will be kept, so that the limits on their number and size apply."""

    @cached_property
    def keys(self) -> set[str]:
        return set(map(column_key, self.names))


@dataclass(frozen=True)
class Stream:
    head: Table
    """The table without its rows. Its notes are complete once the rows have been read."""
    records: Callable[[], Iterator[Record]]
    """Each call starts from the top."""

    def parts(self) -> Iterator[Table]:
        rows: list[list[object]] = []
        lines: list[int] = []
        size = 0
        for line, cells, characters in self.records():
            rows.append(list(cells))
            lines.append(line)
            size += characters + len(cells)
            if len(rows) == PART_ROWS or size >= PART_SIZE:
                yield replace(self.head, rows=rows, lines=lines)
                rows, lines, size = [], [], 0
        if rows:
            yield replace(self.head, rows=rows, lines=lines)

    def whole(self) -> Table:
        table = replace(self.head, rows=[], lines=[])
        for part in self.parts():
            table.rows += part.rows
            table.lines += part.lines
        return table
