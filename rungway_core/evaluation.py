"""Scores a saved model on labelled rows, alone or against another."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from intake.dataset import count_labels
from intake.errors import DataError, some
from intake.inputs import Inputs
from intake.labels import spelling_key
from intake.new_rows import load_labelled
from intake.rows import Row
from intake.settings import DataSettings
from intake.text_finder import TextFinder
from rungway_core.errors import ConfigError
from rungway_core.events import warn
from rungway_core.runs.rows import fingerprints, seen_by
from rungway_core.verdict.intervals import RANKING_METRICS, Predictions, Score, bootstrap
from rungway_core.verdict.outcomes import Scored, curves, outcomes, sentence
from rungway_core.verdict.summary import FEW_ROWS
from rungway_core.wording import METRIC_NAMES, short, span
from trainer.inference import SavedModel
from trainer.metrics import label_scores, worst_labels
from trainer.objectives import Objective, objective_for

AT_ONCE = 2000
SHOWN_ORIGINS = 100


@dataclass(frozen=True)
class Evaluation:
    document: dict[str, Any]
    """That of `rungway evaluate --json`."""
    objective: Objective
    """With the models' labels, and the data's."""
    rows: list[Row]
    """Those that were scored, and that have a class."""
    predictions: pa.Table
    curves: dict[str, Any]


def evaluate(model_dir: Path, against: Path | None, settings: DataSettings, metric: str) -> Evaluation:
    models = [SavedModel.open(folder) for folder in (model_dir, against) if folder]
    own, multi_label = models[0], models[0].objective.multi_label
    if models[-1].objective.multi_label != multi_label:
        raise ConfigError("One of these models gives a text one label and the other several, so no score suits both.")
    if metric not in (*own.objective.metrics, *RANKING_METRICS):
        raise ConfigError(f"metric: {metric} is for multi-label models. With one label for each text, use accuracy.")
    tables = [_read(model, settings.model_copy(update={"multi_label": multi_label})) for model in models]
    if [row.origin for row in tables[0]] != [row.origin for row in tables[-1]]:
        raise DataError(f"{settings.train}: the two models read different columns, and some rows lack one of them.")
    seen = _seen(models, tables)
    left_out = [row.origin for row, was_seen in zip(tables[0], seen, strict=True) if was_seen] if seen else []
    tables = [[row for at, row in enumerate(rows) if not (seen and seen[at])] for rows in tables]
    unknown_label = settings.unknown_label or own.about.get("unknown_label")
    known = np.array([row.label != unknown_label for row in tables[0]], dtype=bool)
    if not (rows := [row for row in tables[0] if row.label != unknown_label]):
        why = f"{len(left_out):,} were trained on" if left_out else f"all have the unknown label, {unknown_label!r}"
        raise DataError(f"{settings.train}: no row with a class is left to score, since {why}. Use other rows.")

    objective = objective_for(_all_labels(models, rows, str(settings.train)), multi_label)
    truth, positive = objective.encode([row.label for row in rows]), _positive(own, rows)
    scored = [_scored(model, table, ~known) for model, table in zip(models, tables, strict=True)]
    has = objective.indicators(truth)[:, slice(None) if positive is None else [objective.labels.index(positive)]]
    ranked = bool(has.any(axis=0) @ ~has.all(axis=0)) and (metric in RANKING_METRICS or positive is not None)
    if metric in RANKING_METRICS and not ranked:
        raise DataError(
            f"{settings.train}: {METRIC_NAMES[metric]} needs rows that have a label, and rows that lack it."
        )
    answers = [_answers(model, each, objective) for model, each in zip(models, scored, strict=True)]
    place = None if positive is None else objective.labels.index(positive)
    both = {
        str(number): Predictions(np.arange(len(rows)), truth, predicted, probabilities if ranked else None, place)
        for number, (predicted, probabilities) in enumerate(answers)
    }
    scores, names = bootstrap(both, len(objective.labels)), [*objective.metrics, *RANKING_METRICS * ranked]
    described = [
        _described(model, each, {name: scores[str(number)][name] for name in names})
        for number, (model, each) in enumerate(zip(models, scored, strict=True))
    ]
    (predicted, probabilities), gain = answers[0], scores["0"][metric] - scores["1"][metric] if against else None
    classes = label_scores(objective.indicators(truth), objective.indicators(predicted))
    comparable = _kind_of_rule(own) == _kind_of_rule(models[-1])
    document = described[0] | {
        "rows": len(rows),
        "unknown_rows": int((~known).sum()),
        "seen_in_training": len(left_out) if seen else None,
        "seen_origins": left_out[:SHOWN_ORIGINS],
        "metric": metric,
        "positive_label": positive,
        "worst_classes": worst_labels(objective.labels, classes),
        "against": described[1] if against else None,
        "gain": gain and {"over": models[1].folder.resolve(), "value": gain.value, "interval": gain.interval},
        "replace": gain and gain.interval[0] > 0 and comparable,
    }
    columns = {"row": range(len(rows)), "label": objective.names(truth), "prediction": objective.names(predicted)}
    table = pa.table(columns | {f"prob_{label}": probabilities[:, at] for at, label in enumerate(objective.labels)})
    lines = curves(own.decider, scored[0], positive)
    return Evaluation(document | {"verdict": _verdict(document, comparable)}, objective, rows, table, lines)


def _read(model: SavedModel, settings: DataSettings) -> list[Row]:
    finder = TextFinder(Inputs.of_model(model.about), settings.text_columns, settings.pair_column)
    rows, notes = load_labelled(settings, finder)
    for message in notes:
        warn(message)
    return rows


def _seen(models: list[SavedModel], tables: list[list[Row]]) -> list[bool]:
    """Marks the rows that either model was trained on. It is empty if that is known of neither."""
    marks = []
    for model, rows in zip(models, tables, strict=True):
        if (trained := seen_by(model.folder)) is None:
            warn(f"{short(model.folder)} is no longer in its run, so rows that it was trained on cannot be left out.")
        else:
            marks.append(np.isin(fingerprints(rows), trained))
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
            raise DataError(f"{source}: its labels are {some(new)}, and {theirs}. Check --label-column.")
        if new:
            missed = f"so it misses them {sum(counts[label] for label in new):,} times"
            unknown = "" if model.objective.multi_label else " If one means no class, name it with --unknown-label."
            warn(f"{short(model.folder)} lacks the labels {some(new)}, {missed}.{hint or unknown}")
    return list(dict.fromkeys([*(label for model in models for label in model.labels), *sorted(counts)]))


def _kind_of_rule(model: SavedModel) -> dict[str, set[str]]:
    return {kind: set(settings) for kind, settings in (model.about.get("rule") or {}).items()}


def _positive(model: SavedModel, rows: list[Row]) -> str | None:
    """The rarer of two classes: in the model's own data, if it has kept that, and otherwise in these rows."""
    if model.objective.multi_label or model.is_shipped:
        return model.about.get("positive_label")
    counts = count_labels(rows)
    return min(reversed(model.labels), key=lambda label: counts[label]) if len(model.labels) == 2 else None


