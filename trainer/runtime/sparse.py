"""As much of a sparse matrix as TF-IDF needs, since an export must run without SciPy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class SparseRows:
    """The cells of a matrix that are not zero, one row after the other."""

    values: Any
    rows: Any
    columns: Any
    shape: tuple[int, int]

    @classmethod
    def of(cls, matrix: Any) -> Self:
        """Takes a dense matrix, or one that is sparse already."""
        if isinstance(matrix, cls):
            return matrix
        rows, columns = matrix.nonzero()
        return cls(matrix[rows, columns], rows, columns, matrix.shape)

    @classmethod
    def counting(cls, rows: Any, columns: Any, shape: tuple[int, int]) -> Self:
        """Each cell says how often its row and its column occur together."""
        places = rows.astype(np.min_scalar_type(shape[0] * shape[1]))  # narrow numbers sort faster
        places *= shape[1]
        places += columns.astype(places.dtype)
        cells, counts = np.unique(places, return_counts=True)
        return cls(counts.astype(np.float32), *np.divmod(cells.astype(np.intp), shape[1]), shape)

    @classmethod
    def side_by_side(cls, blocks: Sequence[Self]) -> Self:
        *starts, width = 0, *accumulate(block.shape[1] for block in blocks)
        values = np.concatenate([block.values for block in blocks])
        rows = np.concatenate([block.rows for block in blocks])
        columns = np.concatenate([block.columns + start for block, start in zip(blocks, starts, strict=True)])
        order = rows.argsort(kind="stable")
        return cls(values[order], rows[order], columns[order], (blocks[0].shape[0], width))

    @property
    def row_bounds(self) -> Any:
        """Where each row's cells begin, and then where the last row's end."""
        return np.searchsorted(self.rows, np.arange(self.shape[0] + 1))

    def row_sums(self) -> Any:
        return np.bincount(self.rows, self.values, minlength=self.shape[0]).astype(np.float32)

    def row_lengths(self) -> Any:
        return np.sqrt(self.with_values(self.values**2).row_sums())

    def with_values(self, values: Any) -> Self:
        return replace(self, values=values)

    def __matmul__(self, matrix: Any) -> Any:
        """A text has few of a vocabulary's terms, so only their rows of the large matrix are read."""
        if len(matrix) != self.shape[1]:
            raise ValueError(f"there are {self.shape[1]:,} features, and weights for {len(matrix):,}")
        product = np.zeros((self.shape[0], matrix.shape[1]), dtype=np.float32)
        for of_the_row, (start, end) in zip(product, pairwise(self.row_bounds.tolist()), strict=True):
            np.dot(self.values[start:end], matrix.take(self.columns[start:end], axis=0), out=of_the_row)
        return product
