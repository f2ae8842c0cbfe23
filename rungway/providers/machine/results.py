"""Lists a job's results with their sizes and SHA-256 sums: in snapshots while it runs, and last in the manifest.

An entry with `at` says that its bytes lie in that blob, from `offset` on. A checkpoint is copied to a blob, so that it
can be pulled at any pace while the job replaces it. Small files share one, so that they travel as one file.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import stat
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from rungway.providers.machine import layout

AREAS = [layout.OUTPUTS, layout.CHECKPOINTS]
SMALL_BYTES = 256 << 10
MANY_FILES = 32
BLOB_BYTES = 64 << 20
SPARE_BYTES = 256 << 20
REST_S = 0.2
RESTLESS_S = 3.0
"""Results that are never at rest are listed after this long, as they are at one instant."""
KEPT_UNREAD_S, KEPT_AFTER_READING_S = 10, 120

Signature = tuple[int, int, int, int]
Entry = dict[str, Any]


def signature(facts: os.stat_result) -> Signature:
    return facts.st_size, facts.st_mtime_ns, facts.st_ino, facts.st_mode & 0o777


def is_utf8(name: str) -> bool:
    return name.encode(errors="ignore").decode() == name


def readable(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


class Survey:
    """What lies in some areas of a job's folder. It follows links, since `latest` is often one, but not in a circle."""

    def __init__(self, folder: Path, areas: list[str], skip: Callable[[os.DirEntry[str]], bool]) -> None:
        self.files: dict[str, Signature] = {}
        self.empty: list[str] = []
        self.skipped: dict[str, str] = {}
        above = frozenset(_identity(path.stat()) for path in (folder, *folder.parents) if path.exists())
        waiting = [(area, above) for area in areas if (folder / area).is_dir()]
        while waiting:
            name, above = waiting.pop()
            try:
                if (identity := _identity((folder / name).stat())) in above:
                    continue
                entries = list(os.scandir(folder / name))
            except OSError as error:
                self.skipped[readable(name)] = str(error.strerror)
                continue
            if not entries and name not in areas:
                self.empty.append(name)
            for entry in (entry for entry in entries if not skip(entry)):
                try:
                    facts = entry.stat()
                except OSError as error:
                    self.skipped[readable(f"{name}/{entry.name}")] = str(error.strerror)
                    continue
                if stat.S_ISDIR(facts.st_mode):
                    waiting.append((f"{name}/{entry.name}", above | {identity}))
                elif stat.S_ISREG(facts.st_mode):
                    self.files[f"{name}/{entry.name}"] = signature(facts)


def _identity(facts: os.stat_result) -> tuple[int, int]:
    return facts.st_dev, facts.st_ino


def _is_checkpoint(name: str) -> bool:
    return name.startswith(layout.CHECKPOINTS)


