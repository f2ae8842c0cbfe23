"""Scores a saved model on labelled rows, alone or against another."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rungway.data.dataset import families_in
from rungway.data.errors import DataError, some
from rungway.data.rows import Row
from rungway.data.settings import DataSettings
from rungway.errors import ConfigError
from rungway.events import warn
from rungway.models.evaluation.sample import UnseenRows, read_unseen
from rungway.models.evaluation.words import verdict
from rungway.models.outcomes import Scored, curves, outcomes, sentence
from rungway.models.predictions import RANKING_METRICS, Predictions, Scores, widened, with_intervals
from rungway.models.rows import RowsOfModel, fingerprints
from rungway.trainer.inference import SavedModel, read_unmixed
from rungway.trainer.metrics import label_scores, worst_labels
from rungway.trainer.runtime.decider import Decider
from rungway.trainer.runtime.model import Model
from rungway.trainer.runtime.model_spec import MULTI_LABEL
from rungway.trainer.runtime.outputs import Matrix, Targets
from rungway.trainer.task import MultiLabel, Task
from rungway.wording import METRIC_NAMES

TEXTS_AT_ONCE = 2000
SHOWN_ORIGINS = 100


@dataclass(frozen=True)
class Evaluation:
    document: dict[str, Any]
    """The document of `rungway evaluate --json`."""
    task: Task
    """It has the models' labels, and the data's."""
    rows: list[Row]
    """The rows that were scored, and that have a class."""
    predictions: pa.Table
    curves: dict[str, Any]


@dataclass(frozen=True)
class Exam:
    """The rows that have a class, in terms of all labels. Both models are scored on these."""

    task: Task
    text_ids: Any
    """Copies of a text share a number, so that they are resampled together."""
    truth: Targets
    positive: str | None
    is_ranked: bool


@dataclass(frozen=True)
class Examined:
    """What one model made of the rows."""

    model: SavedModel
    all_rows: Scored
    """These include the unknown rows, and are in terms of the model's labels."""
    predicted: Targets
    probabilities: Matrix
    scores: Scores


def evaluate(
    model_dir: Path,
    against: Path | None,
    settings: DataSettings,
    metric: str,
    rows_of_model: RowsOfModel = lambda folder: None,
) -> Evaluation:
    opened = [read_unmixed(folder, lambda saved: (saved, saved.load())) for folder in (model_dir, against) if folder]
    models = [saved for saved, _ in opened]
    _check_metric(models, metric)
    settings = settings.model_copy(update={"multi_label": models[0].task.name == MULTI_LABEL})
    unseen = read_unseen(models, settings, rows_of_model)
    exam = _exam(models[0], unseen, metric)
    if metric in RANKING_METRICS and not exam.is_ranked:
        raise DataError(
            f"{settings.train}: {METRIC_NAMES[metric]} needs rows that have a label, and rows that lack it."
        )

    examined = [
        _examine(saved, _read(loaded, rows, unseen.is_unknown), exam)
        for (saved, loaded), rows in zip(opened, unseen.as_read_by, strict=True)
    ]
    new = examined[0]
    has_label, was_given = exam.task.indicators(exam.truth), exam.task.indicators(new.predicted)
    _warn_of_absent_labels(exam.task.labels, has_label, was_given)
    document = _description(new) | {
        "rows": len(unseen.with_a_class),
        "distinct_rows": new.scores[metric].clusters,
        "unknown_rows": int(unseen.is_unknown.sum()),
        "seen_in_training": None if unseen.left_out is None else len(unseen.left_out),
        "seen_origins": (unseen.left_out or [])[:SHOWN_ORIGINS],
        "metric": metric,
        "positive_label": exam.positive,
        "worst_classes": worst_labels(exam.task.labels, label_scores(has_label, was_given)),
        "against": None,
        "gain": None,
        "replace": None,
    }
    are_comparable = _kind_of_rule(models[0]) == _kind_of_rule(models[-1])
    if against:
        old = examined[1]
        gain = new.scores[metric] - old.scores[metric]
        document["against"] = _description(old)
        document["gain"] = {"over": old.model.folder.resolve(), "value": gain.value, "interval": gain.interval}
        document["replace"] = gain.is_reliably_positive and are_comparable
    document["verdict"] = verdict(document, are_comparable)
    lines = curves(Decider(new.model.spec), new.all_rows, exam.positive)
    return Evaluation(document, exam.task, unseen.with_a_class, _table(exam, new), lines)


