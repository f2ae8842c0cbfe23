"""Scores a saved model or an export on labelled rows, alone or against another."""

from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rungway.data.errors import DataError, some
from rungway.data.rows import Row
from rungway.data.settings import DataSettings
from rungway.errors import ConfigError
from rungway.events import Event, Notice, listening, warn
from rungway.models.evaluation.exam import Examined, examine
from rungway.models.evaluation.sample import Sample, Saved, read_sample, values_in
from rungway.models.evaluation.words import Obstacle, failure, verdict
from rungway.models.evidence import shortfall_of
from rungway.models.export.saved import SavedExport, is_export
from rungway.models.mistakes import with_moving_words
from rungway.models.outcomes import bounds_in_words, curves, is_contradicted
from rungway.models.predictions import RANKING_METRICS
from rungway.models.rows import RowsOfModel, fingerprints
from rungway.models.slices import MOST_SLICES, RESAMPLES_OF_A_SLICE
from rungway.settings.experiment import METRICS_OF_SCORES
from rungway.trainer.inference import SavedModel, read_unmixed
from rungway.trainer.metrics import label_scores, worst_labels
from rungway.trainer.runtime.model import Model
from rungway.trainer.runtime.model_spec import MULTI_LABEL, SCORES
from rungway.trainer.task import Task
from rungway.wording import METRIC_NAMES

SHOWN_ORIGINS = 100


@dataclass(frozen=True)
class Evaluation:
    """All but the document is about the unseen rows; or if there are none, about all rows."""

    document: dict[str, Any]
    """The document of `rungway evaluate --json`."""
    task: Task
    """It has the models' labels, and the data's."""
    rows: list[Row]
    """The rows that were scored, and that have a class."""
    predictions: pa.Table
    curves: dict[str, Any]


@dataclass(frozen=True)
class Opened:
    saved: Saved
    model: Model
    shortfall: str | None
    """Why its rule was never promised."""


def open_saved(folder: Path) -> Saved:
    return SavedExport.open(folder) if is_export(folder) else SavedModel.open(folder)


def kind_of_labels(model: Saved) -> dict[str, bool]:
    """Gives the settings under which a file's labels are read as the model's were."""
    return {"multi_label": model.spec.task == MULTI_LABEL, "scores": model.spec.task == SCORES}


def evaluate(
    model_dir: Path,
    against: Path | None,
    settings: DataSettings,
    metric: str,
    rows_of_model: RowsOfModel = lambda folder: None,
    *,
    by: str | None = None,
    min_score: float | None = None,
) -> Evaluation:
    notes = []

    def keep_note(event: Event, _target: str) -> None:
        if isinstance(event, Notice) and event.message not in notes:
            notes.append(event.message)

    with listening(keep_note):
        opened = [_open(folder) for folder in (model_dir, against) if folder]
        evaluation = _evaluate(opened, settings, metric, rows_of_model, by, min_score)
    evaluation.document["notes"] = notes
    return evaluation


def _open(folder: Path) -> Opened:
    if is_export(folder):
        export = SavedExport.open(folder)
        return Opened(export, export.load(), export.description.shortfall)
    return read_unmixed(folder, lambda saved: Opened(saved, saved.load(), shortfall_of(saved.folder)))


def _evaluate(
    opened: list[Opened],
    settings: DataSettings,
    metric: str,
    rows_of_model: RowsOfModel,
    by: str | None,
    min_score: float | None,
) -> Evaluation:
    models = [one.saved for one in opened]
    _check_metric(models, metric)
    settings = settings.model_copy(update=kind_of_labels(models[0]))
    sample = read_sample(models, settings, rows_of_model)
    values = None if by is None else values_in(by, models[0], settings, sample)
    is_compared = len(opened) > 1
    if is_compared or min_score is not None:
        _require_unseen_rows(sample, settings, "--against" if is_compared else "--min-score")

    examined = examine([one.model for one in opened], sample, metric)
    new = examined[0]
    document = _description(opened[0], new, sample) | _facts_of(sample)
    if is_compared or min_score is not None or metric in RANKING_METRICS:
        _require_defined(document, metric, settings)

    is_shown = sample.is_unseen if document["rows"] else np.ones(len(sample.rows), dtype=bool)
    document |= {
        "metric": metric,
        "model_labelled_rows": sum(bool(row.teacher) for row in sample.rows),
        "positive_label": new.predictions.positive,
        "worst_classes": _worst_classes(new, is_shown) if document["rows"] else [],
        "by": by,
        "slices": None if values is None else _slices(new, sample, values),
        "against": None,
        "gain": None,
        "replace": None,
    }
    obstacle = None
    if is_compared:
        old = examined[1]
        gain = new.predictions_of(sample.is_unseen).against(old.predictions_of(sample.is_unseen), metric)
        document["against"] = _description(opened[1], old, sample)
        document["gain"] = {"over": models[1].folder.resolve(), "value": gain.value, "interval": gain.interval}
        obstacle = _obstacle_to_replacing(opened, document)
        document["replace"] = gain.is_reliably_positive and obstacle is None
    document["verdict"] = verdict(document, obstacle)
    document["error"] = failure(document, min_score)

    lines = curves(new.decider, new.scored.at(is_shown), new.predictions.positive)
    task, rows = new.predictions.task, sample.with_a_class(is_shown)
    table = with_moving_words(new.table(is_shown), task, opened[0].model, lambda row: rows[row].input)
    return Evaluation(document, task, rows, table, lines)


