"""The files of a job's folder, which the machine writes and the controller reads."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import Any, TypedDict

from rungway.providers.machine import steady

JOB_VERSION = 1
"""The version of job.json, which is read only by the runner that is uploaded with it."""
MANIFEST_VERSION = 1
"""The version of each JSON file that a runner writes. `rungway.leasing.manifest` upgrades older ones."""
JOB_VARIABLE = "RUNGWAY_JOB_DIR"
STAGED_VARIABLE = "RUNGWAY_STAGED_DIR"

RUNNER = "runner.py"
SPEC = "job.json"
LOG = "job.log"
EVENTS = "events.jsonl"
REPORTED = "reported.jsonl"
"""The command's own events, before the runner numbers them."""
ALIVE = "alive.lock"
"""The runner holds a lock on this file for as long as it lives."""
HEARTBEAT = "heartbeat.json"
SNAPSHOT = "snapshot.json"
"""Lists the results like the manifest, while the job still runs."""
ENDING = "ending.json"
"""Says how the job ended. It is written ahead of the manifest, since hashing the results takes time."""
MANIFEST = "manifest.json"
STOP = "stop"
COMMAND_PID = "command.pid"
INPUTS = "inputs"
REQUIREMENTS = f"{INPUTS}/requirements.txt"
DATA = "data"
"""Has a link to each piece of staged data."""
OUTPUTS = "outputs"
CHECKPOINTS = "checkpoints"
BLOBS = "blobs"
"""Has files that never change: one version of a checkpoint, or many small results end to end."""
NOT_STARTED = "not-started"
"""The kind of an error that kept the user's command from starting."""
PLAIN_MODE = 0o644


class GpuOrders(TypedDict):
    """The fields of `rungway.providers.job.GpuCheck`."""

    count: int
    rented: bool
    allow_cpu: bool
    patience_s: float


class JobSpec(TypedDict):
    """The content of job.json. `rungway.providers.job.Job` explains the fields."""

    format_version: int
    units: list[str]
    command: list[str]
    workdir: str
    in_python: bool
    env: dict[str, str]
    secrets: list[str]
    no_progress_s: float | None
    keep_stray_files: bool
    stray_folder: str | None
    gpu_limit: int | None
    gpu_check: GpuOrders | None
    typed_command: list[str] | None
    requirements: bool
    links: dict[str, str]


def read_spec(job: Path) -> JobSpec:
    spec: JobSpec = json.loads((job / SPEC).read_bytes())
    return spec


def folder_variables(job: Path) -> dict[str, str]:
    return {
        JOB_VARIABLE: str(job),
        "RUNGWAY_INPUT_DIR": str(job / INPUTS),
        "RUNGWAY_DATA_DIR": str(job / DATA),
        "RUNGWAY_OUTPUT_DIR": str(job / OUTPUTS),
        "RUNGWAY_CHECKPOINT_DIR": str(job / CHECKPOINTS),
    }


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
