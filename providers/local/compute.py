"""A local "machine" is a detached runner in a folder of its own. It bills for as long as the job's processes live."""

from typing import Any

from providers.errors import ProviderError
from providers.link import Link, OwnMachine
from providers.local.settings import LocalSettings
from providers.machine.host import Host
from providers.protocol import Offer, Surroundings


class InProcess:
    skew_s = 0.0

    def __init__(self, root: str) -> None:
        self._root = root

    def call(self, method: str, *arguments: Any, data: bytes = b"", root: str | None = None) -> Any:
        try:
            return getattr(Host(root or self._root), method)(*arguments, **({"data": data} if data else {}))
        except FileNotFoundError:
            raise
        except OSError as error:
            raise ProviderError(str(error)) from error


class LocalProvider(OwnMachine):
    name = "local"
    poll_s = 0.2

    def __init__(self, settings: LocalSettings, surroundings: Surroundings) -> None:
        self._settings, self._link = settings, InProcess(str(surroundings.private / "machines"))

    @property
    def link(self) -> Link:
        return self._link

    def settings(self) -> dict[str, Any]:
        return self._settings.model_dump(mode="json")

    def offers(self) -> list[Offer]:
        rate, gpu = self._settings.hourly_rate_usd, self.link.call("gpu")
        return [Offer(rate, gpu, rented=False, remote=False, shortest_s=3, boot_limit_s=120, margin_s=2)]
