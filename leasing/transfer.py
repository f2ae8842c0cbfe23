"""Copies files off a machine, verified by hash. A transfer that fails changes nothing here, and resumes."""

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError, field_validator

from leasing.errors import PullError
from leasing.events import Event, GpuSeen, parse_job_event
from leasing.rental import Rental
from ledger.leases import Outcome
from providers.machine import runner
from providers.machine.runner import CHECKPOINTS, OUTPUTS


class Listed(BaseModel):
    size: int = Field(ge=0)
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")


class Failure(BaseModel):
    kind: str
    message: str


class Manifest(BaseModel):
    """What a runner says of its job. It comes from another machine, so nothing in it is trusted unchecked."""

    format_version: Literal[1]
    outcome: Outcome | None = None
    """None in the snapshot of a job that is still running."""
    exit_code: int | None = None
    error: Failure | None = None
    areas: list[str]
    files: dict[str, Listed]

    @field_validator("files")
    @classmethod
    def _stay_inside(cls, files: dict[str, Listed]) -> dict[str, Listed]:
        for name in files:
            area, *parts = name.split("/")
            if area not in (OUTPUTS, CHECKPOINTS) or not parts or {"", ".", ".."} & set(parts) or "\0" in name:
                raise ValueError(f"{name!r} is outside the job's results")
        return files


def parse_manifest(raw: bytes) -> Manifest:
    try:
        return Manifest.model_validate_json(raw)
    except ValidationError as error:
        raise PullError(f"the job's manifest is not valid: {error.errors()[0]['msg']}") from None


def pull_logs(rental: Rental) -> tuple[list[Event], str]:
    """Appends to our copies of the job's events and log, and returns what is new in each."""
    events = list(map(parse_job_event, _append_new(rental, runner.EVENTS, whole_lines=True).splitlines()))
    for event in (event for event in events if isinstance(event, GpuSeen)):
        rental.record(gpu_seen=event.gpu)
    return events, _append_new(rental, runner.LOG, whole_lines=False).decode(errors="replace")


def pull_files(rental: Rental, manifest: Manifest, *, interruptible: bool = False) -> None:
    """All of them or none. `interruptible` gives way to a cancellation, as a snapshot can afford to."""
    places = {
        runner.OUTPUTS: rental.folder.outputs(rental.lease.target),
        runner.CHECKPOINTS: rental.folder.checkpoints(rental.lease.target),
    }
    wanted = {name: places[name.partition("/")[0]] / name.partition("/")[2] for name in manifest.files}
    # Outputs go first: a checkpoint may be dropped only once the result that replaces it is here.
    names = sorted(wanted, key=lambda name: (not name.startswith(runner.OUTPUTS), name))
    staging = rental.logs / "pull.partial"
    staged = {
        name: staging / hashlib.sha256(f"{name} {manifest.files[name].sha256}".encode()).hexdigest()
        for name in names
        if not _in_place(rental, wanted[name], manifest.files[name])
    }
    staging.mkdir(parents=True, exist_ok=True)
    for outdated in set(staging.iterdir()) - set(staged.values()):
        outdated.unlink()
    for name, path in staged.items():
        _download(rental, name, manifest.files[name], path, interruptible)
    for name, path in staged.items():
        wanted[name].parent.mkdir(parents=True, exist_ok=True)
        path.replace(wanted[name])
        rental.verified[wanted[name]] = manifest.files[name].sha256
    shutil.rmtree(staging)
    if runner.CHECKPOINTS in manifest.areas:
        _keep_only(set(wanted.values()), places[runner.CHECKPOINTS])


def _append_new(rental: Rental, name: str, whole_lines: bool) -> bytes:
    copy = rental.logs / name
    new = rental.read(name, copy.stat().st_size if copy.exists() else 0) or b""
    if whole_lines:
        new = new[: new.rfind(b"\n") + 1]
    if new:
        copy.parent.mkdir(parents=True, exist_ok=True)
        with copy.open("ab") as file:
            file.write(new)
    return new


def _in_place(rental: Rental, path: Path, listed: Listed) -> bool:
    if not path.is_file() or path.stat().st_size != listed.size:
        return False
    if path not in rental.verified:
        rental.verified[path] = runner.describe_file(path)["sha256"]
    return rental.verified[path] == listed.sha256


def _download(rental: Rental, name: str, listed: Listed, path: Path, interruptible: bool) -> None:
    with path.open("ab") as file:
        try:
            for chunk in rental.provider.read(rental.name, name, file.tell()) if file.tell() < listed.size else ():
                rental.bytes_pulled += file.write(chunk)
                if file.tell() > listed.size:
                    break
                if interruptible and rental.controller.cancelled():
                    raise PullError("cancelled")
        except FileNotFoundError:
            raise PullError(f"{name} is listed but missing") from None
        file.flush()
        os.fsync(file.fileno())  # the machine's copy is deleted next
    if runner.describe_file(path)["sha256"] != listed.sha256:
        path.unlink()
        raise PullError(f"{name} does not match its SHA-256")


def _keep_only(kept: set[Path], folder: Path) -> None:
    for path in [*sorted(folder.rglob("*"), reverse=True), folder, folder.parent]:
        if path.is_file() and path not in kept:
            path.unlink()
        elif path.is_dir():
            with suppress(OSError):  # it is not empty, or another batch of the run has just removed it
                path.rmdir()
