"""Labelled text: the training rows, with the validation and test rows that the user has set aside."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rungway.data.columns import find_inputs, find_labels, has_labels, header_names
from rungway.data.errors import DataError, some
from rungway.data.files import open_table
from rungway.data.keys import text_key
from rungway.data.labels import label_notes, spelling_key
from rungway.data.near_copies import Numbers, families_of
from rungway.data.reading import open_source
from rungway.data.rows import Row, RowReader
from rungway.data.scores import outside_notes, scale_of, stray_notes
from rungway.data.settings import DataSettings
from rungway.data.sheets.classes import Classes
from rungway.data.sheets.overlay import Overlay, lay_sheets_over
from rungway.data.sheets.teacher_facts import TeacherFacts
from rungway.data.sheets.teachers import facts_of
from rungway.data.source import Source
from rungway.data.table import ReadOptions, Stream, Table
from rungway.data.unknown import take_unknown
from rungway.spelling import option
from rungway.trainer.runtime.inputs import NFC, Inputs, NormalForm
from rungway.trainer.runtime.model_spec import Scale

if TYPE_CHECKING:
    from rungway.trainer.task import Task

HELD_OUT = ("test", "validation")
BANDS_OF_SCORES = 10

SourceOpener = Callable[[], Source]


@dataclass
class Dataset:
    """`test` and `validation` are the user's own rows, and are empty where such rows are to be split off `train`."""

    source: str
    train: list[Row]
    test: list[Row]
    inputs: Inputs
    label_columns: list[str]
    notes: list[str] = field(default_factory=list)
    validation: list[Row] = field(default_factory=list)
    unknown: dict[str, list[Row]] = field(default_factory=dict)
    """The rows of each side that belong to no class. They are not part of `rows`."""
    overlay: Overlay = field(default_factory=Overlay)
    awaited_labels: list[str] = field(default_factory=list)
    """These classes have no training row yet."""
    tables: list[Stream] = field(default_factory=list, repr=False, compare=False)
    """The rows came from these, which have their other cells too."""

    @cached_property
    def rows(self) -> list[Row]:
        return self.train + self.validation + self.test

    def positions(self, side: str) -> list[int]:
        """Gives the positions in `rows` of the `train`, `validation` or `test` rows."""
        starts = {"train": 0, "validation": len(self.train), "test": len(self.train) + len(self.validation)}
        return list(range(starts[side], starts[side] + len(getattr(self, side))))

    @property
    def multi_label(self) -> bool:
        return isinstance(self.train[0].label, tuple)

    @cached_property
    def scale(self) -> Scale | None:
        """It is None unless the labels are scores."""
        has_scores = bool(self.train) and isinstance(self.train[0].label, float)
        return scale_of([row.label for row in self.train]) if has_scores else None

    def scale_without(self, test_rows: Sequence[int]) -> Scale | None:
        """A model's scale bounds and steers its answers, so the rows that test it may not set that."""
        if self.scale is None:
            return None
        others = set(range(len(self.train))).difference(test_rows)
        return replace(scale_of([self.train[row].label for row in sorted(others)]), is_whole=self.scale.is_whole)

    @property
    def task(self) -> "Task":
        return self.task_without(())

    def task_without(self, test_rows: Sequence[int]) -> "Task":
        from rungway.trainer.task import task_for  # SciPy, which a command's run never needs

        return task_for(self.labels, self.multi_label, self.scale_without(test_rows))

    @cached_property
    def strata(self) -> list[Any]:
        """A split gives each side its share of the rows that have the same value here: a class, or a band of scores."""
        labels = [row.label for row in self.rows]
        if self.scale is None:
            return labels
        cuts = np.quantile(labels[: len(self.train)], np.arange(1, BANDS_OF_SCORES) / BANDS_OF_SCORES)
        return list(np.searchsorted(cuts, labels))

    @cached_property
    def label_counts(self) -> Counter[str]:
        return count_labels(self.train)

    @cached_property
    def labels(self) -> list[str]:
        return sorted({*self.label_counts, *self.awaited_labels})

    @cached_property
    def classes(self) -> Classes:
        """These are what a labeller may answer: the listed classes, and any others that the rows name."""
        if self.scale:
            return {}
        named = sorted(count_labels(self.train + self.validation))
        return self.overlay.classes | {label: "" for label in named if label not in self.overlay.classes}

    @cached_property
    def picked_rows(self) -> int:
        return sum(row.only_trains for row in self.train)

    @cached_property
    def teacher(self) -> TeacherFacts | None:
        return facts_of(self.train, self.test, self.validation, self.overlay.teachers_answers)

    @cached_property
    def teachers_labels(self) -> dict[int, Any]:
        """Gives the teacher's own answer, or None if it gave no label, for each row that may score it."""
        if self.teacher is None or self.teacher.scores_are_agreement:
            return {}
        answers = self.overlay.teachers_answers
        scoring = ((place, row) for place, row in enumerate(self.rows) if not (row.only_trains or row.teacher))
        asked = ((place, answers.get(row.key)) for place, row in scoring)
        return {place: answer.label for place, answer in asked if answer and answer.source == self.teacher.name}

    def at_random(self, rows: Iterable[int]) -> list[int]:
        """Keeps the rows that may be held out to score a model."""
        return [row for row in rows if not self.rows[row].only_trains]

    @cached_property
    def text_ids(self) -> list[int]:
        """Each row has a number, which it shares with the rows that have the same `text_key`."""
        seen: dict[str, int] = {}
        return [seen.setdefault(text_key(row.text, row.pair), len(seen)) for row in self.rows]

    @cached_property
    def families(self) -> Numbers:
        """Each row has a number, which it shares with its copies and near copies.

        The user's own test rows join the families of the others, and change none of them.
        """
        of_the_others = families_in(self.train + self.validation)
        if not self.test:
            return of_the_others
        others, tested = (part.tolist() for part in np.split(families_in(self.rows), [len(of_the_others)]))
        joined = dict(zip(others, of_the_others.tolist(), strict=True))
        return np.array([*of_the_others, *(joined.get(family, len(self.rows) + family) for family in tested)])

    @cached_property
    def clusters(self) -> Numbers:
        """A cluster is one piece of evidence: a group, or for a row that has none, its family."""
        numbers: dict[str | int, int] = {}
        keys = (
            family if row.group is None else row.group
            for row, family in zip(self.rows, self.families.tolist(), strict=True)
        )
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)

    @cached_property
    def can_keep_families_apart(self) -> bool:
        """With about one family for each label, no split could both train on a label and test it."""
        return len(np.unique(self.families[: len(self.train)])) >= len(self.labels) + len(HELD_OUT)

    @cached_property
    def bundles(self) -> list[int]:
        """Rows with the same number stay on one side of a split."""
        return self.families.tolist() if self.can_keep_families_apart else self.text_ids

    def sha256(self) -> str:
        """Hashes the rows and not the bytes, so that the same data hashes alike in every format."""
        digest = hashlib.sha256()
        # Stored runs are recognised by this hash, so the marks of the sides must stay as they are.
        sides = (False, self.train), ("validation", self.validation), (True, self.test), *self.unknown.items()
        for mark, rows in sides:
            for row in rows:
                digest.update(json.dumps([row.input, row.label, row.group, mark]).encode())
        picked = [place for place, row in enumerate(self.train) if row.only_trains]
        unlabelled = [row.input for row in self.overlay.sample]
        if picked or unlabelled or self.awaited_labels:
            digest.update(json.dumps([picked, unlabelled, self.awaited_labels]).encode())
        if self.teacher:
            digest.update(json.dumps([row.teacher for row in self.rows]).encode())
        return digest.hexdigest()


