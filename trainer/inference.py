"""Loads the model that a rung left, or that a run shipped."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import SafetensorError

from trainer.blend import PARTS_FOLDER, Blend
from trainer.cores import share_cores
from trainer.data import Matrix, Predictor, Targets, Text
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

    def decide(self, probabilities: Matrix) -> list[Any]:
        """For each row its label, or the list of its labels."""
        return self.objective.names(self._decided(probabilities))

    def confidence(self, probabilities: Matrix) -> Matrix:
        """The probability of each row's answer. With several labels, that of its least sure decision."""
        given = self.objective.indicators(self._decided(probabilities))
        if self.objective.multi_label:
            return np.asarray(np.where(given, probabilities, 1 - probabilities).min(axis=1))
        return np.asarray(probabilities[given])

    def _decided(self, probabilities: Matrix) -> Targets:
        return self.objective.decide(probabilities, self.about.get("thresholds") or self.about.get("divisors"))

    def load(self) -> Predictor:
        share_cores()
        if self.is_shipped:
            parts = [self.open(self.folder / PARTS_FOLDER / part["folder"]).load() for part in self.about["parts"]]
            blend, objective = Blend.of_model(self.about), self.objective
            return lambda texts: blend.probabilities(objective, [part(texts) for part in parts])
        try:
            return RUNGS[self.about["rung"]].module.load(self.folder, self.about)
        except (OSError, ValueError, SafetensorError) as error:
            raise SetupError(f"{self.folder} cannot be loaded: {error}") from error


def load_embedder(folder: Path, about: dict[str, Any], own_encoder: Path | None = None) -> "Embedder":
    """Loads the base model unless there is an `own_encoder`."""
    from safetensors.torch import load_file

    from trainer.embedder import Embedder

    base, pooling = ModelRef(**about["model"]), Pooling(**about.get("pooling") or {})
    source = (str(own_encoder), None) if own_encoder else (_base_for(folder, base), base.hub_revision)
    return Embedder(source, pooling, load_file(folder / DENSE_FILE) if pooling.layers else {}, about["max_length"])


def load_encoder_model(
    folder: Path,
    about: dict[str, Any],
    own_encoder: Path | None = None,
    restore: Callable[[Any], Any] = lambda base: base,
) -> Predictor:
    """`restore` puts back what training added to the base model."""
    head, embed = Head.load(folder), load_embedder(folder, about, own_encoder)
    embed.encoder = restore(embed.encoder)
    in_halves = is_paired(about) and RUNGS[about["rung"]].only_embeds

    def probabilities(texts: list[Text]) -> Matrix:
        return objective_of(about).probabilities(head, compared(embed(apart(texts))) if in_halves else embed(texts))

    return probabilities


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
