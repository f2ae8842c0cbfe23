"""Every provider by name. A new provider is one folder and one line here."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from providers.local.compute import LocalProvider
from providers.local.settings import LocalSettings
from providers.protocol import Provider


class Registration(NamedTuple):
    settings: type[BaseModel]
    build: Callable[[Any, Path], Provider]
    """Takes the settings, and a private folder for whatever the provider keeps on this side."""


PROVIDERS = {
    "local": Registration(LocalSettings, LocalProvider),
}


def build_provider(settings: Mapping[str, Any], private: Path) -> Provider:
    registration = PROVIDERS[settings["provider"]]
    return registration.build(registration.settings.model_validate(settings), private)