def families_in(rows: Sequence[Row]) -> Numbers:
    return families_of([text_key(row.text, row.pair) for row in rows], [row.label for row in rows])


def count_labels(rows: Iterable[Row]) -> Counter[str]:
    return Counter(label for row in rows for label in row.labels)


def load_dataset(settings: DataSettings, normal_form: NormalForm = NFC, *, rows_to_pick: int = 0) -> Dataset:
    """With the `normal_form` of a stored run, it gives the rows and the hash that the run got from the same file.

    If there are `rows_to_pick` for labelling, the dataset may have no labelled row at all.
    """
    if settings.train is None:
        raise DataError("No data was given. Name a file, as in `rungway run data.csv`, or set data.train.")
    name, held_out = settings.train, _held_out_files(settings)
    awaits_sheets = bool(settings.labels or rows_to_pick)
    if awaits_sheets and _is_one_text_a_line(name, settings):
        settings = settings.model_copy(update={"no_header": True})
    source = open_source(name, _read_options(settings, awaits_sheets))
    return _build(name, source, held_out, RowReader(settings, normal_form, awaits_sheets), rows_to_pick)


def _is_one_text_a_line(name: str, settings: DataSettings) -> bool:
    """That is how most .txt files of unlabelled texts are. One that begins with a text column's name is a table."""
    if not (name.lower().endswith(".txt") and Path(name).is_file()):
        return False
    try:
        head = open_table(Path(name), _read_options(settings, may_lack_labels=True)).head
        find_inputs(head, settings.text_columns, settings.pair_column)
    except DataError:
        return True
    return False


