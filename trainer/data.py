"""The rows of a cell, and what it hands back once it is trained."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from .spec import SPLITS_FILE, Cell

Indices = NDArray[np.int64]
Matrix = NDArray[np.float32]
Targets = NDArray[Any]
"""The labels of some rows, as their `Objective` encodes them."""
Text = str | tuple[str, str]
"""What a model is given for one row: a text, or a pair."""


@dataclass(frozen=True)
class Predictor:
    """A rung's model, loaded."""

    features: Callable[[list[Text]], Any]
    head: Callable[[Any], Matrix]
    """From features to probabilities, with one column for each label."""

    def __call__(self, texts: list[Text]) -> Matrix:
        return self.head(self.features(texts))


@dataclass(frozen=True)
class EncoderWeights:
    """Where a saved model's encoder comes from. By default it is the base model as it is."""

    own: Path | None = None
    restore: Callable[[Any], Any] = lambda base: base
    """Puts back what training added to the base model."""


@dataclass(frozen=True)
class CellRows:
    cell: Cell
    train: Indices
    validation: Indices
    test: Indices

    @property
    def scored(self) -> Indices:
        return np.concatenate([self.validation, self.test])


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


@dataclass(frozen=True)
class Fitted:
    """A linear model, fitted on some rows of a corpus."""

    probabilities: Callable[[Indices], Matrix]
    """For any of that corpus's rows."""
    save: Callable[[Path], None]
    log: dict[str, Any]


class Trainer(Protocol):
    def train(self, rows: CellRows) -> Trained: ...


def load_cell_rows(inputs: Path, cell: Cell) -> CellRows:
    roles = pq.read_table(inputs / SPLITS_FILE, columns=[cell.name])[cell.name].to_numpy()
    return CellRows(cell, *(np.flatnonzero(roles == role) for role in ("train", "validation", "test")))
