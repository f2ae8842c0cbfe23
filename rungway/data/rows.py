"""Turns the tables of one side into labelled rows, and refuses every row that is not one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

from rungway.data.column_reader import ColumnReader
from rungway.data.columns import (
    explaining_a_missing_header,
    find_inputs,
    find_labels,
    has_labels,
    numeric_text_notes,
    starts_with_data,
    unused_flags_notes,
    unused_notes,
)
from rungway.data.errors import DataError, Problems, some
from rungway.data.flags import flag_columns
from rungway.data.formats.prodigy import AnswerFilter
from rungway.data.keys import row_key
from rungway.data.label_sets import read_label_sets, resolve_label_sets
from rungway.data.labels import label_name
from rungway.data.limits import check_rows
from rungway.data.scores import read_scores
from rungway.data.settings import DataSettings
from rungway.data.sheets import layout
from rungway.data.source import side_of
from rungway.data.table import Stream, Table, as_text
from rungway.events import Phase, announce
from rungway.spelling import option
from rungway.trainer.runtime.inputs import Inputs, NormalForm
from rungway.trainer.runtime.model_spec import SCORE


class Row(NamedTuple):
    text: str
    label: Any
    """A string, a sorted tuple of them in multi-label data, or a score as a float. It is None until there is one."""
    group: str | None
    origin: str
    """The file and line, for messages and for tracing a prediction back."""
    pair: str | None = None
    only_trains: bool = False
    """Such a row neither scores a model nor checks a rule, as when it was picked for labelling."""
    teacher: str = ""
    """The model that gave the label. It is empty for a person's."""

    @property
    def labels(self) -> tuple[str, ...]:
        if isinstance(self.label, float):
            return (SCORE,)
        return (self.label,) if isinstance(self.label, str) else self.label

    @property
    def key(self) -> str:
        return row_key(self.text, self.pair)

    @property
    def input(self) -> str | tuple[str, str]:
        return self.text if self.pair is None else (self.text, self.pair)


class _Roles(NamedTuple):
    """The positions of a table's columns, by what they hold."""

    texts: list[int]
    pair: int | None
    labels: list[int]
    group: int | None
    split: int | None
    picked: int | None
    source: int | None
    """A sheet that is given as the data says which of its rows were picked, and which are model-labelled."""


