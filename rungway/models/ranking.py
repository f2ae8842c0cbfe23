"""AUROC and AUPRC under many weightings of the rows at once, for the bootstrap."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

CHANCE = {"auroc": 0.5, "auprc": 0.0}
"""For rows that define neither: those of which all have the label, or none."""


def ranking_tallies(position: Any, rows: int, has_label: Any, scores: Any) -> tuple[Any, Any, Any]:
    """The steps of one label's curves are the scores of the rows that have it, highest first.

    For each row and step: how often it has the label there; lacks it and is first passed there; or first reached.
    """
    steps = np.unique(-scores[has_label])

    def tally(among: Any, side: Any) -> Any:
        places = position[among], np.searchsorted(steps, -scores[among], side)
        return csr_array((np.ones(among.sum()), places), shape=(rows, len(steps) + 1))

    return tally(has_label, "left"), tally(~has_label, "right"), tally(~has_label, "left")


def ranking_metrics(weights: Any, labels: list[tuple[Any, Any, Any]]) -> Any:
    """Gives a row for each of CHANCE: the mean over the labels for which a weighting defines it."""
    sums, counted = np.zeros((2, len(weights))), np.zeros(len(weights))
    by_row = np.ascontiguousarray(weights.T)
    for tallies in labels:
        own, passed, reached = (each.T @ by_row for each in tallies)
        found, above, from_here = own.cumsum(axis=0), passed.cumsum(axis=0), reached.cumsum(axis=0)
        positives, negatives = found[-1], above[-1]
        auroc = 1 - (own * (above + from_here)).sum(axis=0) / np.maximum(2 * positives * negatives, 1)
        auprc = (own * found / np.maximum(found + from_here, 1)).sum(axis=0) / np.maximum(positives, 1)
        sums += np.stack([auroc, auprc]) * (defined := positives * negatives > 0)
        counted += defined
    return np.where(counted > 0, sums / np.maximum(counted, 1), np.array([*CHANCE.values()])[:, None])
