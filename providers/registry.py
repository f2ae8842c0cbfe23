"""Every provider by name. A new provider is one folder and one line here."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel

from providers.local.compute import LocalProvider
from providers.local.settings import LocalSettings
from providers.modal.compute import ModalProvider
from providers.modal.settings import ModalSettings
from providers.protocol import Provider, Surroundings
from providers.runpod.compute import RunPodProvider
from providers.runpod.settings import RunPodSettings
from providers.ssh.compute import SshProvider
from providers.ssh.settings import SshSettings


class Registration(NamedTuple):
    settings: type[BaseModel]
    build: Callable[[Any, Surroundings], Provider]


PROVIDERS = {
    "local": Registration(LocalSettings, LocalProvider),
    "ssh": Registration(SshSettings, SshProvider),
    "runpod": Registration(RunPodSettings, RunPodProvider),
    "modal": Registration(ModalSettings, ModalProvider),
}
CLOUDS = [name for name, each in PROVIDERS.items() if "gpu_order" in each.settings.model_fields]


def build_provider(settings: Mapping[str, Any], surroundings: Surroundings) -> Provider:
    registration = PROVIDERS[settings["provider"]]
    return registration.build(registration.settings.model_validate(settings), surroundings)
