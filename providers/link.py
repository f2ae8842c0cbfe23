"""The controller's side of `providers.machine.host`, shared by every provider whose jobs are folders on a machine."""

import hashlib
import io
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from pydantic import BaseModel

from providers.errors import BadMachineError, ProviderError, TooFewGpusError
from providers.job import Job, mode_of
from providers.machine import steady
from providers.notes import NoteKeeper
from providers.protocol import Launch, Machine, Provider, ProviderContext

CHUNK_BYTES, FIRST_CHUNK_BYTES = 4 << 20, 256 << 10
PIECES_A_CALL = 2000
UPLOAD_WAITS_S = (1, 2, 4, 8, 15)


class Link(Protocol):
    """A way to reach a `Host`."""

    def call(self, method: str, *arguments: Any, data: bytes = b"", root: str | None = None) -> Any:
        """Raises FileNotFoundError or ProviderError."""


def skew_of(link: Link, now: Callable[[], float]) -> float:
    """How far the host's clock is ahead of a lease's. Zero if the two cannot be told apart."""
    link.call("now")  # connecting takes time
    before, theirs, after = now(), link.call("now"), now()
    return 0.0 if before - 0.05 <= theirs <= after + 0.05 else float(theirs - (before + after) / 2)


def upload(link: Link, name: str, job: Job, go_on: Callable[[], bool]) -> dict[str, tuple[str, int]]:
    """Sends large files in parts and small ones together. Gives the SHA-256 and the mode of each."""
    files, pieces, data = {}, list[tuple[str, int, int | None]](), bytearray()

    def send() -> None:
        if not go_on():
            raise BadMachineError("the upload was cut short")
        _insist(partial(link.call, "write", name, pieces, data=bytes(data)), go_on)
        pieces.clear()
        data.clear()

    for path, source in job.contents().items():
        if isinstance(source, Path) and source.is_dir():
            pieces.append((path, 0, None))
            continue
        digest, more = hashlib.sha256(), True
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            while more:
                offset, chunk = file.tell(), file.read(room := CHUNK_BYTES - len(data))
                pieces.append((path, offset, len(chunk)))
                data += chunk
                digest.update(chunk)
                if (more := len(chunk) == room) or len(pieces) >= PIECES_A_CALL:
                    send()
        files[path] = digest.hexdigest(), mode_of(source)
    send()
    return files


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
    """Each chunk is its own call of about a second at most, so a dropped connection or a deadline costs little."""
    size = FIRST_CHUNK_BYTES
    while True:
        began = time.monotonic()
        chunk = link.call("read", name, path, offset, size, root=root)
        quick = time.monotonic() - began < 0.5
        yield chunk
        if len(chunk) < size:
            return
        offset, size = offset + size, min(2 * size, CHUNK_BYTES) if quick else max(size // 2, FIRST_CHUNK_BYTES)


class JobNotes(BaseModel):
    launched: bool = False
    root: str | None = None
    """The folder of the machine's jobs, where the settings do not say."""
    skew_s: float | None = None
    """How far the host's clock was ahead of the lease's at the launch."""


class OwnMachine(Provider):
    """The user's own hardware. Its "machine" is the job's processes: terminating ends them and nothing else."""

    def __init__(self, link: Link, context: ProviderContext) -> None:
        self.link, self.context = link, context
        self._jobs: dict[str, NoteKeeper[JobNotes]] = {}

    def launch(self, launch: Launch) -> None:
        job = self._job(launch.name)
        job.begin_notes()
        limited = replace(launch.job, gpu_limit=launch.offer.gpu_count if launch.offer.gpu_count > 1 else None)
        files, skew_s = upload(self.link, launch.name, limited, launch.go_on), skew_of(self.link, steady.now)
        job.note_if_possible(launched=True, skew_s=skew_s, root=self._root(launch.name))
        self.link.call("launch", launch.name, launch.deadline.timestamp() + skew_s, launch.job.secrets, files)

    def machine(self, name: str) -> Machine:
        notes = self._job(name).notes
        state, ended = self._call("state", name)
        if state == "missing":
            return Machine("gone" if notes.launched else "absent")
        if ended and notes.skew_s is None:
            ended -= skew_of(self.link, steady.now)
        return Machine(state, ended and datetime.fromtimestamp(ended - (notes.skew_s or 0), UTC))

    def read(self, name: str, path: str, offset: int = 0) -> Iterator[bytes]:
        return read_file(self.link, name, path, offset, self._root(name))

    def stop(self, name: str) -> None:
        self._call("stop", name)

    def terminate(self, name: str) -> None:
        self._call("terminate", name)

    def discard(self, name: str) -> None:
        self._call("discard", name)

    def _gpu(self, machine: str) -> str | None:
        """Names the first GPU. One is the default count, so a machine with none is offered for that too."""
        names, wanted = self.link.call("gpus"), self.settings.gpus
        if wanted > max(len(names), 1):
            has = f"{len(names)} ({', '.join(dict.fromkeys(names))})" if names else "none"
            raise TooFewGpusError(f"{wanted} GPUs are asked for, and {machine} shows {has}")
        return next(iter(names), None)

    def _root(self, name: str) -> str | None:
        return None

    def _call(self, method: str, name: str) -> Any:
        return self.link.call(method, name, root=self._root(name))

    def _job(self, name: str) -> NoteKeeper[JobNotes]:
        if name not in self._jobs or not self._jobs[name].notes.launched:  # another process may be launching it
            self._jobs[name] = NoteKeeper(name, self.context.notebook, JobNotes(launched=True))
        return self._jobs[name]
