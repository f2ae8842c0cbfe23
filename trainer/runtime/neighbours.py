"""How like the training rows a text is. A model that can abstain goes by this and by its confidence."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from .sparse import SparseRows

NEIGHBOURS_FILE = "neighbours.npz"
NEAREST = 3
WIDEST = 1024


def narrowed(features: Any) -> Any:
    """Folds wider features, dense or sparse, into WIDEST columns. Alternating signs keep the cosines about the same."""
    if isinstance(features, np.ndarray) and features.shape[1] <= WIDEST:
        return features
    cells = SparseRows.of(features)
    texts, width = cells.shape[0], min(cells.shape[1], WIDEST)
    folds, columns = np.divmod(cells.columns, width)
    signs = 1 - 2 * (folds % 2)
    folded = np.bincount(cells.rows * width + columns, cells.values * signs, minlength=texts * width)
    return folded.reshape(texts, width).astype(np.float32)


def directions(features: Any, centre: Any) -> Any:
    """Some encoders put all texts in one corner, so the angles are taken from the training rows' centre."""
    return unit_rows(narrowed(features) - centre)


def unit_rows(vectors: Any) -> Any:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


@dataclass(frozen=True)
class Neighbours:
    """Prototypes of the training rows, as one part of the model sees them. In a model of version 1, each is one row."""

    centre: Any
    vectors: Any
    """The prototypes' `directions`, one neighbourhood after the other."""
    starts: Any
    """Where each neighbourhood begins in `vectors`, and then where the last one ends."""

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as saved:
            return cls(saved["centre"], saved["vectors"].astype(np.float32), saved["starts"])

    def save(self, path: Path) -> None:
        np.savez(path, centre=self.centre, vectors=self.vectors.astype(np.float16), starts=self.starts)

    @property
    def stored_bytes(self) -> int:
        return int(self.centre.nbytes + 2 * self.vectors.size + self.starts.nbytes)

    def similarity(self, features: Any, neighbourhoods: Any) -> Any:
        """Gives each text's mean cosine to the nearest prototypes of its neighbourhood, or 1 if that has none."""
        vectors = directions(features, self.centre)
        similarity = np.ones(len(neighbourhoods))
        for neighbourhood in np.unique(neighbourhoods):
            texts = np.flatnonzero(neighbourhoods == neighbourhood)
            prototypes = self.vectors[self.starts[neighbourhood] : self.starts[neighbourhood + 1]]
            if len(prototypes):
                cosines = (vectors[texts] @ prototypes.T).clip(0)
                similarity[texts] = np.sort(cosines, axis=1)[:, -NEAREST:].mean(axis=1)
        return similarity
