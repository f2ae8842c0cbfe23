"""The labelled rows that a model is made from, and the side that each is on."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rungway.data.dataset import Dataset, text_key
from rungway.data.rows import Row
from rungway.trainer.corpus import Corpus
from rungway.trainer.data import CellRows, Indices
from rungway.trainer.task import Task


@dataclass(frozen=True)
class ModelRows:
    seen: list[Row]
    """The model learnt from these, or was tuned on them."""
    unseen: list[Row]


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

    @cached_property
    def corpus(self) -> Corpus:
        rows = self.dataset.rows
        return Corpus([row.input for row in rows], self.task.encode([row.label for row in rows]), self.task)

    @cached_property
    def text_ids(self) -> Indices:
        return np.array(self.dataset.text_ids)

    @cached_property
    def learnt(self) -> Indices:
        """These are the rows that a refit learns from. The user's own validation file may repeat a test text."""
        validation = self.cell.validation
        is_tested = np.isin(self.text_ids[validation], self.text_ids[self.cell.test])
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
        return ModelRows(
            seen=[rows[row] for row in seen] + unknown_seen,
            unseen=[rows[row] for row in unseen] + unknown.get("test", []),
        )


def fingerprints(rows: Iterable[Row]) -> Any:
    """Gives a number for each row, which is equal for texts that have the same `text_key`."""
    digests = (hashlib.sha256(text_key(row.text, row.pair).encode()).digest()[:8] for row in rows)
    return np.frombuffer(b"".join(digests), dtype="<u8")
