"""Copies a job's results from the machine's disk to storage that outlives it. Standard library only."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path

LOGS = ("job.log", "events.jsonl")


def write_whole(path: Path, content: bytes) -> None:
    partial = path.with_name(f"{path.name}.partial")
    partial.write_bytes(content)
    partial.replace(path)


class Mirror:
    def __init__(self, job: Path, store: Path) -> None:
        self.job, self.store = job, store
        self._copied: dict[str, str] = {}
        self._listing: bytes | None = None

    def copy(self, over: bool) -> None:
        """Copies what the runner has listed. The last good copy stays whole until the new one is all there."""
        name = next((name for name in ("manifest.json", "snapshot.json") if (self.job / name).exists()), None)
        raw = (self.job / name).read_bytes() if name else b'{"files": {}, "areas": []}'
        listing = json.loads(raw)
        self.store.mkdir(parents=True, exist_ok=True)
        self._append_logs()
        if "checkpoints" not in listing["areas"] or (self._listing == raw and not over):
            return
        sums = {path: file["sha256"] for path, file in listing["files"].items()}
        changed = [path for path in sums if self._copied.get(path) != sums[path]]
        for path in changed:
            (self.store / path).parent.mkdir(parents=True, exist_ok=True)
            if _copy_and_hash(self.job / path, self.store / f"{path}.partial") != sums[path]:
                raise ValueError(f"{path} changed while it was copied")
        for path in changed:
            (self.store / f"{path}.partial").replace(self.store / path)
        if name:
            write_whole(self.store / name, raw)
        for path in self._copied.keys() - sums.keys():
            (self.store / path).unlink(missing_ok=True)
        self._copied, self._listing = sums, raw

    def _append_logs(self) -> None:
        for name in (name for name in LOGS if (self.job / name).exists()):
            with (self.job / name).open("rb") as reader, (self.store / name).open("ab") as writer:
                reader.seek(writer.tell())
                while chunk := reader.read(1 << 20):
                    writer.write(chunk)


def _copy_and_hash(source: Path, target: Path) -> str:
    digest = hashlib.sha256()
    with source.open("rb") as reader, target.open("wb") as writer:
        while chunk := reader.read(1 << 20):
            digest.update(chunk)
            writer.write(chunk)
        writer.flush()
        os.fsync(writer.fileno())
    return digest.hexdigest()
