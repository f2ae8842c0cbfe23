"""The settings that hold paths. Each layer's are made absolute before the layers merge."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, Field, ValidationInfo, field_validator

from rungway.errors import ConfigError
from rungway.settings.yaml_file import BACKSLASH_ADVICE

AUTO = "auto"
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
    model: str | list[str] | None = None
    copy_to: str | None = None
    extends: str | None = Field(default=None, coerce_numbers_to_str=True)

    @field_validator("extends")
    @classmethod
    def _run(cls, given: str | None, info: ValidationInfo) -> str | None:
        return run_seen_from(info.context.folder, given) if given and isinstance(info.context, Origin) else given

    @field_validator("train", "validation", "test", "copy_to")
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
        return os.path.normpath(info.context.folder / Path(path).expanduser())

    @field_validator("model")
    @classmethod
    def _models(cls, given: str | list[str] | None, info: ValidationInfo) -> str | list[str] | None:
        """Commas stand between several, unless the whole is a model's folder."""
        if not given or not isinstance(origin := info.context, Origin):
            return given

        def absolute(name: str) -> Path:
            return origin.folder / Path(name).expanduser()

        def is_folder(name: str) -> bool:
            return (absolute(name) / "config.json").exists()

        names = [given] if isinstance(given, str) else given
        names = [with_slashes(name) if origin.is_file else name for name in names]
        if isinstance(given, str) and not is_folder(names[0]):
            names = [name.strip() for name in names[0].split(",") if name.strip()]
        own = (
            os.path.normpath(absolute(name)) if name.startswith((".", "~")) or is_folder(name) else name
            for name in names
        )
        names = list(dict.fromkeys(own))
        if AUTO in names and names[1:]:
            raise ValueError(f"should be either {AUTO} or the models to compare")
        return names[0] if len(names) == 1 else names


def is_path(given: str) -> bool:
    """Whether a run is given by its folder. A bare word is always a name or an id."""
    return "/" in given or given.startswith((".", "~"))


def run_seen_from(folder: Path, given: str) -> str:
    """Makes a run's path absolute, and leaves a name or an id as it is."""
    return str(folder / Path(given).expanduser()) if is_path(given) else given


def with_slashes(path: str) -> str:
    if re.match(r"[A-Za-z]:[\\/\x00-\x1f]|\\\\", path):
        raise ValueError("is a Windows path; give it relative to this file, or under WSL as /mnt/c/..")
    if re.search("[\x00-\x1f\x85\u2028\u2029]", path):
        raise ValueError(f"reads as {path!r}. {BACKSLASH_ADVICE.rstrip('.')}")
    return path.replace("\\", "/")


def refuse_credentials(destination: str, setting: str = "copy_to") -> None:
    """The errors do not repeat the destination."""
    if LOGIN.search(destination):
        raise ConfigError(
            f"{setting} has credentials in its URL, and would be stored and shown with them. "
            "Put them in the environment or in the storage's own configuration file."
        )
    if "://" in destination and "?" in destination:
        raise ConfigError(
            f"{setting} has a query after `?`, which may hold credentials and cannot name a folder. "
            "Put them in the environment or in the storage's own configuration file."
        )
