"""Turns the tables of one side into labelled rows, and refuses every row that is not one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from intake.columns import find_inputs, find_labels, starts_with_data, unused_notes
from intake.errors import DataError, Problems, some
from intake.inputs import Inputs
from intake.labels import flag_columns, flag_of, listed, split_cells, trimmed
from intake.limits import check_rows
from intake.settings import DataSettings
from intake.source import side_of
from intake.table import Failed, Stream, Table, Unlabelled, as_text


class Row(NamedTuple):
    text: str
    label: Any
    """A string; in multi-label data, a sorted tuple of them."""
    group: str | None
    origin: str
    """The file and line, for messages and for tracing a prediction back."""
    pair: str | None = None

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label,) if isinstance(self.label, str) else self.label

    @property
    def input(self) -> str | tuple[str, str]:
        return self.text if self.pair is None else (self.text, self.pair)


class Uncut(str):
    """A cell that may hold several labels. Where to cut it is known only once all cells have been seen."""


@dataclass
class RowReader:
    """Reads the training rows first. What it had to find out from those then holds for the other sides."""

    settings: DataSettings
    inputs: Inputs = field(init=False)
    label_columns: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _are_flags: bool = False

    def read(self, streams: list[Stream], *, training: bool = False) -> dict[str | None, list[Row]]:
        """The rows by the side that the split column gives them; without one, all under None."""
        sides: dict[str | None, list[Row]] = {}
        problems, unlabelled = Problems(), Problems()
        for stream in streams:
            parts = stream.parts()
            if (first := next(parts, None)) is None:
                continue
            columns = self._columns(first, stream, training)
            for part in chain([first], parts):
                for side, row in self._rows(part, columns, problems):
                    if row.label is None:
                        unlabelled.add(row.origin)
                    else:
                        sides.setdefault(side, []).append(row)
                check_rows(part.source, sum(map(len, sides.values())))
            self.notes += stream.head.notes
        problems.raise_any()
        if not sides:
            raise DataError(f"{streams[0].head.source}: there are no rows{' with a label' * bool(unlabelled.count)}.")
        if unlabelled.count:
            first_at = unlabelled.shown[0]
            self.notes.append(f"Rows with no agreed label yet are left out: {unlabelled.count:,}, first at {first_at}.")
        return sides

    def cut_labels(self, *sides: list[Row]) -> None:
        """Gives multi-label rows their final labels, in place."""
        cells = {cell for rows in sides for row in rows for cell in row.label if isinstance(cell, Uncut)}
        parts, separators = split_cells(cells, self.settings.label_separator)
        if not self.settings.label_separator and (separators[1:] or separators == " "):
            self.notes.append(f"The labels were cut at {some(separators)}. If that is wrong, use --label-separator.")
        for rows in sides:
            for index, row in enumerate(rows):
                names = (name for cell in row.label for name in (parts[cell] if isinstance(cell, Uncut) else [cell]))
                rows[index] = row._replace(label=tuple(sorted(set(map(trimmed, names)) - {""})))

    def _columns(self, first: Table, stream: Stream, training: bool) -> dict[str, list[int]]:
        settings = self.settings
        inputs, texts = find_inputs(first, settings.text_columns, settings.pair_column)
        others = {
            role: [first.find_column(role, name)] if name and training else []
            for role, name in (("group", settings.group_column), ("split", settings.split_column))
        }
        labels = find_labels(first, stream, settings, taken := [*texts, *others["group"], *others["split"]])
        if not self.label_columns:
            self.inputs, self.label_columns = inputs, [first.columns[column] for column in labels]
            self._are_flags = bool(labels[1:]) and bool({*labels} & {*flag_columns(stream.parts())})
            self.notes += [*unused_notes(first, taken + labels, settings), *self._guess_notes(first)]
            if first.numbered or self._are_flags:  # another file's contents might lead to another guess
                found = {"text_column": list(inputs.text_columns), "label_column": self.label_columns}
                self.settings = settings.model_copy(update=found)
        return {"text": texts, "label": labels, **others}

    def _guess_notes(self, first: Table) -> Iterator[str]:
        settings, labels = self.settings, some(self.label_columns, 30)
        if first.numbered and not (settings.text_column and settings.label_column):
            yield f"{first.source}: by their contents, the text is column {self.inputs} and the label is {labels}."
        elif self._are_flags and not settings.label_column:
            yield f"{first.source}: the labels are its 0/1 columns, {labels}."
        if first.may_lack_header and settings.text_column and settings.label_column and starts_with_data(first):
            yield f"{first.source}: its header looks like a row of data. If it is one, use --no-header to keep it."
        if isinstance(settings.label_column, list) and not settings.multi_label:
            yield f"Only the last label column, {labels}, is learnt. Add --multi-label to learn them all."

    def _rows(self, part: Table, columns: dict[str, list[int]], problems: Problems) -> Iterator[tuple[str | None, Row]]:
        cells = _Cells(part)
        paired = self.inputs.pair_column is not None
        own = columns["text"][: len(columns["text"]) - paired]
        texts = cells.texts("text", own, self.inputs)
        pairs = cells.texts("pair", columns["text"][-1:], self.inputs) if paired else cells.nothing
        labels: Iterable[Any]
        if self.settings.multi_label:
            each = (cells.flags(column) if self._are_flags else cells.labels(column) for column in columns["label"])
            labels = (None if None in row else tuple(chain(*row)) for row in zip(*each, strict=True))
        else:
            labels = cells.names("label", *columns["label"])
        groups = cells.names("group", *columns["group"]) if columns["group"] else cells.nothing
        sides = cells.sides(*columns["split"]) if columns["split"] else cells.nothing
        for index, message in sorted(cells.faults, key=lambda fault: fault[0]):
            problems.add(f"{part.where(index)}: {message}.")
        origins = map(part.where, range(len(part.rows)))
        return zip(sides, map(Row, texts, labels, groups, origins, pairs), strict=True)


class _Cells:
    """A part's columns, each read for its role. The faults are collected, to be reported in the order of the rows."""

    def __init__(self, part: Table) -> None:
        self._part, self.nothing = part, [None] * len(part.rows)
        self.faults: list[tuple[int, str]] = []

    def texts(self, role: str, columns: list[int], inputs: Inputs) -> list[str]:
        each = [list(map(as_text, self._plain(role, column))) for column in columns]
        texts = list(map(inputs.join, zip(*each, strict=True))) if each[1:] else each[0]
        self._require(role, columns, texts)
        return texts

    def names(self, role: str, column: int) -> list[str | None]:
        """Equal ones share a string, since there are few of them and many rows."""
        cells = self._plain(role, column)
        typed = list(map(as_text, cells))
        shared = {each: trimmed(each) for each in set(typed)}
        names = [shared[each] for each in typed]
        waiting = [role == "label" and isinstance(cell, Unlabelled) for cell in cells]
        self._require(role, [column], ["-" if waits else name for name, waits in zip(names, waiting, strict=True)])
        return [None if waits else name for name, waits in zip(names, waiting, strict=True)]

    def sides(self, column: int) -> list[str | None]:
        names = self.names("split", column)
        sides = {name: side_of(name or "") for name in set(names)}
        for index, name in enumerate(names):
            if name and not sides[name]:
                self._fault(index, "split", [column], f"is {name!r}, and not train, validation or test")
        return [sides[name] for name in names]

    def labels(self, column: int) -> list[Any]:
        found: list[Any] = []
        for index, cell in enumerate(row[column] for row in self._part.rows):
            if (items := listed(cell)) is None and (cause := _not_a_value(cell)):
                self._fault(index, "label", [column], cause if isinstance(cell, Failed) else "is not a list of names")
            own = [Uncut(trimmed(as_text(cell)))] if items is None else list(map(as_text, items))
            found.append(None if isinstance(cell, Unlabelled) else own)
        return found

    def flags(self, column: int) -> list[Any]:
        flags = list(map(flag_of, cells := self._plain("label", column)))
        for index in (index for index, flag in enumerate(flags) if flag is None):
            self._fault(index, "label", [column], f"is {as_text(cells[index])[:40]!r}, and not 0 or 1")
        return [[self._part.columns[column]] if flag else [] for flag in flags]

    def _plain(self, role: str, column: int) -> list[object]:
        """A list of one label is that label. A cell that is no value is reported, and then counts as filled."""
        cells = [row[column] for row in self._part.rows]
        if set(map(type, cells)) & {list, dict, Failed}:
            for index, cell in enumerate(cells):
                items = listed(cell) if role == "label" else None
                if items is not None and not items[1:]:
                    cells[index] = items[0] if items else ""
                elif cause := "is a list of several labels; add --multi-label" if items else _not_a_value(cell):
                    self._fault(index, role, [column], cause)
                    cells[index] = "0"
        return cells

    def _require(self, role: str, columns: list[int], values: list[str]) -> None:
        if not all(map(str.strip, values)):
            for index in (index for index, value in enumerate(values) if not value.strip()):
                self._fault(index, role, columns, "is empty")

    def _fault(self, index: int, role: str, columns: list[int], cause: str) -> None:
        names = some([self._part.columns[column] for column in columns])
        self.faults.append((index, f"the {role} (column{'s' * bool(columns[1:])} {names}) {cause}"))


def _not_a_value(cell: object) -> str | None:
    if isinstance(cell, list | dict):
        return "is a list or an object; each row needs exactly one"
    return cell.cause if isinstance(cell, Failed) else None
