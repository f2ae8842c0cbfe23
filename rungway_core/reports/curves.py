"""How each rung's training went, from the logs of its finished cells."""

import json
import math
from dataclasses import dataclass

import numpy as np

from rungway_core.runs.run import Run
from trainer.spec import METRICS_FILE, cell_folder

POINTS = 100

Curve = tuple[list[float], list[float]]
"""Epochs, and the value at each."""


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