def _check_metric(models: list[SavedModel], metric: str) -> None:
    if models[0].task.name != models[-1].task.name:
        raise ConfigError("One of these models gives a text one label and the other several, so no score suits both.")
    if metric not in (*models[0].task.metrics, *RANKING_METRICS):
        raise ConfigError(f"metric: {metric} is for multi-label models. With one label for each text, use accuracy.")


def _exam(model: SavedModel, unseen: UnseenRows, metric: str) -> Exam:
    rows = unseen.with_a_class
    task = replace(model.task, labels=unseen.labels)
    truth = task.encode([row.label for row in rows])
    _, text_ids = np.unique(fingerprints(rows), return_inverse=True)
    positive = _positive_label(model, rows)

    has_label = task.indicators(truth)
    can_be_ranked = has_label.any(axis=0) & ~has_label.all(axis=0)
    if positive is None:
        is_ranked = metric in RANKING_METRICS and can_be_ranked.any()
    else:
        is_ranked = can_be_ranked[task.labels.index(positive)]
    return Exam(task, text_ids, truth, positive, bool(is_ranked))


def _positive_label(model: SavedModel, rows: list[Row]) -> str | None:
    """A shipped model has stored the positive label of its training data. For a rung's model, these rows decide."""
    if model.spec.is_shipped:
        return model.spec.positive_label
    known = set(model.labels)
    targets = model.task.encode([row.label for row in rows if known.issuperset(row.labels)])
    return model.task.positive(targets)


def _read(model: Model, rows: list[Row], is_unknown: Any) -> Scored:
    texts = [row.input for row in rows]
    readings = [model.read(texts[start : start + TEXTS_AT_ONCE]) for start in range(0, len(texts), TEXTS_AT_ONCE)]
    known = set(model.spec.labels)
    # Whatever the model's task, a row may have none of its labels, which only this encoding can say.
    has_label = MultiLabel(model.spec.labels).encode([known.intersection(row.labels) for row in rows])
    similarities = [reading.similarity for reading in readings]
    return Scored(
        truth=has_label & ~is_unknown[:, None],
        unknown=is_unknown,
        probabilities=np.vstack([reading.probabilities for reading in readings]),
        clusters=families_in(rows),
        similarity=np.concatenate(similarities) if model.spec.abstention else None,
        foreign=np.array([not known.issuperset(row.labels) for row in rows]),
    )


def _examine(model: SavedModel, all_rows: Scored, exam: Exam) -> Examined:
    for_its_labels = all_rows.probabilities[~all_rows.unknown]
    answers = model.task.names(Decider(model.spec).decide(for_its_labels))
    predicted = exam.task.encode(answers)
    probabilities = widened(for_its_labels, model.labels, exam.task.labels)
    to_rank_by = probabilities if exam.is_ranked else None
    predictions = Predictions(exam.task, exam.text_ids, exam.truth, predicted, to_rank_by, exam.positive)
    return Examined(model, all_rows, predicted, probabilities, predictions.scores())


def _warn_of_absent_labels(labels: list[str], has_label: Any, was_given: Any) -> None:
    absent = [labels[place] for place in np.flatnonzero(was_given.any(axis=0) & ~has_label.any(axis=0))]
    if absent:
        warn(f"No row has {some(absent)}, which the model gave to some. Each counts in the macro F1 with a score of 0.")


def _description(examined: Examined) -> dict[str, Any]:
    spec = examined.model.spec
    rule = None
    if spec.rule:
        decider = Decider(spec)
        measured = outcomes(decider, examined.all_rows)
        rule = measured | spec.asked | {"text": sentence(decider, measured["metrics"])}
    return {"model_dir": examined.model.folder.resolve(), **with_intervals(examined.scores), "rule": rule}


def _kind_of_rule(model: SavedModel) -> dict[str, set[str]]:
    """Gives what the rule sets, without the values."""
    rule = model.spec.rule.to_json() if model.spec.rule else {}
    return {kind: set(settings) for kind, settings in rule.items()}


def _table(exam: Exam, examined: Examined) -> pa.Table:
    """Lays the predictions out like a cell's."""
    task = exam.task
    columns: dict[str, Any] = {
        "row": range(len(exam.truth)),
        "label": task.names(exam.truth),
        "prediction": task.names(examined.predicted),
    }
    for place, label in enumerate(task.labels):
        columns[f"prob_{label}"] = examined.probabilities[:, place]
    return pa.table(columns)
