"""The labelled rows that a model is made from, and the side that each is on."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rungway.data.dataset import Dataset
from rungway.data.keys import text_key
from rungway.data.rows import Row
from rungway.trainer.corpus import Corpus
from rungway.trainer.data import CellRows, Indices
from rungway.trainer.spec import Cell
from rungway.trainer.task import Task


@dataclass(frozen=True)
class ModelRows:
    seen: list[Row]
    """The model learned from these, or was tuned on them."""
    unseen: list[Row]
    """For a model of every row, these are rows that it has seen."""


RowsOfModel = Callable[[Path], ModelRows | None]
"""Finds the rows of the model in a folder, if they are still stored beside it."""


@dataclass(frozen=True)
class SplitRows:
    dataset: Dataset
    task: Task
    cell: CellRows
    own_validation: bool = False
    """Whether the validation rows are the user's own, and were not split off."""
    unknown_label: str | None = None
    own_test: bool = False
    other_cells: list[CellRows] = field(default_factory=list)
    """If `cell` trains on every row, these are the cells of its seed that hold some out."""

    @property
    def is_cross_validated(self) -> bool:
        return not len(self.cell.test)

    @cached_property
    def choosing(self) -> Indices:
        """These rows take part in cross-validation. A row without a group could be from the one that is held out."""
        rows = np.concatenate([self.cell.train, self.cell.validation])
        has_a_group = np.array([self.dataset.rows[row].group is not None for row in rows])
        return rows[has_a_group] if self.cell.cell.is_whole and has_a_group.any() else rows

    @cached_property
    def held_out_places(self) -> list[Indices]:
        """For `cell` and then each other cell, gives the places among its `scored` rows that may choose the model.

        No row is given twice.
        """
        is_taken = np.ones(len(self.dataset.rows), dtype=bool)
        is_taken[self.choosing] = False
        places = []
        for cell in (self.cell, *self.other_cells):
            places.append(np.flatnonzero(~is_taken[cell.scored]))
            is_taken[cell.scored] = True
        return places

    @cached_property
    def held_out_parts(self) -> list[Indices]:
        """Gives those places' rows, for each cell that has any."""
        cells = self.cell, *self.other_cells
        return [cell.scored[places] for cell, places in zip(cells, self.held_out_places, strict=True) if len(places)]

    @cached_property
    def corpus(self) -> Corpus:
        rows = self.dataset.rows
        targets = self.task.encode([row.label for row in rows])
        return Corpus([row.input for row in rows], targets, self.task, self.dataset.clusters)

    @cached_property
    def text_ids(self) -> Indices:
        return np.array(self.dataset.text_ids)

    @cached_property
    def learned(self) -> Indices:
        """These are the rows that a refit learns from. A validation row may be a copy of a test row."""
        validation = self.cell.validation
        numbers = self.text_ids if self.own_test else np.array(self.dataset.bundles)
        is_tested = np.isin(numbers[validation], numbers[self.cell.test])
        return np.concatenate([self.cell.train, validation[~is_tested]])

    def of_a_model(self, *, is_shipped: bool) -> ModelRows:
        """A shipped model has also met the validation rows, and its rule the unknown rows that are not for testing."""
        cell, rows, unknown = self.cell, self.dataset.rows, self.dataset.unknown
        if is_shipped:
            seen, unseen = np.r_[cell.train, cell.validation], cell.test
            unknown_seen = [*unknown.get("train", []), *unknown.get("validation", [])]
        else:
            seen, unseen = cell.train, cell.scored
            unknown_seen = []
        if not len(unseen):  # an export still needs texts to be checked on
            unseen = cell.train
        return ModelRows(
            seen=[rows[row] for row in seen] + unknown_seen,
            unseen=[rows[row] for row in unseen] + unknown.get("test", []),
        )


def cells_to_ship_by(cells: list[Cell]) -> list[Cell]:
    """Gives the first cell, and its `SplitRows.other_cells`."""
    first = cells[0]
    return [cell for cell in cells if cell.seed == first.seed] if first.is_whole else [first]


def fingerprints(rows: Iterable[Row]) -> Any:
    """Gives a number for each row, which is equal for texts that have the same `text_key`."""
    digests = (hashlib.sha256(text_key(row.text, row.pair).encode()).digest()[:8] for row in rows)
    return np.frombuffer(b"".join(digests), dtype="<u8")
