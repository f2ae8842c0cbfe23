"""What a training job is told: the files that the controller writes into the job's input folder."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import versions
from .gpus import BatchRow
from .recipe import Recipe

if TYPE_CHECKING:
    from .data import Text

SPEC_FILE = "spec.json"
ROWS_FILE = "rows.parquet"
SPLITS_FILE = "splits.parquet"
MODEL_FOLDER = "model"
"""Among the inputs: a copy of a base model that is a folder on the controller's machine."""
TOKENIZER_FOLDER = "tokenizer"
"""Among the inputs: the base model's tokenizer, so that no machine needs the packages that convert it."""
DENSE_FILE = "dense.safetensors"
"""Among the inputs, and in a model's folder: the weights of `Pooling.layers`."""
HEADS_FOLDER = "heads"
"""Among the inputs and the outputs: the probe's solution for each cell."""
EMBEDDINGS_FILE = "embeddings.safetensors"
RECORD_FILE = "record.json"
METRICS_FILE = "metrics.json"
SHIP = "ship"
"""The shipped model's folder in a run, and what its classifier.json has in place of a rung."""
SMOKE_FILE = "smoke.json"
"""Among the inputs, what is asked; among the outputs, what was measured."""
POOLING_MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid")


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
    def address(self) -> str:
        """As `model:` takes it."""
        return self.name if self.is_folder else f"{self.name}@{self.revision}"

    @property
    def hub_revision(self) -> str | None:
        return None if self.is_folder else self.revision


@dataclass(frozen=True)
class Pooling:
    """How a text becomes one vector. The defaults are those of a model that names none of this."""

    modes: list[str] = field(default_factory=lambda: ["mean"])
    """As sentence-transformers names them. Their results are put side by side."""
    prompt: str = ""
    prompt_tokens: int = 0
    """How many tokens at the start of a row are left out of the pooling."""
    lower_case: bool = False
    layers: list[str] = field(default_factory=list)
    """What follows the pooling: `Normalize`, or the activation of a linear layer, by its name in torch.nn."""

    def prepared(self, texts: Iterable["Text"]) -> list["Text"]:
        """A pair that is read as one sequence has the prompt once."""
        case = str.lower if self.lower_case else str
        return [
            case(self.prompt + text) if isinstance(text, str) else (case(self.prompt + text[0]), case(text[1]))
            for text in texts
        ]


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
    pooling: Pooling = field(default_factory=Pooling)
    cells_per_gpu: int | None = None
    inputs: dict[str, Any] | None = None
    """The columns that make the text, to be stored with the model."""

    def dumps(self) -> str:
        return json.dumps({versions.KEY: versions.SPEC, **asdict(self)}, indent=2)

    @classmethod
    def load(cls, path: Path) -> "TrainSpec":
        raw = json.loads(path.read_bytes())
        del raw[versions.KEY]  # the spec travels with the code that reads it
        raw["cells"] = [Cell(**cell) for cell in raw["cells"]]
        raw["model"] = raw["model"] and ModelRef(**raw["model"])
        raw["pooling"] = Pooling(**raw["pooling"])
        raw["recipe"] = Recipe(**raw["recipe"])
        raw["batch_table"] = {name: BatchRow(**row) for name, row in raw["batch_table"].items()}
        return cls(**raw)


def is_encoder_half(architectures: list[str] | None) -> bool:
    return any(name.endswith("T5EncoderModel") for name in architectures or [])


def cell_folder(outputs: Path, cell: str) -> Path:
    return outputs / "cells" / cell


def predictions_file(epoch: int) -> str:
    return f"predictions-epoch-{epoch}.parquet"
