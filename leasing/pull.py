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
from leasing.errors import PullError, ResultsWaitingError
from leasing.manifest import Listed, Manifest, parse_manifest
from leasing.rental import Rental
from providers import runner
from providers.errors import ProviderError, StorageOfflineError

PULL_TRIES = 3
STOP_PATIENCE = timedelta(seconds=runner.STOP_GRACE_S + 120)  # large results take time to hash


def collect(rental: Rental) -> None:
    """Ends the job if it is still running, and pulls all that it left."""
    if rental.lease.collected:
        return
    if rental.lease.is_open:
        _end_job(rental)
    for attempt in range(1, PULL_TRIES + 1):
        try:
            _pull_everything(rental, last_try=attempt == PULL_TRIES)
            return
        except StorageOfflineError as error:
            message = f"{rental.name}: {error}. `rungway resume {rental.lease.run_id}` fetches them."
            raise ResultsWaitingError(message) from None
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
    ours = rental.logs / runner.MANIFEST
    raw = ours.read_bytes() if ours.exists() else None if rental.lease.collected else rental.read(runner.MANIFEST)
    return None if raw is None else parse_manifest(raw)


def pull_logs(rental: Rental) -> tuple[list[Event], str]:
    """Appends to our copies of the job's events and log, and returns what is new in each."""
    events = []
    for line in _append_new(rental, runner.EVENTS, whole_lines=True).splitlines():
        with suppress(ValueError):  # a line that a full disk cut short
            events.append(json.loads(line))
    return events, _append_new(rental, runner.LOG, whole_lines=False).decode(errors="replace")


def pull_files(rental: Rental, manifest: Manifest, *, interruptible: bool = False) -> None:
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
            _download(rental, name, manifest.files[name], staging / str(index), interruptible)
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
        billing = rental.provider.machine(rental.name).billing
        rental.seen_billing |= billing
        if billing and rental.lease.outcome != "never-started":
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


def _pull_everything(rental: Rental, last_try: bool) -> None:
    pull_logs(rental)
    manifest = final_manifest(rental)
    if manifest:
        pull_files(rental, manifest)
        write_text(rental.logs / runner.MANIFEST, manifest.model_dump_json(indent=2))
    elif rental.provider.machine(rental.name).billing and rental.lease.outcome != "never-started":
        raise PullError("the job has not ended")
    elif snapshot := rental.read(runner.SNAPSHOT):
        _salvage(rental, parse_manifest(snapshot), last_try)
    # What the controller saw, such as a stall, says more than the runner's view of being stopped.
    said = manifest.outcome if manifest else None
    started = (rental.logs / runner.EVENTS).exists()
    seen = rental.lease.outcome if said in (None, "cancelled", "lost") else None
    rental.record(collected=True, outcome=seen or said or ("lost" if started else "never-started"))
    with suppress(ProviderError, OSError):
        rental.provider.acknowledge(rental.name)


def _salvage(rental: Rental, snapshot: Manifest, last_try: bool) -> None:
    """A lost machine may have moved on from its last snapshot. Then each area that still matches is taken alone."""
    if not last_try:
        return pull_files(rental, snapshot)
    for area in snapshot.areas:
        files = {name: listed for name, listed in snapshot.files.items() if name.startswith(f"{area}/")}
        if files:
            with suppress(PullError):
                pull_files(rental, snapshot.model_copy(update={"areas": [area], "files": files}))
    return None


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


def _download(rental: Rental, name: str, listed: Listed, path: Path, interruptible: bool) -> None:
    digest = hashlib.sha256()
    with path.open("wb") as file:
        try:
            for chunk in rental.provider.read(rental.name, name):
                digest.update(chunk)
                file.write(chunk)
                # A snapshot can wait; a stop request cannot.
                if file.tell() > listed.size or (interruptible and rental.desk.cancelled()):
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
