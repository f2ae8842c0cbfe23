"""Scores multi-label truth values that come without a task."""

from typing import Any, NamedTuple

from rungway.models import predictions
from rungway.trainer.task import MultiLabel


class Predictions(NamedTuple):
    rows: Any
    truth: Any
    predicted: Any


def bootstrap(models: dict[str, Predictions], classes: int) -> dict[str, predictions.Scores]:
    task = MultiLabel([str(label) for label in range(classes)])
    return {name: predictions.Predictions(task, *arrays).scores() for name, arrays in models.items()}
