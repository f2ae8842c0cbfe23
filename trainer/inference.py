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
from trainer.spec import FORMAT_VERSION, ModelRef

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
        if about.get("format_version") != FORMAT_VERSION:
            raise SetupError(f"{folder} was written by a newer Rungway. Upgrade to load it.")
        return cls(folder, about)

    @property
    def labels(self) -> list[str]:
        return list(self.about["labels"])

    def load(self) -> Callable[[list[str]], Matrix]:
        """A function from texts to probabilities, with one column for each label."""
        try:
            if self.about["rung"] == "classical-floor":
                from trainer.rungs.tfidf import ClassicalModel

                return ClassicalModel.load(self.folder).probabilities
            return self._load_neural()
        except (OSError, ValueError, SafetensorError) as error:
            raise SetupError(f"{self.folder} cannot be loaded: {error}") from error

    def _load_neural(self) -> Callable[[list[str]], Matrix]:
        from trainer.device import find_device
        from trainer.linear import Head
        from trainer.loading import load_encoder, load_tokenizer
        from trainer.network import ADAPTER_FOLDER, ENCODER_FOLDER
        from trainer.speed.attention import choose_attention
        from trainer.tokens import Tokens

        device, head, base = find_device(), Head.load(self.folder), ModelRef(**self.about["model"])
        source = base.name, base.hub_revision
        if self.about["rung"] == "full-ft":
            source = str(_existing(self.folder / ENCODER_FOLDER)), None
        encoder, tokenizer = load_encoder(*source, device), load_tokenizer(*source)
        feeder, _ = choose_attention(encoder, device, "sdpa")
        if self.about["rung"] == "lora":
            from peft import PeftModel

            # Without this file peft would look for a pickle, and then on the Hub.
            adapter = _existing(self.folder / ADAPTER_FOLDER / "adapter_model.safetensors").parent
            encoder = PeftModel.from_pretrained(encoder, adapter).merge_and_unload()

        def probabilities(texts: list[str]) -> Matrix:
            tokens = Tokens.of(tokenizer, texts, self.about["max_length"])
            return head.probabilities(feeder.embed(encoder, tokens, np.arange(len(texts))))

        return probabilities


def _existing(path: Path) -> Path:
    if not path.exists():
        raise FileNotFoundError(f"{path.name} is missing")
    return path
