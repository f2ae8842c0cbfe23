"""One rung's model, wherever it is: in a folder, or in memory and not yet written."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from .data import OwnFeatures
from .linear import Head
from .model_format import write_spec
from .rungs.table import RUNGS
from .runtime.model import Part, Vectorise
from .runtime.model_spec import ModelSpec

if TYPE_CHECKING:
    from .embedder import Embedder
    from .own_encoder import Adapter


class Body(Protocol):
    """All of a model that lies under its head."""

    def load(self) -> Vectorise:
        """Raises SetupError if this machine cannot load it."""

    def save(self, folder: Path) -> None: ...


@dataclass(frozen=True)
class PartModel:
    spec: ModelSpec
    body: Body
    head: Head

    def load(self) -> Part:
        compares = self.spec.inputs.is_paired and RUNGS[self.spec.rung].compares_pairs
        return Part(self.spec, self.body.load(), self.head.weight, self.head.bias, compares=compares)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.body.save(folder)
        self.head.save(folder)
        write_spec(folder, self.spec)


@dataclass(frozen=True)
class FeaturesInMemory:
    features: OwnFeatures

    def load(self) -> Vectorise:
        return self.features

    def save(self, folder: Path) -> None:
        self.features.save(folder)


@dataclass(frozen=True)
class EncoderInMemory:
    rung: str
    embedder: "Embedder"
    adapter: "Adapter | None" = None
    """It is merged into the embedder's encoder already, and is kept apart so that the model can be saved small."""

    def load(self) -> Vectorise:
        return self.embedder

    def save(self, folder: Path) -> None:
        self.embedder.save_dense(folder)
        rung = RUNGS[self.rung]
        if rung.passes:
            rung.module.save(self.adapter or self.embedder.encoder, folder, self.embedder.tokenizer.save_pretrained)
