"""The files of a job's folder, which the machine writes and the controller reads."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from rungway.providers.machine import steady

JOB_VERSION = 1
"""Of job.json, which is read only by the runner that is uploaded with it."""
MANIFEST_VERSION = 1
"""Of the manifest and the other JSON files that a runner writes. `leasing.manifest` upgrades those of older runners."""
JOB_VARIABLE = "RUNGWAY_JOB_DIR"
STAGED_VARIABLE = "RUNGWAY_STAGED_DIR"

RUNNER = "runner.py"
SPEC = "job.json"
LOG = "job.log"
EVENTS = "events.jsonl"
REPORTED = "reported.jsonl"  # the command's own events, before they are numbered
HEARTBEAT = "heartbeat.json"
SNAPSHOT = "snapshot.json"  # like the manifest, while the job runs
ENDING = "ending.json"  # how the job ended, ahead of the manifest, whose hashing takes time
MANIFEST = "manifest.json"
STOP = "stop"
COMMAND_PID = "command.pid"
DATA = "data"  # a link to each piece of staged data
OUTPUTS, CHECKPOINTS = "outputs", "checkpoints"
BLOBS = "blobs"  # files that never change: one version of a checkpoint, or many small results end to end
NOT_STARTED = "not-started"  # the kind of an error that came before the user's command, and kept it from starting
PLAIN_MODE = 0o644


def folder_variables(job: Path) -> dict[str, str]:
    folders = {"INPUT": "inputs", "DATA": DATA, "OUTPUT": OUTPUTS, "CHECKPOINT": CHECKPOINTS}
    return {JOB_VARIABLE: str(job), **{f"RUNGWAY_{kind}_DIR": str(job / name) for kind, name in folders.items()}}


def write_json(path: Path, content: dict[str, Any]) -> None:
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    partial.write_text(json.dumps({"format_version": MANIFEST_VERSION, **content}))
    partial.replace(path)


def beat(folder: Path, at: float, stalls_at: float | None = None) -> None:
    """With `ticks`, another process can tell the time by the runner's clock."""
    write_json(folder / HEARTBEAT, {"at": at, "stalls_at": stalls_at, "ticks": steady.ticks()})


def sha256_of(path: Path | str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:  # noqa: PTH123
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()