def _check_metric(models: list[Saved], metric: str) -> None:
    if models[0].task.name != models[-1].task.name:
        kinds = f"One of these models is {models[0].task.name} and the other {models[-1].task.name}"
        raise ConfigError(f"{kinds}, so no metric suits both.")
    task = models[0].task
    if not task.has_classes:
        if metric not in task.metrics:
            raise ConfigError(f"metric: {metric} does not suit this model's scores. Use spearman.")
        return
    if metric in METRICS_OF_SCORES:
        raise ConfigError(f"metric: {metric} is for scores, and this model gives labels.")
    if metric not in (*models[0].task.metrics, *RANKING_METRICS):
        raise ConfigError(f"metric: {metric} is for multi-label models. With one label for each text, use accuracy.")


def _require_unseen_rows(sample: Sample, settings: DataSettings, flag: str) -> None:
    if not sample.with_a_class(sample.is_unseen):
        raise DataError(
            f"{settings.train}: {flag} needs unseen rows, and training used every row with a class, or a near copy "
            "of it. Use other rows."
        )


def _require_defined(document: dict[str, Any], metric: str, settings: DataSettings) -> None:
    scores = document if document["rows"] else document["all_rows"]
    if metric in METRICS_OF_SCORES and metric not in scores["metrics"]:
        raise DataError(f"{settings.train}: {METRIC_NAMES[metric]} needs unseen rows whose scores differ.")
    if metric not in scores["metrics"]:
        raise DataError(
            f"{settings.train}: {METRIC_NAMES[metric]} needs unseen rows that have a label, and rows that lack it. "
            "Use other rows, or --metric accuracy."
        )


def _description(opened: Opened, examined: Examined, sample: Sample) -> dict[str, Any]:
    """Gives one model's figures. Its promise is about traffic, so all rows can contradict it as the unseen ones can."""
    figures = examined.figures(np.ones(len(sample.rows), dtype=bool), sample.is_unseen)
    asked = opened.saved.spec.asked
    is_contradicted_by_either = False
    for of_some_rows in (figures, figures["all_rows"]):
        if of_some_rows["rule"]:
            rule = of_some_rows["rule"] | asked | {"shortfall": opened.shortfall}
            rule["contradicted"] = opened.shortfall is None and is_contradicted(
                rule | rule.get("on_covered_lengths", {})
            )
            is_contradicted_by_either |= rule["contradicted"]
            of_some_rows["rule"] = rule
    return {"model_dir": opened.saved.folder.resolve(), **figures, "promise_contradicted": is_contradicted_by_either}


def _facts_of(sample: Sample) -> dict[str, Any]:
    seen = None if sample.was_seen is None else [row.origin for row in compress(sample.rows, sample.was_seen)]
    return {
        "distinct_rows": len(np.unique(fingerprints(sample.with_a_class(sample.is_unseen)))),
        "families": len(np.unique(sample.families[sample.is_unseen & ~sample.is_unknown])),
        "seen_in_training": None if seen is None else len(seen),
        "near_copies": None if sample.is_near_copy is None else int(sample.is_near_copy.sum()),
        "seen_origins": (seen or [])[:SHOWN_ORIGINS],
    }


def _worst_classes(examined: Examined, among: Any) -> list[dict[str, Any]]:
    predictions = examined.predictions_of(among)
    task = predictions.task
    has_label, was_given = task.indicators(predictions.truth), task.indicators(predictions.predicted)
    absent = list(compress(task.labels, was_given.any(axis=0) & ~has_label.any(axis=0)))
    has_macro_f1 = (has_label.any(axis=0) & ~has_label.all(axis=0)).any()
    if absent and has_macro_f1:
        warn(f"No row has {some(absent)}, which the model gave to some. Each counts in the macro F1 with a score of 0.")
    return worst_labels(task.labels, label_scores(has_label, was_given))


def _slices(examined: Examined, sample: Sample, values: list[str]) -> list[dict[str, Any]]:
    """Gives first the slices with the most mistakes. One whose rows were all seen still has its `all_rows`."""
    names, numbers = np.unique(np.array(values, dtype=object), return_inverse=True)
    if len(names) > MOST_SLICES:
        warn(f"--by makes {len(names):,} slices, and only the {MOST_SLICES:,} with the most mistakes are given.")
    most_mistakes_first = np.argsort(-np.bincount(numbers, examined.errors), kind="stable")
    is_unseen = sample.is_unseen
    return [
        {"value": names[number], **examined.figures(numbers == number, is_unseen, RESAMPLES_OF_A_SLICE)}
        for number in most_mistakes_first[:MOST_SLICES]
    ]


def _obstacle_to_replacing(opened: list[Opened], document: dict[str, Any]) -> Obstacle | None:
    new, old = opened
    if _kind_of_rule(new.saved) != _kind_of_rule(old.saved):
        return Obstacle.OTHER_KIND_OF_RULE
    if document["promise_contradicted"]:
        return Obstacle.BROKEN_PROMISE
    old_keeps_a_promise = _has_a_promise(old) and not document["against"]["promise_contradicted"]
    if old_keeps_a_promise and not _has_a_promise(new):
        return Obstacle.NO_PROMISE
    return None


def _has_a_promise(opened: Opened) -> bool:
    return bool(bounds_in_words(opened.saved.spec.asked)) and opened.shortfall is None


def _kind_of_rule(model: Saved) -> dict[str, set[str]]:
    """Gives what the rule sets, without the values."""
    rule = model.spec.rule.to_json() if model.spec.rule else {}
    return {kind: set(settings) for kind, settings in rule.items()}
