"""Excel workbooks. A cell is read as it is displayed, and text is written as text whatever it begins with."""

import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date, time
from decimal import Decimal
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple, cast

import openpyxl
from openpyxl.cell import WriteOnlyCell

from rungway.data.errors import DataError
from rungway.data.formats.cell_formats import display
from rungway.data.formats.sheet_survey import LAST_COLUMN, LAST_ROW, SheetSurvey
from rungway.data.formats.titles import check_titles, titles_without_header
from rungway.data.limits import (
    MAX_FIELD_CHARACTERS,
    MAX_SHEET_CELLS,
    WORKBOOK_ALLOWANCE_BYTES,
    check_expansion,
    check_field,
)
from rungway.data.table import (
    SAMPLE_ROWS,
    TITLE_ROWS,
    Failed,
    ReadOptions,
    Record,
    Shown,
    Stream,
    Table,
    as_text,
    column_key,
    numbers,
    plain,
)
from rungway.files import defuse

# The format escapes what XML cannot hold, such as a carriage return, and an underscore that would look like an escape.
ESCAPE = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_", re.IGNORECASE)
LONGEST_CELL = 32_767
EXACT_BELOW = 10**15
"""Excel rounds a number to 15 digits, which would change a long id."""
NEEDS_ESCAPE = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
ELSEWHERE = "Write CSV, JSON Lines or Parquet instead."

FilledCells = dict[int, str]
"""The filled cells of a row, by column."""


class _Sheet(NamedTuple):
    worksheet: Any
    survey: SheetSurvey
    source: str
    file_bytes: int


class _MergedCell(NamedTuple):
    last_row: int
    text: str


def open_workbook(path: Path, source: str, sheet_name: str | None, options: ReadOptions) -> Stream:
    warnings.filterwarnings("ignore", module="openpyxl")  # It warns of styles and extensions, which are not read.
    with _explained(source):
        with zipfile.ZipFile(path) as archive:  # `zipfile` never yields more than a member declares.
            unpacked = sum(member.file_size for member in archive.infolist())
        file_bytes = path.stat().st_size
        check_expansion(source, file_bytes, unpacked, WORKBOOK_ALLOWANCE_BYTES)
        worksheets = openpyxl.load_workbook(path, read_only=True, data_only=True, keep_links=False).worksheets

    streams = {}
    for worksheet in _worksheets_to_try(worksheets, sheet_name, source):
        stream = _open_sheet(_surveyed(worksheet, f"{source}#{worksheet.title}", file_bytes), options)
        if stream is not None:
            streams[worksheet.title] = stream
    if not streams:
        raise DataError(f"{source}: the {'workbook' if sheet_name is None else 'sheet'} is empty.")
    if len(streams) == 1:
        return next(iter(streams.values()))

    fitting = [title for title, stream in streams.items() if _fits(stream, options)]
    if len(fitting) == 1:
        [title] = fitting
        streams[title].head.notes.append(f"{source}: sheet {title!r} was read, as no other has the columns.")
        return streams[title]
    choices = fitting or list(streams)
    cause = "could each hold the data" if fitting else "all lack the usual column names"
    raise DataError(f"{source}: sheets {_quoted(choices)} {cause}; choose one, as in '{path.name}#{choices[0]}'.")


def _worksheets_to_try(worksheets: list[Any], name: str | None, source: str) -> list[Any]:
    if name is None:
        return [worksheet for worksheet in worksheets if worksheet.sheet_state == "visible"]
    named = [worksheet for worksheet in worksheets if worksheet.title == name]
    if not named:
        named = [worksheet for worksheet in worksheets if column_key(worksheet.title) == column_key(name)]
    if len(named) != 1:
        titles = _quoted(worksheet.title for worksheet in worksheets)
        raise DataError(f"{source}: there is no sheet {name!r}. Its sheets are {titles}.")
    return named


