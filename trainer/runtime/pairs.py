"""How the linear rungs compare two texts that each have a vector. The fine-tuned rungs read both at once."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from .inputs import Text


def apart(pairs: Sequence[Text]) -> list[Text]:
    """Gives all the first texts, and then all the second ones."""
    return [pair[side] for side in (0, 1) for pair in pairs]


def compared(vectors: Any) -> Any:
    """From the vectors of `apart`, makes one row for each pair. The last column is the two vectors' inner product.

    A linear layer cannot find out from two vectors alone whether they agree, so it is given their difference and
    their product.
    """
    pairs = vectors.shape[0] // 2
    first, second = vectors[:pairs], vectors[pairs:]
    product = first * second
    blocks = [first, second, abs(first - second), product, product.sum(1)[:, None]]
    if isinstance(vectors, np.ndarray):
        return np.hstack(blocks)
    # Only a caller that has SciPy passes sparse vectors. We avoid an import statement, since transformers would see it
    # and refuse to load an export where SciPy is missing.
    return import_module("scipy.sparse").hstack(blocks, format="csr")
