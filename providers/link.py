"""The controller's side of `providers.machine.host`, shared by every provider whose jobs are folders on a machine."""

import hashlib
import io
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, Protocol

from providers.errors import BadMachineError, ProviderError
from providers.job import Job
from providers.protocol import Launch, Machine, Provider

CHUNK_BYTES = 4 << 20
UPLOAD_WAITS_S = (1, 2, 4, 8, 15)


class Link(Protocol):
    """A way to reach a `Host`."""

    skew_s: float
    """How far the host's clock is ahead of ours."""

    def call(self, method: str, *arguments: Any, data: bytes = b"", root: str | None = None) -> Any:
        """Raises FileNotFoundError or ProviderError."""


def start_job(link: Link, name: str, job: Job, deadline: datetime, go_on: Callable[[], bool]) -> None:
    digests = {}
    for path, source in job.contents().items():
        digest, executable = hashlib.sha256(), not isinstance(source, bytes) and os.access(source, os.X_OK)
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            while True:
                if not go_on():
                    raise BadMachineError("the upload was cut short")
                offset, chunk = file.tell(), file.read(CHUNK_BYTES)
                _insist(partial(link.call, "write", name, path, offset, executable, data=chunk), go_on)
                digest.update(chunk)
                if len(chunk) < CHUNK_BYTES:
                    break
        digests[path] = digest.hexdigest()
    link.call("launch", name, deadline.timestamp() + link.skew_s, job.secrets, digests)


def _insist(call: Callable[[], object], go_on: Callable[[], bool]) -> None:
    """A short outage should not cost a machine that has already been paid to boot."""
    for wait in UPLOAD_WAITS_S:
        with suppress(ProviderError):
            call()
            return
        if go_on():
            time.sleep(wait)
    call()


def read_file(link: Link, name: str, path: str, offset: int, root: str | None = None) -> Iterator[bytes]:
    """Each chunk is its own call, so a dropped connection costs one chunk and not the file."""
    while True:
        chunk = link.call("read", name, path, offset, CHUNK_BYTES, root=root)
        yield chunk
        if len(chunk) < CHUNK_BYTES:
            return
        offset += len(chunk)


class OwnMachine(Provider):
    """The user's own hardware. Its "machine" is the job's processes: terminating ends them and nothing else."""

    link: Link

    def launch(self, launch: Launch) -> None:
        start_job(self.link, launch.name, launch.job, launch.deadline, launch.go_on)

    def machine(self, name: str) -> Machine:
        state, ended = self.link.call("state", name)
        return Machine(state, ended and datetime.fromtimestamp(ended - self.link.skew_s, UTC))

    def read(self, name: str, path: str, offset: int = 0) -> Iterator[bytes]:
        return read_file(self.link, name, path, offset)

    def stop(self, name: str) -> None:
        self.link.call("stop", name)

    def terminate(self, name: str) -> None:
        self.link.call("terminate", name)

    def discard(self, name: str) -> None:
        self.link.call("discard", name)
