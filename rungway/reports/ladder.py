"""The facts of ladder.html: how each rung's training went."""

import json
import math
from dataclasses import dataclass

import numpy as np

from rungway.jobs.run import Run
from rungway.ladder.record import training_of
from rungway.trainer.spec import METRICS_FILE, cell_folder

LOSS_POINTS = 100

Curve = tuple[list[float], list[float]]
"""The epochs, and the value at each."""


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
