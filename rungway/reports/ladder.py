"""The facts of ladder.html: how each rung's training went, and what it gets wrong on the test rows."""

import json
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.parquet as pq

from rungway.jobs.run import DATA_FOLDER, Run
from rungway.ladder.cells import final_predictions
from rungway.trainer.metrics import label_scores, worst_labels
from rungway.trainer.spec import METRICS_FILE, ROWS_FILE, cell_folder

if TYPE_CHECKING:
    from rungway.trainer.task import Task

POINTS = 100
MATRIX_UP_TO = 12
"""Classes. A larger matrix fits neither a page nor a reader."""
SHOWN = 10

Curve = tuple[list[float], list[float]]
"""Epochs, and the value at each."""
LookUp = Callable[[list[int]], dict[int, dict[str, Any]]]
"""Gives the text, pair, origin and label of the rows with these numbers."""


@dataclass(frozen=True)
class Curves:
    """A rung that trains step by step has a line for each cell."""

    loss: list[Curve]
    validation: list[Curve]
    steps_per_point: int


@dataclass(frozen=True)
class Fit:
    """A rung that is fitted in one go logs no loss."""

    iterations: int
    """The most of any cell."""
    converged: bool


def read_curves(run: Run) -> tuple[dict[str, Curves], dict[str, Fit]]:
    curves: dict[str, Curves] = {}
    fits: dict[str, Fit] = {}
    for rung in run.training.experiment.rungs:
        loss, validation, fitted, window = [], [], [], 1
        for place in (cell_folder(run.outputs(rung), cell.name) for cell in run.training.cells):
            if not (place / METRICS_FILE).exists():
                continue
            log = [json.loads(line) for line in (place / "log.jsonl").read_bytes().splitlines()]
            fitted += [line for line in log if "iterations" in line]
            if losses := [line["loss"] for line in log if line.get("event") == "step"]:
                epochs = json.loads((place / METRICS_FILE).read_bytes())["epochs"]
                scores = [each["validation"][run.training.experiment.metric] for each in epochs]
                validation.append(([each["epoch"] for each in epochs], scores))
                window = max(window, math.ceil(len(losses) / POINTS))
                loss.append(_thinned(losses, len(epochs)))
        if loss:
            curves[rung] = Curves(loss, validation, window)
        elif fitted:
            fits[rung] = Fit(max(line["iterations"] for line in fitted), all(line["converged"] for line in fitted))
    return curves, fits


def _thinned(losses: list[float], epochs: int) -> Curve:
    """Means of neighbouring steps, which keep a long run's page small and its trend visible."""
    groups = np.array_split(np.arange(len(losses)), min(POINTS, len(losses)))
    values = np.array(losses)
    return (
        [float(group.mean() + 1) * epochs / len(losses) for group in groups],
        [float(values[group].mean()) for group in groups],
    )


@dataclass(frozen=True)
class Mistake:
    text: str
    pair: str | None
    origin: str
    labels: list[str]
    predicted: list[str]
    confidence: float
    """With several labels, that of the surest wrong decision."""
    wrong_in: int
    scored_in: int
    """Like `wrong_in`, this counts cells."""


@dataclass(frozen=True)
class Errors:
    """Pooled over cells, so a row counts once for each cell that tested it."""

    predictions: int
    wrong: int
    classes: list[dict[str, Any]]
    matrix: list[list[int]] | None
    """A row for each true class. None with too many classes, and for multi-label data."""
    worst: list[dict[str, Any]]
    confusions: list[tuple[str, str, int]]
    """A label that was missed, one that was wrongly given instead, and how often."""
    mistakes: list[Mistake]


def read_errors(run: Run, rung: str) -> Errors:
    def look_up(rows: list[int]) -> dict[int, dict[str, Any]]:
        table = pq.read_table(run.path / DATA_FOLDER / ROWS_FILE, filters=[("row", "in", rows)])
        return {each["row"]: each for each in table.to_pylist()}

    return errors_in(final_predictions(run, rung, "test"), run.training.task, look_up)


def errors_in(table: Any, task: "Task", look_up: LookUp) -> Errors:
    """`table` is laid out like a cell's predictions."""
    labels, rows = task.labels, table["row"].to_pylist()
    truth, guessed = (task.indicators(task.encode(table[name].to_pylist())) for name in ("label", "prediction"))
    wrong: dict[int, list[tuple[float, list[str]]]] = {}
    confusions, names = Counter[tuple[str, str]](), np.array(labels, dtype=object)
    columns = [table[f"prob_{label}"] for label in labels]
    for at in np.flatnonzero((truth != guessed).any(axis=1)).tolist():
        missed, added = np.flatnonzero(truth[at] & ~guessed[at]), np.flatnonzero(guessed[at] & ~truth[at])
        sure = [columns[index][at].as_py() for index in added]
        sure += [1 - columns[index][at].as_py() for index in missed if (not task.labels_compete)]
        wrong.setdefault(rows[at], []).append((max(sure), list(names[guessed[at]])))
        confusions.update(product(names[missed], names[added]))

    scores = label_scores(truth, guessed)
    fits = len(labels) <= MATRIX_UP_TO and task.labels_compete
    return Errors(
        predictions=len(rows),
        wrong=sum(map(len, wrong.values())),
        classes=[{"label": label, **score} for label, score in zip(labels, scores, strict=True)],
        matrix=(truth.T.astype(int) @ guessed).tolist() if fits else None,
        worst=worst_labels(labels, scores, SHOWN),
        confusions=[(*pair, count) for pair, count in confusions.most_common(SHOWN)],
        mistakes=_most_confident(look_up, wrong, Counter(rows)),
    )


def _most_confident(
    look_up: LookUp, wrong: dict[int, list[tuple[float, list[str]]]], scored: Counter[int]
) -> list[Mistake]:
    """Each row once, at its most confident: five seeds must not fill the list with two texts."""
    chosen = sorted(wrong, key=lambda row: -max(wrong[row])[0])[:SHOWN]
    if not chosen:
        return []
    rows, mistakes = look_up(chosen), []
    for row in chosen:
        confidence, predicted = max(wrong[row])
        text, origin, label, pair = *(rows[row][name] for name in ("text", "origin", "label")), rows[row].get("pair")
        labels = [label] if isinstance(label, str) else list(label)
        mistakes.append(Mistake(text, pair, origin, labels, predicted, confidence, len(wrong[row]), scored[row]))
    return mistakes
