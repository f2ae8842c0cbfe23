"""The settings that hold paths. Each layer's are made absolute before the layers merge."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationInfo, field_validator

from rungway_core.config.yaml_file import BACKSLASH_ADVICE
from rungway_core.errors import ConfigError

# A name alone before the @ is no secret in sftp://USER@HOST or abfs://CONTAINER@ACCOUNT. On the web it is a token.
LOGIN = re.compile(r"://[^/@]*:(?!\d+/)[^@]*@|(?:https?|hf)://[^/@]*@")


class Origin(NamedTuple):
    folder: Path
    is_file: bool
    """A file may have been typed on Windows. A flag comes from this machine's shell."""


class Paths(BaseModel, extra="allow"):
    """Validates a layer, or its `data:`, with its `Origin` as the context. Other keys pass through."""

    data: "Paths | None" = None
    train: str | None = None
    validation: str | None = None
    test: str | None = None
    model: str | None = None
    copy_to: str | None = None

    @field_validator("train", "validation", "test", "model", "copy_to")
    @classmethod
    def _absolute(cls, path: str | None, info: ValidationInfo) -> str | None:
        if (
            path is None
            or (path == "" and info.field_name in ("validation", "test"))
            or "://" in path
            or not isinstance(info.context, Origin)
        ):
            return path
        if info.context.is_file and info.field_name != "copy_to":
            path = with_slashes(path)
        absolute = info.context.folder / Path(path).expanduser()
        on_hub = info.field_name == "model" and not (path.startswith((".", "~")) or (absolute / "config.json").exists())
        return path if on_hub else os.path.normpath(absolute)


def with_slashes(path: str) -> str:
    if re.match(r"[A-Za-z]:[\\/\x00-\x1f]|\\\\", path):
        raise ValueError("is a Windows path; give it relative to this file, or under WSL as /mnt/c/..")
    if re.search("[\x00-\x1f\x85\u2028\u2029]", path):
        raise ValueError(f"reads as {path!r}. {BACKSLASH_ADVICE.rstrip('.')}")
    return path.replace("\\", "/")


def refuse_credentials(destination: str) -> None:
    """The errors do not repeat the destination."""
    if LOGIN.search(destination):
        raise ConfigError(
            "copy_to has credentials in its URL, and would be stored and shown with them. "
            "Put them in the environment or in the storage's own configuration file."
        )
    if "://" in destination and "?" in destination:
        raise ConfigError(
            "copy_to has a query after `?`, which may hold credentials and cannot name a folder. "
            "Put them in the environment or in the storage's own configuration file."
        )
