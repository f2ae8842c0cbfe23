"""A graph that joins each text to those most like it. Labels and vectors can be spread along its links."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from rungway.trainer.runtime.neighbours import unit_rows
from rungway.trainer.runtime.outputs import Matrix

LINKS = 10
SHARPNESS = 3
"""A link's weight is the cosine to this power, so that a text's farther neighbours count for little."""
ROWS_AT_ONCE = 1000


@dataclass(frozen=True)
class NeighbourGraph:
    centre: Matrix
    directions: Matrix
    """Each text's vector, as seen from the centre."""
    weights: Any

    @classmethod
    def of(cls, vectors: Matrix) -> Self:
        centre = vectors.mean(axis=0)
        directions = unit_rows(vectors - centre)
        links = _links(directions, directions, LINKS + 1)
        links.setdiag(0)
        both_ways = links + links.T
        scale = 1 / np.sqrt(both_ways.sum(axis=1) + 1e-9)
        return cls(centre, directions, csr_array(both_ways * scale[:, None] * scale))

    def links_from(self, vectors: Matrix) -> Any:
        """Joins texts that are not in the graph to it. There is a row for each of them."""
        return _links(unit_rows(vectors - self.centre), self.directions, LINKS)

    def spread(self, values: Matrix, passed_on: float, steps: int) -> Matrix:
        """In each step, a text takes the share `passed_on` from its neighbours, and the rest from its own `values`."""
        spread = values
        for _ in range(steps):
            spread = passed_on * (self.weights @ spread) + (1 - passed_on) * values
        return spread


def _links(sources: Matrix, targets: Matrix, count: int) -> Any:
    count = min(count, len(targets))
    nearest, weights = [], []
    for chunk in np.split(sources, range(ROWS_AT_ONCE, len(sources), ROWS_AT_ONCE)):
        cosines = chunk @ targets.T
        nearest.append(np.argpartition(cosines, -count, axis=1)[:, -count:].copy())
        weights.append(np.take_along_axis(cosines, nearest[-1], axis=1).clip(0) ** SHARPNESS)
    cells = np.concatenate(weights).ravel(), np.concatenate(nearest).ravel(), count * np.arange(len(sources) + 1)
    return csr_array(cells, shape=(len(sources), len(targets)))
