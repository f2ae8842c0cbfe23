"""CSV and TSV: find the separator and the header, and keep every cell as typed."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice, product
from operator import ne
from pathlib import Path

from rungway.data.decoding import TextFile
from rungway.data.errors import DataError, Problems
from rungway.data.formats.dialects import Dialect, filled_width, settle_quotes, single_quoted
from rungway.data.formats.titles import check_titles, titles_without_header
from rungway.data.limits import MAX_FIELD_CHARACTERS, MAX_LINE_CHARACTERS, MAX_ROWS, check_columns, check_rows
from rungway.data.table import SAMPLE_ROWS, TITLE_ROWS, ReadOptions, Record, Stream, Table, as_text, column_key, numbers
from rungway.files import defuse

DELIMITERS = ",;\t|"
SAMPLE_CHARACTERS = 1_000_000
WHOLE_LINES = "\0"
"""As a separator. No file that decodes has one."""
SHOWN_LINES = 5


@dataclass
class Layout:
    """What surrounds the cells, so that a file can be written back the way its owner keeps it."""

    delimiter: str = ","
    newline: str = "\n"
    preamble: list[str] = field(default_factory=list)
    """The lines above the header, without their line ends."""


def open_delimited(
    file: TextFile, options: ReadOptions, prefer: str | None = ",", *, strict: bool = False
) -> tuple[Stream, Layout]:
    """`prefer` is the separator that the file's name suggests.

    `strict` is for a file that is written back. It also refuses surplus fields that are empty: in a row that ends in
    empty cells, a shift shows so.
    """
    csv.field_size_limit(MAX_FIELD_CHARACTERS)
    length, line = file.longest_line
    if length > MAX_LINE_CHARACTERS:
        raise DataError(f"{file.source}, line {line}: it is longer than {MAX_LINE_CHARACTERS:,} characters, the limit.")
    sample = io.StringIO(file.start(SAMPLE_CHARACTERS), newline="").readlines() or [""]
    declared = re.fullmatch(r'"?sep=(.)"?\s*', sample[0], re.IGNORECASE)  # Excel's own hint
    choices, skip = (declared[1], 1) if declared else (DELIMITERS, 0)
    if options.no_header:
        dialect, width = _find_rows(file, sample, choices, skip, prefer)
    else:
        dialect, width = _find_header(sample, choices, skip, options.keys, prefer or ",")
    check_columns(f"{file.source}, line {dialect.first_line}", width)
    first = "".join(sample[dialect.first_line - 1 : dialect.first_line])
    if dialect.quote and width:
        single = None if strict else single_quoted(file, dialect, first, width)
        dialect = single or settle_quotes(file, dialect, first, width)
    records = dialect.records(file.lines(), file.source)
    if not (header := next(records, (0, []))[1]):
        raise DataError(f"{file.source}: the file is empty.")
    if options.in_memory and file.line_count > MAX_ROWS:
        check_rows(file.source, _count_rows(file, dialect) + options.no_header)

    if options.no_header:
        head = Table(file.source, numbers(width), [], [], notes=file.notes)
        if len(options.keys.intersection(map(column_key, header)) - set(head.columns)) >= min(width, 2):
            head.notes.append(f"{file.source}, line {dialect.first_line} looks like a header, and is read as a row.")
        return Stream(head, partial(_rows, file, dialect, head, None, strict)), Layout()
    if (width := filled_width(header)) < len(header):  # columns with no name are kept only if they hold something
        width = max(width, max((filled_width(cells[: len(header)]) for _, cells in records), default=0))
    head = Table(file.source, [name.strip() for name in header[:width]], [], [], notes=file.notes, may_lack_header=True)
    stream = Stream(head, partial(_rows, file, dialect, head, header, strict))
    if not strict:  # each line on its own, since a title may have a stray quote
        alone = partial(csv.reader, delimiter=dialect.delimiter)
        check_titles(stream, [(at + 1, next(alone([sample[at]]))) for at in range(skip, dialect.first_line - 1)])
    newline = "\r\n" if first.endswith("\r\n") else "\n"
    preamble = [line.rstrip("\r\n") for line in sample[: dialect.first_line - 1]]
    return stream, Layout(dialect.delimiter, newline, preamble)


def _rows(file: TextFile, dialect: Dialect, head: Table, header: list[str] | None, strict: bool) -> Iterator[Record]:
    width, named, problems = len(head.columns), filled_width(head.columns), Problems()
    repeated, count, spilt, bare = 0, 0, Problems(), Problems()
    usual = "the header has" if header else "most rows have"
    for line, cells in islice(dialect.records(file.lines(), file.source), bool(header), None):
        if header and cells[-1] == header[-1] and width > 1 and _repeats(header, cells):
            repeated = repeated or line
            continue
        row, count = cells, count + 1
        if len(cells) != width:
            # Without a header, nothing else shows whether it is this row or the others that a separator has cut.
            short = not header and len(cells) < width and dialect.delimiter != "\t" and bool(cells[1:])
            if short or filled_width(cells) > width or (strict and len(cells) > len(header or ())):
                single = " Single quotes do not count." * any(cell.lstrip().startswith("'") for cell in cells)
                problems.add(
                    f"{file.source}, line {line}: {len(cells)} fields, but {usual} "
                    f"{width}. Put double quotes around a value that holds {dialect.delimiter!r}.{single}"
                )
            row = [*cells[:width], *[""] * (width - len(cells))]
        if width > 1 and not cells[1:]:
            bare.add(str(line))
        if named < width and filled_width(row) > named:
            spilt.add(str(line))
        if not problems.count:
            yield line, row, sum(map(len, cells))
    problems.raise_any()
    if repeated:
        head.note(f"{file.source}, line {repeated} repeats the header and was skipped, as is any other that does.")
    if 0 < spilt.count < count:
        head.note(
            f"{file.source}: {_lines(spilt)} {'run' if spilt.count > 1 else 'runs'} on into unnamed columns. "
            "Put double quotes around a text that holds a separator."
        )
    if bare.count and not strict:
        head.note(f"{file.source}: there is no {dialect.delimiter!r} on {_lines(bare)}, so the other cells are empty.")


def _repeats(header: list[str], cells: list[str]) -> bool:
    """Files joined with `cat` repeat their header, byte order mark and all."""
    return [cells[0].lstrip("\ufeff").strip('"'), *cells[1:]] == header


def _lines(found: Problems) -> str:
    *others, last = found.shown[:SHOWN_LINES] + [f"{found.count - SHOWN_LINES:,} more"] * (found.count > SHOWN_LINES)
    return f"lines {', '.join(others)} and {last}" if others else f"line {last}"


def _count_rows(file: TextFile, dialect: Dialect) -> int:
    """Stops just past the limit, and keeps nothing."""
    try:
        return sum(islice(filter(None, map(any, dialect.reader(file.lines(), strict=True))), 1, MAX_ROWS + 2))
    except csv.Error:
        return 0  # reading the rows will name the line


def _find_header(lines: list[str], choices: str, skip: int, usual: Collection[str], prefer: str) -> tuple[Dialect, int]:
    """The separator and header line that best explain the rows beneath, and the header's width."""
    best: tuple[tuple[float, ...], str, int, int] = ((-1,), prefer, 1, 0)
    for delimiter in choices:
        # Each line is tried on its own, so that a stray quote in a title cannot swallow the header.
        for start in range(skip, min(len(lines), TITLE_ROWS)):
            records = list(islice(Dialect(delimiter, start + 1).records(lines, "", strict=False), SAMPLE_ROWS))
            if not records or records[0][0] != start + 1:
                continue
            header, body = records[0][1], records[1:]
            named = len({column_key(cell.strip(" '")) for cell in set(header)}.intersection(usual))
            filled = sum(bool(cell.strip()) for cell in header)
            fit = sum(len(cells) == len(header) for _, cells in body) / len(body) if body else 0
            # A data row can hold one usual name, such as the label "question"; only the top row may win on that.
            evidence = named if named > 1 or not any(line.strip() for line in lines[skip:start]) else 0
            score = (evidence, filled > 1, fit >= 0.5, -start, fit, delimiter == prefer)
            best = max(best, (score, delimiter, start + 1, filled_width(header)))
    _, delimiter, line, width = best
    return Dialect(delimiter, line, pad=_is_padded(lines[line - 1 : line], delimiter)), width


