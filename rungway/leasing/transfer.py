"""Copies files off a machine, verified by hash. A transfer that fails changes nothing here, and resumes."""

import errno
import hashlib
import math
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from rungway.files import sync_files
from rungway.leasing.errors import NoRoomError, PullError
from rungway.leasing.manifest import Listed, Manifest
from rungway.leasing.rental import Rental
from rungway.providers.machine.layout import CHECKPOINTS, OUTPUTS, sha256_of

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
BLOCK_BYTES = 4096
SPARE_BYTES = 1 << 20
"""Left free for the books."""


def pull_files(rental: Rental, manifest: Manifest, attend: Callable[[], None], *, take_any: bool = False) -> None:
    """Puts each area in place whole, or raises PullError. With `take_any`, good outputs do not wait for bad ones.

    `attend` is called for each chunk, and raises to stop the transfer.
    """
    transfer = _Transfer(rental, manifest, attend)
    try:
        transfer.fetch()
        transfer.put_in_place(take_any)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        shutil.rmtree(transfer.staging, ignore_errors=True)  # or it would keep the disk full
        raise no_room(rental, transfer.needs_bytes) from None


def free_bytes(path: Path) -> int:
    return shutil.disk_usage(next(each for each in (path, *path.parents) if each.exists())).free


def no_room(rental: Rental, needs_bytes: int) -> NoRoomError:
    rental.record(needs_bytes=needs_bytes)
    needed, free = math.ceil(needs_bytes / 1e6), free_bytes(rental.folder.path) // 10**6
    return NoRoomError(
        f"There is no room for the results of {rental.name}: they need {needed:,} MB in {rental.folder.path}, "
        + (f"which has {free:,} MB free." if free < needed else "and writing there fails as on a full disk.")
    )


