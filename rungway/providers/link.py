"""The controller's side of `rungway.providers.machine.host`, for every provider whose jobs are folders."""

import hashlib
import io
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from rungway.providers.errors import BadMachineError, ProviderError
from rungway.providers.job import Job, mode_of
from rungway.providers.protocol import Launch
from rungway.providers.staging import DataFolder, blocks_of, staging_phase, turn_to_stage

CHUNK_BYTES = 4 << 20
FIRST_CHUNK_BYTES = 256 << 10
QUICK_CHUNK_S = 0.5
SAME_TIME_S = 0.05
PIECES_A_CALL = 2000
UPLOAD_WAITS_S = (1, 2, 4, 8, 15)


class HostLink(Protocol):
    """A way to reach a `Host`."""

    def call(self, method: str, *arguments: Any, data: bytes = b"", root: str | None = None) -> Any:
        """Calls the host's method of that name. Raises FileNotFoundError or ProviderError."""


def skew_of(link: HostLink, now: Callable[[], float]) -> float:
    """Gives how far the host's clock is ahead of `now`, or zero if the two cannot be told apart."""
    link.call("now")  # The first call may have to connect, which would blur the measurement.
    before = now()
    hosts_time = link.call("now")
    after = now()
    if before - SAME_TIME_S <= hosts_time <= after + SAME_TIME_S:
        return 0.0
    return float(hosts_time - (before + after) / 2)


def upload(link: HostLink, name: str, job: Job, go_on: Callable[[], bool]) -> dict[str, tuple[str, int]]:
    """Uploads the job's folder, and gives the SHA-256 and the mode of each file."""
    contents = job.contents()

    def read(path: str) -> Iterator[bytes] | None:
        source = contents[path]
        if isinstance(source, bytes):
            return blocks_of(io.BytesIO(source))
        return None if source.is_dir() else blocks_of(source.open("rb"))

    digests = _send(partial(link.call, "write", name), contents, read, go_on)
    job.check_sent(lambda path: digests[path])
    return {path: (digest, mode_of(contents[path])) for path, digest in digests.items()}


def missing_files(link: HostLink, root: str, folder: DataFolder) -> list[str]:
    """Lists the folder's files that are not yet staged under the machine's `root`."""
    missing = []
    for batch in folder.in_batches(folder.files, PIECES_A_CALL):
        sizes = {path: folder.files[path].size for path in batch}
        missing += link.call("lacks", folder.digest, sizes, root=root)
    return missing


def stage(link: HostLink, root: str, folder: DataFolder, private: Path, launch: Launch) -> str:
    """Uploads what the machine's `root` lacks of the folder, and gives its path there."""
    with turn_to_stage(private, folder.digest, launch.go_on):
        missing = missing_files(link, root, folder)
        sent = 0
        for batch in folder.in_batches(missing, PIECES_A_CALL):
            launch.on_phase(staging_phase(sent, folder.size(missing)))
            write = partial(link.call, "write_in", folder.digest, root=root)
            for path, digest in _send(write, batch, folder.read, launch.go_on).items():
                folder.check(path, digest)
            files = {path: (folder.files[path].size, folder.files[path].mode) for path in batch}
            _with_retries(partial(link.call, "seal", folder.digest, files, root=root), launch.go_on)
            sent += folder.size(batch)
    return str(link.call("locate", folder.digest, root=root))


def _send(
    write: Callable[..., object],
    paths: Iterable[str],
    read: Callable[[str], Iterator[bytes] | None],
    go_on: Callable[[], bool],
) -> dict[str, str]:
    """Sends large files in parts and small ones together, and gives the SHA-256 of each.

    `read` gives a file's blocks, or None for a folder.
    """
    digests = {}
    pieces: list[tuple[str, int, int | None]] = []
    data = bytearray()

    def send() -> None:
        if not go_on():
            raise BadMachineError("the upload was cut short")
        _with_retries(partial(write, pieces, data=bytes(data)), go_on)
        pieces.clear()
        data.clear()

    for path in paths:
        blocks = read(path)
        if blocks is None:
            pieces.append((path, 0, None))
            continue
        digest = hashlib.sha256()
        offset = 0
        for block in blocks:
            if len(data) + len(block) > CHUNK_BYTES or len(pieces) >= PIECES_A_CALL:
                send()
            pieces.append((path, offset, len(block)))
            data += block
            digest.update(block)
            offset += len(block)
        digests[path] = digest.hexdigest()
    send()
    return digests


def _with_retries(call: Callable[[], object], go_on: Callable[[], bool]) -> None:
    """A short outage should not cost a machine that has already been paid to boot."""
    for wait in UPLOAD_WAITS_S:
        with suppress(ProviderError):
            call()
            return
        if go_on():
            time.sleep(wait)
    call()


def read_file(link: HostLink, name: str, path: str, offset: int, root: str | None = None) -> Iterator[bytes]:
    """Each chunk is its own call of about a second at most, so a dropped connection or a deadline costs little."""
    size = FIRST_CHUNK_BYTES
    while True:
        began = time.monotonic()
        chunk = link.call("read", name, path, offset, size, root=root)
        was_quick = time.monotonic() - began < QUICK_CHUNK_S
        yield chunk
        if len(chunk) < size:
            return
        offset += size
        size = min(2 * size, CHUNK_BYTES) if was_quick else max(size // 2, FIRST_CHUNK_BYTES)
