"""Loads the model that a rung left, or that a run shipped."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile

from safetensors import SafetensorError

from trainer.blend import PARTS_FOLDER, Blend
from trainer.cores import share_cores
from trainer.data import EncoderWeights, Matrix, Predictor, Text
from trainer.decision import NEIGHBOURS_FILE, Decider, Neighbours
from trainer.errors import SetupError
from trainer.linear import Head
from trainer.model_folders import find_folder
from trainer.objectives import Objective, objective_of
from trainer.pairs import apart, compared, is_paired
from trainer.rungs.table import RUNGS
from trainer.spec import DENSE_FILE, FORMAT_VERSION, SHIP, ModelRef, Pooling

if TYPE_CHECKING:
    from trainer.embedder import Embedder

MODEL_FILE = "classifier.json"

log = logging.getLogger("rungway")


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    about: dict[str, Any]

    @classmethod
    def open(cls, folder: Path) -> "SavedModel":
        """Takes a model's folder, its rung's or its run's. Reads no weights, so that a mistake is reported at once."""
        places = (folder, folder / "model", folder / SHIP)
        folder = next((place for place in places if (place / MODEL_FILE).exists()), folder)
        try:
            about = json.loads((folder / MODEL_FILE).read_bytes())
        except (OSError, ValueError):
            where = f"Models are in runs/RUN/{SHIP} and runs/RUN/RUNG/model."
            where += " This is an export, which only its own code loads." * (folder / "export.json").exists()
            raise SetupError(f"{folder} is not a model: it has no readable {MODEL_FILE}. {where}") from None
        if about.get("format_version") != FORMAT_VERSION or about.get("rung") not in (*RUNGS, SHIP):
            raise SetupError(f"{folder} was written by a newer Rungway. Upgrade to load it.")
        return cls(folder, about)

    @property
    def labels(self) -> list[str]:
        return list(self.about["labels"])

    @property
    def objective(self) -> Objective:
        return objective_of(self.about)

    @property
    def is_shipped(self) -> bool:
        return bool(self.about["rung"] == SHIP)

    @cached_property
    def decider(self) -> Decider:
        return Decider(self.about)

    @cached_property
    def parts(self) -> dict[str, "SavedModel"]:
        """By their folders' names. A rung's model is its own one part."""
        if not self.is_shipped:
            return {self.about["rung"]: self}
        return {part["folder"]: self.open(self.folder / PARTS_FOLDER / part["folder"]) for part in self.about["parts"]}

    def load_part(self) -> Predictor:
        share_cores()
        with self._loading():
            return RUNGS[self.about["rung"]].module.load(self.folder, self.about)

    def load(self) -> "Model":
        parts = {name: part.load_part() for name, part in self.parts.items()}
        with self._loading():
            neighbours = Neighbours.load(self.folder / NEIGHBOURS_FILE) if self.decider.abstention else None
        return Model(self, parts, neighbours)

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, EOFError, BadZipFile, SafetensorError) as error:
            raise SetupError(f"{self.folder} cannot be loaded: {error}") from error


@dataclass(frozen=True)
class Model:
    saved: SavedModel
    parts: dict[str, Predictor]
    neighbours: Neighbours | None

    def read(self, texts: list[Text]) -> tuple[Matrix, Any]:
        """Gives the probabilities; and if the model can abstain, each text's similarity to the training rows."""
        saved, features = self.saved, {name: part.features(texts) for name, part in self.parts.items()}
        each = [part.head(features[name]) for name, part in self.parts.items()]
        probabilities = (
            Blend.of_model(saved.about).probabilities(saved.objective, each) if saved.is_shipped else each[0]
        )
        if not (self.neighbours and (abstention := saved.decider.abstention)):
            return probabilities, None
        classes = saved.decider.classes(probabilities)
        return probabilities, self.neighbours.similarity(features[abstention.part], classes)

    def __call__(self, texts: list[Text]) -> Matrix:
        return self.read(texts)[0]

    def answers(self, texts: list[Text]) -> list[dict[str, Any]]:
        return self.saved.decider.answers(*self.read(texts))


def encoder_source(folder: Path, about: dict[str, Any], own_encoder: Path | None = None) -> tuple[str, str | None]:
    """A name and a revision: the base model's, unless there is an `own_encoder`."""
    base = ModelRef(**about["model"])
    return (str(own_encoder), None) if own_encoder else (_base_for(folder, base), base.hub_revision)


def load_embedder(folder: Path, about: dict[str, Any], weights: EncoderWeights | None = None) -> "Embedder":
    from safetensors.torch import load_file

    from trainer.embedder import Embedder

    pooling, weights = Pooling(**about.get("pooling") or {}), weights or EncoderWeights()
    dense = load_file(folder / DENSE_FILE) if pooling.layers else {}
    embed = Embedder(encoder_source(folder, about, weights.own), pooling, dense, about["max_length"])
    embed.encoder = weights.restore(embed.encoder)
    return embed


def load_encoder_model(folder: Path, about: dict[str, Any]) -> Predictor:
    rung = RUNGS[about["rung"]]
    head, embed = Head.load(folder), load_embedder(folder, about, rung.module.weights(folder))
    in_halves = is_paired(about) and rung.only_embeds
    return Predictor(
        lambda texts: compared(embed(apart(texts))) if in_halves else embed(texts),
        partial(objective_of(about).probabilities, head),
    )


def _base_for(folder: Path, base: ModelRef) -> str:
    if not base.is_folder:
        return base.name
    found, unchanged = find_folder(base, near=folder)
    if not unchanged:  # the hash covers every file, so this may be no more than an edited README
        log.warning(f"Note: the base model {found} has changed since {folder} was trained on it.")
    return str(found)


def existing(path: Path) -> Path:
    if not path.exists():
        raise FileNotFoundError(f"{path.name} is missing")
    return path
