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


class ProviderKind(NamedTuple):
    settings: type[ComputeSettings]
    build: Callable[[Any, ProviderContext], Provider]


PROVIDERS = {
    "local": ProviderKind(LocalSettings, LocalProvider),
    "ssh": ProviderKind(SshSettings, SshProvider),
    "runpod": ProviderKind(RunPodSettings, RunPodProvider),
    "modal": ProviderKind(ModalSettings, ModalProvider),
}
CLOUDS = [name for name, kind in PROVIDERS.items() if issubclass(kind.settings, CloudSettings)]


def build_provider(settings: Mapping[str, Any], context: ProviderContext) -> Provider:
    kind = PROVIDERS[settings["provider"]]
    return kind.build(kind.settings.model_validate(settings), context)
