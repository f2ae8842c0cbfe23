"""Loads the model that a rung left."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from trainer.cores import share_cores
from trainer.data import Matrix, Predictor, Text
from trainer.errors import SetupError
from trainer.model_folders import find_folder
from trainer.objectives import Objective, objective_of
from trainer.pairs import apart, compared, is_paired
from trainer.rungs.table import RUNGS
from trainer.spec import FORMAT_VERSION, ModelRef, Pooling
from trainer.tokens import Tokens

MODEL_FILE = "classifier.json"

log = logging.getLogger("rungway")


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    about: dict[str, Any]

    @classmethod
    def open(cls, folder: Path) -> "SavedModel":
        """Takes a model's folder or its rung's. Reads no weights, so that a mistake is reported at once."""
        if not (folder / MODEL_FILE).exists() and (folder / "model" / MODEL_FILE).exists():
            folder = folder / "model"
        try:
            about = json.loads((folder / MODEL_FILE).read_bytes())
        except (OSError, ValueError):
            raise SetupError(
                f"{folder} is not a model: it has no readable {MODEL_FILE}. Models are in runs/RUN/RUNG/model."
            ) from None
        if about.get("format_version") != FORMAT_VERSION or about.get("rung") not in RUNGS:
            raise SetupError(f"{folder} was written by a newer Rungway. Upgrade to load it.")
        return cls(folder, about)

    @property
    def labels(self) -> list[str]:
        return list(self.about["labels"])

    @property
    def objective(self) -> Objective:
        return objective_of(self.about)

    def decide(self, probabilities: Matrix) -> list[Any]:
        """For each row its label, or the list of its labels."""
        return self.objective.names(self.objective.decide(probabilities, self.about.get("thresholds")))

    def load(self) -> Predictor:
        share_cores()
        try:
            return RUNGS[self.about["rung"]].module.load(self.folder, self.about)
        except (OSError, ValueError, SafetensorError) as error:
            raise SetupError(f"{self.folder} cannot be loaded: {error}") from error


def load_encoder_model(
    folder: Path,
    about: dict[str, Any],
    own_encoder: Path | None = None,
    restore: Callable[[Any], Any] = lambda base: base,
) -> Predictor:
    """Loads the base model unless there is an `own_encoder`. `restore` puts back what training added to it."""
    from trainer.device import find_device
    from trainer.linear import Head
    from trainer.loading import load_encoder, load_tokenizer, on_device
    from trainer.pooling import Pooler
    from trainer.speed.attention import choose_attention

    device, head, base = find_device(), Head.load(folder), ModelRef(**about["model"])
    pooling = Pooling(**about.get("pooling") or {})
    source = (str(own_encoder), None) if own_encoder else (_base_for(folder, base), base.hub_revision)
    encoder, tokenizer = on_device(load_encoder(*source), device), load_tokenizer(*source)
    feeder = choose_attention(encoder, device, Pooler.load(pooling, folder, device))
    encoder = restore(encoder)

    in_halves = is_paired(about) and RUNGS[about["rung"]].only_embeds

    def probabilities(texts: list[Text]) -> Matrix:
        rows = pooling.prepared(apart(texts) if in_halves else texts)
        vectors = feeder.embed(encoder, Tokens.of(tokenizer, rows, about["max_length"]), np.arange(len(rows)))
        return objective_of(about).probabilities(head, compared(vectors) if in_halves else vectors)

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
