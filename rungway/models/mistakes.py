"""A model's worst mistakes, and the words that led it to them. The tables here are laid out as a cell's predictions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from rungway.trainer.artifacts import probabilities_in
from rungway.trainer.runtime.inputs import Text
from rungway.trainer.runtime.model import Model
from rungway.trainer.runtime.words import distinct_words
from rungway.trainer.task import Task, task_of

SHOWN = 10
MOVED_BY = "moved_by"
"""This column has places among a text's `distinct_words`, so that a model's folder holds no word of a test row."""


def severities(table: pa.Table, task: Task) -> Any:
    """Gives how sure the model was of each row's worst error, or how far its score is off. Other rows get -1."""
    truth, predicted = (task.encode(table[name].to_pylist()) for name in ("label", "prediction"))
    is_mistake = task.errors(truth, predicted) > 0
    if "abstained" in table.column_names:
        is_mistake &= ~table["abstained"].to_numpy()
    return np.where(is_mistake, task.severities(truth, predicted, probabilities_in(table, task.labels)), -1)


def worst_places(table: pa.Table, task: Task) -> dict[int, float]:
    """Gives the places of the worst mistakes, with their severities.

    Each row is listed once, at its worst, or five seeds would fill the list with two texts.
    """
    if not len(table):
        return {}
    severity = severities(table, task)
    order = np.argsort(-severity, kind="stable")[: np.count_nonzero(severity >= 0)]
    _, firsts = np.unique(table["row"].to_numpy()[order], return_index=True)
    return {int(place): float(severity[place]) for place in order[np.sort(firsts)[:SHOWN]]}


def with_moving_words(table: pa.Table, task: Task, model: Model, text_of_row: Callable[[int], Text]) -> pa.Table:
    """Adds the column MOVED_BY, which only the worst mistakes fill."""
    column: list[list[int] | None] = [None] * len(table)
    own_task = task_of(model.spec)
    for place in worst_places(table, task):
        text = text_of_row(table["row"][place].as_py())
        [words] = model.explainer.words([text], own_task.encode([table["prediction"][place].as_py()]))
        spellings = list(distinct_words(text).values())
        column[place] = [spellings.index(word) for word in words]
    return table.append_column(MOVED_BY, pa.array(column, pa.list_(pa.int32())))
