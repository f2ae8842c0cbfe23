"""The settings that hold paths. Each layer's are made absolute before the layers merge."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import AfterValidator, BaseModel, Field, ValidationInfo, create_model, field_validator

from rungway.data.settings import DataSettings
from rungway.errors import ConfigError
from rungway.settings.options import Shape, options_of
from rungway.settings.yaml_file import BACKSLASH_ADVICE

AUTO = "auto"
# A name alone before the @ is no secret in sftp://USER@HOST or abfs://CONTAINER@ACCOUNT. On the web it is a token.
LOGIN = re.compile(r"://[^/@]*:(?!\d+/)[^@]*@|(?:https?|hf)://[^/@]*@")


class Origin(NamedTuple):
    """Where a layer of settings comes from. It is the context in which `Paths` validates the layer."""

    folder: Path
    is_file: bool
    """A file may have been typed on Windows. A flag comes from this machine's shell."""

    def as_typed_here(self, path: str) -> str:
        return with_slashes(path) if self.is_file else path

    def absolute(self, path: str) -> str:
        return os.path.normpath(self.folder / Path(path).expanduser())

    def has_model(self, path: str) -> bool:
        return (self.folder / Path(path).expanduser() / "config.json").exists()


def _origin(info: ValidationInfo) -> Origin:
    assert isinstance(info.context, Origin)
    return info.context


def _data_files(paths: str | list[str], info: ValidationInfo) -> str | list[str]:
    return _data_file(paths, info) if isinstance(paths, str) else [_data_file(path, info) for path in paths]


def _data_file(path: str, info: ValidationInfo) -> str:
    takes_back_the_setting = path == "" and info.field_name != "train"
    if takes_back_the_setting or "://" in path:
        return path
    origin = _origin(info)
    return origin.absolute(origin.as_typed_here(path))


def _earlier_run(given: str, info: ValidationInfo) -> str:
    return run_seen_from(_origin(info).folder, given)


def _data_paths() -> type[BaseModel]:
    data_file = Annotated[str, AfterValidator(_data_file)] | None
    data_files = Annotated[str | list[str], AfterValidator(_data_files)] | None
    earlier_run = Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(_earlier_run)] | None
    files: dict[str, Any] = {
        option.field: (data_files if option.shape is Shape.TEXT_OR_TEXTS else data_file, None)
        for option in options_of(DataSettings)
        if option.about.is_path
    }
    return create_model("DataPaths", __config__={"extra": "allow"}, extends=(earlier_run, None), **files)


if TYPE_CHECKING:
    DataPaths = BaseModel
else:
    DataPaths = _data_paths()


class Paths(BaseModel, extra="allow"):
    """Makes a layer's paths absolute, and lets its other keys pass through."""

    data: DataPaths | None = None
    model: str | list[str] | None = None
    copy_to: str | None = None

    @field_validator("copy_to")
    @classmethod
    def _destination(cls, path: str | None, info: ValidationInfo) -> str | None:
        if path is None or "://" in path:
            return path
        return _origin(info).absolute(path)

    @field_validator("model")
    @classmethod
    def _models(cls, given: str | list[str] | None, info: ValidationInfo) -> str | list[str] | None:
        if not given:
            return given
        origin = _origin(info)
        located = [_located_model(name, origin) for name in _model_names(given, origin)]
        models = list(dict.fromkeys(located))
        if len(models) == 1:
            return models[0]
        if AUTO in models:
            raise ValueError(f"should be either {AUTO} or the models to compare")
        return models


def _model_names(given: str | list[str], origin: Origin) -> list[str]:
    """Commas stand between several names, unless the whole text is a model's folder."""
    if isinstance(given, list):
        return [origin.as_typed_here(name) for name in given]
    text = origin.as_typed_here(given)
    if origin.has_model(text):
        return [text]
    return [name.strip() for name in text.split(",") if name.strip()]


def _located_model(name: str, origin: Origin) -> str:
    """Makes a folder absolute, and leaves a name on the Hub as it is."""
    is_folder = name.startswith((".", "~")) or origin.has_model(name)
    return origin.absolute(name) if is_folder else name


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
    """The errors do not repeat the destination, since that would show the credentials."""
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