def dataset_of_frames(train: Any, settings: DataSettings, validation: Any = None, test: Any = None) -> Dataset:
    """Gives what `load_dataset` gives for the same rows in Parquet files, without writing any.

    `settings.train` is ignored. A side that has no frame is read from the file that `settings` names for it, if any.
    """
    held_out = _held_out_files(settings)
    for side, frame in (("validation", validation), ("test", test)):
        if frame is not None:
            held_out[side] = partial(_open_frame, frame, f"The {side} DataFrame")
    source = _open_frame(train, "The DataFrame")
    return _build(source.name, source, held_out, RowReader(settings, NFC, awaits_sheets=bool(settings.labels)))


def _open_frame(frame: Any, name: str) -> Source:
    from rungway.data.formats.frames import frame_as_typed_table  # This imports pandas.

    return Source.whole(name, Stream.of_table(frame_as_typed_table(frame, name)))


def _read_options(settings: DataSettings, may_lack_labels: bool = False) -> ReadOptions:
    def find_columns(table: Table) -> None:
        _, text_columns = find_inputs(table, settings.text_columns, settings.pair_column)
        if not may_lack_labels or has_labels(table, None, settings, text_columns):
            find_labels(table, None, settings, text_columns)

    return ReadOptions(header_names(settings), find_columns, settings.encoding, no_header=settings.no_header)


def _held_out_files(settings: DataSettings) -> dict[str, SourceOpener]:
    addresses = {"test": settings.test, "validation": settings.validation}
    options = _read_options(settings)
    return {side: partial(open_source, address, options) for side, address in addresses.items() if address is not None}


