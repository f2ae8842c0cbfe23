"""Pins a model's name to the exact revision that every lease of the run will load."""

import hashlib
import json
from pathlib import Path
from typing import Any

from rungway_core.config.settings import DEFAULT_MODEL, DEFAULT_REVISION
from rungway_core.errors import ConfigError
from trainer.spec import ModelRef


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
