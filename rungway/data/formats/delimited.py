"""CSV and TSV: find the separator and the header, and keep every cell as typed."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice, product
from pathlib import Path
from typing import NamedTuple

from rungway.data.decoding import TextFile
from rungway.data.errors import DataError, Problems
from rungway.data.formats.dialects import Dialect, filled_width, settle_quotes, single_quoted
from rungway.data.formats.titles import check_titles, filled_count, titles_without_header
from rungway.data.limits import MAX_FIELD_CHARACTERS, MAX_LINE_CHARACTERS, MAX_ROWS, check_columns, check_rows
from rungway.data.table import (
    SAMPLE_ROWS,
    TITLE_ROWS,
    ReadOptions,
    Record,
    Stream,
    Table,
    as_text,
    column_key,
    numbers,
)
from rungway.files import defuse

DELIMITERS = ",;\t|"
EXCELS_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
SAMPLE_CHARACTERS = 1_000_000
WHOLE_LINES = "\0"
"""This separator cuts nothing, since a file that holds a NUL is refused."""
SHOWN_LINES = 5


@dataclass
class Layout:
    """What surrounds the cells, so that a file can be written back the way its owner keeps it."""

    delimiter: str = ","
    newline: str = "\n"
    preamble: list[str] = field(default_factory=list)
    """The lines above the header, without their line ends."""


class _Top(NamedTuple):
    """The first lines of a file, from which its dialect is found."""

    lines: list[str]
    delimiters: str
    hint_lines: int
    """This is 1 if the file opens with Excel's `sep=` line, and otherwise 0."""

    def line(self, number: int) -> str:
        return self.lines[number - 1] if number <= len(self.lines) else ""


def open_delimited(
    file: TextFile, options: ReadOptions, prefer: str | None = ",", *, strict: bool = False
) -> tuple[Stream, Layout]:
    """`prefer` is the separator that the file's name suggests.

    `strict` is for a file that is written back. It also refuses surplus fields that are empty, since they are the only
    sign that a row which ends in empty cells has shifted.
    """
    csv.field_size_limit(MAX_FIELD_CHARACTERS)
    top = _read_top(file)
    if options.no_header:
        dialect, width = _find_rows(file, top, prefer)
    else:
        dialect, width = _find_header(top, options.keys, prefer or ",")
    check_columns(f"{file.source}, line {dialect.first_line}", width)
    first_line = top.line(dialect.first_line)
    if dialect.quote and width:
        single = None if strict else single_quoted(file, dialect, first_line, width)
        dialect = single or settle_quotes(file, dialect, first_line, width)

    _, first_row = next(dialect.records(file.lines(), file.source), (0, []))
    if not first_row:
        raise DataError(f"{file.source}: the file is empty.")
    if options.in_memory and file.line_count > MAX_ROWS:
        check_rows(file.source, _count_rows(file, dialect, has_header=not options.no_header))

    if options.no_header:
        head = _numbered_head(file, dialect, first_row, width, options)
        return Stream(head, partial(_rows, file, dialect, head, None, strict)), Layout()

    head = _named_head(file, dialect, first_row)
    stream = Stream(head, partial(_rows, file, dialect, head, first_row, strict))
    if not strict:
        check_titles(stream, _titles(top, dialect))
    newline = "\r\n" if first_line.endswith("\r\n") else "\n"
    preamble = [line.rstrip("\r\n") for line in top.lines[: dialect.first_line - 1]]
    return stream, Layout(dialect.delimiter, newline, preamble)


def _read_top(file: TextFile) -> _Top:
    if file.longest_line_length > MAX_LINE_CHARACTERS:
        raise DataError(
            f"{file.source}, line {file.longest_line_number}: it is longer than {MAX_LINE_CHARACTERS:,} characters, "
            "the limit."
        )
    lines = io.StringIO(file.read(SAMPLE_CHARACTERS), newline="").readlines() or [""]
    hint = EXCELS_HINT.fullmatch(lines[0])
    return _Top(lines, hint[1], hint_lines=1) if hint else _Top(lines, DELIMITERS, hint_lines=0)


def _numbered_head(file: TextFile, dialect: Dialect, first_row: list[str], width: int, options: ReadOptions) -> Table:
    head = Table(file.source, numbers(width), [], [], notes=file.notes)
    usual_names = options.keys.intersection(map(column_key, first_row)) - set(head.columns)
    if len(usual_names) >= min(width, 2):
        head.notes.append(f"{file.source}, line {dialect.first_line} looks like a header, and is read as a row.")
    return head


