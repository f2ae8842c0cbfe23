"""`run.json`: what a run is, written once before anything is rented."""

import json
import re
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError

from intake.writing import write_text
from leasing.folders import RunFolder
from ledger.books import Books
from ledger.leases import SAFE_NAME, Lease
from rungway_core.config.settings import Command, Experiment, Series, Smoke
from rungway_core.errors import ConfigError
from trainer.spec import Cell, ModelRef

FORMAT_VERSION = 1
RUN_FILE = "run.json"
CONTROLLER_LOG = "controller.log"


class Size(BaseModel):
    """What an estimate of time and memory needs to know of the model, and of the data in its tokens."""

    parameters: int
    block_parameters: int
    """Those that every token is multiplied by."""
    layers: int
    width: int
    tokens: int
    distinct_tokens: int
    """With each repeated text once."""
    longest: int
    attended_pairs: int
    """Over all rows and layers."""


class Training(BaseModel):
    """An experiment with its data read and its model resolved."""

    experiment: Experiment
    data_sha256: str
    rows: int
    characters: int
    labels: list[str]
    text_column: str
    cells: list[Cell]
    model: ModelRef | None
    train_share: float
    scored_share: float
    """Of all rows, in the average cell."""
    size: Size | None
    notes: list[str]


class RunRecord(BaseModel):
    model_config = ConfigDict(extra="allow")

    format_version: int = FORMAT_VERSION
    run_id: str
    created_at: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    git_commit: str | None = None
    git_dirty: bool | None = None
    overrides: dict[str, Any] = Field(default_factory=dict)
    """What `--config` and flags laid over rungway.yaml, outside the experiment. A resume lays it over today's file."""
    training: Training | None = None
    command: Command | None = None
    smoke: Smoke | None = None
    series: Series | None = None

    @property
    def kind(self) -> str:
        return self.series.kind if self.series else "smoke" if self.smoke else "command" if self.command else "ladder"


def new_run_id(when: datetime | None = None, suffix: str | None = None) -> str:
    return f"{(when or datetime.now(UTC)).astimezone(UTC):%Y%m%d-%H%M%S}-{suffix or secrets.token_hex(3)}"


def run_folder(project: Path, run_id: str) -> RunFolder:
    if not re.fullmatch(SAFE_NAME, run_id):
        raise ConfigError(f"{run_id!r} is not a run id. Run ids are the folder names in {project / 'runs'}.")
    return RunFolder(project, run_id)


def run_ids(project: Path) -> list[str]:
    """Oldest first."""
    return sorted(path.parent.name for path in (project / "runs").glob(f"*/{RUN_FILE}"))


def choose_run(project: Path, given: str | None) -> RunFolder:
    """Takes a run's id or its folder; without either, the latest run."""
    if given is None and not (known := run_ids(project)):
        raise ConfigError(f"There are no runs in {project}.")
    return run_folder(project, known[-1] if given is None else Path(given).name)


def readable_runs(project: Path) -> Iterator[tuple[RunFolder, RunRecord]]:
    """Newest first. A damaged run is reported when it is opened, and not to those who only look past it."""
    for folder in (RunFolder(project, run_id) for run_id in reversed(run_ids(project))):
        with suppress(ConfigError, OSError):
            yield folder, load_run(folder)


def controller_lock(folder: RunFolder) -> str:
    """The lock that the command line holds for as long as it drives a run."""
    return f"controller-{folder.run_id}"


def work_lock(folder: RunFolder, target: str) -> str:
    """The lock of whichever process takes one of a run's targets through the eight steps."""
    return f"run-{folder.run_id}-{target}"


def driven_runs(project: Path) -> list[str]:
    books = Books(project)
    locks = {run_id: controller_lock(RunFolder(project, run_id)) for run_id in run_ids(project)}
    return [run_id for run_id, lock in locks.items() if books.is_locked(lock)]


def busy(folder: RunFolder) -> ConfigError:
    return ConfigError(f"Run {folder.run_id} has a live controller. Follow it with `rungway logs -f {folder.run_id}`.")


def leases_of(folder: RunFolder) -> list[Lease]:
    """Another run's damaged record is reported elsewhere, and must not hide this run's results."""
    return [lease for lease in Books(folder.project).readable_leases()[0] if lease.run_id == folder.run_id]


def spent_by(folder: RunFolder) -> Decimal:
    """The cost so far of the run's closed leases."""
    now = datetime.now(UTC)
    return sum((lease.cost(now) for lease in leases_of(folder) if not lease.is_open), Decimal(0))


def new_record(folder: RunFolder, overrides: dict[str, Any], **what: Any) -> RunRecord:
    commit = _git(folder.project, "rev-parse", "HEAD")
    # The books change with every run, and say nothing about the code or the data.
    changes = commit and _git(folder.project, "status", "--porcelain", "--untracked-files=no", "--", ".", ":!ledger")
    dirty = bool(changes) if commit else None
    return RunRecord(run_id=folder.run_id, git_commit=commit, git_dirty=dirty, overrides=overrides, **what)


def save_run(folder: RunFolder, record: RunRecord) -> None:
    if not (ignore := folder.path.parent / ".gitignore").exists() and run_ids(folder.project) == []:
        write_text(ignore, "# Runs hold copies of your data and large models.\n*\n")
    write_text(folder.path / RUN_FILE, record.model_dump_json(indent=2) + "\n")


def find_run(folder: RunFolder) -> RunRecord | None:
    path = folder.path / RUN_FILE
    if not path.exists():
        return None
    try:
        raw = json.loads(path.read_bytes())
        if isinstance(raw, dict) and raw.get("format_version") != FORMAT_VERSION:
            raise ConfigError(f"{path} was written by a newer Rungway. Upgrade to open it.")
        return RunRecord.model_validate(raw)
    except (ValueError, ValidationError) as error:
        raise ConfigError(f"{path} is damaged: {str(error).splitlines()[0]}") from None


def load_run(folder: RunFolder) -> RunRecord:
    if record := find_run(folder):
        return record
    latest = ", ".join(run_ids(folder.project)[-3:]) or "none"
    raise ConfigError(f"There is no run {folder.run_id} in {folder.project}. The latest runs: {latest}.")


def _git(folder: Path, *arguments: str) -> str | None:
    try:
        done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()
