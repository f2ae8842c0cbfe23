"""Every provider by name. A new provider is one folder and one line here."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rungway.providers.local.compute import LocalProvider, LocalSettings
from rungway.providers.modal.compute import ModalProvider
from rungway.providers.modal.settings import ModalSettings
from rungway.providers.protocol import Provider, ProviderContext
from rungway.providers.runpod.compute import RunPodProvider
from rungway.providers.runpod.settings import RunPodSettings
from rungway.providers.settings import CloudSettings, ComputeSettings
from rungway.providers.ssh.compute import SshProvider, SshSettings


class Registration(NamedTuple):
    settings: type[ComputeSettings]
    build: Callable[[Any, ProviderContext], Provider]


PROVIDERS = {
    "local": Registration(LocalSettings, LocalProvider),
    "ssh": Registration(SshSettings, SshProvider),
    "runpod": Registration(RunPodSettings, RunPodProvider),
    "modal": Registration(ModalSettings, ModalProvider),
}
CLOUDS = [name for name, each in PROVIDERS.items() if issubclass(each.settings, CloudSettings)]


def build_provider(settings: Mapping[str, Any], context: ProviderContext) -> Provider:
    registration = PROVIDERS[settings["provider"]]
    return registration.build(registration.settings.model_validate(settings), context)
