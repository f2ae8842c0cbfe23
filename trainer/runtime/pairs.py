"""How the linear rungs compare two texts that each have a vector. The fine-tuned rungs read both at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .inputs import Text
from .sparse import SparseRows


def apart(pairs: Sequence[Text]) -> list[Text]:
    """Gives all the first texts, and then all the second ones."""
    return [pair[side] for side in (0, 1) for pair in pairs]


def single_texts(texts: Sequence[Text]) -> list[str]:
    """Gives the texts that each get a vector: those of pairs `apart`, and others as they are."""
    are_pairs = bool(texts) and not isinstance(texts[0], str)
    return list(map(str, apart(texts) if are_pairs else texts))


def compared(vectors: Any) -> Any:
    """From the vectors of `apart`, makes one row for each pair. The last column is the two vectors' inner product."""
    if isinstance(vectors, SparseRows):
        return _sparse_compared(vectors)
    blocks = _comparisons(*np.split(vectors, 2))
    return np.hstack([*blocks, blocks[-1].sum(axis=1, keepdims=True)])


def _comparisons(first: Any, second: Any) -> list[Any]:
    """A linear layer cannot find out from two vectors alone whether they agree, so it is given more."""
    return [first, second, abs(first - second), first * second]


def _sparse_compared(vectors: SparseRows) -> SparseRows:
    pairs, width = vectors.shape[0] // 2, vectors.shape[1]
    sides, rows = np.divmod(vectors.rows, max(pairs, 1))
    cells, places = np.unique(rows * width + vectors.columns, return_inverse=True)
    halves = np.zeros((2, len(cells)), dtype=np.float32)
    halves[sides, places] = vectors.values
    rows, columns = np.divmod(cells, width)
    blocks = []
    for values in _comparisons(*halves):
        kept = values.nonzero()
        blocks.append(SparseRows(values[kept], rows[kept], columns[kept], (pairs, width)))
    return SparseRows.side_by_side([*blocks, SparseRows.of(blocks[-1].row_sums()[:, None])])
