"""How the linear rungs compare two texts that each have a vector. The fine-tuned rungs read both at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .data import Text

COMPARING_CODE = "[u, v, abs(u - v), u * v, (u * v).sum(1)[:, None]]"
"""What `compared` puts side by side, for a model's card."""


def is_paired(about: Mapping[str, Any]) -> bool:
    """`about` is a model's classifier.json, or a cell's record."""
    return bool((about.get("inputs") or {}).get("pair_column"))


def apart(pairs: Sequence[Text]) -> list[Text]:
    """All the first texts, and then all the second ones."""
    return [pair[side] for side in (0, 1) for pair in pairs]


def compared(vectors: Any) -> Any:
    """From the vectors of `apart`, one row for each pair. The last column is the two vectors' inner product.

    A linear layer cannot find out from two vectors alone whether they agree, so it is given their difference and
    their product.
    """
    if dense := isinstance(vectors, np.ndarray):  # TF-IDF's have a fixed length already
        vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    u, v = vectors[: vectors.shape[0] // 2], vectors[vectors.shape[0] // 2 :]
    parts = [u, v, abs(u - v), product := u * v, product.sum(1)[:, None]]
    if dense:
        return np.hstack(parts)
    from scipy.sparse import hstack

    return hstack(parts, format="csr")
