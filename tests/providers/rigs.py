"""Each provider with its other side: what really runs and is stored, seen without asking the provider's own code."""

import os
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import psutil

from rungway.providers.protocol import Provider, ProviderContext
from rungway.providers.registry import build_provider
from rungway.providers.ssh.session import BOOTSTRAP
from tests.standins.modal import serving_modal
from tests.standins.openssh import serving_openssh
from tests.standins.runpod import serving_runpod
from tests.support import processes_with


@dataclass
class Rig:
    provider: Provider
    machines_alive: Callable[[], int]
    stored: Callable[[], list]
    short_s: int
    """The nearest deadline that leaves a job the time to start on this provider."""
    standin: object = None
    box: Path | None = None
    """The home folder of the machine behind SSH."""


@contextmanager
def marking_processes(folder):
    """Yields a function that lists the processes started meanwhile, and ends any that are left."""

    def started():
        return [process for process in processes_with("STARTED_BY_TEST", folder) if process.pid != os.getpid()]

    with mock.patch.dict(os.environ, STARTED_BY_TEST=str(folder)):
        try:
            yield started
        finally:
            for process in started():
                with suppress(psutil.Error):
                    process.kill()


@contextmanager
def local(folder):
    with marking_processes(folder) as started:
        yield Rig(
            provider=build_provider({"provider": "local"}, ProviderContext(folder)),
            machines_alive=lambda: int(bool(started())),
            stored=lambda: list(folder.glob("machines/*")),
            short_s=3,
        )


@contextmanager
def ssh(folder):
    with marking_processes(folder) as started, serving_openssh(folder / "box", folder) as config:

        def is_the_connection(process):
            with suppress(psutil.Error):
                return BOOTSTRAP in " ".join(process.cmdline())
            return True

        settings = {"provider": "ssh", "host": "gpu-box", "ssh_config": str(config), "folder": "~/with space"}
        yield Rig(
            provider=build_provider(settings, ProviderContext(folder)),
            machines_alive=lambda: int(not all(map(is_the_connection, started()))),
            stored=lambda: list(folder.glob("box/with space/jobs/*")),
            short_s=4,
            box=folder / "box",
        )


QUICK_RUNPOD = {"provider": "runpod", "margin_seconds": 3, "poll_seconds": 0.1, "boot_limit_minutes": 0.5}
# A pod that removes itself is booked one tick past its farewell. This margin gives the tick its real length.
LEAVES_SOON = {"collect_within_minutes": 0.08, "margin_seconds": 20}


@contextmanager
def runpod(folder):
    with marking_processes(folder), serving_runpod() as standin, mock.patch.dict(os.environ, standin.environment):
        yield Rig(
            provider=build_provider(QUICK_RUNPOD, ProviderContext(folder / "with space")),
            machines_alive=lambda: len(standin.live_pods()),
            stored=standin.live_volumes,
            short_s=10,
            standin=standin,
        )


QUICK_MODAL = {
    "provider": "modal",
    "margin_seconds": 3,
    "poll_seconds": 0.1,
    "queue_minutes": 0.05,
    "boot_limit_minutes": 0.15,
}


@contextmanager
def modal(folder):
    with marking_processes(folder), serving_modal() as standin, mock.patch.dict(os.environ, standin.environment):
        yield Rig(
            provider=build_provider(QUICK_MODAL, ProviderContext(folder)),
            machines_alive=lambda: len(standin.live_sandboxes()),
            stored=lambda: standin.stored("jobs/"),
            short_s=16,
            standin=standin,
        )


RIGS = {"local": local, "ssh": ssh, "runpod": runpod, "modal": modal}
