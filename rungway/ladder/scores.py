"""The predictions that a run's models left."""

from rungway.jobs.run import Run
from rungway.ladder.cells import positive_of, prediction_tables
from rungway.models.intervals import RANKING_METRICS, Predictions


def predictions_by_cell(
    run: Run, model: str, split: str, cells: int | None = None, metric: str | None = None
) -> list[Predictions]:
    """They hold what `metric` needs, or else what the run's own metric does."""
    from rungway.trainer.artifacts import probabilities_in  # SciPy, which a command's run never needs

    task = run.training.task
    is_ranked = (metric or run.training.experiment.metric) in RANKING_METRICS
    columns = None if is_ranked else ["row", "label", "prediction"]
    positive = positive_of(run) if is_ranked else None
    return [
        Predictions(
            table["row"].to_numpy(),
            task.encode(table["label"].to_pylist()),
            task.encode(table["prediction"].to_pylist()),
            probabilities_in(table, task.labels) if is_ranked else None,
            positive,
        )
        for table in prediction_tables(run, model, split, columns, cells)
    ]


def predictions_of(
    run: Run, model: str, split: str, cells: int | None = None, metric: str | None = None
) -> Predictions:
    return Predictions.pooled(predictions_by_cell(run, model, split, cells, metric))
