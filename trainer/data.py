"""The rows of a cell, and what it hands back once it is trained."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from .linear import Head
from .runtime.inputs import Text
from .runtime.model_spec import Windowing
from .runtime.outputs import Matrix
from .spec import SPLITS_FILE, Cell

Indices = NDArray[np.int64]


class OwnFeatures(Protocol):
    """How a rung without an encoder turns texts into vectors."""

    def __call__(self, texts: Sequence[Text]) -> Any: ...

    def save(self, folder: Path) -> None: ...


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
    """There is a matrix for each epoch, with a row for each of `CellRows.scored`."""
    log: list[dict[str, Any]]
    rows_seen: int
    seconds: float
    save_model: Callable[[Path], None]
    details: dict[str, Any] = field(default_factory=dict)
    """What the rung adds to the cell's record."""
    windowing: Windowing = field(default_factory=Windowing)


@dataclass(frozen=True)
class Fitted:
    """A linear model, fitted on some rows of a corpus."""

    head: Head
    probabilities: Callable[[Indices], Matrix]
    """It takes any of that corpus's rows."""
    log: dict[str, Any]
    features: OwnFeatures | None = None
    """A rung with an encoder has none."""
    with_c: Callable[[float], "Fitted"] | None = None
    """It fits the same features with another `c`, starting from this head. Only a rung with a regulariser has it."""

    def save(self, folder: Path) -> None:
        if self.features:
            self.features.save(folder)
        self.head.save(folder)


FitFrom = Callable[[float, Head | None], tuple[Fitted, Head]]
"""Takes `c` and the solver's start. Gives the model, and the solver's own head, from which another fit can start."""


def refittable(fit_from: FitFrom, c: float, start: Head | None = None) -> Fitted:
    """Gives the model its `with_c`. A closure that named itself would hold its features until a garbage collection."""
    fitted, solution = fit_from(c, start)
    return replace(fitted, with_c=partial(refittable, fit_from, start=solution))


class Trainer(Protocol):
    def train(self, rows: CellRows) -> Trained: ...


def load_cell_rows(inputs: Path, cell: Cell) -> CellRows:
    roles = pq.read_table(inputs / SPLITS_FILE, columns=[cell.name])[cell.name].to_numpy()
    return CellRows(cell, *(np.flatnonzero(roles == role) for role in ("train", "validation", "test")))
