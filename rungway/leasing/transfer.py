"""Copies files off a machine, verified by hash. A transfer that fails changes nothing here, and resumes."""

import errno
import hashlib
import math
import os
import shutil
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from rungway.files import sync_files
from rungway.leasing.errors import DownloadError, NoRoomError
from rungway.leasing.manifest import ListedFile, Manifest
from rungway.leasing.rental import Rental
from rungway.providers.machine.layout import CHECKPOINTS, OUTPUTS, sha256_of

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
BAD_NAME = (errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ)
BLOCK_BYTES = 4096
SPARE_BYTES = 1 << 20
"""This much of the disk is left free for the books."""


def download_files(rental: Rental, manifest: Manifest, attend: Callable[[], None], *, take_any: bool = False) -> None:
    """Puts each area in place whole, or raises DownloadError. With `take_any`, good outputs do not wait for bad ones.

    `attend` is called for each chunk, and raises to stop the transfer.
    """
    transfer = _Transfer(rental, manifest, attend)
    try:
        transfer.fetch()
        transfer.put_in_place(take_any)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        shutil.rmtree(transfer.partial_folder, ignore_errors=True)  # It would keep the disk full.
        raise no_room(rental, transfer.needs_bytes) from None


def free_bytes(path: Path) -> int:
    nearest_existing = next(folder for folder in (path, *path.parents) if folder.exists())
    return shutil.disk_usage(nearest_existing).free


def no_room(rental: Rental, needs_bytes: int) -> NoRoomError:
    rental.record(needs_bytes=needs_bytes)
    needed_mb = math.ceil(needs_bytes / 1e6)
    free_mb = free_bytes(rental.folder.path) // 10**6
    cause = f"which has {free_mb:,} MB free" if free_mb < needed_mb else "and writing there fails as on a full disk"
    return NoRoomError(
        f"There is no room for the results of {rental.name}: they need {needed_mb:,} MB in {rental.folder.path}, "
        f"{cause}."
    )


def _area_of(name: str) -> str:
    """Each name in a manifest begins with its area, which is OUTPUTS or CHECKPOINTS."""
    return name.partition("/")[0]


