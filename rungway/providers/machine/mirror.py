"""Copies a job's results from the machine's disk to storage that outlives it."""

from __future__ import annotations

import errno
import hashlib
import json
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rungway.providers.machine import layout

LOGS = (layout.LOG, layout.EVENTS)
EMPTY_LISTING = b'{"files": {}, "areas": []}'
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


def write_whole(path: Path, content: bytes) -> None:
    partial = path.with_name(f"{path.name}.partial")
    partial.write_bytes(content)
    partial.replace(path)


class Unreadable(ValueError):
    """A file on the machine is not as it was listed."""


class Original(NamedTuple):
    """A file on the machine that holds listed bytes: either the listed file itself, or a blob."""

    path: str
    sha256: str
    """It is empty for a blob, which never changes."""

    @property
    def is_blob(self) -> bool:
        return not self.sha256


class Mirror:
    def __init__(self, job: Path, store: Path) -> None:
        self.job = job
        self.store = store
        self._copied: dict[Original, str] = {}
        """The path of each file's copy in the store."""
        self._listing: bytes | None = None

    def copy(self, over: bool) -> None:
        """Copies what the runner has listed. The last good copy stays whole until the new one is all there."""
        name = next((name for name in (layout.MANIFEST, layout.SNAPSHOT) if (self.job / name).exists()), None)
        raw = (self.job / name).read_bytes() if name else EMPTY_LISTING
        (self.store / layout.BLOBS).mkdir(parents=True, exist_ok=True)
        self._append_logs()
        if self._listing == raw and not over:
            return
        listing = json.loads(raw)
        if layout.CHECKPOINTS not in listing["areas"]:
            return
        originals = {path: _original_of(path, entry) for path, entry in listing["files"].items()}
        staged, unreadable = self._stage_new(listing["files"], originals, is_final=name == layout.MANIFEST)
        copied = dict(self._copied)
        for original, staged_path in staged.items():
            copied[original] = self._place(staged_path, original.path)

        # The store's listing describes the store: what could not be copied, and what lies under another name.
        for path, original in originals.items():
            if original in unreadable:
                del listing["files"][path]
                listing.setdefault("skipped", {})[path] = unreadable[original]
            elif copied[original] != original.path:
                listing["files"][path]["at"] = copied[original]
        if name:
            write_whole(self.store / name, json.dumps(listing).encode())
        self._copied = {original: copied[original] for original in originals.values() if original in copied}
        self._listing = raw
        self._delete([*copied.values(), *self._stored_blobs()])

    def _stage_new(
        self, entries: dict[str, Any], originals: dict[str, Original], is_final: bool
    ) -> tuple[dict[Original, Path], dict[Original, str]]:
        """Copies what the store lacks under temporary names. Gives those, and why each other file was left out."""
        sizes = {path: entry["size"] for path, entry in entries.items()}
        checkpoints = {original for path, original in originals.items() if path.startswith(layout.CHECKPOINTS)}
        blobs_before = set(self._stored_blobs())
        new = set(originals.values()) - self._copied.keys()
        staged = {}
        unreadable = {}
        # Blobs go first, since the runner deletes one that nobody reads.
        for original in sorted(new, key=lambda original: not original.is_blob):
            try:
                staged[original] = self._stage(original, sizes.get(original.path, math.inf))
            except Unreadable as error:
                if not is_final and original in checkpoints:  # A newer snapshot will follow.
                    raise
                unreadable[original] = str(error)
            except OSError:
                # If the pieces stayed, a full store would have no room even for the logs.
                self._delete([blob for blob in self._stored_blobs() if blob not in blobs_before])
                raise
        return staged, unreadable

    def _delete(self, paths: list[str]) -> None:
        """Deletes these from the store, except those that its listing needs."""
        for outdated in set(paths) - set(self._copied.values()):
            with suppress(OSError):
                (self.store / outdated).unlink()

    def _stored_blobs(self) -> list[str]:
        return [f"{layout.BLOBS}/{path.name}" for path in (self.store / layout.BLOBS).iterdir()]

    def _stage(self, original: Original, size: float) -> Path:
        """The copy's name is short whatever the file is called. What was appended since it was listed is left out."""
        staged = self.store / layout.BLOBS / hashlib.sha256(f"{original.path} {original.sha256}".encode()).hexdigest()
        digest = hashlib.sha256()
        try:
            reader = (self.job / original.path).open("rb")
        except OSError as error:
            raise Unreadable(str(error.strerror)) from None
        with reader, staged.open("wb") as writer:
            while chunk := reader.read(int(min(1 << 20, size - writer.tell()))):
                digest.update(chunk)
                writer.write(chunk)
                if original.is_blob:
                    os.utime(reader.fileno())  # This tells the runner that the blob is still wanted.
            writer.flush()
            os.fsync(writer.fileno())
        if not original.is_blob and digest.hexdigest() != original.sha256:
            raise Unreadable("it changed while it was copied")
        return staged

    def _place(self, staged: Path, path: str) -> str:
        """A file whose name the store will not take, or that a folder is in the way of, stays a blob."""
        try:
            (self.store / path).parent.mkdir(parents=True, exist_ok=True)
            staged.replace(self.store / path)
        except OSError as error:
            if error.errno in NO_ROOM:
                raise
            return f"{layout.BLOBS}/{staged.name}"
        return path

    def _append_logs(self) -> None:
        for name in LOGS:
            if not (self.job / name).exists():
                continue
            with (self.job / name).open("rb") as reader, (self.store / name).open("ab") as writer:
                reader.seek(writer.tell())
                while chunk := reader.read(1 << 20):
                    writer.write(chunk)


def _original_of(path: str, entry: dict[str, Any]) -> Original:
    if "at" in entry:
        return Original(entry["at"], sha256="")
    return Original(path, entry["sha256"])
