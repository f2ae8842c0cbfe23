"""CSV and TSV: find the separator and the header, and keep every cell as typed."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice

from intake.errors import DataError, list_problems
from intake.table import Table, column_key

DELIMITERS = ",;\t|"
SAMPLE_ROWS = 200
TITLE_ROWS = 20
SAMPLE_CHARACTERS = 1_000_000
MAX_FIELD_CHARACTERS = 2**31 - 1

Record = tuple[int, list[str]]


@dataclass
class Layout:
    """What surrounds the cells, so that a file can be written back the way its owner keeps it."""

    delimiter: str = ","
    newline: str = "\n"
    preamble: list[str] = field(default_factory=list)
    """The lines above the header, without their line ends."""


def parse_delimited(
    text: str, source: str, usual: Collection[str], prefer: str = ",", *, strict: bool = False
) -> tuple[Table, Layout]:
    """`usual` are names that the header is likely to hold; they tell it from a title above it.

    `strict` also refuses surplus fields that are empty: in a row that ends in empty cells, that is how a shift shows.
    """
    csv.field_size_limit(MAX_FIELD_CHARACTERS)
    if not text.strip():
        raise DataError(f"{source}: the file is empty.")
    delimiter, header_line = _find_header(text[:SAMPLE_CHARACTERS], {column_key(name) for name in usual}, prefer)
    lines = io.StringIO(text, newline="").readlines()
    records = _read_records(lines[header_line - 1 :], header_line, delimiter, source)
    columns = [name.strip() for name in records[0][1]]
    while len(columns) > 1 and not columns[-1] and not any(_cell(cells, len(columns) - 1) for _, cells in records):
        columns.pop()

    table = Table(source, columns, [], [])
    width, problems = len(columns), []
    for line, cells in records[1:]:
        if cells == records[0][1] and width > 1:  # files joined with `cat` repeat their header
            table.notes.append(f"{source}, line {line} repeats the header and was skipped.")
            continue
        if any(cell.strip() for cell in cells[width:]) or (strict and len(cells) > len(records[0][1])):
            problems.append(
                f"{source}, line {line}: {len(cells)} fields, but the header has {width}. "
                f"Put double quotes around a value that holds {delimiter!r}."
            )
        table.rows.append([*cells[:width], *[""] * (width - len(cells))])
        table.lines.append(line)
    if problems:
        raise DataError(list_problems(problems))
    newline = "\r\n" if lines[header_line - 1].endswith("\r\n") else "\n"
    return table, Layout(delimiter, newline, [line.rstrip("\r\n") for line in lines[: header_line - 1]])


def _cell(cells: list[str], index: int) -> str:
    return cells[index].strip() if index < len(cells) else ""


def _records(
    lines: list[str], first_line: int, delimiter: str, *, strict: bool = False, quotes: bool = True, pad: bool = False
) -> Iterator[Record]:
    """The records that are not blank, each with the line it starts on."""
    reader = csv.reader(
        lines, delimiter=delimiter, quotechar='"' if quotes else None, strict=strict, skipinitialspace=pad
    )
    line = first_line
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error:
        raise _BadQuote(line) from None


class _BadQuote(Exception):
    """Carries the line on which the offending record starts."""


def _find_header(sample: str, usual: set[str], prefer: str) -> tuple[str, int]:
    """The separator and header line that best explain the rows beneath."""
    lines = io.StringIO(sample, newline="").readlines()
    declared = re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE)  # Excel's own hint
    skip = 1 if declared else 0
    best: tuple[tuple[float, ...], str, int] = ((-1,), prefer, 1)
    for delimiter in declared[1] if declared else DELIMITERS:
        # Each line is tried on its own, so that a stray quote in a title cannot swallow the header.
        for start in range(skip, min(len(lines), TITLE_ROWS)):
            records = list(islice(_records(lines[start:], start + 1, delimiter), SAMPLE_ROWS))
            if not records or records[0][0] != start + 1:
                continue
            header, body = records[0][1], records[1:]
            named = len({column_key(cell) for cell in header} & usual)
            filled = sum(bool(cell.strip()) for cell in header)
            fit = sum(len(cells) == len(header) for _, cells in body) / len(body) if body else 0
            # A data row can hold one usual name, such as the label "question"; only the top row may win on that.
            evidence = named if named > 1 or not any(line.strip() for line in lines[skip:start]) else 0
            score = (evidence, filled > 1, fit >= 0.5, -start, fit, delimiter == prefer)
            best = max(best, (score, delimiter, start + 1))
    return best[1], best[2]


def _read_records(lines: list[str], first_line: int, delimiter: str, source: str) -> list[Record]:
    # A header typed as `text, label` promises a space after each separator, also before a quoted value.
    pad = delimiter != "\t" and lines[0].count(f"{delimiter} ") == lines[0].count(delimiter) > 0
    literal = None
    if delimiter == "\t":
        # Many tools write TSV with no quoting at all, where a text may begin with a quotation mark.
        literal = list(_records(lines, first_line, delimiter, quotes=False))
        if len({len(cells) for _, cells in literal}) > 1 or lines[0].startswith('"'):
            literal = None
    try:
        records = list(_records(lines, first_line, delimiter, strict=True, pad=pad))
    except _BadQuote as error:
        if literal:
            return literal
        raise DataError(
            f"{source}, line {error.args[0]}: a quoted value does not end where its field does. "
            'Close the quote, and write a quotation mark inside a value as "".'
        ) from None
    if not records:
        raise DataError(f"{source}: the file is empty.")
    return literal if literal and len(literal) != len(records) else records
