"""The facts of ladder.html: how each rung's training went, and what it gets wrong on the test rows."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from rungway.jobs.run import Run
from rungway.ladder.cells import prediction_tables
from rungway.ladder.entrants import read_rows
from rungway.ladder.record import training_of
from rungway.trainer.metrics import label_scores, worst_labels
from rungway.trainer.spec import METRICS_FILE, cell_folder

if TYPE_CHECKING:
    from rungway.trainer.task import Task

LOSS_POINTS = 100
MOST_CLASSES_IN_A_MATRIX = 12
"""A larger matrix fits neither a page nor a reader."""
SHOWN = 10

Curve = tuple[list[float], list[float]]
"""The epochs, and the value at each."""
LookUp = Callable[[list[int]], dict[int, dict[str, Any]]]
"""Gives the text, pair, origin and label of the rows with these numbers."""


@dataclass(frozen=True)
class TrainingCurves:
    """A rung that trains step by step has a line for each cell."""

    loss: list[Curve]
    validation: list[Curve]
    steps_per_point: int


@dataclass(frozen=True)
class Convergence:
    """A rung that is fitted in one go logs this in place of a loss."""

    iterations: int
    """The most that any cell took."""
    converged: bool


def read_curves(run: Run) -> tuple[dict[str, TrainingCurves], dict[str, Convergence]]:
    training = training_of(run)
    curves = {}
    fits = {}
    for rung in training.experiment.rungs:
        loss, validation, fit_logs = [], [], []
        most_steps = 0
        for cell in training.cells:
            folder = cell_folder(run.outputs(rung), cell.name)
            if not (folder / METRICS_FILE).exists():
                continue
            log = [json.loads(line) for line in (folder / "log.jsonl").read_bytes().splitlines()]
            fit_logs += [line for line in log if "iterations" in line]
            losses = [line["loss"] for line in log if line.get("event") == "step"]
            if losses:
                epochs = json.loads((folder / METRICS_FILE).read_bytes())["epochs"]
                held_out = [epoch[training.choosing_split] for epoch in epochs]
                if held_out[0]:
                    scores = [of_an_epoch[training.experiment.metric] for of_an_epoch in held_out]
                    validation.append(([epoch["epoch"] for epoch in epochs], scores))
                loss.append(_thinned(losses, len(epochs)))
                most_steps = max(most_steps, len(losses))
        if loss:
            curves[rung] = TrainingCurves(loss, validation, steps_per_point=math.ceil(most_steps / LOSS_POINTS))
        elif fit_logs:
            iterations = max(line["iterations"] for line in fit_logs)
            fits[rung] = Convergence(iterations, converged=all(line["converged"] for line in fit_logs))
    return curves, fits


def _thinned(losses: list[float], epochs: int) -> Curve:
    """Gives the means of neighbouring steps, which keep a long run's page small and its trend visible."""
    groups = np.array_split(np.arange(len(losses)), min(LOSS_POINTS, len(losses)))
    values = np.array(losses)
    return (
        [float(steps.mean() + 1) * epochs / len(losses) for steps in groups],
        [float(values[steps].mean()) for steps in groups],
    )


class WrongAnswer(NamedTuple):
    confidence: float
    """With several labels, it is that of the surest wrong decision."""
    predicted: list[str]


@dataclass(frozen=True)
class WrongRow:
    text: str
    pair: str | None
    origin: str
    labels: list[str]
    predicted: list[str]
    confidence: float
    cells_wrong: int
    cells_scored: int


@dataclass(frozen=True)
class Errors:
    """The errors are pooled over cells, so a row counts once for each cell that tested it."""

    task: "Task"
    abstained: int
    predictions: int
    """It counts the rows that the model answered, as does everything below."""
    wrong: int
    classes: list[dict[str, Any]]
    matrix: list[list[int]] | None
    """It has a row for each true class. It is None with too many classes, and for multi-label data."""
    worst: list[dict[str, Any]]
    confusions: list[tuple[str, str, int]]
    """Each is a label that was missed, one that was wrongly given instead, and how often."""
    mistakes: list[WrongRow]


def read_errors(run: Run, model: str) -> Errors:
    table = pa.concat_tables(prediction_tables(run, model, "test"))
    return errors_in(table, training_of(run).task, partial(read_rows, run))


def errors_in(table: pa.Table, task: "Task", look_up: LookUp) -> Errors:
    """`table` is laid out like a cell's predictions. A row on which the model abstained has no answer to be wrong."""
    tested = len(table)
    if "abstained" in table.column_names:
        table = table.filter(np.logical_not(table["abstained"].to_numpy()))
    labels = np.array(task.labels, dtype=object)
    rows = table["row"].to_pylist()
    has_label = task.indicators(task.encode(table["label"].to_pylist()))
    was_given = task.indicators(task.encode(table["prediction"].to_pylist()))
    probabilities = [table[f"prob_{label}"] for label in task.labels]

    wrong_places = np.flatnonzero((has_label != was_given).any(axis=1)).tolist()
    wrong_answers = defaultdict(list)
    confusions: Counter[tuple[str, str]] = Counter()
    for place in wrong_places:
        missed = np.flatnonzero(has_label[place] & ~was_given[place])
        added = np.flatnonzero(was_given[place] & ~has_label[place])
        confidences = [probabilities[label][place].as_py() for label in added]
        if not task.labels_compete:  # leaving a label out is then a decision of its own
            confidences += [1 - probabilities[label][place].as_py() for label in missed]
        wrong_answers[rows[place]].append(WrongAnswer(max(confidences), list(labels[was_given[place]])))
        confusions.update(product(labels[missed], labels[added]))

    scores = label_scores(has_label, was_given)
    has_matrix = task.labels_compete and len(labels) <= MOST_CLASSES_IN_A_MATRIX
    return Errors(
        task,
        abstained=tested - len(rows),
        predictions=len(rows),
        wrong=len(wrong_places),
        classes=[{"label": label, **of_label} for label, of_label in zip(task.labels, scores, strict=True)],
        matrix=(has_label.T.astype(int) @ was_given).tolist() if has_matrix else None,
        worst=worst_labels(task.labels, scores, SHOWN),
        confusions=[(*pair, count) for pair, count in confusions.most_common(SHOWN)],
        mistakes=_most_confident(wrong_answers, Counter(rows), look_up),
    )


def _most_confident(
    wrong_answers: dict[int, list[WrongAnswer]], cells_scored: Counter[int], look_up: LookUp
) -> list[WrongRow]:
    """Each row is listed once, at its most confident, or five seeds would fill the list with two texts."""
    surest = {row: max(answers) for row, answers in wrong_answers.items()}
    shown = sorted(surest, key=lambda row: -surest[row].confidence)[:SHOWN]
    if not shown:
        return []
    stored = look_up(shown)
    mistakes = []
    for row in shown:
        label = stored[row]["label"]
        mistakes.append(
            WrongRow(
                text=stored[row]["text"],
                pair=stored[row].get("pair"),
                origin=stored[row]["origin"],
                labels=[label] if isinstance(label, str) else list(label),
                predicted=surest[row].predicted,
                confidence=surest[row].confidence,
                cells_wrong=len(wrong_answers[row]),
                cells_scored=cells_scored[row],
            )
        )
    return mistakes
