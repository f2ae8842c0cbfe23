"""Turns the tables of one side into labelled rows, and refuses every row that is not one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from rungway.data.cells import Cells
from rungway.data.columns import explaining_a_missing_header, find_inputs, find_labels, starts_with_data, unused_notes
from rungway.data.errors import DataError, Problems, some
from rungway.data.labels import as_positions, flag_columns, flag_of, split_cells, trimmed
from rungway.data.limits import check_rows
from rungway.data.settings import DataSettings
from rungway.data.source import side_of
from rungway.data.table import Stream, Table
from rungway.trainer.runtime.inputs import Inputs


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
        problems, left_out = Problems(), defaultdict[str, Problems](Problems)
        for stream in streams:
            parts = stream.parts()
            if (first := next(parts, None)) is None:
                continue
            with explaining_a_missing_header(first, for_training=True):
                columns = self._columns(first, stream, training)
            for part in chain([first], parts):
                cells = Cells(part, self.settings.skip_empty)
                for index, (side, row) in enumerate(self._rows(cells, columns)):
                    if index in cells.skipped or row.label is None:
                        left_out["an empty cell" if index in cells.skipped else "no agreed label yet"].add(row.origin)
                    else:
                        sides.setdefault(side, []).append(row)
                for index, message in sorted(cells.faults, key=lambda fault: fault[0]):
                    problems.add(f"{part.where(index)}: {message}.")
                check_rows(part.source, sum(map(len, sides.values())))
            self.notes += stream.head.notes
        problems.raise_any()
        if not sides:
            raise DataError(f"{streams[0].head.source}: there are no rows{' with a label' * bool(left_out)}.")
        for why, found in left_out.items():
            self.notes.append(f"Rows with {why} are left out: {found.count:,}, first at {found.shown[0]}.")
        by_side: dict[str | None, list[Row]] = {}
        for name, rows in sides.items():
            by_side.setdefault(name and side_of(name, map(str, sides)), []).extend(rows)
        return by_side

    def settle_labels(self, *sides: list[Row]) -> None:
        """Gives the rows their final labels, in place, and takes out those that are to be skipped."""
        settings, before = self.settings, sum(map(len, sides))
        if settings.multi_label:
            self._cut_labels(sides)
        if not (skipped := set(settings.skipped_labels)) and not (settings.multi_label and settings.skip_empty):
            return
        if absent := skipped - {label for rows in sides for row in rows for label in row.labels}:
            self.notes.append(f"No row has the label {some(sorted(absent))}, which is to be skipped.")
        for rows in sides:
            if settings.multi_label:
                kept = (row for row in rows if row.label or not settings.skip_empty)
                rows[:] = (row._replace(label=tuple(name for name in row.label if name not in skipped)) for row in kept)
            else:
                rows[:] = (row for row in rows if row.label not in skipped)
        if count := before - sum(map(len, sides)):
            which = "no label" if settings.multi_label else f"the label {some(sorted(skipped - absent))}"
            self.notes.append(f"Rows with {which} are left out: {count:,}.")

    def _cut_labels(self, sides: Sequence[list[Row]]) -> None:
        typed = {row.label for rows in sides for row in rows}
        cells, whole = ({cell for row in typed for cell, uncut in row if uncut == kind} for kind in (True, False))
        parts, doubtful = split_cells(cells, whole, self.settings.label_separator)
        if doubtful:
            self.notes.append(f"The labels were cut at {some(doubtful)}. If that is wrong, use --label-separator.")
        names = {
            row: [trimmed(name) for cell, uncut in row for name in (parts[cell] if uncut else [cell])] for row in typed
        }
        if not self._are_flags and as_positions(names.values()):
            self.notes.append("Each row has a 0 or a 1 for every label, so the labels are named by position, from 0.")
            names = {row: [str(at) for at, flag in enumerate(own) if flag_of(flag)] for row, own in names.items()}
        final = {row: tuple(sorted(set(own) - {""})) for row, own in names.items()}
        for rows in sides:
            rows[:] = (row._replace(label=final[row.label]) for row in rows)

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

    def _rows(self, cells: Cells, columns: dict[str, list[int]]) -> Iterator[tuple[str | None, Row]]:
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
        origins = map(cells.part.where, range(len(texts)))
        return zip(sides, map(Row, texts, labels, groups, origins, pairs), strict=True)