def _build(
    name: str, source: Source, named: Mapping[str, SourceOpener], reader: RowReader, rows_to_pick: int = 0
) -> Dataset:
    """`named` opens the held-out rows that the user has named. They outrank those that come with the `source`."""
    settings = reader.settings
    reader.notes += source.notes
    marked = reader.read(source.tables("train"), training=True)
    train = marked.get(None) or marked.get("train")
    if not train:
        raise DataError(f"{name}: no row has 'train' in its split column, {settings.split_column!r}.")

    held: dict[str, list[Row]] = {}
    for side in HELD_OUT:
        if side in named:
            other = named[side]()
            held[side] = reader.read(other.tables(side))[None]
            reader.notes += other.notes
            if side in marked or side in source.sides:
                reader.notes.append(f"{other.name} takes the place of the {side} rows of {source.name}.")
        elif side in marked:
            held[side] = marked[side]
        else:
            held[side] = _read_bundled_split(source, side, reader)

    reader.resolve_label_sets(train, *held.values())
    overlay = Overlay()
    if reader.awaits_sheets:
        overlay = lay_sheets_over(reader, train, held["test"], held["validation"], rows_to_pick)
        if not (train or rows_to_pick):
            raise DataError(
                f"{name}: no row has a label yet. Fill in the column 'label' of a sheet from `rungway label`."
            )
    elif settings.classes:
        reader.notes.append(f"{option('--classes')} plays no part without {option('--labels')} or a teacher.")
    reader.skip_labels(train, *held.values())
    if not (train or rows_to_pick):
        raise DataError(f"{name}: no training row is left once those that are to be skipped are gone.")
    for side in HELD_OUT:
        is_bundled = side not in named and side not in marked
        if is_bundled and held[side] and (cause := _why_unusable(side, held, train, settings)):
            held[side] = []
            reader.notes.append(f"The dataset's {side} split is not used: {cause}.")
    # While rows are picked, the model should learn to know the texts of no class, or it would keep asking about them.
    unknown = {} if rows_to_pick else take_unknown(name, settings, train, held, families_in)

    dataset = Dataset(
        source=name,
        train=train,
        test=held["test"],
        inputs=reader.inputs,
        label_columns=reader.label_columns,
        notes=list(dict.fromkeys(reader.notes)),
        validation=held["validation"],
        unknown=unknown,
        overlay=overlay,
        awaited_labels=_awaited_labels(settings, overlay, train, held),
        tables=reader.tables,
    )
    if dataset.scale:
        dataset.notes += stray_notes(train)
        for side in HELD_OUT:
            scores = [row.label for row in held[side]]
            dataset.notes += outside_notes(dataset.scale, scores, f"{side.capitalize()} rows")
    else:
        dataset.notes += label_notes(dataset.labels, settings.multi_label)
    return dataset


def _awaited_labels(
    settings: DataSettings, overlay: Overlay, train: list[Row], held: dict[str, list[Row]]
) -> list[str]:
    """A few picked rows may miss a class that is listed, or that the user's own test rows have."""
    if not (overlay.unlabelled_rows or (settings.classes and settings.labels)):
        return []
    trained = set(count_labels(train))
    spellings = set(map(spelling_key, trained))
    held_out = {label for rows in held.values() for label in count_labels(rows) if spelling_key(label) not in spellings}
    expected = set(overlay.classes) if settings.classes else held_out
    return sorted(expected - trained - {settings.unknown_label, *settings.skipped_labels})


def _read_bundled_split(source: Source, side: str, reader: RowReader) -> list[Row]:
    """Nobody asked for this split by name, and it may well have no labels, so a fault in it stops no run."""
    if side not in source.sides:
        return []
    try:
        return reader.read(source.tables(side))[None]
    except DataError as error:
        reader.notes.append(f"The dataset's {side} split is not used: {error.brief}")
        return []


def _why_unusable(side: str, held: dict[str, list[Row]], train: list[Row], settings: DataSettings) -> str | None:
    """Says why a split that came with the dataset cannot serve, or gives None if it can."""
    labels = set(count_labels(held[side]))
    if settings.scores and len({row.label for row in held[side]}) == 1:
        return "its scores are withheld"
    trained_labels = set(count_labels(train))
    if labels.isdisjoint(trained_labels):
        return "its labels are withheld"
    if side == "test":
        return None
    new_labels = labels - trained_labels
    if new_labels - {settings.unknown_label}:
        return f"the training rows lack its labels {some(sorted(new_labels))}"
    if settings.folds or settings.group_column or settings.validation_fraction:
        return "the settings ask for other validation rows"
    test_texts = {row.input for row in held["test"]}
    also_tested = sum(row.input in test_texts for row in held[side])
    return "it is the test set" if 2 * also_tested > len(held[side]) else None
