"""Sums up training rows as the means of small groups of like rows, so that a model keeps no vector of a single one."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rungway.trainer.data import Indices
from rungway.trainer.runtime.neighbours import Neighbours, directions
from rungway.trainer.runtime.outputs import Matrix

GROUP = 5
"""The fewest rows in a prototype."""


def prototypes_of(classes: Sequence[Matrix]) -> Neighbours:
    """Takes the features of each class's rows, which all differ in text. A class under GROUP rows gets none."""
    width = classes[0].shape[1]
    large_enough = [features if len(features) >= GROUP else features[:0] for features in classes]
    every_row = np.vstack(large_enough)
    centre = every_row.mean(axis=0) if len(every_row) else np.zeros(width, dtype=np.float32)
    means, starts = [], [0]
    for features in large_enough:
        vectors = directions(features, centre)
        means += [vectors[group].mean(axis=0) for group in _groups(vectors)]
        starts.append(len(means))
    # They are rounded to the precision that they are stored in, so that the saved model finds the same distances.
    stored = directions(np.reshape(means, (-1, width)), 0).astype(np.float16).astype(np.float32)
    return Neighbours(centre, stored, np.array(starts))


def _groups(vectors: Matrix) -> Iterator[Indices]:
    """The most unusual row that is left takes its nearest, so the odd rows do not end up as a group of their own."""
    cosines: Any = vectors @ vectors.T
    left = np.arange(len(vectors))
    likeness = cosines.sum(axis=1)
    while len(left) >= 2 * GROUP:
        oddest = left[likeness[left].argmin()]
        nearest = np.argpartition(-cosines[oddest, left], GROUP)[:GROUP]
        yield left[nearest]
        likeness -= cosines[left[nearest]].sum(axis=0)
        left = np.delete(left, nearest)
    if len(left):
        yield left
