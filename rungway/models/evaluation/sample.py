"""Reads the rows that saved models are to be scored on, and finds those that the models have not seen."""

from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from rungway.data.dataset import count_labels, families_in
from rungway.data.errors import DataError, some
from rungway.data.labels import spelling_key
from rungway.data.new_rows import load_column, load_labelled
from rungway.data.rows import Row
from rungway.data.settings import DataSettings
from rungway.data.text_finder import TextFinder
from rungway.events import warn
from rungway.models.export.saved import SavedExport
from rungway.models.rows import RowsOfModel
from rungway.models.seen import resemble_seen, were_seen
from rungway.trainer.inference import SavedModel
from rungway.wording import short

Saved = SavedModel | SavedExport


@dataclass(frozen=True)
class Sample:
    """Each array has a value for every row of the file."""

    as_read_by: list[list[Row]]
    """There is a list for each model. All have the same rows, with the text columns that the model reads."""
    is_unknown: Any
    """It marks the rows that have no class."""
    was_seen: Any
    """It marks the rows that training used, and is None if that is known of none of the models."""
    is_near_copy: Any
    """It marks the other rows that are near copies of training rows, and is None if no model's run is at hand."""
    families: Any
    labels: list[str]
    """The models' labels, and then those that only the data has."""

    @property
    def rows(self) -> list[Row]:
        return self.as_read_by[0]

    @property
    def is_unseen(self) -> Any:
        is_unseen = np.ones(len(self.rows), dtype=bool)
        for is_left_out in (self.was_seen, self.is_near_copy):
            if is_left_out is not None:
                is_unseen &= ~is_left_out
        return is_unseen

    def with_a_class(self, among: Any = True) -> list[Row]:
        return list(compress(self.rows, among & ~self.is_unknown))


def read_sample(models: list[Saved], settings: DataSettings, rows_of_model: RowsOfModel) -> Sample:
    source = str(settings.train)
    as_read_by = [_read(model, settings) for model in models]
    rows = as_read_by[0]
    if [row.origin for row in rows] != [row.origin for row in as_read_by[-1]]:
        raise DataError(f"{source}: the two models read different columns, and some rows lack one of them.")
    unknown_label = _unknown_label(models[0], rows, settings)
    is_unknown = np.array([row.label == unknown_label for row in rows], dtype=bool)
    if is_unknown.all():
        why = f"all have the unknown label, {unknown_label!r}" if rows else "all were left out"
        raise DataError(f"{source}: no row with a class is left to score, since {why}. Use other rows.")

    counts = count_labels(compress(rows, ~is_unknown))
    for model in models:
        _check_labels(model, counts, source)
    model_labels = [label for model in models for label in model.labels]
    labels = list(dict.fromkeys([*model_labels, *sorted(counts)]))
    was_seen, is_near_copy = _seen_by_any(models, as_read_by, rows_of_model)
    return Sample(as_read_by, is_unknown, was_seen, is_near_copy, families_in(rows), labels)


def values_in(column: str, model: Saved, settings: DataSettings, sample: Sample) -> list[str]:
    """Gives what each row has in that column."""
    by_origin = load_column(settings, _finder(model, settings), column)
    return [by_origin[row.origin] for row in sample.rows]


def _finder(model: Saved, settings: DataSettings) -> TextFinder:
    return TextFinder(model.spec.inputs, settings.text_columns, settings.pair_column)


def _read(model: Saved, settings: DataSettings) -> list[Row]:
    trained_on = model.spec.inputs
    rows, notes = load_labelled(settings, _finder(model, settings))
    for note in notes:
        warn(note)
    asked = tuple(settings.text_columns)
    joins_columns = len(asked) > 1 or len(trained_on.text_columns) > 1
    if asked and asked != trained_on.text_columns and joins_columns:
        effect = "With other columns or another order it may do worse, and its training rows are not recognised"
        warn(f"{short(model.folder)} was trained on {trained_on}. {effect}.")
    return rows


def _unknown_label(model: Saved, rows: list[Row], settings: DataSettings) -> str | None:
    label = settings.unknown_label
    if label is None:
        return model.spec.unknown_label
    if label in model.labels:
        raise DataError(
            f"--unknown-label names {label!r}, which is a class of the model. Leave it out with --skip-label."
        )
    counts = count_labels(rows)
    if label not in counts:
        lacking = [other for other in counts if other not in model.labels]
        hint = f" The labels that the model lacks are {some(lacking)}." if lacking else ""
        raise DataError(f"{settings.train}: no row has the label {label!r}, which --unknown-label names.{hint}")
    return label


def _seen_by_any(models: list[Saved], as_read_by: list[list[Row]], rows_of_model: RowsOfModel) -> tuple[Any, Any]:
    """Gives `Sample.was_seen` and `Sample.is_near_copy`."""
    seen_marks, resembling_marks = [], []
    for model, rows in zip(models, as_read_by, strict=True):
        effect = "so rows that it was trained on cannot be left out"
        if isinstance(model, SavedExport):
            warn(f"{short(model.folder)} is an export, which has no list of its training rows, {effect}.")
            continue
        seen = were_seen(model.folder, rows, rows_of_model)
        if seen is None:
            lost = f"{short(model.folder)} is no longer in its run, and has no list of its rows that you can read"
            warn(f"{lost}, {effect}.")
            continue
        seen_marks.append(seen)
        if stored_rows := rows_of_model(model.folder):
            resembling_marks.append(resemble_seen(rows, stored_rows.seen))
    if not seen_marks:
        return None, None
    was_seen = np.any(seen_marks, axis=0)
    if not resembling_marks:
        return was_seen, None
    return was_seen, np.any(resembling_marks, axis=0) & ~was_seen


def _check_labels(model: Saved, counts: dict[str, int], source: str) -> None:
    """Warns of labels that the model lacks, whose rows it will get wrong. Refuses the data if it lacks them all."""
    lacking = sorted(set(counts) - set(model.labels))
    if not lacking:
        return
    folder = short(model.folder)
    if len(lacking) == len(counts):
        raise DataError(
            f"{source}: its labels are {some(lacking)}, and {folder} has {some(model.labels)}. "
            "Spell them alike, or name another --label-column."
        )
    by_spelling = {spelling_key(label): label for label in model.labels}
    spelt_alike = [by_spelling[key] for key in map(spelling_key, lacking) if key in by_spelling]
    hint = ""
    if spelt_alike:
        hint = f" It has {some(spelt_alike)}."
    elif model.task.labels_compete:
        hint = " If one means no class, name it with --unknown-label."
    missed = sum(counts[label] for label in lacking)
    warn(f"{folder} lacks the labels {some(lacking)}, so it misses them {missed:,} times.{hint}")
