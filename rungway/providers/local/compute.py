"""A local "machine" is a detached runner in a folder of its own. It bills for as long as the job's processes live."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from rungway.ledger.leases import Lease
from rungway.providers.errors import ProviderError
from rungway.providers.machine.host import Host
from rungway.providers.own_machine import OwnMachine
from rungway.providers.pipes import ProcessPipe, terminal_arguments
from rungway.providers.protocol import Offer, Pipe, ProviderContext
from rungway.providers.settings import OwnMachineSettings
from rungway.providers.staging import FOLDER

JOBS = "machines"


class LocalSettings(OwnMachineSettings, frozen=True):
    provider: Literal["local"] = "local"


class InProcess:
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
    settings: LocalSettings
    poll_s = 0.2
    reads_in_place = True

    def __init__(self, settings: LocalSettings, context: ProviderContext) -> None:
        super().__init__(InProcess(str(context.private / JOBS)), context, "", str(context.private / FOLDER))
        self.settings = settings
        self._roots: dict[str, str] = {}

    def offers(self) -> list[Offer]:
        rate, gpu, count = self.settings.hourly_rate_usd, self._gpu("this machine"), self.settings.gpus
        offer = Offer(rate, gpu, rented=False, remote=False, shortest_s=3, boot_limit_s=120, margin_s=2)
        return [replace(offer, gpu_count=count, disk_bytes=self.link.call("free_bytes"))]

    def open_terminal(self, name: str) -> Pipe:
        return ProcessPipe([sys.executable, *terminal_arguments(f"{self._root(name)}/{name}")])

    def _looks_where_it_started(self, lease: Lease) -> bool:
        """Another state folder will do, if it can be seen from here."""
        return super()._looks_where_it_started(lease) or bool(
            lease.origin and lease.origin.is_at(Path(lease.origin.path))
        )

    def _root(self, name: str) -> str:
        """The job may have been started from another state folder, or ours may have moved since."""
        if name not in self._roots:
            lease, own = self.context.find_lease(name), self.context.private / JOBS
            former = self.context.former and self.context.former / JOBS
            origin = Path(lease.origin.path, JOBS) if lease and lease.origin else None
            places = [place for place in (former, self._job(name).notes.root, origin, own) if place]
            # Unlike Path.exists, this does not raise for another user's folder.
            found = next((place for place in places if os.path.exists(Path(place, name))), None)  # noqa: PTH110
            if found is None:
                return str(own)
            self._roots[name] = str(found)
        return self._roots[name]
