"""Rule 6: copies results off a machine, verified by hash. A pull that fails leaves what was here before."""

import hashlib
import json
import os
import shutil
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from intake.writing import write_text
from leasing.desk import Event
from leasing.errors import PullError
from leasing.manifest import Listed, Manifest, parse_manifest
from leasing.rental import Rental
from providers import runner
from providers.errors import ProviderError

PULL_TRIES = 3
STOP_PATIENCE = timedelta(seconds=runner.STOP_GRACE_S + 5)


def collect(rental: Rental) -> None:
    """Ends the job if it is still running, and pulls all that it left."""
    if rental.lease.collected:
        return
    _end_job(rental)
    for attempt in range(1, PULL_TRIES + 1):
        try:
            _pull_everything(rental)
            return
        except (PullError, ProviderError, OSError) as error:
            if attempt == PULL_TRIES:
                raise PullError(
                    f"The results of {rental.name} could not be pulled: {error}. They are kept; "
                    f"`rungway resume {rental.lease.run_id}` or `rungway reap` tries again."
                ) from error
        if rental.past_deadline:
            _terminate_quietly(rental)
        rental.desk.clock.sleep(attempt)


def final_manifest(rental: Rental) -> Manifest | None:
    raw = rental.read(runner.MANIFEST)
    return None if raw is None else parse_manifest(raw)


def pull_logs(rental: Rental) -> tuple[list[Event], str]:
    """Appends to our copies of the job's events and log, and returns what is new in each."""
    events = []
    for line in _append_new(rental, runner.EVENTS, whole_lines=True).splitlines():
        with suppress(ValueError):  # a line that a full disk cut short
            events.append(json.loads(line))
    return events, _append_new(rental, runner.LOG, whole_lines=False).decode(errors="replace")


def pull_files(rental: Rental, manifest: Manifest) -> None:
    places = {
        runner.OUTPUTS: rental.folder.outputs(rental.lease.target),
        runner.CHECKPOINTS: rental.folder.checkpoints(rental.lease.target),
    }
    wanted = {name: places[name.partition("/")[0]] / name.partition("/")[2] for name in manifest.files}
    staging = rental.logs / "pull.partial"
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        # Outputs go first: a checkpoint may be dropped only once the result that replaces it is here.
        names = sorted(wanted, key=lambda name: (not name.startswith(runner.OUTPUTS), name))
        missing = [name for name in names if not _in_place(rental, wanted[name], manifest.files[name])]
        for index, name in enumerate(missing):
            _download(rental, name, manifest.files[name], staging / str(index))
        for index, name in enumerate(missing):
            wanted[name].parent.mkdir(parents=True, exist_ok=True)
            (staging / str(index)).replace(wanted[name])
            rental.verified[wanted[name]] = manifest.files[name].sha256
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    if runner.CHECKPOINTS in manifest.areas:
        _keep_only(set(wanted.values()), places[runner.CHECKPOINTS])


def _end_job(rental: Rental) -> None:
    """Gives the job time to checkpoint. If it takes longer, or the deadline is here, the machine goes first."""
    clock = rental.desk.clock
    with suppress(ProviderError):
        if rental.provider.machine(rental.name).state == "running" and rental.lease.outcome != "never-started":
            rental.provider.stop(rental.name)
            give_up_at = min(rental.lease.deadline + timedelta(seconds=1), clock.now() + STOP_PATIENCE)
            while clock.now() < give_up_at and rental.provider.machine(rental.name).state == "running":
                clock.sleep(rental.provider.poll_s)
        if rental.read(runner.MANIFEST) is not None and not rental.past_deadline:
            return
    _terminate_quietly(rental)


def _terminate_quietly(rental: Rental) -> None:
    with suppress(ProviderError):  # teardown insists, and reports
        rental.provider.terminate(rental.name)


def _pull_everything(rental: Rental) -> None:
    pull_logs(rental)
    manifest = final_manifest(rental)
    if manifest:
        pull_files(rental, manifest)
        write_text(rental.logs / runner.MANIFEST, manifest.model_dump_json(indent=2))
    elif rental.provider.machine(rental.name).billing and rental.lease.outcome != "never-started":
        raise PullError("the job has not ended")
    elif snapshot := rental.read(runner.SNAPSHOT):
        with suppress(PullError):  # the machine died after moving on from it; what was pulled earlier stands
            pull_files(rental, parse_manifest(snapshot))
    # What the controller saw, such as a stall, says more than the runner's view of being stopped.
    said = manifest.outcome if manifest else None
    started = (rental.logs / runner.EVENTS).exists()
    seen = rental.lease.outcome if said in (None, "cancelled", "lost") else None
    rental.record(collected=True, outcome=seen or said or ("lost" if started else "never-started"))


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
        with path.open("rb") as file:
            rental.verified[path] = hashlib.file_digest(file, "sha256").hexdigest()
    return rental.verified[path] == listed.sha256


def _download(rental: Rental, name: str, listed: Listed, path: Path) -> None:
    digest = hashlib.sha256()
    with path.open("wb") as file:
        try:
            for chunk in rental.provider.read(rental.name, name):
                digest.update(chunk)
                file.write(chunk)
                if file.tell() > listed.size:
                    break
        except FileNotFoundError:
            raise PullError(f"{name} is listed but missing") from None
        file.flush()
        os.fsync(file.fileno())  # the machine's copy is deleted next
    if digest.hexdigest() != listed.sha256:
        raise PullError(f"{name} does not match its SHA-256")


def _keep_only(kept: set[Path], folder: Path) -> None:
    for path in [*sorted(folder.rglob("*"), reverse=True), folder, folder.parent]:
        if path.is_file() and path not in kept:
            path.unlink()
        elif path.is_dir() and not any(path.iterdir()):
            path.rmdir()
