"""A table as it was typed, whatever its format, read a part at a time so that memory does not grow with the file."""

import json
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import Any, Self

from rungway.data.errors import DataError
from rungway.spelling import option

TITLE_ROWS = 20
"""A header is looked for this far down."""
SAMPLE_ROWS = 200
PART_ROWS = 4096
PART_SIZE = 4_000_000
"""The size counts characters and cells together."""

INVISIBLE = "\ufeff\u200b\u200e\u200f\u2060"

Record = tuple[int | str, Sequence[object], int]
"""Where a row starts, its cells, and roughly how many characters they hold."""


class Number(str):
    """A JSON number in its own spelling, so that `1.0` and `1` stay different labels."""


class Shown(str):
    """A workbook's number, date or truth value, as its cell displays it."""

    value: object
    number_format: str

    def __new__(cls, text: str, value: object, number_format: str) -> Self:
        shown = super().__new__(cls, text)
        shown.value = value
        shown.number_format = number_format
        return shown


class Failed(str):
    """A workbook's cell that has no value: an error such as #N/A, or, if empty, a formula that was never calculated."""

    @property
    def cause(self) -> str:
        return f"is the error {self}" if self else "is a formula with no saved result; open the workbook and save it"


class Unlabelled(str):
    """An empty cell that its format marks as not labelled yet, which is not the same as having no label."""


class Several(list[str]):
    """Labels to be written as a list where the format has lists, and elsewhere with a separator between them."""

    def __init__(self, labels: Sequence[str], separator: str) -> None:
        super().__init__(labels)
        self.separator = separator


@dataclass
class Table:
    source: str
    columns: list[str]
    rows: list[list[object]]
    lines: list[Any]
    """Where each row starts, counted in `unit`s from 1; or the name of its file."""
    unit: str = "line"
    notes: list[str] = field(default_factory=list)
    may_lack_header: bool = False
    """Whether the names of the columns are merely the file's first row."""
    marked_label: str | None = None
    """The column that the format itself marks as the label."""

    @property
    def numbered(self) -> bool:
        return self.columns == numbers(len(self.columns))

    def where(self, index: int) -> str:
        return f"{self.source}, {self.unit} {self.lines[index]}"

    def note(self, message: str) -> None:
        """Adds the note only once, since the rows may be read several times."""
        if message not in self.notes:
            self.notes.append(message)

    def matching(self, names: Sequence[str]) -> list[int]:
        keys = {column_key(name) for name in names}
        return [index for index, column in enumerate(self.columns) if column_key(column) in keys]

    def require_distinct_names(self) -> None:
        if len(set(self.columns)) < len(self.columns):
            raise DataError(f"{self.source}: two columns share a name, which only CSV, TSV and .xlsx can hold.")

    def repeats_of(self, names: Sequence[str]) -> list[int]:
        """Gives the columns that match the `names`, if they are several and are all called the same."""
        found = self.matching(names)
        are_repeats = len(found) > 1 and len({self.columns[column] for column in found}) == 1
        return found if are_repeats else []

    def find_column(self, role: str, name: str | None, usual: Sequence[str] = ()) -> int:
        """Finds the column called `name`; without one, that called `role`, or else the only one with a usual name."""
        if name is None:
            found = self.matching([role]) or self.matching(usual)
        elif self.columns.count(name) == 1:
            return self.columns.index(name)
        else:
            found = self.matching([name])
        if len(found) == 1:
            return found[0]

        if len({self.columns[index] for index in found}) == 1:
            advice = f"Add {option('--multi-label')} to read them all" if role == "label" else "Rename them"
            raise DataError(f"{self.source}: {len(found)} columns are called {self.columns[found[0]]!r}. {advice}.")
        if found:
            cause = f"{' and '.join(repr(self.columns[index]) for index in found)} could each be the {role} column"
        elif name is not None:
            cause = f"there is no column {name!r}"
        else:
            cause = f"cannot tell which column holds the {role}"
        brief = f"{self.source}: {cause}."
        message = (
            f"{brief} Its columns are {', '.join(map(repr, self.columns))}. "
            f"Choose with {option(f'--{role}-column')}, or data.{role}_column in rungway.yaml."
        )
        if role == "label" and not found:
            message += f" If the texts have no labels, `rungway label` and {option('--labels')} add them."
        if self.may_lack_header and not found:
            message += f" If those are a row of data and not names, use {option('--no-header')}."
        raise DataError(message, brief=brief)


