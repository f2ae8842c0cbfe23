"""The scores of a run's models, from the predictions that they left."""

import numpy as np

from rungway_core.runs.cells import final_predictions
from rungway_core.runs.run import Run
from rungway_core.verdict.intervals import Predictions, Score, bootstrap

BASELINE = "baseline"


def scores_of(
    run: Run, models: list[str], split: str = "validation", cells: int | None = None, always: str | None = None
) -> dict[str, dict[str, Score]]:
    """Pools the first `cells`, or all. With `always`, BASELINE is a model that always answers that label."""
    if not models:
        return {}
    predictions, objective = {name: predictions_of(run, name, split, cells) for name in models}, run.training.objective
    if always is not None:
        rows, answer = predictions[models[0]], objective.encode([[always] if objective.multi_label else always])
        predictions[BASELINE] = Predictions(rows.rows, rows.truth, np.repeat(answer, len(rows.rows), axis=0))
    scores = bootstrap(predictions, len(objective.labels))
    return {model: {name: own[name] for name in objective.metrics} for model, own in scores.items()}


def predictions_of(run: Run, model: str, split: str, cells: int | None = None) -> Predictions:
    table = final_predictions(run, model, split, columns := ["row", "label", "prediction"], cells)
    truth, predicted = (run.training.objective.encode(table[name].to_pylist()) for name in columns[1:])
    return Predictions(table["row"].to_numpy(), truth, predicted)