class _Transfer:
    def __init__(self, rental: Rental, manifest: Manifest, attend: Callable[[], None]) -> None:
        self.rental, self.manifest, self.attend = rental, manifest, attend
        self.staging, self.places = str(rental.logs / "pull.partial"), self._places()
        self.staged = {
            name: f"{self.staging}/{hashlib.sha256(f'{name} {listed.sha256}'.encode()).hexdigest()}"
            for name, listed in manifest.files.items()
            if not self._is_in_place(self._path_of(name), listed)
        }
        self.needs_bytes = SPARE_BYTES + sum(manifest.files[name].size + BLOCK_BYTES for name in self.staged)
        self.failed: dict[str, str] = {}

    def fetch(self) -> None:
        os.makedirs(self.staging, exist_ok=True)
        begun = {entry.path: entry.stat().st_size for entry in os.scandir(self.staging)}
        for outdated in begun.keys() - self.staged.values():
            os.unlink(outdated)
            del begun[outdated]
        if self.staged and free_bytes(Path(self.staging)) < self.needs_bytes - sum(begun.values()):
            raise OSError(errno.ENOSPC, "known beforehand")
        sources = defaultdict(list)
        # Checkpoints come first, since the machine keeps an old version only while it is being read.
        for name in sorted(self.staged, key=lambda name: (name.startswith(OUTPUTS), self.manifest.files[name].offset)):
            sources[self.manifest.files[name].at or name].append(name)
        for source, names in sources.items():
            stream = _Stream(self.rental, source, self.attend)
            for name in names:
                self._download(name, stream, begun.get(self.staged[name], 0))
        sync_files([path for name, path in self.staged.items() if name not in self.failed])  # the original goes next

    def put_in_place(self, take_any: bool) -> None:
        spoilt = {name.partition("/")[0] for name in self.failed} - ({OUTPUTS} if take_any else set())
        self.places = self._places()
        # Outputs go first: a checkpoint may be dropped only once the result that replaces it is here.
        for name in sorted(self.staged.keys() - self.failed, key=lambda name: (not name.startswith(OUTPUTS), name)):
            if name.partition("/")[0] not in spoilt:
                self._place(name)
        if self.failed:
            name, why = next(iter(self.failed.items()))
            raise PullError(f"{name} {why}" + f", as do {len(self.failed) - 1:,} more" * (len(self.failed) > 1))
        shutil.rmtree(self.staging)
        if CHECKPOINTS in self.manifest.areas:
            _keep_only({self._path_of(name) for name in self.manifest.files}, Path(self.places[CHECKPOINTS]))
        for name in self.manifest.folders if self.manifest.outcome else ():
            with suppress(OSError):
                os.makedirs(self._path_of(name), exist_ok=True)

    def _places(self) -> dict[str, str]:
        folder, target = self.rental.folder, self.rental.lease.target
        return {OUTPUTS: str(folder.outputs(target)), CHECKPOINTS: str(folder.checkpoints(target))}

    def _path_of(self, name: str) -> str:
        area, _, rest = name.partition("/")
        return f"{self.places[area]}/{rest}"

    def _is_in_place(self, path: str, listed: Listed) -> bool:
        try:
            facts = os.stat(path)
            if facts.st_size == listed.size and path not in self.rental.verified:
                self.rental.verified[path] = sha256_of(path)
            if (same := facts.st_size == listed.size and self.rental.verified[path] == listed.sha256) and (
                facts.st_mode & 0o777 != listed.mode
            ):
                os.chmod(path, listed.mode | 0o400)
        except OSError:
            return False
        return same

    def _download(self, name: str, stream: "_Stream", have: int) -> None:
        listed, path = self.manifest.files[name], self.staged[name]
        digest = hashlib.sha256()
        with open(path, "a+b" if have else "wb", buffering=-1 if listed.size > BLOCK_BYTES else BLOCK_BYTES) as file:
            file.seek(0)
            while have and (earlier := file.read(1 << 20)):
                digest.update(earlier)
            try:
                for chunk in stream.take(listed.offset + have, listed.size - have):
                    digest.update(chunk)
                    file.write(chunk)
            except FileNotFoundError:
                self.failed[name] = "is listed but missing"
                return
        if digest.hexdigest() != listed.sha256:
            os.unlink(path)
            self.failed[name] = "does not match its SHA-256"

    def _place(self, name: str) -> None:
        """A name that this file system will not take costs the file its place, and no more."""
        listed, path = self.manifest.files[name], self._path_of(name)
        try:
            try:
                os.replace(self.staged[name], path)
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                self._make_way(Path(path), Path(self.places[name.partition("/")[0]]))
                os.replace(self.staged[name], path)
        except OSError as error:
            if error.errno not in (errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ):
                raise
            os.replace(self.staged[name], path := str(self.rental.logs / f"unplaced-{listed.sha256[:16]}"))
            self.rental.controller.warn(f"{name!a} cannot have that name here ({error.strerror}). It is {path}.")
        with suppress(OSError):  # not every file system has modes
            os.chmod(path, listed.mode | 0o400)
        self.rental.verified[path] = listed.sha256

    def _make_way(self, path: Path, area: Path) -> None:
        """The job has made a folder of what was a file, or a file of what was a folder."""
        for parent in (each for each in path.parents if each.is_relative_to(area) and each.is_file()):
            parent.unlink()
        if path.is_dir():
            shutil.rmtree(path)
        path.parent.mkdir(parents=True, exist_ok=True)


class _Stream:
    """Reads one file of the machine from front to back, for all the results that lie in it."""

    def __init__(self, rental: Rental, source: str, attend: Callable[[], None]) -> None:
        self._rental, self._source, self._attend = rental, source, attend
        self._chunks: Iterator[bytes] | None = None
        self._position, self._rest = 0, memoryview(b"")

    def take(self, start: int, size: int) -> Iterator[memoryview]:
        while size > 0:
            if self._chunks is None or start < self._position:
                self._chunks = self._rental.provider.read(self._rental.name, self._source, start)
                self._position, self._rest = start, memoryview(b"")
            if start >= self._position + len(self._rest):
                self._attend()
                try:
                    chunk = next(self._chunks, None)
                except FileNotFoundError:
                    self._chunks = None
                    raise
                if chunk is None:
                    return
                self._rental.bytes_pulled += len(chunk)
                self._position, self._rest = self._position + len(self._rest), memoryview(chunk)
            else:
                yield (piece := self._rest[start - self._position :][:size])
                start, size = start + len(piece), size - len(piece)


def _keep_only(kept: set[str], folder: Path) -> None:
    for path in [*sorted(folder.rglob("*"), reverse=True), folder, folder.parent]:
        if path.is_file() and str(path) not in kept:
            path.unlink()
        elif path.is_dir():
            with suppress(OSError):  # it is not empty, or another batch of the run has just removed it
                path.rmdir()
