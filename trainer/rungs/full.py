"""A fine-tune of all the encoder's weights."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from trainer.card import encoder_usage
from trainer.data import Predictor
from trainer.inference import existing, load_encoder_model
from trainer.job import neural_trainer
from trainer.recipe import Recipe

FOLDER = "encoder"

trainer = neural_trainer


def adapt(encoder: Any, recipe: Recipe) -> Any:
    return encoder


def save(encoder: Any, folder: Path, save_tokenizer: Callable[[Path], None]) -> None:
    encoder.save_pretrained(folder / FOLDER)
    save_tokenizer(folder / FOLDER)


def load(folder: Path, about: dict[str, Any]) -> Predictor:
    return load_encoder_model(folder, about, own_encoder=existing(folder / FOLDER))


def usage(record: dict[str, Any]) -> tuple[str, str]:
    return "torch and transformers", encoder_usage(record, source=f'folder / "{FOLDER}"')
