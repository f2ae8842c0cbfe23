"""Copies a job's results from the machine's disk to storage that outlives it. Standard library only."""

from __future__ import annotations

import errno
import hashlib
import json
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

LOGS = ("job.log", "events.jsonl")
BLOBS = "blobs"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


def write_whole(path: Path, content: bytes) -> None:
    partial = path.with_name(f"{path.name}.partial")
    partial.write_bytes(content)
    partial.replace(path)


class Unreadable(ValueError):
    """A file on the machine is not as it was listed."""


class Mirror:
    def __init__(self, job: Path, store: Path) -> None:
        self.job, self.store = job, store
        self._copied: dict[tuple[str, str], str] = {}
        """Where each file lies in the store, by its path in the job and its SHA-256. A blob needs none."""
        self._listing: bytes | None = None

    def copy(self, over: bool) -> None:
        """Copies what the runner has listed. The last good copy stays whole until the new one is all there."""
        name = next((name for name in ("manifest.json", "snapshot.json") if (self.job / name).exists()), None)
        raw = (self.job / name).read_bytes() if name else b'{"files": {}, "areas": []}'
        (self.store / BLOBS).mkdir(parents=True, exist_ok=True)
        self._append_logs()
        if self._listing == raw and not over:
            return
        listing = json.loads(raw)
        if "checkpoints" not in listing["areas"]:
            return
        sources = {path: _source(path, entry) for path, entry in listing["files"].items()}
        sizes = {path: entry["size"] for path, entry in listing["files"].items()}
        checkpoints = {source for path, source in sources.items() if path.startswith("checkpoints")}
        staged, unreadable, earlier = {}, {}, set(self._stored_blobs())
        for source in sorted(set(sources.values()) - self._copied.keys(), key=lambda source: bool(source[1])):
            try:
                staged[source] = self._stage(*source, sizes.get(source[0], math.inf))
            except Unreadable as error:
                if name != "manifest.json" and source in checkpoints:  # a newer snapshot will follow
                    raise
                unreadable[source] = str(error)
            except OSError:  # left there, the pieces would keep a full store too full for the logs
                self._delete([blob for blob in self._stored_blobs() if blob not in earlier])
                raise
        copied = {**self._copied, **{source: self._place(path, source[0]) for source, path in staged.items()}}
        for path, source in sources.items():
            if source in unreadable:
                del listing["files"][path]
                listing.setdefault("skipped", {})[path] = unreadable[source]
            elif copied[source] != source[0]:
                listing["files"][path]["at"] = copied[source]
        if name:
            write_whole(self.store / name, json.dumps(listing).encode())
        self._copied = {source: copied[source] for source in sources.values() if source in copied}
        self._listing = raw
        self._delete([*copied.values(), *self._stored_blobs()])

    def _delete(self, paths: list[str]) -> None:
        """Spares those that the listing in the store needs."""
        for outdated in set(paths) - set(self._copied.values()):
            with suppress(OSError):
                (self.store / outdated).unlink()

    def _stored_blobs(self) -> list[str]:
        return [f"{BLOBS}/{path.name}" for path in (self.store / BLOBS).iterdir()]

    def _stage(self, path: str, sha256: str, size: float) -> Path:
        """Its name here is short whatever the file is called. What was appended since it was listed is left out."""
        digest, staged = hashlib.sha256(), self.store / BLOBS / hashlib.sha256(f"{path} {sha256}".encode()).hexdigest()
        try:
            reader = (self.job / path).open("rb")
        except OSError as error:
            raise Unreadable(str(error.strerror)) from None
        with reader, staged.open("wb") as writer:
            while chunk := reader.read(int(min(1 << 20, size - writer.tell()))):
                digest.update(chunk)
                writer.write(chunk)
                if not sha256:  # tells the runner that this version is still wanted
                    os.utime(reader.fileno())
            writer.flush()
            os.fsync(writer.fileno())
        if sha256 not in ("", digest.hexdigest()):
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
            return f"{BLOBS}/{staged.name}"
        return path

    def _append_logs(self) -> None:
        for name in (name for name in LOGS if (self.job / name).exists()):
            with (self.job / name).open("rb") as reader, (self.store / name).open("ab") as writer:
                reader.seek(writer.tell())
                while chunk := reader.read(1 << 20):
                    writer.write(chunk)


def _source(path: str, entry: dict[str, Any]) -> tuple[str, str]:
    return (entry["at"], "") if "at" in entry else (path, entry["sha256"])