def _named_head(file: TextFile, dialect: Dialect, header: list[str]) -> Table:
    """The last columns are kept only if they have a name or hold something."""
    width = filled_width(header)
    if width < len(header):
        width = max(filled_width(cells[: len(header)]) for _, cells in dialect.records(file.lines(), file.source))
    names = [name.strip() for name in header[:width]]
    return Table(file.source, names, [], [], notes=file.notes, may_lack_header=True)


def _titles(top: _Top, dialect: Dialect) -> list[tuple[int, list[str]]]:
    """Each line is read on its own, since a title may have a stray quote."""
    return [
        (number, next(csv.reader([top.line(number)], delimiter=dialect.delimiter)))
        for number in range(top.hint_lines + 1, dialect.first_line)
    ]


def _rows(file: TextFile, dialect: Dialect, head: Table, header: list[str] | None, strict: bool) -> Iterator[Record]:
    width = len(head.columns)
    named_width = filled_width(head.columns)
    problems = Problems()
    spilling_lines = Problems()
    uncut_lines = Problems()
    first_repeat = None
    row_count = 0

    records = dialect.records(file.lines(), file.source)
    if header:
        next(records)
    for line, cells in records:
        if header and width > 1 and cells[-1] == header[-1] and _repeats(header, cells):
            first_repeat = first_repeat or line
            continue
        row_count += 1
        row = cells
        if len(cells) != width:
            if _is_miscut(cells, width, header, dialect, strict):
                problems.add(_miscut_message(f"{file.source}, line {line}", cells, width, header, dialect))
            row = cells[:width] + [""] * (width - len(cells))
        if width > 1 and len(cells) == 1:
            uncut_lines.add(str(line))
        if named_width < width and filled_width(row) > named_width:
            spilling_lines.add(str(line))
        if not problems.count:
            yield line, row, sum(map(len, cells))
    problems.raise_any()

    if first_repeat:
        head.note(f"{file.source}, line {first_repeat} repeats the header and was skipped, as is any other that does.")
    if 0 < spilling_lines.count < row_count:
        verb = "run" if spilling_lines.count > 1 else "runs"
        head.note(
            f"{file.source}: {_spell_lines(spilling_lines)} {verb} on into unnamed columns. "
            "Put double quotes around a text that holds a separator."
        )
    if uncut_lines.count and not strict:
        head.note(
            f"{file.source}: there is no {dialect.delimiter!r} on {_spell_lines(uncut_lines)}, "
            "so the other cells are empty."
        )


def _is_miscut(cells: list[str], width: int, header: list[str] | None, dialect: Dialect, strict: bool) -> bool:
    if filled_width(cells) > width or (strict and len(cells) > len(header or ())):
        return True
    # Without a header, nothing shows whether this row is short or a separator in a text has cut the others.
    return not header and 1 < len(cells) < width and dialect.delimiter != "\t"


def _miscut_message(where: str, cells: list[str], width: int, header: list[str] | None, dialect: Dialect) -> str:
    usual = "the header has" if header else "most rows have"
    message = (
        f"{where}: {len(cells)} fields, but {usual} {width}. "
        f"Put double quotes around a value that holds {dialect.delimiter!r}."
    )
    if any(cell.lstrip().startswith("'") for cell in cells):
        message += " Single quotes do not count."
    return message


def _repeats(header: list[str], cells: list[str]) -> bool:
    """Files joined with `cat` repeat their header, byte order mark and all."""
    return [cells[0].lstrip("\ufeff").strip('"'), *cells[1:]] == header


def _spell_lines(lines: Problems) -> str:
    shown = lines.shown[:SHOWN_LINES]
    if lines.count > SHOWN_LINES:
        shown.append(f"{lines.count - SHOWN_LINES:,} more")
    *others, last = shown
    return f"lines {', '.join(others)} and {last}" if others else f"line {last}"


def _count_rows(file: TextFile, dialect: Dialect, has_header: bool) -> int:
    """Stops just past the limit, and keeps nothing."""
    filled_rows = filter(any, dialect.reader(file.lines(), strict=True))
    try:
        return sum(1 for _ in islice(filled_rows, 1 if has_header else 0, MAX_ROWS + 2))
    except csv.Error:
        return 0  # Reading the rows will name the line.


class _HeaderScore(NamedTuple):
    """The fields are compared in this order, and more is better."""

    usual_names: int
    has_several_names: bool
    fits_most_rows: bool
    nearness_to_top: int
    share_of_rows_that_fit: float
    has_preferred_delimiter: bool


