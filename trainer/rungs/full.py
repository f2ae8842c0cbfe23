"""A fine-tune of all the encoder's weights."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..card import encoder_usage
from ..data import EncoderWeights
from ..inference import load_encoder_model
from ..job import neural_trainer
from ..recipe import Recipe

FOLDER = "encoder"

trainer = neural_trainer


def adapt(encoder: Any, recipe: Recipe) -> Any:
    return encoder


def save(encoder: Any, folder: Path, save_tokenizer: Callable[[Path], None]) -> None:
    encoder.save_pretrained(folder / FOLDER)
    save_tokenizer(folder / FOLDER)


def weights(folder: Path) -> EncoderWeights:
    return EncoderWeights(own=folder / FOLDER)


load = load_encoder_model


def usage(record: dict[str, Any]) -> tuple[str, str]:
    return "torch and transformers", encoder_usage(record, source=f'folder / "{FOLDER}"')
