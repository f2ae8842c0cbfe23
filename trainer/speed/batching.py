"""Splits rows into micro-batches by length. The split depends on the lengths alone, and never changes a gradient."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..data import Indices


@dataclass(frozen=True)
class Batching:
    tokens: int
    """The most that a micro-batch holds, padding included. A single row may be longer."""
    packed: bool
    """Whether rows go end to end, with no padding."""
    overhead_tokens: int
    """What one more micro-batch costs, as the tokens that the device does in that time."""
    rows: int | None = None
    """If it is set, a micro-batch has this many rows, whatever their lengths."""

    def split(self, rows: Indices, lengths: Indices) -> list[Indices]:
        """`rows` come longest first, and `lengths` are theirs."""
        if self.rows:
            return np.split(rows, range(self.rows, len(rows), self.rows))
        if self.packed:
            return np.split(rows, _fill(lengths.tolist(), self.tokens))

        def cost(count: int, width: int) -> float:
            if count > 1 and count * width > self.tokens:
                return math.inf
            return count * width + self.overhead_tokens

        return np.split(rows, cheapest_cuts(lengths.tolist(), cost))

    def size(self, lengths: Indices) -> int:
        return int(lengths.sum() if self.packed else len(lengths) * lengths.max())


def cheapest_cuts(lengths: Sequence[int], cost: Callable[[int, int], float]) -> list[int]:
    """Finds where to cut falling lengths into groups, so that the sum of `cost(rows, longest)` is least."""
    starts = [index for index in range(len(lengths)) if index == 0 or lengths[index] != lengths[index - 1]]
    if cost(len(lengths), lengths[0]) == math.inf:  # equal lengths may have to be parted too
        starts = list(range(len(lengths)))
    # For each end, this has the least cost of the rows before it, and where their groups then start.
    best: dict[int, tuple[float, list[int]]] = {0: (0, [])}
    for end in [*starts[1:], len(lengths)]:
        total, start = min((best[start][0] + cost(end - start, lengths[start]), start) for start in best)
        _, earlier_starts = best[start]
        best[end] = total, [*earlier_starts, start]
    _, group_starts = best[len(lengths)]
    return group_starts[1:]


def _fill(lengths: list[int], budget: int) -> list[int]:
    cuts, used = [], 0
    for index, length in enumerate(lengths):
        if used and used + length > budget:
            cuts.append(index)
            used = 0
        used += length
    return cuts
