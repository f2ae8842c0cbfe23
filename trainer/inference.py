"""Loads the model that a rung left."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from trainer.data import Matrix
from trainer.errors import SetupError
from trainer.rungs.table import RUNGS
from trainer.spec import FORMAT_VERSION, ModelRef
from trainer.tokens import Tokens

MODEL_FILE = "classifier.json"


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

    def load(self) -> Callable[[list[str]], Matrix]:
        """A function from texts to probabilities, with one column for each label."""
        try:
            return RUNGS[self.about["rung"]].module.load(self.folder, self.about)
        except (OSError, ValueError, SafetensorError) as error:
            raise SetupError(f"{self.folder} cannot be loaded: {error}") from error


def load_encoder_model(
    folder: Path,
    about: dict[str, Any],
    own_encoder: Path | None = None,
    restore: Callable[[Any], Any] = lambda base: base,
) -> Callable[[list[str]], Matrix]:
    """Loads the base model unless there is an `own_encoder`. `restore` puts back what training added to it."""
    from trainer.device import find_device
    from trainer.linear import Head
    from trainer.loading import load_encoder, load_tokenizer
    from trainer.speed.attention import choose_attention

    device, head, base = find_device(), Head.load(folder), ModelRef(**about["model"])
    source = (str(own_encoder), None) if own_encoder else (base.name, base.hub_revision)
    encoder, tokenizer = load_encoder(*source, device), load_tokenizer(*source)
    feeder, _ = choose_attention(encoder, device, "sdpa")
    encoder = restore(encoder)

    def probabilities(texts: list[str]) -> Matrix:
        tokens = Tokens.of(tokenizer, texts, about["max_length"])
        return head.probabilities(feeder.embed(encoder, tokens, np.arange(len(texts))))

    return probabilities


def existing(path: Path) -> Path:
    if not path.exists():
        raise FileNotFoundError(f"{path.name} is missing")
    return path
