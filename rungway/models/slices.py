"""Scores for each value of a column: each group of a run, or each value of `evaluate --by`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rungway.models.outcomes import label_cases, rates_of
from rungway.models.predictions import METRICS_BY_LABEL, RANKING_METRICS, RESAMPLES, Predictions, with_intervals

MOST_SLICES = 1000
RESAMPLES_OF_A_SLICE = 200


def slices_of(predictions: Predictions, values: Sequence[str], positive: str | None) -> list[dict[str, Any]]:
    """Takes a value for each prediction, and gives first the slices with the most mistakes.

    A `positive` label adds its precision, recall and false-positive rate.
    """
    names, numbers = np.unique(np.array(values, dtype=object), return_inverse=True)
    errors = predictions.task.errors(predictions.truth, predictions.predicted)
    most_mistakes_first = np.argsort(-np.bincount(numbers, errors), kind="stable")
    on_their_own = replace(predictions, population=None, is_a_part=True)
    return [
        {"value": names[number], **scores_on(on_their_own.at(numbers == number), positive, RESAMPLES_OF_A_SLICE)}
        for number in most_mistakes_first[:MOST_SLICES]
    ]


def scores_on(predictions: Predictions, positive: str | None = None, resamples: int = RESAMPLES) -> dict[str, Any]:
    """Gives the `rows`, `metrics` and `intervals` of some rows, without the scores that they do not define."""
    if not len(predictions.rows):
        return {"rows": 0, "metrics": {}, "intervals": {}}
    task = predictions.task
    has_label, was_given = task.indicators(predictions.truth), task.indicators(predictions.predicted)
    undefined = _undefined_metrics(predictions, has_label)
    scores = {metric: score for metric, score in predictions.scores(resamples).items() if metric not in undefined}
    measured = with_intervals(scores)
    if positive is not None:
        column = task.labels.index(positive)
        rates = rates_of(label_cases(was_given[:, column], has_label[:, column]), predictions.cluster_numbers)
        measured = {key: measured[key] | rates[key] for key in measured}
    return {"rows": len(predictions.rows), **measured}


def _undefined_metrics(predictions: Predictions, has_label: Any) -> tuple[str, ...]:
    """A mean over labels, or a ranking, needs rows that have a label and rows that lack it."""
    if not predictions.task.has_classes:
        return () if np.ptp(predictions.truth) else ("spearman", "kappa")
    divides_the_rows = has_label.any(axis=0) & ~has_label.all(axis=0)
    if not has_label.any():
        return (*METRICS_BY_LABEL, "micro_f1")
    if not divides_the_rows.any():
        return METRICS_BY_LABEL
    if predictions.positive is not None and not divides_the_rows[predictions.task.labels.index(predictions.positive)]:
        return RANKING_METRICS
    return ()
