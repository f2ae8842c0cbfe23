"""LoRA adapters on every projection of a frozen encoder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..card import encoder_usage
from ..data import EncoderWeights
from ..inference import load_encoder_model
from ..job import neural_trainer
from ..recipe import Recipe

FOLDER = "adapter"

trainer = neural_trainer


def adapt(encoder: Any, recipe: Recipe) -> Any:
    from ..speed.adapters import with_adapters

    return with_adapters(encoder, recipe)


def save(encoder: Any, folder: Path, save_tokenizer: Callable[[Path], None]) -> None:
    # Left on "auto", peft asks the Hub whether the vocabulary has changed.
    encoder.save_pretrained(folder / FOLDER, save_embedding_layers=False)
    (folder / FOLDER / "README.md").unlink(missing_ok=True)  # peft's blank model card


def weights(folder: Path) -> EncoderWeights:
    from ..own_encoder import with_adapter_merged

    return EncoderWeights(restore=lambda base: with_adapter_merged(base, folder / FOLDER))


load = load_encoder_model


def usage(record: dict[str, Any]) -> tuple[str, str]:
    adapter = f'encoder = PeftModel.from_pretrained(encoder, folder / "{FOLDER}")\n'
    return "torch, transformers and peft", encoder_usage(
        record, imports="from peft import PeftModel\n", adapter=adapter
    )
