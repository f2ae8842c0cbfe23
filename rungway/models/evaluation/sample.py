"""The rows that saved models can fairly be scored on."""

from dataclasses import dataclass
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
from rungway.ladder.rows import rows_of_model
from rungway.models.seen import were_seen
from rungway.trainer.inference import SavedModel
from rungway.wording import short


@dataclass(frozen=True)
class Sample:
    tables: list[list[Row]]
    """The same rows, as each model reads them."""
    unknown: Any
    """Marks those that have no class."""
    rows: list[Row]
    """The others, as the first model reads them."""
    labels: list[str]
    """The models', and then the data's own."""
    left_out: list[str] | None
    """The origins of the rows that training used, if that is known of any of the models."""


def read_sample(models: list[SavedModel], settings: DataSettings) -> Sample:
    tables, source = [_read(model, settings) for model in models], str(settings.train)
    if [row.origin for row in tables[0]] != [row.origin for row in tables[-1]]:
        raise DataError(f"{source}: the two models read different columns, and some rows lack one of them.")
    unknown_label, seen = _unknown_label(models[0], tables[0], settings), _seen(models, tables)
    left_out = [row.origin for row, was_seen in zip(tables[0], seen, strict=True) if was_seen] if seen else None
    tables = [[row for at, row in enumerate(rows) if not (seen and seen[at])] for rows in tables]
    if not (rows := [row for row in tables[0] if row.label != unknown_label]):
        why = f"training used {len(left_out):,}" if left_out else f"all have the unknown label, {unknown_label!r}"
        raise DataError(f"{source}: no row with a class is left to score, since {why}. Use other rows.")
    unknown = np.array([row.label == unknown_label for row in tables[0]], dtype=bool)
    return Sample(tables, unknown, rows, _all_labels(models, rows, source), left_out)


def _read(model: SavedModel, settings: DataSettings) -> list[Row]:
    finder = TextFinder(trained := model.spec.inputs, settings.text_columns, settings.pair_column)
    rows, notes = load_labelled(settings, finder)
    for message in notes:
        warn(message)
    asked = tuple(settings.text_columns)
    if asked and asked != trained.text_columns and (asked[1:] or trained.text_columns[1:]):
        effect = "With other columns or another order it may do worse, and its training rows are not recognised"
        warn(f"{short(model.folder)} was trained on {trained}. {effect}.")
    return rows


def _unknown_label(model: SavedModel, rows: list[Row], settings: DataSettings) -> str | None:
    if (label := settings.unknown_label) is None:
        return model.spec.unknown_label
    if label in model.labels:
        raise DataError(
            f"--unknown-label names {label!r}, which is a class of the model. Leave it out with --skip-label."
        )
    if label not in (counts := count_labels(rows)):
        others = [each for each in counts if each not in model.labels]
        hint = f" The labels that the model lacks are {some(others)}." if others else ""
        raise DataError(f"{settings.train}: no row has the label {label!r}, which --unknown-label names.{hint}")
    return label


def _seen(models: list[SavedModel], tables: list[list[Row]]) -> list[bool]:
    """Marks the rows that either model was trained on. It is empty if that is known of neither."""
    marks = []
    for model, rows in zip(models, tables, strict=True):
        if (seen := were_seen(model.folder, rows, rows_of_model)) is None:
            lost = f"{short(model.folder)} is no longer in its run, and has no list of its rows that you can read"
            warn(f"{lost}, so rows that it was trained on cannot be left out.")
        else:
            marks.append(seen)
    return list(np.any(marks, axis=0).tolist()) if marks else []


def _all_labels(models: list[SavedModel], rows: list[Row], source: str) -> list[str]:
    """A label that a model lacks is no fault of the data: the model gets those rows wrong."""
    counts = count_labels(rows)
    for model in models:
        new, spelt = sorted(set(counts) - set(model.labels)), {spelling_key(label): label for label in model.labels}
        alike = [spelt[key] for label in new if (key := spelling_key(label)) in spelt]
        hint = f" It has {some(alike)}." if alike else ""
        if new and len(new) == len(counts):
            theirs = f"{short(model.folder)} has {some(model.labels)}"
            raise DataError(
                f"{source}: its labels are {some(new)}, and {theirs}. Spell them alike, or name another --label-column."
            )
        if new:
            missed = f"so it misses them {sum(counts[label] for label in new):,} times"
            unknown = "" if (not model.task.labels_compete) else " If one means no class, name it with --unknown-label."
            warn(f"{short(model.folder)} lacks the labels {some(new)}, {missed}.{hint or unknown}")
    return list(dict.fromkeys([*(label for model in models for label in model.labels), *sorted(counts)]))
