"""The scores of a run's models, from the predictions that they left."""

from dataclasses import replace

import numpy as np

from rungway.jobs.run import Run
from rungway.ladder.cells import final_predictions, positive_of
from rungway.models.intervals import RANKING_METRICS, Predictions, Score, bootstrap

BASELINE = "baseline"


def scores_of(
    run: Run, models: list[str], split: str = "validation", cells: int | None = None, always: str | None = None
) -> dict[str, dict[str, Score]]:
    """Pools the first `cells`, or all. With `always`, BASELINE is a model that always answers that label."""
    if not models:
        return {}
    predictions, task = {name: predictions_of(run, name, split, cells) for name in models}, run.training.task
    if always is not None:
        rows, answer = predictions[models[0]], task.encode([task.only(always)])
        flat = None if rows.probabilities is None else np.zeros_like(rows.probabilities)
        predictions[BASELINE] = replace(rows, predicted=np.repeat(answer, len(rows.rows), axis=0), probabilities=flat)
    scores, names = bootstrap(predictions, len(task.labels)), (*task.metrics, *RANKING_METRICS)
    return {model: {name: own[name] for name in names if name in own} for model, own in scores.items()}


def predictions_of(
    run: Run, model: str, split: str, cells: int | None = None, metric: str | None = None
) -> Predictions:
    """They hold what `metric` needs, or else the run's own."""
    from rungway.trainer.artifacts import probabilities_in  # SciPy, which a command's run never needs

    task, ranked = run.training.task, (metric or run.training.experiment.metric) in RANKING_METRICS
    columns = ["row", "label", "prediction"]
    table = final_predictions(run, model, split, None if ranked else columns, cells)
    truth, predicted = (task.encode(table[name].to_pylist()) for name in columns[1:])
    probabilities, positive = (probabilities_in(table, task.labels), positive_of(run)) if ranked else (None, None)
    return Predictions(table["row"].to_numpy(), truth, predicted, probabilities, positive)