class _Transfer:
    def __init__(self, rental: Rental, manifest: Manifest, attend: Callable[[], None]) -> None:
        self.rental = rental
        self.manifest = manifest
        self.attend = attend
        self.partial_folder = str(rental.logs / "pull.partial")
        self.area_folders = self._area_folders()
        self.downloads: dict[str, str] = {}
        """The path to which each file is downloaded first, by its name. Files that are in place are left out."""
        for name, listed in manifest.files.items():
            if not self._is_in_place(self._path_of(name), listed):
                version = hashlib.sha256(f"{name} {listed.sha256}".encode()).hexdigest()
                self.downloads[name] = f"{self.partial_folder}/{version}"
        self.needs_bytes = SPARE_BYTES + sum(manifest.files[name].size + BLOCK_BYTES for name in self.downloads)
        self.failed: dict[str, str] = {}
        """Why each of these files could not be downloaded."""

    def fetch(self) -> None:
        os.makedirs(self.partial_folder, exist_ok=True)
        bytes_here = {entry.path: entry.stat().st_size for entry in os.scandir(self.partial_folder)}
        for outdated in bytes_here.keys() - self.downloads.values():
            os.unlink(outdated)
            del bytes_here[outdated]
        if self.downloads and free_bytes(Path(self.partial_folder)) < self.needs_bytes - sum(bytes_here.values()):
            raise OSError(errno.ENOSPC, "known beforehand")
        for source, names in self._names_by_source().items():
            stream = _Stream(self.rental, source, self.attend)
            for name in names:
                self._download(name, stream, bytes_here.get(self.downloads[name], 0))
        # The files must be on the disk, because the originals are deleted next.
        sync_files([path for name, path in self.downloads.items() if name not in self.failed])

    def put_in_place(self, take_any: bool) -> None:
        spoilt_areas = {_area_of(name) for name in self.failed}
        if take_any:
            spoilt_areas.discard(OUTPUTS)
        self.area_folders = self._area_folders()  # The project may have been moved during the download.
        # Outputs go first: a checkpoint may be dropped only once the result that replaces it is here.
        for name in sorted(self.downloads.keys() - self.failed, key=lambda name: (_area_of(name) != OUTPUTS, name)):
            if _area_of(name) not in spoilt_areas:
                self._place(name)
        if self.failed:
            raise DownloadError(self._describe_failures())
        shutil.rmtree(self.partial_folder)
        if CHECKPOINTS in self.manifest.areas:
            _keep_only({self._path_of(name) for name in self.manifest.files}, Path(self.area_folders[CHECKPOINTS]))
        if self.manifest.outcome:
            for name in self.manifest.folders:
                with suppress(OSError):
                    os.makedirs(self._path_of(name), exist_ok=True)

    def _names_by_source(self) -> dict[str, list[str]]:
        """Groups the files by the file on the machine that holds their bytes, in the order in which they lie there."""
        files = self.manifest.files
        names_by_source = defaultdict(list)
        # Checkpoints come first, since the machine keeps an old version only while it is being read.
        for name in sorted(self.downloads, key=lambda name: (_area_of(name) == OUTPUTS, files[name].offset)):
            names_by_source[files[name].at or name].append(name)
        return names_by_source

    def _describe_failures(self) -> str:
        name, why = next(iter(self.failed.items()))
        if len(self.failed) == 1:
            return f"{name} {why}"
        return f"{name} {why}, as do {len(self.failed) - 1:,} more"

    def _area_folders(self) -> dict[str, str]:
        folder, target = self.rental.folder, self.rental.lease.target
        return {OUTPUTS: str(folder.outputs(target)), CHECKPOINTS: str(folder.checkpoints(target))}

    def _path_of(self, name: str) -> str:
        area, _, rest = name.partition("/")
        return f"{self.area_folders[area]}/{rest}"

    def _is_in_place(self, path: str, listed: ListedFile) -> bool:
        """A file with the right content is also given the right mode."""
        verified = self.rental.verified
        try:
            status = os.stat(path)
            if status.st_size != listed.size:
                return False
            if path not in verified:
                verified[path] = sha256_of(path)
            if verified[path] != listed.sha256:
                return False
            if status.st_mode & 0o777 != listed.mode:
                os.chmod(path, listed.mode | stat.S_IRUSR)
        except OSError:
            return False
        return True

    def _download(self, name: str, stream: "_Stream", bytes_here: int) -> None:
        listed = self.manifest.files[name]
        path = self.downloads[name]
        digest = hashlib.sha256()
        buffering = -1 if listed.size > BLOCK_BYTES else BLOCK_BYTES
        with open(path, "a+b" if bytes_here else "wb", buffering=buffering) as file:
            if bytes_here:
                file.seek(0)
                while earlier := file.read(1 << 20):
                    digest.update(earlier)
            try:
                for chunk in stream.take(listed.offset + bytes_here, listed.size - bytes_here):
                    digest.update(chunk)
                    file.write(chunk)
            except FileNotFoundError:
                self.failed[name] = "is listed but missing"
                return
        if digest.hexdigest() != listed.sha256:
            os.unlink(path)
            self.failed[name] = "does not match its SHA-256"

    def _place(self, name: str) -> None:
        """A file whose name this file system will not take is kept under another, beside the lease's logs."""
        listed = self.manifest.files[name]
        download = self.downloads[name]
        path = self._path_of(name)
        try:
            try:
                os.replace(download, path)
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                _make_way(Path(path), Path(self.area_folders[_area_of(name)]))
                os.replace(download, path)
        except OSError as error:
            if error.errno not in BAD_NAME:
                raise
            path = str(self.rental.logs / f"unplaced-{listed.sha256[:16]}")
            os.replace(download, path)
            self.rental.controller.warn(f"{name!a} cannot have that name here ({error.strerror}). It is {path}.")
        with suppress(OSError):  # Not every file system has modes.
            os.chmod(path, listed.mode | stat.S_IRUSR)
        self.rental.verified[path] = listed.sha256


def _make_way(path: Path, area: Path) -> None:
    """Makes the file's folder. The job may have made a folder of what was a file, or a file of what was a folder."""
    for parent in path.parents:
        if parent.is_relative_to(area) and parent.is_file():
            parent.unlink()
    if path.is_dir():
        shutil.rmtree(path)
    path.parent.mkdir(parents=True, exist_ok=True)


class _Stream:
    """Reads one file of the machine from front to back, for all the results that lie in it."""

    def __init__(self, rental: Rental, source: str, attend: Callable[[], None]) -> None:
        self._rental = rental
        self._source = source
        self._attend = attend
        self._chunks: Iterator[bytes] | None = None
        self._chunk = memoryview(b"")
        self._chunk_start = 0

    def take(self, start: int, size: int) -> Iterator[memoryview]:
        """Yields fewer bytes than `size` if the file ends first."""
        while size > 0:
            if self._chunks is None or start < self._chunk_start:
                self._chunks = self._rental.provider.read(self._rental.name, self._source, start)
                self._chunk = memoryview(b"")
                self._chunk_start = start
            chunk_end = self._chunk_start + len(self._chunk)
            if start < chunk_end:
                offset = start - self._chunk_start
                piece = self._chunk[offset : offset + size]
                yield piece
                start += len(piece)
                size -= len(piece)
                continue
            self._attend()
            try:
                chunk = next(self._chunks, None)
            except FileNotFoundError:
                self._chunks = None
                raise
            if chunk is None:
                return
            self._rental.bytes_downloaded += len(chunk)
            self._chunk = memoryview(chunk)
            self._chunk_start = chunk_end


def _keep_only(kept: set[str], folder: Path) -> None:
    for path in [*sorted(folder.rglob("*"), reverse=True), folder, folder.parent]:
        if path.is_file() and str(path) not in kept:
            path.unlink()
        elif path.is_dir():
            with suppress(OSError):  # It is not empty, or another batch of the run has just removed it.
                path.rmdir()
