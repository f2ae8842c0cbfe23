"""How a delimited file is quoted. Where that decides which rows there are, the file is read both ways to find out."""

import _csv
import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from intake.decoding import TextFile
from intake.errors import DataError
from intake.limits import MAX_FIELD_CHARACTERS

MOST_VALUES, LONGEST_VALUE = 100_000, 200
"""How many of a file's short values, such as its labels, are remembered to know a row by."""
MOST_SPANS, SPAN_LINES = 1000, 50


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
        """The records that are not blank, from the first line on, each with the line it starts on."""
        reader, line = self.reader(lines, strict=strict), self.first_line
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
    """A quoted record of several lines, and what those would be as rows of their own."""

    line: int
    lines: int
    rows: list[list[str]]
    """The first few of its lines that have enough fields for a row."""
    all_fit: bool


def filled_width(cells: list[str]) -> int:
    return next((index for index in range(len(cells), 0, -1) if cells[index - 1].strip()), 0)


def settle_quotes(file: TextFile, dialect: Dialect, first: str, width: int) -> Dialect:
    """`first` is the table's first line, and `width` its number of columns. Adds to the file's notes."""
    if (single := _single_quoted(file, dialect, first, width)) or not any('"' in line for line in file.lines()):
        return single or dialect
    # Many tools write TSV with no quoting at all, where a text may begin with a quotation mark.
    literal = replace(dialect, quote=None)
    may_be_literal = dialect.delimiter == "\t" and not _all_quoted(first, dialect.delimiter, '"')
    try:
        spans, known, has_labels = _survey(file, dialect, width)
    except DataError:
        return literal if may_be_literal and _fits(file, literal, width) else dialect

    def familiar(span: _Span) -> bool:
        """A separator in a text moves the fields after it, so they are also counted from the end."""
        placed = ({*enumerate(row), *enumerate(row, width - filled_width(row))} for row in span.rows)
        return sum(not known.isdisjoint(cells) for cells in placed) > 1

    if not (spans := [span for span in spans if familiar(span) or span.all_fit or may_be_literal]):
        return dialect
    telling = [span for span in spans if familiar(span) or (span.all_fit and span.lines > 2 and not has_labels)]
    where = f"{file.source}, line {(span := (telling or spans)[0]).line}"
    if may_be_literal and telling and width > 1:
        if not _fits(file, literal, width):
            raise DataError(
                f"{where}: a quotation mark is closed only on line {span.line + span.lines - 1}, and the lines between "
                'look like rows. If they are, write that value in quotes, with its own mark as "". If they are one '
                "value, save the file as CSV or JSON Lines."
            )
        file.notes.append(f"{where}: its quotation mark is taken as text, since the lines that follow are rows.")
        return literal
    file.notes.append(
        f"{where}: a quoted value takes in the next {span.lines - 1:,} lines, which look like rows. "
        'If they are rows, write that value in quotes, with its own quotation mark as "".'
    )
    return dialect


def _survey(file: TextFile, dialect: Dialect, width: int) -> tuple[list[_Span], set[tuple[int, str]], bool]:
    """The records that may have swallowed rows, the short values of each column, and whether any column's repeat."""
    spans: list[_Span] = []
    raw, values, count = list[str](), Counter[tuple[int, str]](), 0

    def remembering(lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            raw.append(line)
            yield line

    lines = remembering(islice(file.lines(), dialect.first_line - 1, None))
    for line, cells in replace(dialect, first_line=1).records(lines, file.source):
        if count * width < MOST_VALUES:
            count += 1
            values.update(each for each in enumerate(cells) if each[1].strip() and len(each[1]) <= LONGEST_VALUE)
        if raw[1:] and len(spans) < MOST_SPANS and any("\n" in cell or "\r" in cell for cell in cells):
            own = [
                each.rstrip("\r\n").split(dialect.delimiter) for each in raw if each.strip(f" \r\n{dialect.delimiter}")
            ]
            if (rows := [row for row in own if len(row) >= width])[1:]:
                all_fit = all(filled_width(row) <= width <= len(row) for row in own)
                spans.append(_Span(dialect.first_line + line - 1, len(own), rows[:SPAN_LINES], all_fit))
        raw.clear()
    return spans, set(values), any(times > 2 for times in values.values())


def _fits(file: TextFile, dialect: Dialect, width: int) -> bool:
    """Whether each record has all the fields, and beyond them only empty ones."""
    with suppress(DataError):
        return all(
            filled_width(cells) <= width <= len(cells) for _, cells in dialect.records(file.lines(), file.source)
        )
    return False


def _all_quoted(line: str, delimiter: str, quote: str) -> bool:
    cells = [cell.strip() for cell in line.split(delimiter)]
    return all(cell[1:] and cell[0] == cell[-1] == quote for cell in cells if cell)


def _single_quoted(file: TextFile, dialect: Dialect, first: str, width: int) -> Dialect | None:
    """Only where it is plain to see: in the first line, or because nothing else gives each line one row."""
    single, opening = replace(dialect, quote="'"), f"{dialect.delimiter}{' ' * dialect.pad}'"
    if _all_quoted(first, dialect.delimiter, "'"):
        return single if _fits(file, single, width) else None
    if not any(line.startswith("'") or opening in line for line in file.lines()) or not _fits(file, single, width):
        return None
    if any("\n" in cell or "\r" in cell for _, cells in single.records(file.lines(), file.source) for cell in cells):
        return None
    with suppress(DataError):
        if all(filled_width(cells) <= width for _, cells in dialect.records(file.lines(), file.source)):
            return None
    return None if dialect.delimiter == "\t" and _fits(file, replace(dialect, quote=None), width) else single
