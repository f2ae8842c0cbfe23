"""What a training job is told: the files that the controller writes into the job's input folder."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from trainer.gpus import BatchRow
from trainer.recipe import Recipe

FORMAT_VERSION = 1
SPEC_FILE = "spec.json"
ROWS_FILE = "rows.parquet"
SPLITS_FILE = "splits.parquet"
MODEL_FOLDER = "model"
"""Among the inputs: a copy of a base model that is a folder on the controller's machine."""
HEADS_FOLDER = "heads"
"""Among the inputs and the outputs: the probe's solution for each cell."""
EMBEDDINGS_FILE = "embeddings.safetensors"
RECORD_FILE = "record.json"
METRICS_FILE = "metrics.json"
SMOKE_FILE = "smoke.json"
"""Among the inputs, what is asked; among the outputs, what was measured."""


@dataclass(frozen=True)
class ModelRef:
    name: str
    """A Hub repository, or the absolute path of a folder."""
    revision: str
    """The Hub's commit, or `sha256:...` of the folder's files."""

    @property
    def is_folder(self) -> bool:
        return self.revision.startswith("sha256:")

    @property
    def hub_revision(self) -> str | None:
        return None if self.is_folder else self.revision


@dataclass(frozen=True)
class Cell:
    name: str
    seed: int
    fold: int | None = None
    group: str | None = None


@dataclass(frozen=True)
class TrainSpec:
    rung: str
    cells: list[Cell]
    """Those that are still to be trained."""
    model_cell: str
    """The cell whose model is kept."""
    labels: list[str]
    text_column: str
    model: ModelRef | None
    recipe: Recipe
    batch_table: dict[str, BatchRow]
    provenance: dict[str, Any]
    """Copied into each cell's record."""
    embed_only: bool = False
    """Whether the job only embeds the texts, and leaves the probe's fits to the controller."""

    def dumps(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=2)

    @classmethod
    def load(cls, path: Path) -> "TrainSpec":
        raw = json.loads(path.read_bytes())
        del raw["format_version"]  # the spec travels with the code that reads it
        raw["cells"] = [Cell(**cell) for cell in raw["cells"]]
        raw["model"] = raw["model"] and ModelRef(**raw["model"])
        raw["recipe"] = Recipe(**raw["recipe"])
        raw["batch_table"] = {name: BatchRow(**row) for name, row in raw["batch_table"].items()}
        return cls(**raw)


def cell_folder(outputs: Path, cell: str) -> Path:
    return outputs / "cells" / cell


def predictions_file(epoch: int) -> str:
    return f"predictions-epoch-{epoch}.parquet"
