"""Each provider with its other side: what really runs and is stored, seen without asking the provider's own code."""

import os
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from unittest import mock

import psutil

from providers.registry import build_provider
from tests.support import processes_with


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
        yield SimpleNamespace(
            provider=build_provider({"provider": "local"}, folder),
            machines_alive=lambda: int(bool(started())),
            stored=lambda: list(folder.glob("machines/*")),
            short_s=3,
        )


RIGS = {"local": local}
