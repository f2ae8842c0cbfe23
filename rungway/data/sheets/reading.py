"""Reads sheets as people hand them back: sorted, half done, and saved by another program."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rungway.data.errors import DataError, Problems, some
from rungway.data.files import SUFFIXES, WORKBOOK_SUFFIXES, open_table, split_part
from rungway.data.keys import row_key
from rungway.data.labels import label_name, listed
from rungway.data.settings import DataSettings
from rungway.data.sheets import layout
from rungway.data.sheets.classes import Classes, read_classes
from rungway.data.table import Failed, ReadOptions, Table, as_text, trimmed
from rungway.trainer.runtime.inputs import Inputs

UNREADABLE_SHEETS = (".xls", ".xlsb", ".ods", ".numbers")
"""A folder's files of these kinds are refused and not passed over, since they may hold answers."""
NOT_A_SHEET = (".", "~$")
"""These begin the names of hidden files, and of the locks that spreadsheets keep while a file is open."""

Typed = str | tuple[str, ...]
"""A cell's text; or its labels, in a format that has lists."""


@dataclass(frozen=True)
class SheetRow:
    where: str
    key: str
    key_of_its_text: str | None
    """It differs from `key` if the text was edited or mangled, or if only some columns were sorted."""
    answer: Typed | None
    old_label: Typed | None
    suggested: str
    picked: str
    source: str
    """It is empty if a person gave the `answer`."""
    teacher: str
    teachers_answer: Typed | None
    """This differs from `answer` where a person has corrected a teacher's own sheet."""
    usd: float | None
    examples: tuple[str, ...]

    @property
    def is_a_teachers(self) -> bool:
        """That stays so if a person corrects the row where it is."""
        return bool(self.teacher) or self.usd is not None


@dataclass(frozen=True)
class Sheet:
    path: Path
    rows: list[SheetRow]
    listed_classes: Classes
    """A workbook remembers the user's list."""
    notes: list[str]


def sheet_files(addresses: Sequence[str], not_sheets: Sequence[str]) -> list[Path]:
    """Gives the files in the order of the addresses, and those of a folder by name, with 2 before 10."""
    others = {split_part(Path(address))[0].resolve() for address in not_sheets}
    files = []
    for path in map(Path, addresses):
        if path.is_dir():
            inside = [file for file in path.iterdir() if _may_be_a_sheet(file) and file.resolve() not in others]
            files += sorted(inside, key=_in_natural_order)
        else:
            files.append(path)
    return list(dict.fromkeys(files))


def without_sheet(settings: DataSettings, out: Path) -> DataSettings:
    """A sheet that is to be replaced takes no rows. The folder of the first sheet may not be there yet."""
    folder = out.resolve().parent
    addresses = [address for address in settings.sheets if Path(address).exists() or Path(address).resolve() != folder]
    files = sheet_files(addresses, settings.other_files)
    return settings.model_copy(update={"labels": [str(file) for file in files if file.resolve() != out.resolve()]})


def next_sheet(addresses: Sequence[str], usual_folder: Path) -> Path:
    """Names a new workbook beside the last of these sheets, which sorts after any that are numbered."""
    last = Path(addresses[-1]) if addresses else usual_folder
    folder = last.parent if last.is_file() else last
    numbers = [int(file.stem) for file in folder.glob("*") if file.stem.isdecimal()]
    return folder / f"{max(numbers, default=0) + 1}.xlsx"


def _may_be_a_sheet(file: Path) -> bool:
    is_a_table = file.suffix.lower() in (*SUFFIXES, *WORKBOOK_SUFFIXES, *UNREADABLE_SHEETS)
    return is_a_table and file.is_file() and not file.name.startswith(NOT_A_SHEET)


def _in_natural_order(file: Path) -> list[str | int]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", file.name.casefold()))]


def read_sheet(path: Path, inputs: Inputs, encoding: str | None) -> Sheet:
    """A sheet without `row_key`, such as one that was made by hand, names its rows by their texts."""
    try:
        table = _open(path, inputs.columns)
    except DataError:
        if encoding is None:
            raise
        table = _open(path, inputs.columns, encoding)  # we write UTF-8 whatever the data is in, so that comes first
    if not (table.matching([layout.ROW_KEY]) or _text_columns(table, inputs)):
        raise DataError(
            f"{table.source}: it has neither {layout.ROW_KEY!r} nor {inputs}, so its rows cannot be found in the data."
        )
    problems = Problems()
    rows = list(_rows_of(table, inputs, problems))
    problems.raise_any()
    if emptied := _emptied(table):
        table.note(
            f"Rows whose label was emptied keep the old one: {len(emptied):,}, first at {table.where(emptied[0])}. "
            f"With several labels, write {layout.NO_LABEL} to take them all off."
        )
    return Sheet(path, rows, _classes_listed_in(path, inputs), table.notes)