def _scored(saved: SavedModel, rows: list[Row], unknown: Any) -> Scored:
    model, texts = saved.load(), [row.input for row in rows]
    probabilities, similarity = zip(
        *(model.read(texts[start : start + AT_ONCE]) for start in range(0, len(texts), AT_ONCE)), strict=True
    )
    truth = objective_for(saved.labels, True).encode([set(row.labels) & set(saved.labels) for row in rows])
    similar = np.concatenate(similarity) if saved.decider.abstention else None
    foreign = np.array([not set(row.labels) <= set(saved.labels) for row in rows])
    return Scored(truth & ~unknown[:, None], unknown, np.vstack(probabilities), similar, foreign)


def _answers(model: SavedModel, rows: Scored, objective: Objective) -> tuple[Any, Any]:
    """Gives its decisions and probabilities for the rows that have a class, in terms of all labels."""
    own = rows.probabilities[~rows.unknown]
    probabilities = np.zeros((len(own), len(objective.labels)), dtype=np.float32)
    probabilities[:, list(map(objective.labels.index, model.labels))] = own
    return objective.encode(model.objective.names(model.decider.decide(own))), probabilities


def _described(model: SavedModel, rows: Scored, scores: dict[str, Score]) -> dict[str, Any]:
    rule = outcomes(model.decider, rows) if model.about.get("rule") else None
    return {
        "model_dir": model.folder.resolve(),
        "metrics": {name: score.value for name, score in scores.items()},
        "intervals": {name: score.interval for name, score in scores.items()},
        "rule": rule and rule | {"text": sentence(model.decider, rule["metrics"])},
    }


def _verdict(document: dict[str, Any], comparable: bool) -> str:
    metric, rows, seen = (document[key] for key in ("metric", "rows", "seen_in_training"))
    score = f"{document['metrics'][metric]:.3f} {METRIC_NAMES[metric]} ({span(document['intervals'][metric], ' to ')})"
    label = document["positive_label"] if metric in RANKING_METRICS else None
    lines = [f"The model scores {score}{'' if label is None else f' for {label!r}'} on {rows:,} rows."]
    if seen:
        whose = "one of the models" if document["against"] else "it"
        lines[0] += f" {seen:,} more are left out, since {whose} was trained on them."
    if document["rule"]:
        lines.append(f"By its decision rule it {document['rule']['text']}.")
    elif document["unknown_rows"]:
        lines.append(f"It never abstains, so it answers all {document['unknown_rows']:,} texts that have no class.")
    if (old := document["against"]) and old["rule"]:
        lines.append(f"By its own rule the old model {old['rule']['text']}.")
    if gain := document["gain"]:
        low, high = gain["interval"]
        advice = "Keep the old model: this one is " + ("worse" if high < 0 else "not reliably better")
        if not comparable:
            advice = (
                "The two differ in their kind of rule. Give them the same with `rungway threshold` before you choose"
            )
        elif document["replace"]:
            advice = "Replace the old model: this one is better"
        lead = f"{gain['value']:+.3f} {METRIC_NAMES[metric]} (95% interval {low:+.3f} to {high:+.3f})"
        lines.append(f"{advice}. On the same rows it gains {lead}.")
    return "\n".join(lines + [f"The evidence is thin: there are only {rows} rows."] * (rows < FEW_ROWS))
