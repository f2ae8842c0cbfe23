"""Loads a Hugging Face encoder, or only as much of it as is needed to check it and to tokenise for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import AutoConfig, AutoModel, AutoTokenizer
from transformers.utils import logging

from trainer.device import Device
from trainer.errors import SetupError
from trainer.speed.cpu import tune_for_cpu


@contextmanager
def loading(name: str, what: str = "a text encoder") -> Iterator[None]:
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except (ValueError, KeyError, ImportError) as error:
        raise SetupError(f"{name} cannot be loaded as {what}: {error}") from error


def load_tokenizer(name: str, revision: str | None) -> Any:
    with loading(name):
        return AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)


def load_encoder(name: str, revision: str | None, device: Device) -> Any:
    """Attention is chosen afterwards, so no load error can pass for a fallback."""
    with loading(name):
        config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
        if hasattr(config, "deterministic_flash_attn"):  # ModernBERT's own setting outranks the environment's
            config.deterministic_flash_attn = True
        model = AutoModel.from_pretrained(
            name, revision=revision, config=config, dtype=torch.float32, trust_remote_code=False
        )
    if device.is_cpu:
        tune_for_cpu(model)
    return model.to(device.kind).eval()


def load_outline(name: str, revision: str | None) -> Any:
    """The model's modules and shapes, without its weights."""
    with loading(name), torch.device("meta"):
        return AutoModel.from_config(AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False))


def first_position(model: Any) -> int:
    """RoBERTa's positions start after its padding's."""
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return 0 if padding is None else int(padding) + 1


def longest_input(model: Any, tokenizer: Any, wanted: int) -> int:
    positions = (getattr(model.config, "max_position_embeddings", None) or 0) - first_position(model)
    return int(min(wanted, tokenizer.model_max_length, positions if positions > 0 else wanted))