def _find_header(top: _Top, usual: Collection[str], prefer: str) -> tuple[Dialect, int]:
    """Gives the separator and the header line that best explain the rows beneath, and the header's width."""
    candidates = []
    # Each line is tried on its own, so that a stray quote in a title cannot swallow the header.
    for delimiter, line in product(top.delimiters, range(top.hint_lines + 1, min(len(top.lines), TITLE_ROWS) + 1)):
        records = list(islice(Dialect(delimiter, line).records(top.lines, "", strict=False), SAMPLE_ROWS))
        if not records or records[0][0] != line:
            continue
        header, *body = [cells for _, cells in records]
        usual_names = len({column_key(cell.strip(" '")) for cell in set(header)}.intersection(usual))
        # A data row can hold one usual name, such as the label "question", so only the top row may win on one.
        if usual_names == 1 and _has_titles(top, line):
            usual_names = 0
        fit = sum(len(cells) == len(header) for cells in body) / len(body) if body else 0
        score = _HeaderScore(usual_names, filled_count(header) > 1, fit >= 0.5, -line, fit, delimiter == prefer)
        candidates.append((score, delimiter, line, filled_width(header)))
    _, delimiter, line, width = max(candidates, default=(None, prefer, 1, 0))
    return Dialect(delimiter, line, pad=_is_padded(top.line(line), delimiter)), width


def _find_rows(file: TextFile, top: _Top, prefer: str | None) -> tuple[Dialect, int]:
    """Gives the separator that cuts the rows of a file with no header to the most even width, and that width."""
    candidates = []
    # Each separator is tried without quotes too, since a stray quote would swallow the sample.
    for delimiter, quote in product(top.delimiters, ('"', None)):
        trial = Dialect(delimiter, top.hint_lines + 1, quote)
        records = list(islice(trial.records(top.lines, "", strict=False), SAMPLE_ROWS))
        rows = records[titles_without_header(records) :]
        widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
        if not widths:
            continue
        width = max(sorted(widths), key=widths.__getitem__)
        fit = widths[width] / len(rows)
        first_line = rows[0][0]
        pad = _is_padded(top.line(first_line), delimiter)
        is_punctuation = pad and not prefer and delimiter != "|"
        if fit >= _least_fit(delimiter, prefer) and not is_punctuation:
            score = (fit, delimiter == "\t", bool(quote), delimiter == prefer)
            candidates.append((score, Dialect(delimiter, first_line, pad=pad), width))

    if not candidates:
        if prefer == ",":
            return Dialect(prefer, top.hint_lines + 1), 1
        return Dialect(WHOLE_LINES, top.hint_lines + 1, quote=None), 1
    _, dialect, width = max(candidates, key=lambda candidate: candidate[0])
    if _has_titles(top, dialect.first_line):
        file.notes.append(f"{file.source}: what stands above line {dialect.first_line} was skipped as a title.")
    return dialect, width


def _least_fit(delimiter: str, prefer: str | None) -> float:
    """Texts often hold commas, so most rows must agree on their number. They seldom hold a tab."""
    if delimiter == "\t":
        return 0.2
    return 0.5 if prefer else 0.9


def _has_titles(top: _Top, first_line: int) -> bool:
    return any(line.strip() for line in top.lines[top.hint_lines : first_line - 1])


def _is_padded(line: str, delimiter: str) -> bool:
    """A line typed as `text, label` promises a space after each separator, also before a quoted value."""
    return delimiter != "\t" and line.count(f"{delimiter} ") == line.count(delimiter) > 0


@dataclass(frozen=True)
class DelimitedWriter:
    delimiter: str
    verbatim: bool

    def plan(self, part: Table) -> None:
        """The format can hold any rows."""

    def write(self, columns: list[str], parts: Iterable[Table], path: Path) -> list[str]:
        defused = 0

        def spelled(cell: object) -> str:
            nonlocal defused
            text = as_text(cell)
            written = text if self.verbatim else defuse(text)
            defused += written != text
            return written

        rows: Iterable[Sequence[object]] = chain([columns], (row for part in parts for row in part.rows))
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter=self.delimiter)
            for row in rows:
                # Most cells of `predict` are probabilities, which the csv module spells as we would.
                writer.writerow([cell if type(cell) is float and cell >= 0 else spelled(cell) for cell in row])
        if not defused:
            return []
        return [
            f"Cells that a spreadsheet would run as a formula were given a leading apostrophe: {defused:,}. "
            "Use --verbatim or another format to keep them as they are."
        ]
