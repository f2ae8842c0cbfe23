"""The texts and labels of a job."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from .data import Indices, Targets, Text
from .objectives import Objective, objective_for
from .spec import ROWS_FILE


@dataclass(frozen=True)
class Corpus:
    texts: Sequence[Text]
    targets: Targets
    labels: list[str]

    @cached_property
    def objective(self) -> Objective:
        return objective_for(self.labels, multi_label=self.targets.ndim == 2)

    @property
    def paired(self) -> bool:
        return isinstance(self.texts[0], tuple)

    @property
    def positive(self) -> str | None:
        """Names the rarer of two classes in the whole dataset, so that every cell and split scores the same one."""
        binary = len(self.labels) == 2 and not self.objective.multi_label
        return self.labels[int(self.targets.mean() <= 0.5)] if binary else None

    def texts_of(self, rows: Indices) -> list[Text]:
        return [self.texts[row] for row in rows]


def load_corpus(inputs: Path, labels: list[str]) -> Corpus:
    schema = pq.read_schema(inputs / ROWS_FILE)
    rows = pq.read_table(inputs / ROWS_FILE, columns=[*{"text", "pair", "label"} & {*schema.names}]).to_pydict()
    texts = list(zip(rows["text"], rows["pair"], strict=True)) if "pair" in rows else rows["text"]
    objective = objective_for(labels, multi_label=pa.types.is_list(schema.field("label").type))
    return Corpus(texts, objective.encode(rows["label"]), labels)