@contextmanager
def _explained(source: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # A damaged workbook can raise nearly anything, from zip, XML or openpyxl.
        cause = (str(error.__cause__ or error).strip() or type(error).__name__).splitlines()[0][:200]
        raise DataError(f"{source}: not a readable Excel workbook ({cause}).") from None


def _quoted(titles: Iterable[str]) -> str:
    return ", ".join(map(repr, titles))


def _fits(stream: Stream, options: ReadOptions) -> bool:
    try:
        options.find_columns(stream.head)
    except DataError:
        return False
    return next(stream.records(), None) is not None


def _surveyed(worksheet: Any, source: str, file_bytes: int) -> _Sheet:
    # openpyxl has no public way to a sheet's XML.
    with _explained(source), worksheet._get_source() as xml:
        survey = SheetSurvey(xml)
    if survey.last_row * survey.last_column > MAX_SHEET_CELLS:
        raise DataError(
            f"{source}: its cells reach row {survey.last_row:,} and column {survey.last_column:,}, and the limit is "
            f"{MAX_SHEET_CELLS:,} cells. Delete the stray ones, or save it as CSV."
        )
    return _Sheet(worksheet, survey, source, file_bytes)


def _open_sheet(sheet: _Sheet, options: ReadOptions) -> Stream | None:
    """Gives None for an empty sheet."""
    top = list(islice(_rows(sheet), SAMPLE_ROWS))
    if not top:
        return None
    if options.no_header:
        return _open_without_header(sheet, top)
    header_row, header = top[_find_header([cells for _, cells in top], options.keys)]
    # As in a CSV, a column with no name is kept if it holds something.
    columns = sorted({*header, *_columns_filled_below(sheet, header_row)})
    names = [header.get(column, "").strip() for column in columns]
    head = Table(sheet.source, names, [], [], unit="row", may_lack_header=True)
    stream = Stream(head, partial(_records, sheet, head, header_row, columns))
    titles = [(number, [cells.get(column, "") for column in columns]) for number, cells in top if number < header_row]
    check_titles(stream, titles)
    return stream


def _open_without_header(sheet: _Sheet, top: list[tuple[int, FilledCells]]) -> Stream:
    # A sheet has no separators that a title could lack, so an empty cell makes every row count as having one.
    title_count = titles_without_header([(number, ["", *cells.values()]) for number, cells in top])
    first_row, _ = top[title_count]
    columns = sorted(_columns_filled_below(sheet, first_row - 1))
    head = Table(sheet.source, numbers(len(columns)), [], [], unit="row")
    if title_count:
        head.note(f"{sheet.source}: what stands above row {first_row} was skipped as a title.")
    return Stream(head, partial(_records, sheet, head, first_row - 1, columns))


def _columns_filled_below(sheet: _Sheet, row: int) -> list[int]:
    return [column for column, last_row in sheet.survey.last_filled.items() if last_row > row]


def _find_header(rows: list[FilledCells], usual: set[str]) -> int:
    usual_width = max(median_low(map(len, rows)), 2)

    def score(index: int) -> tuple[int, bool, bool, int]:
        cells = rows[index]
        usual_names = len(set(map(column_key, cells.values())) & usual)
        # A data row can hold one usual name, such as the label "question", and so can a title.
        several_usual_names = usual_names if usual_names > 1 else 0
        is_named_top_row = index == 0 and usual_names > 0 and len(cells) + 1 >= usual_width
        is_wide = len(cells) >= usual_width
        return several_usual_names, is_named_top_row, is_wide, -index

    return max(range(min(len(rows), TITLE_ROWS)), key=score)


def _records(sheet: _Sheet, head: Table, header_row: int, columns: list[int]) -> Iterator[Record]:
    for number, cells in _rows(sheet):
        row = [cells.get(column, "") for column in columns]
        if number <= header_row:
            continue
        if head.may_lack_header and len(row) > 1 and row == head.columns:  # A pasted block brings its header.
            head.note(f"{head.source}: the rows that repeat the header were skipped.")
            continue
        size = sum(map(len, row))
        if size > MAX_FIELD_CHARACTERS:
            check_field(f"{head.source}, row {number}", max(map(len, row)))
        yield number, row, size


def _rows(sheet: _Sheet) -> Iterator[tuple[int, FilledCells]]:
    """Yields the rows that are not blank. A cell that is merged downwards counts in each of its rows."""
    survey = sheet.survey
    if not survey.last_filled:
        return
    merged_cells: dict[int, _MergedCell] = {}
    unpacked = 0
    with _explained(sheet.source):
        # Some programs record a wrong size, and openpyxl would drop what lies beyond it.
        rows = sheet.worksheet.iter_rows(max_row=survey.last_row, max_col=survey.last_column)
        for number, row in enumerate(rows, start=1):
            cells = _filled_cells(row, survey.last_filled)
            cells |= dict.fromkeys(survey.uncalculated.get(number, ()), Failed())
            if not cells:
                continue
            merged_cells = {column: merged for column, merged in merged_cells.items() if merged.last_row >= number}
            cells |= {column: merged.text for column, merged in merged_cells.items()}
            for column, last_row in survey.merged.get(number, {}).items():
                if column in cells:
                    merged_cells[column] = _MergedCell(last_row, cells[column])
            unpacked += sum(map(len, cells.values()))  # A text is stored once however many cells show it.
            check_expansion(sheet.source, sheet.file_bytes, unpacked, WORKBOOK_ALLOWANCE_BYTES)
            yield number, cells


def _filled_cells(row: Any, columns: Iterable[int]) -> FilledCells:
    texts = {column: _text(row[column - 1]) for column in columns if row[column - 1].value is not None}
    return {column: text for column, text in texts.items() if text.strip()}


def _text(cell: Any) -> str:
    if cell.data_type == "e":
        return Failed(cell.value)
    if isinstance(cell.value, str):
        return ESCAPE.sub(lambda match: chr(int(match[1], 16)), cell.value)
    return Shown(display(cell.value, cell.number_format), cell.value, cell.number_format)


class WorkbookWriter:
    def __init__(self) -> None:
        self._rows = 1

    def plan(self, part: Table) -> None:
        self._rows += len(part.rows)
        if self._rows > LAST_ROW or len(part.columns) > LAST_COLUMN:
            raise DataError(
                f"{part.source}: an Excel sheet holds only {LAST_ROW:,} rows and {LAST_COLUMN:,} columns. {ELSEWHERE}"
            )
        for index, row in enumerate(part.rows):
            if any(len(_escaped(as_text(cell))) > LONGEST_CELL for cell in row if not isinstance(cell, float)):
                raise DataError(
                    f"{part.where(index)}: an Excel cell holds only {LONGEST_CELL:,} characters. {ELSEWHERE}"
                )

    def write(self, columns: list[str], parts: Iterable[Table], path: Path) -> list[str]:
        workbook = openpyxl.Workbook(write_only=True)
        sheet = workbook.create_sheet("predictions")
        sheet.freeze_panes = "A2"
        try:
            sheet.append([cell_for(sheet, name) for name in columns])
            for part in parts:
                for row in part.rows:
                    sheet.append([cell_for(sheet, value) for value in row])
        finally:
            sheet.close()  # A sheet that an error left open would complain when the program exits.
        workbook.save(path)
        return []


def _escaped(text: str) -> str:
    return NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def cell_for(sheet: Any, value: Any) -> Any:
    if isinstance(value, Shown):
        cell = WriteOnlyCell(sheet, cast(Any, value.value))
        cell.number_format = value.number_format
        return cell
    native = plain(value)
    if isinstance(native, int | float | Decimal) and abs(float(native)) < EXACT_BELOW:
        return native
    if isinstance(native, date | time) and getattr(native, "tzinfo", None) is None:
        return native
    text = as_text(value)
    if not text:
        return None
    cell = WriteOnlyCell(sheet, _escaped(text))
    cell.data_type = "s"  # openpyxl would make a formula of =A1, and an error of #N/A.
    if defuse(text) != text:
        cell.quotePrefix = True  # This keeps it text when someone edits it.
    return cell
