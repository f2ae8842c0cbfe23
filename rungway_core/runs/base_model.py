"""Pins a run's model to the revision that every lease will load, checks it, and tokenises for it before renting."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from rungway_core.config.settings import DEFAULT_MODEL, DEFAULT_REVISION
from rungway_core.errors import ConfigError
from rungway_core.runs.record import Size
from trainer.spec import ModelRef
from trainer.tokens import Tokens


def resolve_model(name: str) -> tuple[ModelRef, dict[str, Any]]:
    """Takes `NAME`, `NAME@REVISION` or an absolute folder. Also gives its config.json."""
    if Path(name).is_absolute():
        config = Path(name) / "config.json"
        if not config.is_file():
            raise ConfigError(f"model: {name} is not a model's folder, since it has no config.json.")
        model = ModelRef(name, f"sha256:{_hash_folder(Path(name))}")
    else:
        repository, _, revision = name.partition("@")
        config = _download_config(repository, revision or (DEFAULT_REVISION if repository == DEFAULT_MODEL else None))
        model = ModelRef(repository, config.parent.name)  # the cache keeps each commit in a folder of its name
    try:
        settings = json.loads(config.read_bytes())
    except ValueError:
        raise ConfigError(f"model: the config.json of {name} is not valid JSON.") from None
    if settings.get("is_encoder_decoder"):
        raise ConfigError(f"model: {name} is an encoder-decoder. Choose an encoder, such as {DEFAULT_MODEL}.")
    return model, settings


def _download_config(repository: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import HFValidationError

    try:
        return Path(hf_hub_download(repository, "config.json", revision=revision))
    except HFValidationError:
        raise ConfigError(f"model: {repository!r} is neither a folder nor a name on the Hugging Face Hub.") from None
    except OSError as error:
        raise ConfigError(
            f"model: {repository}{f'@{revision}' if revision else ''} was not found on the Hugging Face Hub "
            f"({type(error).__name__}). Check the name and the connection; a private or gated model needs HF_TOKEN."
        ) from None


def _hash_folder(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for path in folder.iterdir() if path.is_file()):
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def tokenise(model: ModelRef, texts: list[str], max_length: int) -> tuple[Tokens, Size]:
    from trainer.loading import load_outline, load_tokenizer, longest_input  # torch, which most commands never need

    try:
        outline = load_outline(model.name, model.hub_revision)
        tokenizer = load_tokenizer(model.name, model.hub_revision)
    except OSError as error:
        raise ConfigError(f"model: the tokenizer of {model.name} cannot be loaded: {error}") from None
    tokens, config = Tokens.of(tokenizer, texts, longest_input(outline, tokenizer, max_length)), outline.config
    layers, lengths = getattr(config, "num_hidden_layers", 12), tokens.lengths
    local = list(getattr(config, "layer_types", None) or []).count("sliding_attention")
    nearby = np.minimum(lengths, 2 * (getattr(config, "sliding_window", None) or 0))
    counts = {name: parameter.numel() for name, parameter in outline.named_parameters()}
    size = Size(
        parameters=sum(counts.values()),
        block_parameters=sum(count for name, count in counts.items() if any(map(str.isdigit, name.split(".")))),
        layers=layers,
        width=getattr(config, "hidden_size", 768),
        tokens=int(lengths.sum()),
        distinct_tokens=len(tokens.ids),
        longest=int(lengths.max()),
        attended_pairs=int((layers - local) * (lengths**2).sum() + local * (lengths * nearby).sum()),
    )
    return tokens, size
