"""Multi-label data as people write it: several labels in a cell, a list, or a 0/1 column for each label."""

import re
from collections.abc import Collection, Sequence
from itertools import chain, combinations
from typing import NamedTuple

from rungway.data.column_reader import ColumnReader
from rungway.data.errors import some
from rungway.data.flags import ZERO_OR_ONE, flag_of
from rungway.data.labels import SEPARATORS, label_name, listed, why_not_listed, written_list
from rungway.data.table import Failed, Unlabelled, as_text, trimmed
from rungway.spelling import option
from rungway.trainer.runtime.inputs import NormalForm


class TypedLabel(NamedTuple):
    """A label; or, if `uncut`, a cell that may hold several. Where to cut is known once all cells have been seen."""

    text: str
    uncut: bool = False


TypedLabels = tuple[TypedLabel, ...]


def read_label_sets(reader: ColumnReader, columns: list[int], are_flags: bool) -> list[TypedLabels | None]:
    """Gives what each row has in all of its label columns, or None if it is not labelled yet."""
    read_column = _read_flags if are_flags else _read_cells
    by_column = [read_column(reader, column) for column in columns]
    return [None if None in cells else tuple(chain(*cells)) for cells in zip(*by_column, strict=True)]


def _read_cells(reader: ColumnReader, column: int) -> list[TypedLabels | None]:
    # A column is repeated, as in Jira's exports, so that each of its cells needs to hold only one label.
    may_hold_several = reader.part.columns.count(reader.part.columns[column]) == 1
    labels: list[TypedLabels | None] = []
    for index, row in enumerate(reader.part.rows):
        cell = row[column]
        items = listed(cell)
        if items is not None:
            labels.append(tuple(TypedLabel(label_name(as_text(item), reader.normal_form)) for item in items))
        elif isinstance(cell, Unlabelled):
            labels.append(None)
        else:
            if isinstance(cell, Failed):
                reader.report(index, "label", [column], cell.cause)
            elif isinstance(cell, list | dict):
                reader.report(index, "label", [column], why_not_listed(cell) or "is not a list of names")
            labels.append((TypedLabel(label_name(as_text(cell), reader.normal_form), uncut=may_hold_several),))
    return labels


def _read_flags(reader: ColumnReader, column: int) -> list[TypedLabels | None]:
    label = TypedLabel(reader.part.columns[column])
    labels: list[TypedLabels | None] = []
    for index, cell in enumerate(reader.values("label", column)):
        flag = flag_of(cell)
        if flag is None:
            reader.report(index, "label", [column], f"is {as_text(cell)[:40]!r}, and not 0 or 1")
        labels.append((label,) if flag else ())
    return labels


def resolve_label_sets(
    typed_sets: Collection[TypedLabels], separator: str | None, are_flags: bool, normal_form: NormalForm
) -> tuple[dict[TypedLabels, tuple[str, ...]], list[str]]:
    """Gives the sorted labels that each of the typed sets stands for, and notes for the user."""
    uncut_cells = {label.text for typed in typed_sets for label in typed if label.uncut}
    whole_labels = {label.text for typed in typed_sets for label in typed if not label.uncut}
    parts_of, doubtful_separators = _split_cells(uncut_cells, whole_labels, separator)
    notes = []
    if doubtful_separators:
        notes.append(
            f"The labels were cut at {some(doubtful_separators)}. If that is wrong, use {option('--label-separator')}."
        )

    def names_in(label: TypedLabel) -> list[str]:
        parts = parts_of[label.text] if label.uncut else [label.text]
        return [label_name(part, normal_form) for part in parts]

    names_of = {typed: [name for label in typed for name in names_in(label)] for typed in typed_sets}
    if not are_flags and _are_vectors(names_of.values()):
        notes.append("Each row has a 0 or a 1 for every label, so the labels are named by position, from 0.")
        for typed, vector in names_of.items():
            names_of[typed] = [str(position) for position, flag in enumerate(vector) if flag_of(flag)]
    return {typed: tuple(sorted(set(names) - {""})) for typed, names in names_of.items()}, notes


def _split_cells(
    cells: Collection[str], whole_labels: set[str], separator: str | None
) -> tuple[dict[str, list[str]], Sequence[str]]:
    """Gives each cell's labels, and the separators between them if those are in doubt."""
    lists = {cell: items for cell in cells if (items := written_list(cell)) is not None}
    whole_labels = whole_labels.union(*lists.values())
    lists |= {cell: [cell] for cell in cells if cell in whole_labels}
    others = [cell for cell in cells if cell not in lists]
    if separator:
        return lists | _cut(others, [separator]), ()

    marks = _likeliest_separators(others)
    is_doubtful = len(marks) > 1 or marks == (" ",) or _label_count(others, marks) > _label_count(others, ())
    return lists | _cut(others, marks), marks if is_doubtful else ()


def _likeliest_separators(cells: list[str]) -> tuple[str, ...]:
    """Picks those that leave the fewest distinct labels.

    So `Bills, overdue;Cards` is cut only at the semicolon if the other cells call for that.
    """
    present = [mark for mark in SEPARATORS if any(map(re.compile(_separator_pattern(mark)).search, cells))]
    if present:
        choices = [marks for size in range(1, len(present) + 1) for marks in combinations(present, size)]
    else:
        choices = [(), (" ",)]
    return min(choices, key=lambda marks: _label_count(cells, marks))


def _cut(cells: list[str], marks: Sequence[str]) -> dict[str, list[str]]:
    if not marks:
        return {cell: [cell] for cell in cells}
    pattern = re.compile("|".join(map(_separator_pattern, marks)))
    return {cell: pattern.split(cell) for cell in cells}


def _label_count(cells: list[str], marks: Sequence[str]) -> int:
    return len({trimmed(part) for parts in _cut(cells, marks).values() for part in parts} - {""})


def _separator_pattern(mark: str) -> str:
    """The hashes in `C#` and in `Room #1` are part of the label."""
    return r"#(?![#\s;|,]|$|(?<= #)\d)" if mark == "#" else re.escape(mark)


def _are_vectors(lists: Collection[Sequence[str]]) -> bool:
    """A vector such as [0, 1, 0, 0] has a place for each label. Unlike a list of the labels 0 and 1, it repeats."""
    are_flags = all(ZERO_OR_ONE.fullmatch(item) or item in ("true", "false") for items in lists for item in items)
    have_one_length = len(set(map(len, lists))) == 1
    return are_flags and have_one_length and any(len(set(items)) < len(items) for items in lists)
