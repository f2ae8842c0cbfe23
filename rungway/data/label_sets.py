"""Multi-label data as people write it: several labels in a cell, a list, or a 0/1 column for each label."""

import ast
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import chain, combinations
from typing import NamedTuple

from rungway.data.column_reader import ColumnReader
from rungway.data.errors import some
from rungway.data.labels import SEPARATORS, listed, trimmed
from rungway.data.table import Failed, Table, Unlabelled, as_text
from rungway.spelling import option

# Python, NumPy, JSON and PostgreSQL print a list as ['a', 'b'], ['a' 'b'], ("a",) or {a,b}.
WRITTEN_LIST = re.compile(r"""\[[^][]*]|\[\s*['"].*['"]\s*]|\{[^{}]*}|\((?:\s*['"].*|[\d\s,]*)\)|set\(\)""", re.DOTALL)
STACK_EXCHANGE_TAGS = re.compile("(<[^<>]+>)+")
QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
FLAGS = dict.fromkeys(("true", "yes", "y", "x"), True) | dict.fromkeys(("false", "no", "n", ""), False)
ZERO_OR_ONE = re.compile(r"([01])([.,]0+)?(e[+-]?0+)?")
LEAST_SHARE_OF_FLAGS = 0.8


class TypedLabel(NamedTuple):
    """A label; or, if `uncut`, a cell that may hold several. Where to cut is known once all cells have been seen."""

    text: str
    uncut: bool = False


TypedLabels = tuple[TypedLabel, ...]


def flag_of(cell: object) -> bool | None:
    """Tells whether a cell of a 0/1 column says yes. Gives None if it says neither yes nor no."""
    typed = trimmed(as_text(cell)).lower()
    if typed in FLAGS:
        return FLAGS[typed]
    number = ZERO_OR_ONE.fullmatch(typed)
    return number[1] == "1" if number else None


def flag_columns(parts: Iterable[Table], taken: Collection[int] = ()) -> list[int]:
    """Finds the named columns that hold little but yes and no. A stray value is reported, and costs no column."""
    filled: dict[int, int] = {}
    flags: Counter[int] = Counter()
    for part in parts:
        for column, name in enumerate(part.columns):
            if not name or column in taken:
                continue
            filled.setdefault(column, 0)
            for cell, count in Counter(as_text(row[column])[:20] for row in part.rows).items():
                if cell.strip():
                    filled[column] += count
                    if flag_of(cell) is not None:
                        flags[column] += count
    return [column for column, count in filled.items() if count and flags[column] >= LEAST_SHARE_OF_FLAGS * count]


def read_label_sets(reader: ColumnReader, columns: list[int], are_flags: bool) -> list[TypedLabels | None]:
    """Gives what each row has in all of its label columns, or None if it is not labelled yet."""
    read_column = _read_flags if are_flags else _read_cells
    by_column = [read_column(reader, column) for column in columns]
    return [None if None in cells else tuple(chain(*cells)) for cells in zip(*by_column, strict=True)]


def _read_cells(reader: ColumnReader, column: int) -> list[TypedLabels | None]:
    labels: list[TypedLabels | None] = []
    for index, row in enumerate(reader.part.rows):
        cell = row[column]
        items = listed(cell)
        if items is not None:
            labels.append(tuple(TypedLabel(as_text(item)) for item in items))
        elif isinstance(cell, Unlabelled):
            labels.append(None)
        else:
            if isinstance(cell, Failed):
                reader.report(index, "label", [column], cell.cause)
            elif isinstance(cell, list | dict):
                reader.report(index, "label", [column], "is not a list of names")
            labels.append((TypedLabel(trimmed(as_text(cell)), uncut=True),))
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
    typed_sets: Collection[TypedLabels], separator: str | None, are_flags: bool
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
        return parts_of[label.text] if label.uncut else [label.text]

    names_of = {typed: [trimmed(name) for label in typed for name in names_in(label)] for typed in typed_sets}
    if not are_flags and _are_vectors(names_of.values()):
        notes.append("Each row has a 0 or a 1 for every label, so the labels are named by position, from 0.")
        for typed, vector in names_of.items():
            names_of[typed] = [str(position) for position, flag in enumerate(vector) if flag_of(flag)]
    return {typed: tuple(sorted(set(names) - {""})) for typed, names in names_of.items()}, notes


def _split_cells(
    cells: Collection[str], whole_labels: set[str], separator: str | None
) -> tuple[dict[str, list[str]], Sequence[str]]:
    """Gives each cell's labels, and the separators between them if those are in doubt."""
    lists = {cell: items for cell in cells if (items := _written_list(cell)) is not None}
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


def _written_list(cell: str) -> list[str] | None:
    """Gives the items of a list that a program has printed into a cell."""
    if STACK_EXCHANGE_TAGS.fullmatch(cell):
        return cell[1:-1].split("><")
    if not WRITTEN_LIST.fullmatch(cell):
        return None
    with suppress(ValueError, RecursionError):
        items = listed(json.loads(cell, parse_int=str, parse_float=str))
        if items is not None:
            return [as_text(item) for item in items]
    inside = cell.removeprefix("set")[1:-1]
    if not QUOTED.sub("", inside).strip(", \r\n"):
        with suppress(SyntaxError, ValueError):
            return [ast.literal_eval(item) for item in QUOTED.findall(inside)]
    if re.fullmatch(r"[\d\s]*", inside):
        return inside.split()
    return [part.strip('" ') for part in inside.split(",")]