def _find_rows(file: TextFile, lines: list[str], choices: str, skip: int, prefer: str | None) -> tuple[Dialect, int]:
    """For a file with no header: the separator that gives its rows the most even width, and that width."""
    best: tuple[tuple[float, ...], Dialect, int] | None = None
    for delimiter, quote in product(choices, ('"', None)):  # a stray quote would swallow the sample
        dialect = Dialect(delimiter, skip + 1, quote)
        records = list(islice(dialect.records(lines, "", strict=False), SAMPLE_ROWS))
        titles = titles_without_header(records)
        widths = Counter(len(cells) for _, cells in records[titles:] if cells[1:])
        # Commas come in texts, so most rows must agree on them. A tab seldom does.
        least = 0.2 if delimiter == "\t" else 0.5 if prefer else 0.9
        for width, count in sorted(widths.items(), key=lambda each: (-each[1], each[0]))[:1]:
            score = (fit := count / len(records[titles:]), delimiter == "\t", bool(quote), delimiter == prefer)
            first = records[titles][0]
            pad = _is_padded(lines[first - 1 : first], delimiter)  # which in a plain text file is mere punctuation
            if fit >= least and (prefer or not pad or delimiter == "|") and (best is None or score > best[0]):
                best = score, Dialect(delimiter, first, pad=pad), width
    if best is None:
        return Dialect(prefer, skip + 1) if prefer == "," else Dialect(WHOLE_LINES, skip + 1, quote=None), 1
    if any(map(str.strip, lines[skip : best[1].first_line - 1])):
        file.notes.append(f"{file.source}: what stands above line {best[1].first_line} was skipped as a title.")
    return best[1:]


def _is_padded(lines: list[str], delimiter: str) -> bool:
    """A line typed as `text, label` promises a space after each separator, also before a quoted value."""
    return delimiter != "\t" and any(line.count(f"{delimiter} ") == line.count(delimiter) > 0 for line in lines)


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
