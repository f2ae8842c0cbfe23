"""What a training job is told: the files that the controller writes into the job's input folder."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from . import versions
from .gpus import BatchRow
from .recipe import Recipe
from .runtime.inputs import Inputs
from .runtime.model_spec import ModelRef, Pooling, Scale, Windowing

SPEC_FILE = "spec.json"
ROWS_FILE = "rows.parquet"
SPLITS_FILE = "splits.parquet"
MODEL_FOLDER = "model"
"""This input is a copy of the base model, if that is a folder on the controller's machine."""
TOKENIZER_FOLDER = "tokenizer"
"""This input is the base model's tokenizer, so that no machine needs the packages that convert it."""
DENSE_FILE = "dense.safetensors"
"""It holds the weights of `Pooling.layers`, both among the inputs and in a model's folder."""
HEADS_FOLDER = "heads"
"""It holds the probe's solution for each cell, both among the inputs and among the outputs."""
EMBEDDINGS_FILE = "embeddings.safetensors"
TUNED_FILE = "tuned-embeddings.safetensors"
"""It has the vector that a fine-tuned rung's kept encoder gives each row."""
RECORD_FILE = "record.json"
METRICS_FILE = "metrics.json"
SMOKE_FILE = "smoke.json"
"""As an input it says what is asked, and as an output what was measured."""
POOLING_MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid")


@dataclass(frozen=True)
class Cell:
    name: str
    seed: int
    fold: int | None = None
    group: str | None = None
    is_whole: bool = False
    """Such a cell trains on every row that is not in the user's own test file, and so has no validation rows."""


@dataclass(frozen=True)
class TrainSpec:
    rung: str
    cells: list[Cell]
    """It has only the cells that are still to be trained."""
    model_cell: str
    """The cell whose model is kept."""
    labels: list[str]
    inputs: Inputs
    """The columns that make the text, to be stored with the model."""
    model: ModelRef | None
    recipe: Recipe
    batch_table: dict[str, BatchRow]
    provenance: dict[str, Any]
    """This is copied into each cell's record."""
    embed_only: bool = False
    """Whether the job only embeds the texts, and leaves the probe's fits to the controller."""
    pooling: Pooling = field(default_factory=Pooling)
    cells_per_gpu: int | None = None
    may_ship: bool = False
    """Whether the model that is kept is a candidate for shipping."""
    scale: Scale | None = None
    windowing: Windowing = field(default_factory=Windowing)
    """How long texts are to be read."""

    def dumps(self) -> str:
        return json.dumps({versions.KEY: versions.SPEC, **asdict(self)}, indent=2)

    @classmethod
    def load(cls, path: Path) -> "TrainSpec":
        raw = json.loads(path.read_bytes())
        del raw[versions.KEY]  # the spec travels with the code that reads it
        raw["cells"] = [Cell(**cell) for cell in raw["cells"]]
        raw["inputs"]["text_columns"] = tuple(raw["inputs"]["text_columns"])
        raw["inputs"] = Inputs(**raw["inputs"])
        raw["model"] = ModelRef(**raw["model"]) if raw["model"] else None
        raw["pooling"] = Pooling(**raw["pooling"])
        raw["scale"] = Scale(**raw["scale"]) if raw["scale"] else None
        raw["windowing"] = Windowing(**raw["windowing"])
        raw["recipe"] = Recipe(**raw["recipe"])
        raw["batch_table"] = {name: BatchRow(**row) for name, row in raw["batch_table"].items()}
        return cls(**raw)


def is_encoder_half(architectures: list[str] | None) -> bool:
    return any(name.endswith("T5EncoderModel") for name in architectures or [])


def cell_folder(outputs: Path, cell: str) -> Path:
    return outputs / "cells" / cell


def predictions_file(epoch: int) -> str:
    return f"predictions-epoch-{epoch}.parquet"