class Blobs:
    """Writes blobs, and deletes those that nobody can still want. Whoever reads one sets its time of modification."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._file: IO[bytes] | None = None
        self._name = ""
        self._versions: list[tuple[set[str], float]] = []

    def with_room_for(self, size: int, shared: bool) -> tuple[str, IO[bytes]]:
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
        self._versions = [*((each, min(until, time.monotonic())) for each, until in self._versions), (names, 1e18)]

    def tidy(self, in_use: set[str]) -> None:
        """A version stays whole for as long as any part of it is being read."""
        paths = {f"{layout.BLOBS}/{path.name}": path for path in (self.folder / layout.BLOBS).glob("*")}
        read = {name for name, path in paths.items() if time.time() - path.stat().st_mtime < KEPT_AFTER_READING_S}
        self._versions = [
            (names, until)
            for names, until in self._versions
            if names & read or time.monotonic() < until + KEPT_UNREAD_S
        ]
        for name in paths.keys() - in_use.union(*(names for names, _ in self._versions)):
            paths[name].unlink()


class Lister:
    """A file is read again only when it has changed."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.blobs = folder, Blobs(folder)
        self.ended = threading.Event()
        self.seen: dict[str, Signature] = {}
        self._known: dict[str, tuple[Signature, Entry]] = {}
        self._turn = threading.Lock()
        self._final = False

    def survey(self) -> Survey:
        return Survey(self.folder, AREAS, lambda entry: entry.name.endswith(".partial") or not is_utf8(entry.name))

    def write_manifest(self) -> None:
        """A file that cannot be listed is named in `skipped`, and costs only itself."""
        self.ended.set()
        with self._turn:
            self._final, ending = True, {"outcome": "lost"}
            with suppress(OSError, ValueError):
                ending = json.loads((self.folder / layout.ENDING).read_bytes())
            unnamed = self._open_up()
            found = self.survey()
            self._known = {
                name: known
                for name, known in self._known.items()
                if name in found.files and self._still_is(name, known[1])
            }
            files, failed = self._describe(found.files, {})
            listing = {"areas": AREAS, "files": files, "folders": found.empty}
            layout.write_json(
                self.folder / layout.MANIFEST, {**ending, **listing, "skipped": {**unnamed, **found.skipped, **failed}}
            )

    def keep_publishing(self, warn: Callable[[str], None]) -> None:
        """Runs in a thread until `ended`, because copying and hashing take time."""
        published: object = None
        pause, settled_at, warned = REST_S, time.monotonic(), False
        while not self.ended.wait(pause):
            started = time.monotonic()
            earlier = self.seen = self.survey().files
            pause = max(REST_S, 20 * (time.monotonic() - started))
            with self._turn, suppress(OSError):
                if not self.ended.is_set():
                    self.blobs.tidy({entry["at"] for _, entry in self._known.values() if "at" in entry})
            if earlier == published or self.ended.wait(REST_S):
                settled_at = time.monotonic()
                continue
            found = self.survey()
            moving = {name for name in {*earlier, *found.files} if earlier.get(name) != found.files.get(name)}
            restless = earlier.keys() != found.files.keys() or any(map(_is_checkpoint, moving))
            if restless and started < settled_at + RESTLESS_S:
                continue
            with self._turn, suppress(OSError):
                if not self.ended.is_set() and not (unsteady := self._publish(found, moving)):
                    published, settled_at = None if moving else found.files, time.monotonic()
                elif not self.ended.is_set() and not warned and started > settled_at + 600:
                    warned = True
                    warn(f"No checkpoint can be pulled while {unsteady!a} keeps changing. Rename it into place.")

    def _publish(self, found: Survey, moving: set[str]) -> str | None:
        """Outputs are of use one by one, and a checkpoint only whole. Names a file that kept that from being listed."""
        listing = {name: facts for name, facts in found.files.items() if _is_checkpoint(name) or name not in moving}
        pins = self._pin([name for name in listing if _is_checkpoint(name) and self._changed(name, listing[name])])
        try:
            if moving & pins.keys():  # one that is still being written shows it by then
                self.ended.wait(REST_S)
            files, failed = self._describe(listing, pins)
        finally:
            shutil.rmtree(self.folder / "pins", ignore_errors=True)
        # One that has been renamed since was a temporary file.
        unsteady = [name for name in failed if _is_checkpoint(name) and not self._was_renamed(name, pins)]
        if unsteady:
            files = {name: entry for name, entry in files.items() if not _is_checkpoint(name)}
        if not self.ended.is_set():
            content = {"areas": AREAS[:1] if unsteady else AREAS, "files": files, "folders": found.empty}
            layout.write_json(self.folder / layout.SNAPSHOT, content)
            self.blobs.published({entry["at"] for entry in files.values() if "at" in entry})
        return next(iter(unsteady), None)

    def _pin(self, names: list[str]) -> dict[str, str]:
        """Hard links hold one instant's files while the job renames newer ones over them."""
        pins = {}
        (self.folder / "pins").mkdir(exist_ok=True)
        for number, name in enumerate(names):
            with suppress(OSError):
                os.link((self.folder / name).resolve(), pin := f"{self.folder}/pins/{number}")
                pins[name] = pin
        return pins

    def _was_renamed(self, name: str, pins: dict[str, str]) -> bool:
        return name in pins and not (self.folder / name).exists()

    def _still_is(self, name: str, entry: Entry) -> bool:
        """A write through `mmap` may leave a file's size and times as they were."""
        with suppress(OSError):
            return bool(layout.sha256_of(f"{self.folder}/{name}") == entry["sha256"])
        return False

    def _changed(self, name: str, facts: Signature) -> bool:
        return name not in self._known or self._known[name][0] != facts

    def _describe(self, listing: dict[str, Signature], pins: dict[str, str]) -> tuple[dict[str, Entry], dict[str, str]]:
        """Gives the entries, and why each other file has none."""
        self._known = {name: self._known[name] for name in listing if not self._changed(name, listing[name])}
        new = sorted(listing.keys() - self._known.keys(), key=lambda name: (listing[name][0] > SMALL_BYTES, name))
        small = {name for name in new if listing[name][0] <= SMALL_BYTES}
        copied = {*pins, *(small if len(small) > MANY_FILES else ())}
        # The job's next checkpoint comes before our copy of this one.
        if shutil.disk_usage(self.folder).free < 3 * sum(listing[name][0] for name in copied) + SPARE_BYTES:
            copied = set()
        failed = {}
        for name in new:
            path = pins.get(name) or f"{self.folder}/{name}"
            try:
                try:
                    entry = self._read(path, listing[name], name in copied)
                except OSError:
                    if name not in copied:
                        raise
                    entry = self._read(path, listing[name], False)  # it may be the blob that cannot be written
                self._known[name] = listing[name], entry
            except (OSError, ValueError) as error:
                failed[name] = str(getattr(error, "strerror", error))
        self.blobs.close()
        return {name: entry for name, (_, entry) in self._known.items()}, failed

    def _read(self, path: str, expected: Signature, copied: bool) -> Entry:
        digest, entry, blob = hashlib.sha256(), dict[str, Any](size=0), None
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            if copied:
                entry["at"], blob = self.blobs.with_room_for(expected[0], shared=expected[0] <= SMALL_BYTES)
                entry["offset"] = blob.tell()
            while chunk := file.read(min(expected[0] + 1, 1 << 20)):
                if self.ended.is_set() and not self._final:
                    raise ValueError("the job has ended")
                digest.update(chunk)
                entry["size"] += len(chunk)
                if blob and blob.write(chunk) < len(chunk):
                    raise OSError("the disk is full")
            if signature(os.fstat(file.fileno())) != expected and not self._final:
                raise ValueError("it is changing")
        mode = {} if expected[3] == layout.PLAIN_MODE else {"mode": expected[3]}
        return {**entry, "sha256": digest.hexdigest(), **mode}

    def _open_up(self) -> dict[str, str]:
        """Lets the owner read every result, and names each in UTF-8. Gives those that cannot be renamed."""
        unnamed = {}
        for parent, folders, names in (step for area in AREAS for step in os.walk(self.folder / area)):
            for group, needed in ((folders, 0o500), (names, 0o400)):
                for index, name in enumerate(group):
                    path = f"{parent}/{name}"
                    with suppress(OSError):
                        if (mode := os.lstat(path).st_mode) & needed != needed:
                            Path(path).chmod(mode | needed)
                    if not is_utf8(name):
                        try:
                            group[index] = Path(path).rename(Path(parent, readable(name))).name
                        except OSError as error:
                            unnamed[readable(os.path.relpath(path, self.folder))] = str(error.strerror)
        return unnamed
