"""How a delimited file is quoted. Where that decides which rows there are, the file is read both ways to find out."""

import _csv
import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from rungway.data.decoding import TextFile
from rungway.data.errors import DataError
from rungway.data.limits import MAX_FIELD_CHARACTERS

# A line is recognised as a row by the short values, such as labels, that it shares with other rows.
MAX_KNOWN_VALUES = 100_000
MAX_KNOWN_VALUE_LENGTH = 200


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    first_line: int
    quote: str | None = '"'
    pad: bool = False

    def reader(self, lines: Iterable[str], *, strict: bool) -> _csv.Reader:
        return csv.reader(
            islice(lines, self.first_line - 1, None),
            delimiter=self.delimiter,
            quotechar=self.quote,
            strict=strict,
            skipinitialspace=self.pad,
        )

    def records(self, lines: Iterable[str], source: str, *, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
        """Yields the records that are not blank, from the first line on, each with the line it starts on."""
        reader = self.reader(lines, strict=strict)
        line = self.first_line
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, cells
                line = self.first_line + reader.line_num
        except csv.Error as error:
            if "field limit" in str(error):
                raise DataError(
                    f"{source}, line {line}: a value is longer than {MAX_FIELD_CHARACTERS:,} characters, the limit. "
                    "Shorten it, or close its quote."
                ) from None
            raise DataError(
                f"{source}, line {line}: a quoted value does not end where its field does. "
                'Close the quote, and write a quotation mark inside a value as "".'
            ) from None


class _Span(NamedTuple):
    """A quoted record whose lines could each be a row."""

    line: int
    last_line: int
    familiar: bool
    """Whether several of them have a value that other rows have in the same column."""


def filled_width(cells: list[str]) -> int:
    """Counts the cells up to the last one that holds something."""
    return next((index for index in range(len(cells), 0, -1) if cells[index - 1].strip()), 0)


def settle_quotes(file: TextFile, dialect: Dialect, first: str, width: int) -> Dialect:
    """`first` is the table's first line, and `width` its number of columns. Adds to the file's notes."""
    # Many tools write TSV with no quoting at all, where a text may begin with a quotation mark.
    literal = replace(dialect, quote=None)
    may_be_literal = dialect.delimiter == "\t" and not _all_quoted(first, dialect.delimiter, '"')
    if _has_a_record_a_line(file, dialect):
        return dialect
    try:
        span = _likeliest_span(file, dialect, width, may_be_literal)
    except DataError:
        if may_be_literal and _fits(file, literal, width):
            return literal
        return dialect  # Reading the rows will name the line.
    if span is None:
        return dialect
    where = f"{file.source}, line {span.line}"
    if may_be_literal and _fits(file, literal, width):
        file.notes.append(f"{where}: its quotation mark is taken as text, since the lines that follow are rows.")
        return literal
    if may_be_literal and span.familiar:
        raise DataError(
            f"{where}: a quotation mark is closed only on line {span.last_line}, and the lines between look like rows. "
            'If they are, write that value in quotes, with its own mark as "". If they are one value, save the file '
            "as CSV or JSON Lines."
        )
    line_count = span.last_line - span.line
    if line_count == 1:
        finding = "line, which looks like a row. If it is one"
    else:
        finding = f"{line_count:,} lines, which look like rows. If they are rows"
    file.notes.append(
        f"{where}: a quoted value takes in the next {finding}, "
        'write that value in quotes, with its own quotation mark as "".'
    )
    return dialect


def _has_a_record_a_line(file: TextFile, dialect: Dialect) -> bool:
    with suppress(csv.Error):
        reader = dialect.reader(file.lines(), strict=True)
        return all(count == reader.line_num for count, _ in enumerate(reader, start=1))
    return False


def _likeliest_span(file: TextFile, dialect: Dialect, width: int, may_be_literal: bool) -> _Span | None:
    """Gives the first span that is familiar, or else the first whose lines all have the shape of a row."""
    known_values = _known_values(file, dialect, width)
    # Prose has commas, so its lines often have the fields of a row. Only rows would share the table's labels too.
    shape_counts = may_be_literal or not _has_recurring_values(known_values)

    def has_shape(row: list[str], record: list[str]) -> bool:
        return _is_row(row, width) and (may_be_literal or _kinds_of(row) == _kinds_of(record))

    literal = replace(dialect, first_line=1, quote=None)
    first_spans: dict[bool, _Span] = {}
    for line, cells, typed_lines in _records_with_their_lines(file, dialect):
        if len(typed_lines) == 1 or not _has_line_break(cells):
            continue
        inner = list(literal.records(typed_lines, file.source))
        rows = [row for _, row in inner]
        familiar = sum(_shares_a_value(row, width, known_values) for row in rows) > 1
        if familiar or (shape_counts and len(rows) > 1 and all(has_shape(row, cells) for row in rows)):
            last_line = line + inner[-1][0] - inner[0][0]
            first_spans.setdefault(familiar, _Span(line, last_line, familiar))
    return first_spans.get(True) or first_spans.get(False)


def _known_values(file: TextFile, dialect: Dialect, width: int) -> Counter[tuple[int, str]]:
    """Counts the short values of the first rows, each with its column."""
    records = islice(dialect.records(file.lines(), file.source), MAX_KNOWN_VALUES // width + 1)
    return Counter(
        (column, cell)
        for _, cells in records
        for column, cell in enumerate(cells)
        if 0 < len(cell.strip()) <= MAX_KNOWN_VALUE_LENGTH
    )


def _has_recurring_values(known_values: Counter[tuple[int, str]]) -> bool:
    """Tells whether a column's values occur twice or more on average, as labels do."""
    cells = Counter(column for column, _ in known_values.elements())
    distinct = Counter(column for column, _ in known_values)
    return any(cells[column] >= 2 * distinct[column] for column in cells)


def _kinds_of(cells: list[str]) -> list[bool]:
    """Tells of each cell, up to the last that holds something, whether it is a whole number."""
    return [cell.strip(' "').isdigit() for cell in cells[: filled_width(cells)]]


def _shares_a_value(row: list[str], width: int, known_values: Counter[tuple[int, str]]) -> bool:
    """A separator in a text moves the fields after it, so the columns are also counted from the end."""
    if len(row) < width:
        return False
    from_the_end = enumerate(row, start=width - filled_width(row))
    return not known_values.keys().isdisjoint([*enumerate(row), *from_the_end])


def _records_with_their_lines(file: TextFile, dialect: Dialect) -> Iterator[tuple[int, list[str], list[str]]]:
    """Adds to each record the lines that were read for it, as they were typed."""
    typed_lines: list[str] = []

    def remembered() -> Iterator[str]:
        for number, text in enumerate(file.lines(), start=1):
            if number >= dialect.first_line:
                typed_lines.append(text)
            yield text

    for line, cells in dialect.records(remembered(), file.source):
        yield line, cells, list(typed_lines)
        typed_lines.clear()


def _is_row(cells: list[str], width: int) -> bool:
    """A row has all the fields, and beyond them only empty ones."""
    return filled_width(cells) <= width <= len(cells)


def _has_line_break(cells: list[str]) -> bool:
    return any("\n" in cell or "\r" in cell for cell in cells)


def _fits(file: TextFile, dialect: Dialect, width: int) -> bool:
    with suppress(DataError):
        return all(_is_row(cells, width) for _, cells in dialect.records(file.lines(), file.source))
    return False


def _all_quoted(line: str, delimiter: str, quote: str) -> bool:
    cells = [cell.strip() for cell in line.split(delimiter)]
    return all(len(cell) > 1 and cell[0] == cell[-1] == quote for cell in cells if cell)


def single_quoted(file: TextFile, dialect: Dialect, first: str, width: int) -> Dialect | None:
    """Single quotes count only if the first line shows them, or if nothing else gives each line one row."""
    single = replace(dialect, quote="'")
    opening = f"{dialect.delimiter} '" if dialect.pad else f"{dialect.delimiter}'"
    if _all_quoted(first, dialect.delimiter, "'"):
        return single if _fits(file, single, width) else None
    if not any(line.startswith("'") or opening in line for line in file.lines()):
        return None
    if not (_has_a_record_a_line(file, single) and _fits(file, single, width)):
        return None
    with suppress(DataError):
        if all(filled_width(cells) <= width for _, cells in dialect.records(file.lines(), file.source)):
            return None
    if dialect.delimiter == "\t" and _fits(file, replace(dialect, quote=None), width):
        return None
    return single
