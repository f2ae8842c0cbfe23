"""A fine-tune of all the encoder's weights."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..job import neural_trainer
from ..recipe import Recipe
from ..runtime.file_names import ENCODER_FOLDER

trainer = neural_trainer


def adapt(encoder: Any, recipe: Recipe) -> Any:
    return encoder


def adapter_of(encoder: Any) -> None:
    return None


def save(trained: Any, folder: Path, save_tokenizer: Callable[[Path], None]) -> None:
    trained.save_pretrained(folder / ENCODER_FOLDER)
    save_tokenizer(folder / ENCODER_FOLDER)


def load_encoder(folder: Path, load_base: Callable[[], tuple[Any, Any]]) -> tuple[Any, Any]:
    from ..own_encoder import load_own_encoder, load_own_tokenizer

    return load_own_encoder(folder / ENCODER_FOLDER), load_own_tokenizer(folder / ENCODER_FOLDER)
