"""CSV and TSV: find the separator and the header, and keep every cell as typed."""

import _csv
import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from operator import ne
from pathlib import Path

from intake.decoding import TextFile
from intake.errors import DataError, Problems
from intake.limits import MAX_FIELD_CHARACTERS, MAX_LINE_CHARACTERS, MAX_ROWS, check_columns, check_rows
from intake.table import SAMPLE_ROWS, TITLE_ROWS, ReadOptions, Record, Stream, Table, as_text, column_key
from intake.writing import defuse

DELIMITERS = ",;\t|"
SAMPLE_CHARACTERS = 1_000_000


@dataclass
class Layout:
    """What surrounds the cells, so that a file can be written back the way its owner keeps it."""

    delimiter: str = ","
    newline: str = "\n"
    preamble: list[str] = field(default_factory=list)
    """The lines above the header, without their line ends."""


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    header_line: int
    quotes: bool = True
    pad: bool = False

    def reader(self, lines: Iterable[str], *, strict: bool) -> _csv.Reader:
        return csv.reader(
            islice(lines, self.header_line - 1, None),
            delimiter=self.delimiter,
            quotechar='"' if self.quotes else None,
            strict=strict,
            skipinitialspace=self.pad,
        )

    def records(self, lines: Iterable[str], source: str, *, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
        """The records that are not blank, from the header on, each with the line it starts on."""
        reader, line = self.reader(lines, strict=strict), self.header_line
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, cells
                line = self.header_line + reader.line_num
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


def open_delimited(
    file: TextFile, options: ReadOptions, prefer: str = ",", *, strict: bool = False
) -> tuple[Stream, Layout]:
    """`strict` also refuses surplus fields that are empty: in a row that ends in empty cells, a shift shows so."""
    csv.field_size_limit(MAX_FIELD_CHARACTERS)
    length, line = file.longest_line
    if length > MAX_LINE_CHARACTERS:
        raise DataError(f"{file.source}, line {line}: it is longer than {MAX_LINE_CHARACTERS:,} characters, the limit.")
    sample = io.StringIO(file.start(SAMPLE_CHARACTERS), newline="").readlines() or [""]
    delimiter, header_line = _find_header(sample, options.keys, prefer)
    dialect = _find_dialect(file, delimiter, header_line, sample[header_line - 1])
    records = dialect.records(file.lines(), file.source)
    _, header = next(records, (0, []))
    if not header:
        raise DataError(f"{file.source}: the file is empty.")
    check_columns(f"{file.source}, line {header_line}", len(header))
    if options.in_memory and file.line_count > MAX_ROWS:
        check_rows(file.source, _count_rows(file, dialect))

    width = _filled_width(header)
    if width < len(header):  # columns with no name are kept only if they hold something
        width = max(width, max((_filled_width(cells[: len(header)]) for _, cells in records), default=0))
    head = Table(file.source, [name.strip() for name in header[:width]], [], [], notes=file.notes)
    newline = "\r\n" if sample[header_line - 1].endswith("\r\n") else "\n"
    layout = Layout(delimiter, newline, [line.rstrip("\r\n") for line in sample[: header_line - 1]])
    return Stream(head, partial(_rows, file, dialect, head, strict)), layout


def _rows(file: TextFile, dialect: _Dialect, head: Table, strict: bool) -> Iterator[Record]:
    records = dialect.records(file.lines(), file.source)
    _, header = next(records)
    width, problems, repeats = len(head.columns), Problems(), 0
    for line, cells in records:
        # Files joined with `cat` repeat their header, byte order mark and all.
        if width > 1 and cells[-1] == header[-1] and [cells[0].lstrip("\ufeff").strip('"'), *cells[1:]] == header:
            note = f"{file.source}, line {line} repeats the header and was skipped, as is any other that does."
            if not repeats and note not in head.notes:
                head.notes.append(note)
            repeats += 1
            continue
        row = cells
        if len(cells) != width:
            if any(map(str.strip, cells[width:])) or (strict and len(cells) > len(header)):
                problems.add(
                    f"{file.source}, line {line}: {len(cells)} fields, but the header has {width}. "
                    f"Put double quotes around a value that holds {dialect.delimiter!r}."
                )
            row = [*cells[:width], *[""] * (width - len(cells))]
        if not problems.count:
            yield line, row, sum(map(len, cells))
    problems.raise_any()


def _filled_width(cells: list[str]) -> int:
    return next((index for index in range(len(cells), 0, -1) if cells[index - 1].strip()), 0)


def _count_rows(file: TextFile, dialect: _Dialect) -> int:
    """Stops just past the limit, and keeps nothing."""
    try:
        return sum(islice(filter(None, map(any, dialect.reader(file.lines(), strict=True))), 1, MAX_ROWS + 2))
    except csv.Error:
        return 0  # reading the rows will name the line


def _find_header(lines: list[str], usual: Collection[str], prefer: str) -> tuple[str, int]:
    """The separator and header line that best explain the rows beneath."""
    declared = re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE)  # Excel's own hint
    skip = 1 if declared else 0
    best: tuple[tuple[float, ...], str, int] = ((-1,), prefer, 1)
    for delimiter in declared[1] if declared else DELIMITERS:
        # Each line is tried on its own, so that a stray quote in a title cannot swallow the header.
        for start in range(skip, min(len(lines), TITLE_ROWS)):
            records = list(islice(_Dialect(delimiter, start + 1).records(lines, "", strict=False), SAMPLE_ROWS))
            if not records or records[0][0] != start + 1:
                continue
            header, body = records[0][1], records[1:]
            named = len({column_key(cell) for cell in set(header)}.intersection(usual))
            filled = sum(bool(cell.strip()) for cell in header)
            fit = sum(len(cells) == len(header) for _, cells in body) / len(body) if body else 0
            # A data row can hold one usual name, such as the label "question"; only the top row may win on that.
            evidence = named if named > 1 or not any(line.strip() for line in lines[skip:start]) else 0
            score = (evidence, filled > 1, fit >= 0.5, -start, fit, delimiter == prefer)
            best = max(best, (score, delimiter, start + 1))
    return best[1], best[2]


