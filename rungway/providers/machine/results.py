"""Lists a job's results with their sizes and SHA-256 sums: in snapshots while it runs, and last in the manifest.

An entry with `at` says that its bytes lie in that blob, from `offset` on. A checkpoint is copied to a blob, so that it
can be downloaded at any pace while the job replaces it. Small files share one, so that they travel as one file.
The modes of files and empty folders survive a transfer, but the modes of folders do not.
"""

from __future__ import annotations

import hashlib
import json
import math
import os
import shutil
import stat
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from rungway.providers.machine import layout

AREAS = [layout.OUTPUTS, layout.CHECKPOINTS]
SMALL_BYTES = 256 << 10
MANY_FILES = 32
BLOB_BYTES = 64 << 20
SPARE_BYTES = 256 << 20
REST_S = 0.2
RESTLESS_S = 3.0
"""Results that are never at rest are listed after this long, as they are at one instant."""
WARN_AFTER_S = 600
KEPT_UNREAD_S = 10
KEPT_AFTER_READING_S = 120
PINS = "pins"

FileEntry = dict[str, Any]
"""A file's JSON in a listing: `size` and `sha256`, and where they apply `at`, `offset` and `mode`."""


class Signature(NamedTuple):
    """What shows that a file has changed, without reading it."""

    size: int
    mtime_ns: int
    inode: int
    mode: int


def signature_of(status: os.stat_result) -> Signature:
    return Signature(status.st_size, status.st_mtime_ns, status.st_ino, status.st_mode & 0o777)


def is_utf8(name: str) -> bool:
    return name.encode(errors="ignore").decode() == name


