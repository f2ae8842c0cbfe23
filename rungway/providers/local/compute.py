"""A local "machine" is a detached runner in a folder of its own. It bills for as long as the job's processes live."""

import os
import sys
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
    """The link to this computer's own `Host`."""

    def __init__(self, root: str) -> None:
        self._root = root

    def call(self, method: str, *arguments: Any, data: bytes = b"", root: str | None = None) -> Any:
        try:
            return Host(root or self._root).call(method, arguments, data)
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
        link = InProcess(str(context.private / JOBS))
        super().__init__(link, context, staging_name="", staged_root=str(context.private / FOLDER))
        self.settings = settings
        self._roots: dict[str, str] = {}

    def offers(self) -> list[Offer]:
        offer = Offer(
            hourly_usd=self.settings.hourly_rate_usd,
            gpu=self._first_gpu("this machine"),
            gpu_count=self.settings.gpus,
            rented=False,
            remote=False,
            shortest_s=3,
            boot_limit_s=120,
            margin_s=2,
            disk_bytes=self.link.call("free_bytes"),
        )
        return [offer]

    def open_terminal(self, name: str) -> Pipe:
        return ProcessPipe([sys.executable, *terminal_arguments(f"{self._root(name)}/{name}")])

    def _looks_where_it_started(self, lease: Lease) -> bool:
        if super()._looks_where_it_started(lease):
            return True
        # Another state folder will do, if it can be seen from here.
        return lease.origin is not None and lease.origin.is_at(Path(lease.origin.path))

    def _root(self, name: str) -> str:
        if name in self._roots:
            return self._roots[name]
        for root in self._possible_roots(name):
            # Unlike Path.exists, this does not raise for another user's folder.
            if os.path.exists(Path(root, name)):  # noqa: PTH110
                self._roots[name] = root
                return root
        return str(self.context.private / JOBS)

    def _possible_roots(self, name: str) -> list[str]:
        """The job may have been started from another state folder, or ours may have moved since."""
        lease = self.context.find_lease(name)
        noted_root = self._keeper(name).notes.root
        roots = []
        if self.context.former:
            roots.append(str(self.context.former / JOBS))
        if noted_root:
            roots.append(noted_root)
        if lease and lease.origin:
            roots.append(str(Path(lease.origin.path, JOBS)))
        roots.append(str(self.context.private / JOBS))
        return roots
