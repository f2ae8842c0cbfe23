"""The rows that saved models can fairly be scored on."""

from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from rungway.data.dataset import count_labels
from rungway.data.errors import DataError, some
from rungway.data.labels import spelling_key
from rungway.data.new_rows import load_labelled
from rungway.data.rows import Row
from rungway.data.settings import DataSettings
from rungway.data.text_finder import TextFinder
from rungway.events import warn
from rungway.models.rows import RowsOfModel
from rungway.models.seen import were_seen
from rungway.trainer.inference import SavedModel
from rungway.wording import short


@dataclass(frozen=True)
class UnseenRows:
    as_read_by: list[list[Row]]
    """There is a list for each model. All have the same rows, with the text columns that the model reads."""
    is_unknown: Any
    """It marks the rows that have no class."""
    with_a_class: list[Row]
    """These are the other rows, as the first model reads them."""
    labels: list[str]
    """The models' labels, and then those that only the data has."""
    left_out: list[str] | None
    """The origins of the rows that training used, if that is known of any of the models."""


def read_unseen(models: list[SavedModel], settings: DataSettings, rows_of_model: RowsOfModel) -> UnseenRows:
    source = str(settings.train)
    as_read_by = [_read(model, settings) for model in models]
    origins = [row.origin for row in as_read_by[0]]
    if origins != [row.origin for row in as_read_by[-1]]:
        raise DataError(f"{source}: the two models read different columns, and some rows lack one of them.")
    unknown_label = _unknown_label(models[0], as_read_by[0], settings)

    left_out = None
    was_seen = _seen_by_any(models, as_read_by, rows_of_model)
    if was_seen is not None:
        left_out = list(compress(origins, was_seen))
        as_read_by = [list(compress(rows, ~was_seen)) for rows in as_read_by]

    is_unknown = np.array([row.label == unknown_label for row in as_read_by[0]], dtype=bool)
    with_a_class = list(compress(as_read_by[0], ~is_unknown))
    if not with_a_class:
        why = f"training used {len(left_out):,}" if left_out else f"all have the unknown label, {unknown_label!r}"
        raise DataError(f"{source}: no row with a class is left to score, since {why}. Use other rows.")

    counts = count_labels(with_a_class)
    for model in models:
        _check_labels(model, counts, source)
    model_labels = [label for model in models for label in model.labels]
    labels = list(dict.fromkeys([*model_labels, *sorted(counts)]))
    return UnseenRows(as_read_by, is_unknown, with_a_class, labels, left_out)


def _read(model: SavedModel, settings: DataSettings) -> list[Row]:
    trained_on = model.spec.inputs
    rows, notes = load_labelled(settings, TextFinder(trained_on, settings.text_columns, settings.pair_column))
    for note in notes:
        warn(note)
    asked = tuple(settings.text_columns)
    joins_columns = len(asked) > 1 or len(trained_on.text_columns) > 1
    if asked and asked != trained_on.text_columns and joins_columns:
        effect = "With other columns or another order it may do worse, and its training rows are not recognised"
        warn(f"{short(model.folder)} was trained on {trained_on}. {effect}.")
    return rows


def _unknown_label(model: SavedModel, rows: list[Row], settings: DataSettings) -> str | None:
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


def _seen_by_any(models: list[SavedModel], as_read_by: list[list[Row]], rows_of_model: RowsOfModel) -> Any:
    """Marks the rows that either model was trained on. Gives None if that is known of neither."""
    marks = []
    for model, rows in zip(models, as_read_by, strict=True):
        was_seen = were_seen(model.folder, rows, rows_of_model)
        if was_seen is None:
            lost = f"{short(model.folder)} is no longer in its run, and has no list of its rows that you can read"
            warn(f"{lost}, so rows that it was trained on cannot be left out.")
        else:
            marks.append(was_seen)
    return np.any(marks, axis=0) if marks else None


def _check_labels(model: SavedModel, counts: dict[str, int], source: str) -> None:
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