def readable(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


class FolderSurvey:
    """What lies in some areas of a job's folder. It follows links, since `latest` is often one, but not in a circle."""

    def __init__(self, folder: Path, areas: list[str], skip: Callable[[os.DirEntry[str]], bool]) -> None:
        self.files: dict[str, Signature] = {}
        self.empty: list[str] = []
        self.skipped: dict[str, str] = {}
        """Why each of these paths could not be looked at."""
        ancestors = frozenset(_identity(path.stat()) for path in (folder, *folder.parents) if path.exists())
        waiting = [(area, ancestors) for area in areas if (folder / area).is_dir()]
        while waiting:
            name, ancestors = waiting.pop()
            try:
                identity = _identity((folder / name).stat())
                if identity in ancestors:
                    continue
                entries = list(os.scandir(folder / name))
            except OSError as error:
                self.skipped[readable(name)] = str(error.strerror)
                continue
            if not entries and name not in areas:
                self.empty.append(name)
            subfolders = self._add_files(name, [entry for entry in entries if not skip(entry)])
            waiting += [(subfolder, ancestors | {identity}) for subfolder in subfolders]

    def _add_files(self, parent: str, entries: list[os.DirEntry[str]]) -> list[str]:
        """Gives the names of the folders among the entries."""
        subfolders = []
        for entry in entries:
            name = f"{parent}/{entry.name}"
            try:
                status = entry.stat()
            except OSError as error:
                self.skipped[readable(name)] = str(error.strerror)
                continue
            if stat.S_ISDIR(status.st_mode):
                subfolders.append(name)
            elif stat.S_ISREG(status.st_mode):
                self.files[name] = signature_of(status)
        return subfolders


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _is_checkpoint(name: str) -> bool:
    return name.startswith(layout.CHECKPOINTS)


class Blobs:
    """Writes blobs, and deletes those that nobody can still want. Whoever reads one sets its time of modification."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._file: IO[bytes] | None = None
        self._name = ""
        self._versions: list[tuple[set[str], float]] = []
        """For each snapshot that may still be read, this has its blobs and the time at which a newer replaced it."""

    def with_room_for(self, size: int, shared: bool) -> tuple[str, IO[bytes]]:
        """Gives the name and the file of a blob to append to. Only a `shared` write goes into one that is begun."""
        if self._file is None or not shared or self._file.tell() + size > BLOB_BYTES:
            self.close()
            (self.folder / layout.BLOBS).mkdir(exist_ok=True)
            self._name = f"{layout.BLOBS}/{os.urandom(8).hex()}"
            self._file = (self.folder / self._name).open("wb", buffering=0)
        return self._name, self._file

    def close(self) -> None:
        if self._file:
            self._file.close()
            os.utime(self.folder / self._name, (0, 0))
        self._file = None

    def published(self, names: set[str]) -> None:
        now = time.monotonic()
        self._versions = [(blobs, min(replaced_at, now)) for blobs, replaced_at in self._versions]
        self._versions.append((names, math.inf))

    def tidy(self, in_use: set[str]) -> None:
        """A version stays whole for as long as any part of it is being read."""
        paths = {f"{layout.BLOBS}/{path.name}": path for path in (self.folder / layout.BLOBS).glob("*")}
        being_read = {name for name, path in paths.items() if time.time() - path.stat().st_mtime < KEPT_AFTER_READING_S}
        self._versions = [
            (blobs, replaced_at)
            for blobs, replaced_at in self._versions
            if blobs & being_read or time.monotonic() < replaced_at + KEPT_UNREAD_S
        ]
        wanted = set(in_use)
        for blobs, _ in self._versions:
            wanted |= blobs
        for name in paths.keys() - wanted:
            paths[name].unlink()


class Lister:
    """Writes the snapshots and the manifest. A file is read again only when it has changed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.blobs = Blobs(folder)
        self.ended = threading.Event()
        self.seen: dict[str, Signature] = {}
        self._known: dict[str, tuple[Signature, FileEntry]] = {}
        self._turn = threading.Lock()
        self._final = False

    def survey(self) -> FolderSurvey:
        def skip(entry: os.DirEntry[str]) -> bool:
            return entry.name.endswith(".partial") or not is_utf8(entry.name)

        return FolderSurvey(self.folder, AREAS, skip)

    def write_manifest(self) -> None:
        """A file that cannot be listed is named in `skipped`, and the others are listed all the same."""
        self.ended.set()
        with self._turn:
            self._final = True
            ending = {"outcome": "lost"}
            with suppress(OSError, ValueError):
                ending = json.loads((self.folder / layout.ENDING).read_bytes())
            not_renamed = self._open_up()
            found = self.survey()
            self._known = {
                name: (signature, entry)
                for name, (signature, entry) in self._known.items()
                if name in found.files and self._has_same_bytes(name, entry)
            }
            files, failed = self._describe(found.files, pins={})
            skipped = {**not_renamed, **found.skipped, **failed}
            listing = {"areas": AREAS, "files": files, "folders": found.empty, "skipped": skipped}
            layout.write_json(self.folder / layout.MANIFEST, {**ending, **listing})

    def keep_publishing(self, warn: Callable[[str], None]) -> None:
        """Runs in a thread until `ended`, because copying and hashing take time."""
        published: dict[str, Signature] | None = None
        pause_s = REST_S
        settled_at = time.monotonic()
        has_warned = False
        while not self.ended.wait(pause_s):
            started = time.monotonic()
            earlier = self.seen = self.survey().files
            # However many files there are, looking at them takes only a small share of the time.
            pause_s = max(REST_S, 20 * (time.monotonic() - started))
            self._tidy_blobs()
            if earlier == published or self.ended.wait(REST_S):
                settled_at = time.monotonic()
                continue

            # A second look shows which files are still being written.
            found = self.survey()
            moving = {name for name in {*earlier, *found.files} if earlier.get(name) != found.files.get(name)}
            is_restless = earlier.keys() != found.files.keys() or any(_is_checkpoint(name) for name in moving)
            if is_restless and started < settled_at + RESTLESS_S:
                continue
            with self._turn, suppress(OSError):
                if self.ended.is_set():
                    return
                unsteady = self._publish(found, moving)
                if not unsteady:
                    published = None if moving else found.files
                    settled_at = time.monotonic()
                elif not self.ended.is_set() and not has_warned and started > settled_at + WARN_AFTER_S:
                    has_warned = True
                    warn(f"No checkpoint can be downloaded while {unsteady!a} keeps changing. Rename it into place.")

    def _tidy_blobs(self) -> None:
        with self._turn, suppress(OSError):
            if not self.ended.is_set():
                self.blobs.tidy({entry["at"] for _, entry in self._known.values() if "at" in entry})

    def _publish(self, found: FolderSurvey, moving: set[str]) -> str | None:
        """Writes a snapshot. Outputs are of use one by one, but checkpoints are listed either all or not at all.

        Gives the name of a file that kept the checkpoints from being listed, if one did.
        """
        listing = {name: found.files[name] for name in found.files if _is_checkpoint(name) or name not in moving}
        pins = self._pin([name for name in listing if _is_checkpoint(name) and self._changed(name, listing[name])])
        try:
            if moving & pins.keys():  # A file that is still being written will have changed after this wait.
                self.ended.wait(REST_S)
            files, failed = self._describe(listing, pins)
        finally:
            shutil.rmtree(self.folder / PINS, ignore_errors=True)
        # A file that has been renamed since was a temporary one.
        unsteady = [name for name in failed if _is_checkpoint(name) and not self._was_renamed(name, pins)]
        areas = AREAS
        if unsteady:
            areas = [layout.OUTPUTS]
            files = {name: entry for name, entry in files.items() if not _is_checkpoint(name)}
        if not self.ended.is_set():
            layout.write_json(self.folder / layout.SNAPSHOT, {"areas": areas, "files": files, "folders": found.empty})
            self.blobs.published({entry["at"] for entry in files.values() if "at" in entry})
        return unsteady[0] if unsteady else None

    def _pin(self, names: list[str]) -> dict[str, str]:
        """Hard links hold one instant's files while the job renames newer ones over them."""
        pins = {}
        (self.folder / PINS).mkdir(exist_ok=True)
        for number, name in enumerate(names):
            pin = f"{self.folder}/{PINS}/{number}"
            with suppress(OSError):
                os.link((self.folder / name).resolve(), pin)
                pins[name] = pin
        return pins

    def _was_renamed(self, name: str, pins: dict[str, str]) -> bool:
        return name in pins and not (self.folder / name).exists()

    def _has_same_bytes(self, name: str, entry: FileEntry) -> bool:
        """A write through `mmap` may leave a file's size and times as they were."""
        with suppress(OSError):
            return bool(layout.sha256_of(f"{self.folder}/{name}") == entry["sha256"])
        return False

    def _changed(self, name: str, signature: Signature) -> bool:
        if name not in self._known:
            return True
        known_signature, _ = self._known[name]
        return known_signature != signature

    def _describe(
        self, listing: dict[str, Signature], pins: dict[str, str]
    ) -> tuple[dict[str, FileEntry], dict[str, str]]:
        """Gives the files' entries, and why each other file has none."""
        self._known = {name: self._known[name] for name in listing if not self._changed(name, listing[name])}
        # The small files come first, so that they share their blobs.
        new = sorted(listing.keys() - self._known.keys(), key=lambda name: (listing[name].size > SMALL_BYTES, name))
        to_copy = self._worth_copying(new, listing, pins)
        failed = {}
        for name in new:
            path = pins.get(name) or f"{self.folder}/{name}"
            read = self._copy_if_possible if name in to_copy else self._read
            try:
                self._known[name] = listing[name], read(path, listing[name])
            except (OSError, ValueError) as error:
                failed[name] = str(getattr(error, "strerror", error))
        self.blobs.close()
        return {name: entry for name, (_, entry) in self._known.items()}, failed

    def _worth_copying(self, new: list[str], listing: dict[str, Signature], pins: dict[str, str]) -> set[str]:
        """Chooses the files that go into blobs: the pinned checkpoints, and the small files if there are many."""
        chosen = set(pins)
        small = {name for name in new if listing[name].size <= SMALL_BYTES}
        if len(small) > MANY_FILES:
            chosen |= small
        # Room for the job's next checkpoint matters more than our copy of this one.
        needed_bytes = 3 * sum(listing[name].size for name in chosen) + SPARE_BYTES
        if shutil.disk_usage(self.folder).free < needed_bytes:
            return set()
        return chosen

    def _copy_if_possible(self, path: str, expected: Signature) -> FileEntry:
        try:
            return self._read(path, expected, into_blob=True)
        except OSError:  # It may be only the blob that cannot be written.
            return self._read(path, expected)

    def _read(self, path: str, expected: Signature, into_blob: bool = False) -> FileEntry:
        digest = hashlib.sha256()
        entry: FileEntry = {"size": 0}
        blob = None
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            if into_blob:
                entry["at"], blob = self.blobs.with_room_for(expected.size, shared=expected.size <= SMALL_BYTES)
                entry["offset"] = blob.tell()
            while chunk := file.read(min(expected.size + 1, 1 << 20)):
                if self.ended.is_set() and not self._final:
                    raise ValueError("the job has ended")
                digest.update(chunk)
                entry["size"] += len(chunk)
                if blob and blob.write(chunk) < len(chunk):
                    raise OSError("the disk is full")
            if signature_of(os.fstat(file.fileno())) != expected and not self._final:
                raise ValueError("it is changing")
        entry["sha256"] = digest.hexdigest()
        if expected.mode != layout.PLAIN_MODE:
            entry["mode"] = expected.mode
        return entry

    def _open_up(self) -> dict[str, str]:
        """Lets the owner read every result, and names each in UTF-8. Gives those that cannot be renamed, and why."""
        not_renamed = {}

        def open_up(parent: str, name: str, needed_mode: int) -> str:
            path = f"{parent}/{name}"
            with suppress(OSError):
                mode = os.lstat(path).st_mode
                if mode & needed_mode != needed_mode:
                    Path(path).chmod(mode | needed_mode)
            if not is_utf8(name):
                try:
                    return Path(path).rename(Path(parent, readable(name))).name
                except OSError as error:
                    not_renamed[readable(os.path.relpath(path, self.folder))] = str(error.strerror)
            return name

        for area in AREAS:
            for parent, folders, files in os.walk(self.folder / area):
                # The walk goes on into the folders under their new names.
                folders[:] = [open_up(parent, name, stat.S_IRUSR | stat.S_IXUSR) for name in folders]
                for name in files:
                    open_up(parent, name, stat.S_IRUSR)
        return not_renamed
