"""Loads a Hugging Face encoder, or only as much of it as is needed to check it and to tokenise for it."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch
from transformers import AutoConfig, AutoModel, AutoModelForTextEncoding, AutoTokenizer
from transformers.initialization import no_init_weights
from transformers.utils import logging

from .device import Device
from .errors import SetupError, in_brief
from .spec import is_encoder_half
from .speed.cpu import tune_for_cpu

CHECKED_WHOLE = 200_000_000
"""Of a model with more parameters, only one layer is checked."""
PLACEHOLDER_TOKENS = 2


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
        tokenizer = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
    # Without its files, transformers makes a tokenizer that reads every word as unknown.
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)) + PLACEHOLDER_TOKENS:
        raise SetupError(f"{name} has no vocabulary: its tokenizer.json is missing or damaged.")
    return tokenizer


def load_encoder(name: str, revision: str | None) -> Any:
    """Loads it on the host. Attention is chosen afterwards, so a failed load is never blamed on a kernel."""
    config = load_config(name, revision)
    return pretrained(name, auto_class(config), name, config=config, revision=revision, trust_remote_code=False)


def pretrained(name: str, model_class: Any, source: str | None, **options: Any) -> Any:
    with loading(name):
        encoder, report = model_class.from_pretrained(source, dtype=torch.float32, output_loading_info=True, **options)
    # transformers fills a gap with random weights. BERT's pooler is often absent, and we never use it.
    missing = sorted(key for key in report["missing_keys"] if not key.startswith("pooler."))
    if missing:
        raise SetupError(f"{name} lacks {len(missing):,} of its weights, such as {missing[0]}.")
    return encoder.eval()


@dataclass(frozen=True)
class EncoderState:
    """An encoder's settings and weights, without what was done to it to run fast on one device."""

    config: Any
    weights: dict[str, torch.Tensor]

    @classmethod
    def of(cls, encoder: Any) -> Self:
        config = copy.deepcopy(encoder.config)
        config._attn_implementation = None
        return cls(config, {name: tensor.detach().cpu() for name, tensor in encoder.state_dict().items()})

    def built(self, name: str = "The encoder") -> Any:
        with torch.device("meta"):  # an Auto class takes weights only from a folder
            model_class = type(auto_class(self.config).from_config(self.config))
        return pretrained(name, model_class, None, config=self.config, state_dict=self.weights)


def on_device(encoder: Any, device: Device) -> Any:
    if device.is_cpu:
        tune_for_cpu(encoder)
    return encoder.to(device.kind)


def load_outline(name: str, revision: str | None) -> Any:
    """Gives the model's modules and shapes, without its weights."""
    with loading(name), torch.device("meta"):
        config = load_config(name, revision)
        return auto_class(config).from_config(config)


def check_encodes_text(name: str, outline: Any) -> None:
    """Passes a few tokens through a model of the same kind, whose weights are neither downloaded nor set."""
    config = copy.deepcopy(outline.config)
    try:
        if outline.num_parameters() > CHECKED_WHOLE:
            config.num_hidden_layers = 1
        with no_init_weights(), torch.no_grad():
            model = auto_class(config).from_config(config, dtype=torch.float32).eval()
            ids = torch.arange(5, 13)[None]
            rows, tokens, _ = model(input_ids=ids, attention_mask=torch.ones_like(ids)).last_hidden_state.shape
    except Exception as error:  # each architecture complains in its own way
        raise SetupError(f"{name} does not run as a text encoder ({in_brief(error)}).") from None
    if (rows, tokens) != ids.shape:
        raise SetupError(f"{name} does not give an embedding for each token, so there is nothing to pool.")


def load_config(name: str, revision: str | None) -> Any:
    """Leaves out the settings that name code, which would otherwise be saved with a model and with its exports."""
    with loading(name):
        config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
    for setting in ("auto_map", "custom_pipelines"):
        vars(config).pop(setting, None)
    config._attn_implementation = config._experts_implementation = None  # either can name a kernel on the Hub
    if hasattr(config, "deterministic_flash_attn"):  # ModernBERT's own setting outranks the environment's
        config.deterministic_flash_attn = True
    if getattr(config, "use_cache", False):  # a decoder would keep every layer's keys for a next token
        config.use_cache = False
    return config


def auto_class(config: Any) -> Any:
    """For the encoder half of a T5, AutoModel would make up a decoder."""
    return AutoModelForTextEncoding if is_encoder_half(config.architectures) else AutoModel


def first_position(model: Any) -> int:
    """RoBERTa's positions start after its padding's."""
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return 0 if padding is None else int(padding) + 1


def longest_input(model: Any, tokenizer: Any, wanted: int) -> int:
    positions = (getattr(model.config, "max_position_embeddings", None) or 0) - first_position(model)
    limits = [wanted, tokenizer.model_max_length]
    if positions > 0:
        limits.append(positions)
    return int(min(limits))