def count_answers(path: Path) -> int:
    """Raises DataError unless the file is a sheet of ours. A label that was taken out of an audit's counts too."""
    table = _open(path, [])
    if table.rows and not table.matching([layout.ROW_KEY]):
        raise DataError(f"{table.source}: it has no column {layout.ROW_KEY!r}.")
    return sum(answer is not None for answer in _answers_in(table)) + len(_emptied(table))


def _emptied(table: Table) -> list[int]:
    pairs = enumerate(zip(_column(table, layout.LABEL), _column(table, layout.OLD_LABEL), strict=True))
    return [index for index, (label, old) in pairs if _typed(label) is None and _typed(old)]


def _open(path: Path, text_columns: Sequence[str], encoding: str | None = None) -> Table:
    def require_a_label(table: Table) -> None:
        if len(table.matching([layout.LABEL])) != 1:
            columns = some(table.columns, 30)
            raise DataError(
                f"{table.source}: a sheet needs one column called {layout.LABEL!r}, and this has {columns}."
            )

    table = open_table(path, ReadOptions([*layout.COLUMNS, *text_columns], require_a_label, encoding)).whole()
    if table.rows:  # an empty JSON file has no columns either
        require_a_label(table)
    return table


def _rows_of(table: Table, inputs: Inputs, problems: Problems) -> Iterator[SheetRow]:
    keys, suggestions, reasons, sources, prices, examples = (
        [trimmed(as_text(cell)) for cell in _column(table, name)]
        for name in (layout.ROW_KEY, layout.SUGGESTED, layout.PICKED, layout.SOURCE, layout.PRICE, layout.EXAMPLES)
    )
    labels, text_columns = _column(table, layout.LABEL), _text_columns(table, inputs)
    old_labels = list(map(_typed, _column(table, layout.OLD_LABEL)))
    as_bought = list(map(_typed, _column(table, layout.SUGGESTED))) if table.matching([layout.SUGGESTED]) else None
    for index, answer in enumerate(_answers_in(table)):
        usd = _price_in(prices[index])
        teachers_answer = as_bought[index] if as_bought and usd is not None else answer
        where, picked, label = table.where(index), reasons[index].lower(), labels[index]
        key_of_its_text = _key_of([as_text(table.rows[index][column]) for column in text_columns], inputs)
        key = keys[index].lower() or key_of_its_text
        if isinstance(label, Failed):
            problems.add(f"{where}: the label {label.cause}.")
        elif picked and picked not in layout.REASONS:
            problems.add(f"{where}: {layout.PICKED!r} is {reasons[index]!r}, and none of {some(layout.REASONS)}.")
        elif key:
            yield SheetRow(
                where=where,
                key=key,
                key_of_its_text=key_of_its_text,
                answer=answer,
                old_label=old_labels[index],
                suggested=suggestions[index],
                picked=picked,
                source=sources[index] if answer == teachers_answer else "",
                teacher=sources[index],
                teachers_answer=teachers_answer,
                usd=usd,
                examples=tuple(examples[index].lower().split()),
            )
        elif answer is not None:
            problems.add(f"{where}: it has a label, but neither a {layout.ROW_KEY!r} nor a text.")


def _price_in(cell: str) -> float | None:
    with suppress(ValueError):
        price = float(cell.replace(",", "."))  # a spreadsheet may have saved it with a decimal comma
        return price if 0 <= price < math.inf else None
    return None


def _answers_in(table: Table) -> Iterator[Typed | None]:
    for label, old_label in zip(_column(table, layout.LABEL), _column(table, layout.OLD_LABEL), strict=True):
        yield None if _typed(label) == _typed(old_label) else _typed(label)


def _typed(cell: object) -> Typed | None:
    items = listed(cell)
    if items is None:
        return label_name(as_text(cell)) or None
    return tuple(label_name(as_text(item)) for item in items)


def _column(table: Table, name: str) -> list[object]:
    """A column that the sheet lacks is empty."""
    found = table.matching([name])
    return [row[found[0]] if found else None for row in table.rows]


def _text_columns(table: Table, inputs: Inputs) -> list[int]:
    """Gives none unless the sheet has them all."""
    as_in_an_audit = ["text", "pair"] if inputs.is_paired else ["text"]
    for names in (list(map(layout.name_in_a_sheet, inputs.columns)), as_in_an_audit):
        found = [table.matching([name]) for name in names]
        if all(found):
            return [columns[0] for columns in found]
    return []


def _key_of(cells: list[str], inputs: Inputs) -> str | None:
    if not "".join(cells).strip():
        return None
    text = inputs.compose(cells)
    return row_key(text) if isinstance(text, str) else row_key(*text)


def _classes_listed_in(path: Path, inputs: Inputs) -> Classes:
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        with suppress(DataError):  # it was written without a list
            return read_classes(f"{path}#{layout.CLASSES_TAB}", inputs.normal_form)
    return {}
