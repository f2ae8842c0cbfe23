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
BATCH_BYTES, BLOCK_BYTES = 256 << 20, 1 << 20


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
        return sum(self.files[path].size for path in (self.files if paths is None else paths))

    def read(self, path: str) -> Iterator[bytes]:
        import fsspec  # type: ignore[import-untyped, unused-ignore]

        try:
            if self.is_local:
                yield from blocks_of(Path(self.address, path).open("rb"))  # noqa: SIM115
            else:
                store, root = fsspec.url_to_fs(self.address)
                yield from blocks_of(store.open(f"{root}/{path}", "rb"))
        except Exception as error:  # each driver has errors of its own, which may quote a signed URL
            raise AccountError(f"{self.address}/{path} cannot be read ({type(error).__name__}).") from None

    def check(self, path: str, sha256: str) -> None:
        """Other bytes must never reach a job, or be kept under this folder's hash."""
        if sha256 != self.files[path].sha256:
            raise AccountError(f"{self.address}/{path} has changed since the run began. Restore it, or start anew.")

    def in_batches(self, paths: Iterable[str], most_files: int) -> Iterator[list[str]]:
        """An upload that is cut short keeps the batches that it finished."""
        batch, size = list[str](), 0
        for path in paths:
            batch.append(path)
            if (size := size + self.files[path].size) >= BATCH_BYTES or len(batch) >= most_files:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch


Data = Mapping[str, DataFolder]
"""By the names under which the job sees them."""


@dataclass(frozen=True)
class Staging:
    """What a job's data asks of one offer."""

    missing_bytes: int
    """What has still to be uploaded."""
    keys: tuple[tuple[str, str], ...] = ()
    """The key of each `Staged` that would hold it, with the data's names. Empty unless it is ours to keep."""
    on_disk: bool = False
    """Whether it takes room on the machine's own disk."""
    hourly_usd: Decimal = Decimal(0)


@dataclass(frozen=True)
class Staged:
    """A piece of storage that holds staged data, and is deleted as a whole."""

    key: str
    handle: str
    """What the provider knows it by."""
    place: str
    size: int
    since: datetime
    hourly_usd: Decimal = Decimal(0)
    parting_usd: Decimal = Decimal(0)
    """What may still be billed after it is deleted."""
    is_pinned: bool = False
    """Whether it serves one datacenter only, and is filled only once a machine is there."""


def blocks_of(file: BinaryIO) -> Iterator[bytes]:
    """Closes the file. An empty one gives one empty block."""
    with file:
        yield file.read(BLOCK_BYTES)
        yield from iter(lambda: file.read(BLOCK_BYTES), b"")


def measured(blocks: Iterable[bytes], keep: Callable[[bytes], object] = len) -> Content:
    """`keep` is handed each block."""
    size, digest = 0, hashlib.sha256()
    for block in blocks:
        keep(block)
        size += len(block)
        digest.update(block)
    return Content(size, digest.hexdigest())


def distinct(data: Data) -> list[DataFolder]:
    return list({folder.digest: folder for folder in data.values()}.values())


def joint_digest(data: Data) -> str:
    return _digest(sorted(folder.digest for folder in distinct(data)))


def keys_of(data: Data) -> tuple[tuple[str, str], ...]:
    return tuple({folder.digest: name for name, folder in data.items()}.items())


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


def staging_phase(sent: int, whole: int) -> str:
    return f"staging data, {sent / 1e6:,.0f} of {whole / 1e6:,.0f} MB"


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]
