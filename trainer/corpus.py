"""The texts and labels that rungs learn from."""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .data import Indices
from .runtime.inputs import Text, characters_in
from .runtime.outputs import Matrix, Targets
from .spec import ROWS_FILE, TrainSpec
from .task import Task, task_for

T = TypeVar("T")


class Remembered:
    """Values that are worked out once, however many threads ask for them."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def get(self, key: Hashable, work_out: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._values:
                self._values[key] = work_out()
            value: T = self._values[key]
            return value


@dataclass(frozen=True)
class Corpus:
    texts: Sequence[Text]
    targets: Targets
    task: Task
    clusters: Indices | None = field(default=None, repr=False, compare=False)
    """Rows with the same number are one piece of evidence. Without them, each row is one."""
    of_the_texts: Remembered = field(default_factory=Remembered, repr=False, compare=False)
    """This caches what follows from the texts alone, such as their terms, so that all fits can share it."""

    @property
    def labels(self) -> list[str]:
        return self.task.labels

    @property
    def paired(self) -> bool:
        return isinstance(self.texts[0], tuple)

    @property
    def positive(self) -> str | None:
        """It goes by the whole dataset, so that every cell and split scores the same label."""
        return self.task.positive(self.targets)

    @property
    def characters(self) -> int:
        return self.of_the_texts.get("characters", lambda: sum(map(characters_in, self.texts)))

    def clusters_of(self, rows: Indices) -> Indices:
        return rows if self.clusters is None else self.clusters[rows]

    def thresholds_from(self, rows: Indices, probabilities: Matrix) -> list[Any] | None:
        """Takes the probabilities of those rows, which may be followed by others."""
        return self.task.choose_thresholds(self.targets[rows], probabilities[: len(rows)], self.clusters_of(rows))

    def texts_of(self, rows: Indices) -> list[Text]:
        return [self.texts[row] for row in rows]


def load_corpus(inputs: Path, spec: TrainSpec) -> Corpus:
    schema = pq.read_schema(inputs / ROWS_FILE)
    wanted = [name for name in ("text", "pair", "label", "cluster") if name in schema.names]
    rows = pq.read_table(inputs / ROWS_FILE, columns=wanted).to_pydict()
    texts = list(zip(rows["text"], rows["pair"], strict=True)) if "pair" in rows else rows["text"]
    task = task_for(spec.labels, pa.types.is_list(schema.field("label").type), spec.scale)
    clusters = np.array(rows["cluster"]) if "cluster" in rows else None
    return Corpus(texts, task.encode(rows["label"]), task, clusters)
