"""The rows of a job, and what a trained cell hands back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from trainer.spec import ROWS_FILE, SPLITS_FILE, Cell

Indices = NDArray[np.int64]
Matrix = NDArray[np.float32]


@dataclass(frozen=True)
class CellRows:
    cell: Cell
    train: Indices
    validation: Indices
    test: Indices

    @property
    def scored(self) -> Indices:
        return np.concatenate([self.validation, self.test])


@dataclass(frozen=True)
class Corpus:
    texts: list[str]
    targets: Indices
    """Each row's position in `labels`."""
    labels: list[str]

    @property
    def positive(self) -> str | None:
        """Names the rarer of two classes in the whole dataset, so that every cell and split scores the same one."""
        return self.labels[int(self.targets.mean() <= 0.5)] if len(self.labels) == 2 else None

    def texts_of(self, rows: Indices) -> list[str]:
        return [self.texts[row] for row in rows]


@dataclass
class Trained:
    probabilities: list[Matrix]
    """For each epoch, one row for each of `CellRows.scored`."""
    log: list[dict[str, Any]]
    rows_seen: int
    seconds: float
    save_model: Callable[[Path], None]
    details: dict[str, Any] = field(default_factory=dict)
    """What the rung adds to the cell's record."""


class Trainer(Protocol):
    def train(self, rows: CellRows) -> Trained: ...


def load_corpus(inputs: Path, labels: list[str]) -> Corpus:
    rows = pq.read_table(inputs / ROWS_FILE, columns=["text", "label"]).to_pydict()
    position = {label: index for index, label in enumerate(labels)}
    return Corpus(rows["text"], np.array([position[label] for label in rows["label"]], dtype=np.int64), labels)


def load_cell_rows(inputs: Path, cell: Cell) -> CellRows:
    roles = pq.read_table(inputs / SPLITS_FILE, columns=[cell.name])[cell.name].to_numpy()
    return CellRows(cell, *(np.flatnonzero(roles == role) for role in ("train", "validation", "test")))


def balanced_weights(targets: Indices, classes: int) -> Matrix:
    """scikit-learn's `balanced`, with no weight on a class that these rows lack."""
    counts = np.bincount(targets, minlength=classes)
    weights = len(targets) / (np.count_nonzero(counts) * np.maximum(counts, 1))
    return np.where(counts > 0, weights, 0).astype(np.float32)