@dataclass
class RowReader:
    """Reads the training rows first. What it had to find out from those then holds for the other sides."""

    settings: DataSettings
    normal_form: NormalForm
    """The texts, the labels and the groups are all brought to it."""
    awaits_sheets: bool = False
    """If so, the training rows need no labels, and those that lack one are kept."""
    inputs: Inputs = field(default=Inputs(()), init=False)
    tables: list[Stream] = field(default_factory=list)
    """These have been read."""
    label_columns: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _labels_are_flags: bool = False

    def read(self, streams: list[Stream], *, training: bool = False) -> dict[str | None, list[Row]]:
        """Gives the rows by the side that the split column names; without one, all under None."""
        by_split: dict[str | None, list[Row]] = defaultdict(list)
        problems = Problems()
        left_out: dict[str, Problems] = defaultdict(Problems)
        may_lack_labels = self.awaits_sheets and training
        self.tables += streams
        for part, roles in self._parts(streams, training):
            reader = ColumnReader(part, self.settings.skip_empty, self.normal_form, may_lack_labels)
            for index, (split, row) in enumerate(self._rows(reader, roles, may_lack_labels)):
                if index in reader.skipped:
                    left_out["an empty cell"].add(row.origin)
                elif row.label is None and not may_lack_labels:
                    left_out["no agreed label yet"].add(row.origin)
                else:
                    by_split[split].append(row)
            for problem in reader.problems():
                problems.add(problem)
            rows = sum(map(len, by_split.values()))
            check_rows(part.source, rows)
            if may_lack_labels:
                announce(Phase(phase=f"reading row {rows:,}"))
        problems.raise_any()

        if not by_split:
            lacking = "rows with a label" if left_out and not may_lack_labels else "rows"
            raise DataError(f"{streams[0].head.source}: there are no {lacking}.")
        for reason, origins in left_out.items():
            self.notes.append(f"Rows with {reason} are left out: {origins.count:,}, first at {origins.shown[0]}.")
        return _by_side(by_split)

    def settle_labels(self, *sides: list[Row]) -> None:
        """Gives the rows their final labels, in place, and takes out those that are to be skipped."""
        self.resolve_label_sets(*sides)
        self.skip_labels(*sides)

    def resolve_label_sets(self, *sides: list[Row]) -> None:
        """An empty cell says that a text has none of the labels, unless such rows are to be skipped or all are so."""
        if not self.settings.multi_label:
            return
        typed_sets = {row.label for rows in sides for row in rows} - {None}
        labels_of: dict[Any, Any]
        labels_of, notes = resolve_label_sets(
            typed_sets, self.settings.label_separator, self._labels_are_flags, self.normal_form
        )
        self.notes += notes
        if self.settings.skip_empty or (self.awaits_sheets and not any(labels_of.values())):
            labels_of = {typed: labels for typed, labels in labels_of.items() if labels}
        for rows in sides:
            rows[:] = [row._replace(label=labels_of.get(row.label)) for row in rows]

    def skip_labels(self, *sides: list[Row]) -> None:
        """Of several labels, a skipped one is taken off its rows, which stay even if it was their only one."""
        rows_before = sum(map(len, sides))
        for rows in sides:
            rows[:] = [row for row in rows if row.label is not None]
        skipped = self._labels_to_skip(sides)
        for rows in sides:
            if self.settings.multi_label and skipped:
                rows[:] = [row._replace(label=tuple(sorted(set(row.label) - skipped))) for row in rows]
            else:
                rows[:] = [row for row in rows if row.label not in skipped]
        removed = rows_before - sum(map(len, sides))
        if removed:
            left_out = "no label" if self.settings.multi_label else f"the label {some(sorted(skipped))}"
            self.notes.append(f"Rows with {left_out} are left out: {removed:,}.")
        if self.settings.scores:  # only now, since a label that is skipped need be no number
            read_scores(*sides)

    def _labels_to_skip(self, sides: Sequence[list[Row]]) -> set[str]:
        """Gives those that some row has, and notes the others."""
        asked = {label_name(label, self.normal_form) for label in self.settings.skipped_labels}
        if not asked:
            return asked
        absent = asked - {label for rows in sides for row in rows for label in row.labels}
        if absent:
            self.notes.append(f"No row has the label {some(sorted(absent))}, which is to be skipped.")
        return asked - absent

    def _parts(self, streams: list[Stream], training: bool) -> Iterator[tuple[Table, _Roles]]:
        for stream in streams:
            parts = stream.parts()
            first = next(parts, None)
            if first is None:
                continue
            with explaining_a_missing_header(first, for_training=True):
                roles = self._find_roles(first, stream, training)
            answers = AnswerFilter(first, roles.labels)
            for part in chain([first], parts):
                yield answers.kept(part), roles
            self.notes += stream.head.notes + answers.notes()

    def _find_roles(self, first: Table, stream: Stream, training: bool) -> _Roles:
        settings = self.settings
        inputs, input_columns = find_inputs(first, settings.text_columns, settings.pair_column)
        group = first.find_column("group", settings.group_column) if training and settings.group_column else None
        split = first.find_column("split", settings.split_column) if training and settings.split_column else None
        taken = input_columns + [column for column in (group, split) if column is not None]
        has_none = self.awaits_sheets and training and not has_labels(first, stream, settings, taken)
        labels = [] if has_none else find_labels(first, stream, settings, taken)
        if has_none and settings.label_columns:
            self.notes.append(f"{first.source} has no column {some(settings.label_columns)}, so only sheets label it.")

        is_first_table = not self.inputs.text_columns
        if is_first_table:
            self.inputs = replace(inputs, normal_form=self.normal_form)
            self.label_columns = list(dict.fromkeys(first.columns[column] for column in labels))
            if len(self.label_columns) > 1:
                self._labels_are_flags = not set(labels).isdisjoint(flag_columns(stream.parts()))
            self.notes += unused_notes(first, taken + labels, settings)
            self.notes += numeric_text_notes(first, input_columns)
            self.notes += self._guess_notes(first)
            if self._labels_are_flags and not settings.label_column:
                self.notes += unused_flags_notes(stream, taken + labels)
            if first.numbered or self._labels_are_flags:  # Another file's contents might lead to another guess.
                found = {"text_column": list(inputs.text_columns), "label_column": self.label_columns or None}
                self.settings = settings.model_copy(update=found)

        is_a_sheet = {layout.PICKED, layout.ROW_KEY} <= set(first.columns)
        picked = first.columns.index(layout.PICKED) if is_a_sheet and training else None
        source = first.columns.index(layout.SOURCE) if is_a_sheet and layout.SOURCE in first.columns else None
        if inputs.pair_column is None:
            return _Roles(input_columns, None, labels, group, split, picked, source)
        return _Roles(input_columns[:-1], input_columns[-1], labels, group, split, picked, source)

    def _guess_notes(self, first: Table) -> Iterator[str]:
        settings = self.settings
        labels = some(self.label_columns, 30)
        both_are_named = settings.text_column and settings.label_column
        if first.numbered and not both_are_named:
            and_the_label = f" and the label is {labels}" if labels else ""
            yield f"{first.source}: by their contents, the text is column {self.inputs}{and_the_label}."
        elif self._labels_are_flags and not settings.label_column:
            yield f"{first.source}: the labels are its 0/1 columns, {labels}."
        if first.may_lack_header and both_are_named and starts_with_data(first):
            yield (
                f"{first.source}: its header looks like a row of data. "
                f"If it is one, use {option('--no-header')} to keep it."
            )
        if isinstance(settings.label_column, list) and not settings.multi_label:
            yield f"Only the last label column, {labels}, is used. Add {option('--multi-label')} to train on them all."

    def _rows(self, reader: ColumnReader, roles: _Roles, may_lack_labels: bool) -> Iterator[tuple[str | None, Row]]:
        """Gives each row with what its split column says."""
        absent = [None] * len(reader.part.rows)
        labels: Sequence[object]
        if not roles.labels:
            labels = absent
        elif self.settings.multi_label:
            labels = read_label_sets(reader, roles.labels, self._labels_are_flags)
        else:
            labels = reader.names("label", roles.labels[0])
        if may_lack_labels:
            reader.unlabelled = {index for index, label in enumerate(labels) if label is None}
        texts = reader.texts("text", roles.texts, self.inputs)
        pairs = absent if roles.pair is None else reader.texts("pair", [roles.pair], self.inputs)
        groups = absent if roles.group is None else reader.names("group", roles.group)
        splits = absent if roles.split is None else reader.sides(roles.split)
        origins = map(reader.part.where, range(len(texts)))
        only_train = [roles.picked is not None and cells[roles.picked] != layout.RANDOM for cells in reader.part.rows]
        teachers = ["" if roles.source is None else as_text(cells[roles.source]).strip() for cells in reader.part.rows]
        return zip(splits, map(Row, texts, labels, groups, origins, pairs, only_train, teachers), strict=True)


def _by_side(by_split: dict[str | None, list[Row]]) -> dict[str | None, list[Row]]:
    """Several names in a split column may mean one side, as `dev` and `val` do."""
    names = [name for name in by_split if name is not None]
    by_side: dict[str | None, list[Row]] = {}
    for name, rows in by_split.items():
        side = None if name is None else side_of(name, names)
        by_side.setdefault(side, []).extend(rows)
    return by_side
