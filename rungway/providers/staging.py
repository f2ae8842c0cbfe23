"""Data that is staged: put once, under its content's hash, on storage that later leases reuse."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

from filelock import FileLock, Timeout

from rungway.providers.errors import AccountError, BadMachineError

FOLDER = "staged"
BATCH_BYTES = 256 << 20
BLOCK_BYTES = 1 << 20


class Content(NamedTuple):
    size: int
    sha256: str
    is_executable: bool = False

    @property
    def mode(self) -> int:
        return 0o755 if self.is_executable else 0o644


@dataclass(frozen=True)
class DataFolder:
    """The user's files as they were when the run began."""

    address: str
    """An absolute path, or a URL for fsspec."""
    files: Mapping[str, Content]
    only: str = ""
    """The file's name, if the user gave one file and not its folder."""

    @cached_property
    def digest(self) -> str:
        return _digest(sorted(self.files.items()))

    @property
    def is_local(self) -> bool:
        return "://" not in self.address

    def size(self, paths: Iterable[str] | None = None) -> int:
        """Gives the bytes in these files, or in all of them."""
        if paths is None:
            paths = self.files
        return sum(self.files[path].size for path in paths)

    def read(self, path: str) -> Iterator[bytes]:
        import fsspec  # type: ignore[import-untyped, unused-ignore]

        try:
            if self.is_local:
                yield from blocks_of(Path(self.address, path).open("rb"))  # noqa: SIM115
            else:
                store, root = fsspec.url_to_fs(self.address)
                yield from blocks_of(store.open(f"{root}/{path}", "rb"))
        except Exception as error:  # Each driver has errors of its own, which may quote a signed URL.
            raise AccountError(f"{self.address}/{path} cannot be read ({type(error).__name__}).") from None

    def check(self, path: str, sha256: str) -> None:
        """Raises if the file has changed, since other bytes must never reach a job or be kept under this hash."""
        if sha256 != self.files[path].sha256:
            raise AccountError(
                f"{self.address}/{path} has changed since the run began. Restore it, or start a new run."
            )

    def in_batches(self, paths: Iterable[str], most_files: int) -> Iterator[list[str]]:
        """Groups the paths, so that an upload that is cut short keeps the batches that it finished."""
        batch: list[str] = []
        size = 0
        for path in paths:
            batch.append(path)
            size += self.files[path].size
            if size >= BATCH_BYTES or len(batch) >= most_files:
                yield batch
                batch = []
                size = 0
        if batch:
            yield batch


Data = Mapping[str, DataFolder]
"""A job's folders of data, by the names under which it sees them."""


@dataclass(frozen=True)
class Staging:
    """What it takes to stage a job's data for one offer."""

    missing_bytes: int
    """What has still to be uploaded."""
    keys: tuple[tuple[str, str], ...] = ()
    """The key of each `Staged` that would hold the data, with the data's names. It is empty if we keep none."""
    on_disk: bool = False
    """Whether it takes room on the machine's own disk."""
    hourly_usd: Decimal = Decimal(0)


@dataclass(frozen=True)
class Staged:
    """A piece of storage that holds staged data, and is deleted as a whole."""

    key: str
    handle: str
    """The provider's own id or path for it."""
    place: str
    size: int
    since: datetime
    hourly_usd: Decimal = Decimal(0)
    parting_usd: Decimal = Decimal(0)
    """What may still be billed after it is deleted."""
    is_pinned: bool = False
    """Whether it serves one datacenter only, and is filled only once a machine is there."""


def blocks_of(file: BinaryIO) -> Iterator[bytes]:
    """Reads the file to its end and closes it. An empty file gives one empty block."""
    with file:
        yield file.read(BLOCK_BYTES)
        yield from iter(lambda: file.read(BLOCK_BYTES), b"")


def measured(blocks: Iterable[bytes], keep: Callable[[bytes], object] | None = None) -> Content:
    """Gives the size and SHA-256 of the blocks, and hands each of them to `keep`."""
    size = 0
    digest = hashlib.sha256()
    for block in blocks:
        if keep:
            keep(block)
        size += len(block)
        digest.update(block)
    return Content(size, digest.hexdigest())


def distinct_folders(data: Data) -> list[DataFolder]:
    """Folders with the same content are staged once."""
    return list({folder.digest: folder for folder in data.values()}.values())


def joint_digest(data: Data) -> str:
    return _digest(sorted(folder.digest for folder in distinct_folders(data)))


def keys_of(data: Data) -> tuple[tuple[str, str], ...]:
    """Gives the digest of each distinct folder, with a name that it has in the job."""
    names = {folder.digest: name for name, folder in data.items()}
    return tuple(names.items())


@contextmanager
def turn_to_stage(private: Path, key: str, go_on: Callable[[], bool]) -> Iterator[None]:
    """Machines that start side by side wait for the first one's upload, and do not repeat it."""
    (private / "locks").mkdir(parents=True, exist_ok=True)
    lock = FileLock(private / "locks" / f"staging-{key}.lock")
    while not lock.is_locked:
        if not go_on():
            raise BadMachineError("the upload was cut short")
        with suppress(Timeout):
            lock.acquire(timeout=1)
    try:
        yield
    finally:
        lock.release()


def staging_phase(sent: int, total: int) -> str:
    return f"staging data, {sent / 1e6:,.0f} of {total / 1e6:,.0f} MB"


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]
