"""Writes a sheet, and never over anybody's answers."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rungway.data.dataset import Dataset
from rungway.data.errors import DataError
from rungway.data.files import Writer, refuse_to_overwrite, write_table, writer_for
from rungway.data.labels import separator_for
from rungway.data.rows import Row
from rungway.data.settings import DataSettings
from rungway.data.sheets import layout
from rungway.data.sheets.reading import count_answers
from rungway.data.table import Several, Stream, Table
from rungway.events import warn
from rungway.files import replacing
from rungway.wording import counted, short

OwnCells = dict[tuple[str, int], object]
"""A row's cells in the data. Each column has its name, and a number that tells it from others of that name."""


@dataclass(frozen=True)
class Question:
    row: Row
    """If it has a label, that is the one to check."""
    picked: str
    suggested: Any = None
    details: Mapping[str, object] = field(default_factory=dict)
    """These are the cells of further columns."""


def check_destination(out: Path, settings: DataSettings) -> None:
    """Only a sheet that nobody has answered may be replaced."""
    writer_for(out)
    refuse_to_overwrite(out, settings.other_files)
    nearest = next(folder for folder in out.resolve().parents if folder.exists())
    if out.is_dir() or not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise DataError(f"{short(out)} cannot be written. Choose a file in a folder that you may write to.")
    if not out.is_file() or not out.stat().st_size:
        return
    try:
        answers = count_answers(out)
    except DataError:
        raise DataError(f"{short(out)} is there already, and is no sheet of ours. Choose another name.") from None
    if answers:
        raise DataError(f"{short(out)} holds {counted(answers, 'answer')}, which would be lost. Choose another name.")


def write_sheet(
    out: Path,
    questions: Sequence[Question],
    dataset: Dataset,
    settings: DataSettings,
    classes: list[str],
    text_columns: Sequence[str] = (),
    more_columns: Sequence[str] = (),
) -> None:
    writer, table = table_for(out, questions, dataset, settings, classes, text_columns, more_columns)
    check_destination(out, settings)  # somebody may have saved answers there while we worked
    keep_a_copy(out)
    # The writer's notes are about apostrophes before formulas, which make no difference when a sheet is read back.
    write_table(writer, table.columns, [table], out)


def table_for(
    out: Path,
    questions: Sequence[Question],
    dataset: Dataset,
    settings: DataSettings,
    classes: list[str],
    text_columns: Sequence[str] = (),
    more_columns: Sequence[str] = (),
) -> tuple[Writer, Table]:
    """The `text_columns` and `more_columns` are filled from the questions' details."""
    own_cells = _own_cells(dataset.tables, {question.row.origin for question in questions})
    found_columns = dict.fromkeys(column for cells in own_cells.values() for column in cells)
    own_columns = [column for column in found_columns if column[0] not in dataset.label_columns]
    separator = settings.label_separator or separator_for(classes)

    def cell(label: Any) -> object:
        return Several(label, separator) if isinstance(label, tuple | list) else label

    sheet_columns = [
        *text_columns,
        layout.LABEL,
        layout.SUGGESTED,
        layout.PICKED,
        layout.SOURCE,
        *more_columns,
        layout.ROW_KEY,
    ]
    rows = []
    for question in questions:
        row = question.row
        own = own_cells.get(row.origin, {})
        cells = {
            layout.LABEL: cell(row.label),
            layout.SUGGESTED: cell(question.suggested),
            layout.PICKED: question.picked,
            layout.OLD_LABEL: cell(row.label),
            layout.ROW_KEY: row.key,
            **question.details,
        }
        rows.append([*map(own.get, own_columns), *map(cells.get, sheet_columns)])
    own_names = [layout.name_in_a_sheet(name, {*layout.COLUMNS, *sheet_columns}) for name, _ in own_columns]
    table = Table(short(out), [*own_names, *sheet_columns], rows, list(range(2, len(rows) + 2)), "row")

    writer = writer_for(out)
    if out.suffix.lower() == ".xlsx":
        from rungway.data.sheets.workbook import FormWriter  # This imports openpyxl.

        writer = FormWriter(classes, dataset.overlay.classes, settings.multi_label)
    writer.plan(table)
    return writer, table


def keep_a_copy(sheet: Path) -> None:
    """A sheet without answers may still hold work, such as labels that were typed into another column."""
    content = sheet.read_bytes() if sheet.is_file() else b""
    if content:
        copy = sheet.with_name(f".{sheet.stem}.{hashlib.sha256(content).hexdigest()[:8]}{sheet.suffix}")
        with replacing(copy) as scratch:
            scratch.write_bytes(content)
        warn(f"{short(sheet)} had no answer in its column {layout.LABEL!r}. The old one is kept as {short(copy)}.")


def _own_cells(tables: Sequence[Stream], origins: set[str]) -> dict[str, OwnCells]:
    """Reads the data once more, which is cheaper than holding every cell of it."""
    found = {}
    for part in (part for stream in tables for part in stream.parts()):
        columns = list(_numbered(part.columns))
        for index, cells in enumerate(part.rows):
            if part.where(index) in origins:
                found[part.where(index)] = dict(zip(columns, cells, strict=True))
        if len(found) == len(origins):
            break
    return found


def _numbered(names: list[str]) -> Iterator[tuple[str, int]]:
    for place, name in enumerate(names):
        yield name, names[:place].count(name)
