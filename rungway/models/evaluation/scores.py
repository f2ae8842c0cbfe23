"""Scores a saved model on labelled rows, alone or against another."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rungway.data.dataset import count_labels
from rungway.data.errors import DataError, some
from rungway.data.rows import Row
from rungway.data.settings import DataSettings
from rungway.errors import ConfigError
from rungway.events import warn
from rungway.models.evaluation.sample import read_sample
from rungway.models.evaluation.words import verdict
from rungway.models.intervals import RANKING_METRICS, Predictions, Score, bootstrap
from rungway.models.outcomes import Scored, curves, outcomes, sentence
from rungway.models.rows import fingerprints
from rungway.trainer.inference import SavedModel, read_unmixed
from rungway.trainer.metrics import label_scores, worst_labels
from rungway.trainer.runtime.decider import Decider
from rungway.trainer.runtime.model import Model
from rungway.trainer.task import Task, task_for
from rungway.wording import METRIC_NAMES

AT_ONCE = 2000
SHOWN_ORIGINS = 100


@dataclass(frozen=True)
class Evaluation:
    document: dict[str, Any]
    """That of `rungway evaluate --json`."""
    task: Task
    """With the models' labels, and the data's."""
    rows: list[Row]
    """Those that were scored, and that have a class."""
    predictions: pa.Table
    curves: dict[str, Any]


def evaluate(model_dir: Path, against: Path | None, settings: DataSettings, metric: str) -> Evaluation:
    opened = [read_unmixed(folder, lambda saved: (saved, saved.load())) for folder in (model_dir, against) if folder]
    models, loaded = [saved for saved, _ in opened], [model for _, model in opened]
    own, multi_label = models[0], (not models[0].task.labels_compete)
    if (not models[-1].task.labels_compete) != multi_label:
        raise ConfigError("One of these models gives a text one label and the other several, so no score suits both.")
    if metric not in (*own.task.metrics, *RANKING_METRICS):
        raise ConfigError(f"metric: {metric} is for multi-label models. With one label for each text, use accuracy.")
    sample = read_sample(models, settings.model_copy(update={"multi_label": multi_label}))
    rows, task = sample.rows, task_for(sample.labels, multi_label)
    truth, positive = task.encode([row.label for row in rows]), _positive(own, rows)
    texts, text_ids = np.unique(fingerprints(rows), return_inverse=True)
    scored = [_scored(model, table, sample.unknown) for model, table in zip(loaded, sample.tables, strict=True)]
    true = task.indicators(truth)
    has = true[:, slice(None) if positive is None else [task.labels.index(positive)]]
    ranked = bool(has.any(axis=0) @ ~has.all(axis=0)) and (metric in RANKING_METRICS or positive is not None)
    if metric in RANKING_METRICS and not ranked:
        raise DataError(
            f"{settings.train}: {METRIC_NAMES[metric]} needs rows that have a label, and rows that lack it."
        )
    answers = [_answers(model, each, task) for model, each in zip(models, scored, strict=True)]
    place = None if positive is None else task.labels.index(positive)
    both = {
        str(number): Predictions(text_ids, truth, predicted, probabilities if ranked else None, place)
        for number, (predicted, probabilities) in enumerate(answers)
    }
    scores, names = bootstrap(both, len(task.labels)), [*task.metrics, *RANKING_METRICS * ranked]
    described = [
        _described(model, each, {name: scores[str(number)][name] for name in names})
        for number, (model, each) in enumerate(zip(models, scored, strict=True))
    ]
    (predicted, probabilities), gain = answers[0], scores["0"][metric] - scores["1"][metric] if against else None
    classes = label_scores(true, given := task.indicators(predicted))
    if absent := [task.labels[at] for at in np.flatnonzero(given.any(axis=0) & ~true.any(axis=0))]:
        warn(f"No row has {some(absent)}, which the model gave to some. Each counts in the macro F1 with a score of 0.")
    comparable = _kind_of_rule(own) == _kind_of_rule(models[-1])
    document = described[0] | {
        "rows": len(rows),
        "distinct_rows": len(texts),
        "unknown_rows": int(sample.unknown.sum()),
        "seen_in_training": None if sample.left_out is None else len(sample.left_out),
        "seen_origins": (sample.left_out or [])[:SHOWN_ORIGINS],
        "metric": metric,
        "positive_label": positive,
        "worst_classes": worst_labels(task.labels, classes),
        "against": described[1] if against else None,
        "gain": gain and {"over": models[1].folder.resolve(), "value": gain.value, "interval": gain.interval},
        "replace": gain and gain.interval[0] > 0 and comparable,
    }
    columns = {"row": range(len(rows)), "label": task.names(truth), "prediction": task.names(predicted)}
    table = pa.table(columns | {f"prob_{label}": probabilities[:, at] for at, label in enumerate(task.labels)})
    lines = curves(Decider(own.spec), scored[0], positive)
    return Evaluation(document | {"verdict": "\n".join(verdict(document, comparable))}, task, rows, table, lines)


def _kind_of_rule(model: SavedModel) -> dict[str, set[str]]:
    rule = model.spec.rule.to_json() if model.spec.rule else {}
    return {kind: set(settings) for kind, settings in rule.items()}


def _positive(model: SavedModel, rows: list[Row]) -> str | None:
    """The rarer of two classes: in the model's own data, if it has kept that, and otherwise in these rows."""
    if (not model.task.labels_compete) or model.spec.is_shipped:
        return model.spec.positive_label
    counts = count_labels(rows)
    return min(reversed(model.labels), key=lambda label: counts[label]) if len(model.labels) == 2 else None


def _scored(model: Model, rows: list[Row], unknown: Any) -> Scored:
    saved, texts = model.spec, [row.input for row in rows]
    probabilities, similarity = zip(
        *(model.read(texts[start : start + AT_ONCE]) for start in range(0, len(texts), AT_ONCE)), strict=True
    )
    truth = task_for(saved.labels, True).encode([set(row.labels) & set(saved.labels) for row in rows])
    similar = np.concatenate(similarity) if saved.abstention else None
    foreign = np.array([not set(row.labels) <= set(saved.labels) for row in rows])
    return Scored(truth & ~unknown[:, None], unknown, np.vstack(probabilities), similar, foreign)


def _answers(model: SavedModel, rows: Scored, task: Task) -> tuple[Any, Any]:
    """Gives its decisions and probabilities for the rows that have a class, in terms of all labels."""
    own = rows.probabilities[~rows.unknown]
    probabilities = np.zeros((len(own), len(task.labels)), dtype=np.float32)
    probabilities[:, list(map(task.labels.index, model.labels))] = own
    return task.encode(model.task.names(Decider(model.spec).decide(own))), probabilities


def _described(model: SavedModel, rows: Scored, scores: dict[str, Score]) -> dict[str, Any]:
    rule = outcomes(Decider(model.spec), rows) if model.spec.rule else None
    return {
        "model_dir": model.folder.resolve(),
        "metrics": {name: score.value for name, score in scores.items()},
        "intervals": {name: score.interval for name, score in scores.items()},
        "rule": rule and rule | model.spec.asked | {"text": sentence(Decider(model.spec), rule["metrics"])},
    }