def _find_dialect(file: TextFile, delimiter: str, header_line: int, header: str) -> _Dialect:
    # A header typed as `text, label` promises a space after each separator, also before a quoted value.
    pad = delimiter != "\t" and header.count(f"{delimiter} ") == header.count(delimiter) > 0
    quoted, literal = _Dialect(delimiter, header_line, pad=pad), _Dialect(delimiter, header_line, quotes=False)
    if delimiter != "\t" or header.startswith('"') or not any('"' in line for line in file.lines()):
        return quoted
    # Many tools write TSV with no quoting at all, where a text may begin with a quotation mark.
    widths = Counter(len(cells) for _, cells in literal.records(file.lines(), file.source))
    if len(widths) > 1:
        return quoted
    try:
        return quoted if sum(1 for _ in quoted.records(file.lines(), file.source)) == widths.total() else literal
    except DataError:
        return literal


@dataclass(frozen=True)
class DelimitedWriter:
    delimiter: str
    verbatim: bool

    def plan(self, part: Table) -> None:
        """Anything fits."""

    def write(self, columns: list[str], parts: Iterable[Table], path: Path) -> list[str]:
        defused = 0
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter=self.delimiter)
            for row in chain([list[object](columns)], (row for part in parts for row in part.rows)):
                cells = list(map(as_text, row))
                safe = cells if self.verbatim else list(map(defuse, cells))
                defused += sum(map(ne, cells, safe))
                writer.writerow(safe)
        note = (
            f"Cells that a spreadsheet would run as a formula were given a leading apostrophe: {defused:,}. "
            "Use --verbatim or another format to keep them as they are."
        )
        return [note] if defused else []