def numbers(columns: int) -> list[str]:
    """Names the columns of a table that has no header."""
    return [str(number) for number in range(1, columns + 1)]


def column_key(name: str) -> str:
    """Gives a column's name without the case, padding, word separators and Unicode form that vary."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", "_", unicodedata.normalize("NFC", name).casefold()).strip("_")


def trimmed(text: str) -> str:
    """Strips the padding, including what a copy from a web page brings along unseen."""
    while (shorter := text.strip().strip(INVISIBLE)) != text:
        text = shorter
    return text


def plain(value: object) -> object:
    """Gives a cell with its numbers as numbers again, unless a workbook's format makes more of them, as in 007."""
    if isinstance(value, Number):
        # What no float or int can hold stays text.
        return json.loads(value) if abs(float(value)) != float("inf") else str(value)
    if isinstance(value, Unlabelled):
        return None
    if isinstance(value, Shown):
        return value.value if value.number_format == "General" else str(value)
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return value


def class_name(cell: Any, names: dict[int, str]) -> object:
    """Names a class, or a list of them, that the Hub stores by position. The Hub writes -1 for no class."""
    if isinstance(cell, list):
        return Unlabelled() if -1 in cell else [class_name(item, names) for item in cell]
    return Unlabelled() if cell == -1 else names.get(cell)


def as_text(value: object) -> str:
    """Spells a cell as its author would. A missing value is the empty string."""
    if isinstance(value, str):
        return str(value)
    if value is None or value != value:  # NaN is how a Parquet float column spells "missing".
        return ""
    if isinstance(value, Several):
        return value.separator.join(value)
    if isinstance(value, bool | list | dict):
        return json.dumps(plain(value), ensure_ascii=False, default=str)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value)


@dataclass(frozen=True)
class ReadOptions:
    """What the caller is looking for in a file, and how it will be read."""

    names: Collection[str] = ()
    """Names that the header is likely to hold. They tell it from a title above it."""
    find_columns: Callable[[Table], object] = lambda table: None
    """This raises DataError if the table lacks the columns, which is how a workbook's sheet is picked."""
    encoding: str | None = None
    in_memory: bool = True
    """Whether the rows will be kept, so that the limits on their number and size apply."""
    no_header: bool = False

    @cached_property
    def keys(self) -> set[str]:
        return set(map(column_key, self.names))


@dataclass(frozen=True)
class Stream:
    head: Table
    """The table without its rows. Its notes are complete once the rows have been read."""
    records: Callable[[], Iterator[Record]]
    """Each call starts from the top."""

    @classmethod
    def of_table(cls, table: Table) -> Self:
        """The rows are in memory already, so their characters are not counted."""
        return cls(replace(table, rows=[], lines=[]), lambda: zip(table.lines, table.rows, repeat(0)))

    def parts(self) -> Iterator[Table]:
        rows: list[list[object]] = []
        lines: list[int | str] = []
        size = 0
        for line, cells, characters in self.records():
            rows.append(list(cells))
            lines.append(line)
            size += characters + len(cells)
            if len(rows) == PART_ROWS or size >= PART_SIZE:
                yield replace(self.head, rows=rows, lines=lines)
                rows, lines = [], []
                size = 0
        if rows:
            yield replace(self.head, rows=rows, lines=lines)

    def whole(self) -> Table:
        table = replace(self.head, rows=[], lines=[])
        for part in self.parts():
            table.rows += part.rows
            table.lines += part.lines
        return table
