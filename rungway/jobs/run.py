"""A run: its folder, its record, its configuration and its cost."""

import json
import os
import re
import secrets
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, Self, TypeVar

from filelock import Timeout
from pydantic import BaseModel

from rungway.errors import ConfigError
from rungway.files import write_text
from rungway.jobs.record import RunRecord
from rungway.leasing.rental import RunFolder
from rungway.ledger.balance import Charge, charges_so_far, total
from rungway.ledger.books import Books
from rungway.ledger.formats import Format, NewerFormatError
from rungway.ledger.leases import SAFE_NAME, Lease
from rungway.providers.staging import Data
from rungway.settings.loading import Config, Layer, load_config
from rungway.settings.paths import is_path
from rungway.spelling import option, resume

RUN_FILE = "run.json"
RESULT_FILE = "result.json"
ENDING_FILE = "ending.json"
INPUTS_FILE = "inputs.json"
UNITS_FILE = "units.json"
REPORT_FILE = "report.html"
CONTROLLER_LOG = "controller.log"
DATA_FOLDER = "data"
FORMATS = {
    # In version 2, a cell may have no validation or test rows. A record of version 1 is one of version 2 as it is.
    RUN_FILE: Format([dict]),
    RESULT_FILE: Format(),
    ENDING_FILE: Format(),
    INPUTS_FILE: Format(),
    UNITS_FILE: Format(),
}
"""Any other file in a run's folder is at its first version, unless its reader names a format."""
PRESENCE = "attending"
LONGEST_NAME = 64
SERVED_RUNS = "RUNGWAY_SERVED_RUNS"
"""Names the file from which `rungway serve` learns whose machines to tear down when it is stopped."""
RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")

TypedPart = TypeVar("TypedPart", bound=BaseModel)


class NewerRunError(ConfigError):
    """One of the run's files is whole, but in a format that only a later release reads."""


class Run(RunFolder):
    config: Config
    """`configure` sets it. Rescuing a run or reporting on it needs none."""

    def __init__(self, project: Path, run_id: str | None = None, books: Books | None = None) -> None:
        """Makes a new, empty run. A `Work` drafts it, and nothing is written until `save`."""
        self.books = books or Books(project)
        super().__init__(self.books.folder, run_id or new_run_id())
        self.record = RunRecord(run_id=self.run_id)
        self.progress_marks: dict[str, list[object]] = {}
        """For each target, the state of its work as each lease began. A flow's retries share them."""
        self.before_saving: list[Callable[[], object]] = []
        """Each of these writes some of the files that the draft needs."""
        self.data: Data | None = None
        """Its staged data, once that is drafted or read."""
        self.config_file: Path | None = None
        """The file of settings that was laid over rungway.yaml."""
        self._stored: RunRecord | None = None

    @classmethod
    def open(cls, project: Path, given: str | None = None) -> Self:
        """Takes a run's id, name or folder, and without any opens the latest run."""
        return cls(project, cls.locate(project, given)).load()

    @staticmethod
    def locate(project: Path, given: str | None) -> str:
        """Gives the id of a run that exists, even if its record is damaged."""
        if given is not None:
            run_id = id_of(project, given)
        elif known := run_ids(project):
            run_id = known[-1]
        else:
            raise ConfigError(f"There are no runs in {project}.")
        if not re.fullmatch(SAFE_NAME, run_id):
            raise ConfigError(f"{run_id!r} is not a run id. Run ids are the folder names in {project / 'runs'}.")
        if not (project / "runs" / run_id / RUN_FILE).exists():
            latest = ", ".join(run_ids(project)[-3:]) or "none"
            raise ConfigError(f"There is no run {run_id} in {project}. The latest runs: {latest}.")
        return run_id

    def load(self) -> Self:
        try:
            self.record = self._stored = RunRecord.model_validate(self.read_json(RUN_FILE))
        except ValueError as error:
            raise self._damaged(error) from None
        return self

    def part(self, name: str, kind: type[TypedPart]) -> TypedPart | None:
        """Gives a `Part` of the record as the type that defines it. The first call checks it, and keeps the result."""
        stored = getattr(self.record, name)
        if stored is None or isinstance(stored, kind):
            return stored
        try:
            typed = kind.model_validate(dict(stored))
        except ValueError as error:
            raise self._damaged(error) from None
        setattr(self.record, name, typed)
        return typed

    def _damaged(self, error: ValueError) -> ConfigError:
        return ConfigError(f"{self.path / RUN_FILE} is damaged: {str(error).splitlines()[0]}")

    def configure(self, file: Path | None = None, flags: Layer | None = None) -> Self:
        """A run that exists keeps its experiment. Its caps and machines are today's, under its own overrides."""
        part = self.record.training or self.record.teaching
        self.config_file = file
        fixed = part.experiment.model_dump(mode="json") if part else {}
        self.config = load_config(self.project, file, flags or {}, fixed, stored=self.record.overrides)
        return self

    def go_on_as(self, earlier: "Run") -> None:
        """Turns a draft into the run that the same request began. It keeps that run's caps, unless it has its own."""
        self.run_id = earlier.run_id
        self.record = self._stored = earlier.record
        self.define(overrides={"budget": earlier.record.overrides.get("budget", {})})
        self.configure(None, self.config.overrides)

    def define(self, **parts: Any) -> None:
        self.record = self.record.model_copy(update=parts)

    def save(self) -> None:
        """Creates the run, or keeps what is new in its record, such as a cap that was raised for one resume."""
        name = self.record.name
        stored_name = self._stored.name if self._stored else None
        if name is None or name == stored_name:
            self._write()
            return
        with self.books.lock("run-names"):  # another run may have asked for the name since, and saved first
            self._require_free(name)
            self._write()
            link = self.path.parent / name
            with suppress(OSError):  # the file system may have no links
                link.unlink(missing_ok=True)  # a deleted run may have left its link
                link.symlink_to(self.run_id)

    def _write(self) -> None:
        self.define(overrides=self.config.overrides)
        if self.exists and not self.before_saving and self.record == self._stored:
            return
        if not self.exists:
            self._record_origin()
        while self.before_saving:
            write_files = self.before_saving.pop(0)
            write_files()
        gitignore = self.path.parent / ".gitignore"
        if not gitignore.exists() and not run_ids(self.project):
            write_text(gitignore, "# Runs hold copies of your data and large models.\n*\n")
        self.write_json(RUN_FILE, self.record.model_dump(mode="json"), indent=2)
        self._stored = self.record

    def _record_origin(self) -> None:
        commit = self._git("rev-parse", "HEAD")
        is_dirty = None
        if commit:
            # The books change with every run, and say nothing about the code or the data.
            is_dirty = bool(self._git("status", "--porcelain", "--untracked-files=no", "--", ".", ":!ledger"))
        self.define(created_at=datetime.now(UTC), git_commit=commit, git_dirty=is_dirty)

    @property
    def exists(self) -> bool:
        return (self.path / RUN_FILE).exists()

    @property
    def last_used(self) -> datetime:
        """When a controller last wrote to its folder."""
        written = (self.path / name for name in (RUN_FILE, RESULT_FILE, ENDING_FILE, "leases"))
        return datetime.fromtimestamp(max(path.stat().st_mtime for path in written if path.exists()), UTC)

    def read_json(self, name: str | Path, form: Format | None = None) -> dict[str, Any]:
        form = form or FORMATS.get(str(name), Format())
        path = self.path / name
        try:
            return form.upgrade(json.loads(path.read_bytes()), path)
        except (OSError, ValueError) as error:
            raise ConfigError(f"{path} is damaged or missing: {error}") from None
        except NewerFormatError as error:
            raise NewerRunError(str(error)) from None

    def write_json(self, name: str, content: dict[str, Any], indent: int | None = None) -> None:
        stamped = FORMATS.get(name, Format()).stamped(content)
        write_text(self.path / name, json.dumps(stamped, indent=indent) + "\n")

    def leases(self) -> list[Lease]:
        """Another run's damaged record is reported elsewhere, and must not hide this run's results."""
        return self.books.select(run_id=self.run_id)

    def charges(self) -> list[Charge]:
        """Their total is the run's cost: what the gate counts, and what its open leases have run up."""
        return charges_so_far(self.books, datetime.now(UTC), run_id=self.run_id)

    def api_calls(self) -> int:
        return sum(lease.calls.count for lease in self.leases() if lease.calls)

    def spent(self, but: str = "") -> Decimal:
        """The run's cost without its open leases, and without the one named."""
        left_out = {but, *(lease.name for lease in self.leases() if lease.is_open)}
        return total(charge for charge in self.charges() if charge.lease not in left_out)

    def refusal_while_live(self) -> ConfigError:
        return ConfigError(f"Run {self.run_id} has a live controller. Follow it with `rungway logs -f {self.run_id}`.")

    @contextmanager
    def locked(self, holder: str, target: str = "", wait_s: float = 1) -> Iterator[None]:
        """Holds the lock of the run's `controller`, of a series' `dealer`, or of the `run` of one target's steps."""
        lock = self.books.lock("-".join(filter(None, (holder, self.run_id, target))))
        try:
            held = lock.acquire(timeout=wait_s)
        except Timeout:
            raise self.refusal_while_live() from None
        with held:
            yield

    @property
    def has_controller(self) -> bool:
        return self.books.is_locked(f"controller-{self.run_id}") or bool(self.attendants())

    def attendants(self) -> list[str]:
        """Names the lock of each process that is working on the run: a command, or a deployment's flow."""
        return [name for name in self.books.lock_names(f"{PRESENCE}-{self.run_id}-*") if self.books.is_locked(name)]

    def name_as(self, name: str | None) -> None:
        """A name stands for the run's id, so no other run may have it, and rungway.yaml has no key for it."""
        if not name or name == self.record.name:
            return
        if not re.fullmatch(SAFE_NAME, name) or len(name) > LONGEST_NAME:
            rule = f"up to {LONGEST_NAME} letters, digits, dots, dashes and underscores"
            raise ConfigError(f"{option('--name')} {name!r}: a name has {rule}, and begins with a letter or a digit.")
        if self.record.name:
            raise ConfigError(f"{option('--name')} {name}: run {self.run_id} is called {self.record.name} already.")
        self._require_free(name)
        self.define(name=name)

    def _require_free(self, name: str) -> None:
        asked = f"{option('--name')} {name}"
        other_id = id_of(self.project, name)
        if Run(self.project, other_id).exists:
            raise ConfigError(f"{asked}: run {other_id} has that name. Choose another, or {resume(name)}.")
        if name == REPORT_FILE or (self.path.parent / name).exists():
            raise ConfigError(f"{asked}: that name is taken in {self.path.parent}. Choose another.")

    def _git(self, *arguments: str) -> str | None:
        with suppress(OSError, subprocess.SubprocessError):
            done = subprocess.run(["git", "-C", self.project, *arguments], capture_output=True, timeout=20, check=True)
            return done.stdout.decode(errors="replace").strip()
        return None


def new_run_id(when: datetime | None = None, suffix: str | None = None) -> str:
    when = when or datetime.now(UTC)
    return f"{when.astimezone(UTC):%Y%m%d-%H%M%S}-{suffix or secrets.token_hex(3)}"


def id_of(project: Path, given: str) -> str:
    """Turns a run's name or folder into its id. A word that is no run's is left as it is, for the caller to refuse."""
    home, word = home_of(project, given)
    if home != project:
        its_project = option("--project", str(home), quoted=True)
        raise ConfigError(f"{given} is a run of another project. Go to {home}, or add {its_project}.")
    folder = project / "runs" / word
    if (folder / RUN_FILE).exists():
        return _stands_for(folder) or word
    return next((run.run_id for run in readable_runs(project) if run.record.name == word), word)


def home_of(project: Path, given: str) -> tuple[Path, str]:
    """Gives the project that a run is in, and its id or name there. A path is followed to wherever it leads."""
    if not is_path(given):
        return project, given
    runs = project / "runs"
    folder = _followed(given)
    if folder.parent == _followed(runs):  # the folder may be gone, while its machine is not
        return project, folder.name
    for run_id in run_ids(project):
        if _followed(runs / run_id) == folder:
            return project, run_id
    if folder.parent.name == "runs" and (folder / RUN_FILE).exists():
        return folder.parent.parent, folder.name
    raise ConfigError(f"{given} is not a run's folder in a project. `rungway runs` lists the runs of {project}.")


def _followed(path: str | Path) -> Path:
    """Unlike Path's own methods, these raise nothing for a loop of links or an unknown user."""
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111


def run_ids(project: Path) -> list[str]:
    """Oldest first."""
    folders = (path.parent for path in (project / "runs").glob(f"*/{RUN_FILE}"))
    return sorted(folder.name for folder in folders if not _stands_for(folder))


def _stands_for(folder: Path) -> str | None:
    """Gives the run's id if the folder is only its name: a link, or what `cp -L` or an archive made of that."""
    if not RUN_ID.fullmatch(folder.name):
        with suppress(OSError, ValueError, KeyError, TypeError):
            record = json.loads((folder / RUN_FILE).read_bytes())
            run_id = record["run_id"]
            if folder.name == record["name"] and folder.name != run_id and (folder.parent / run_id).exists():
                return str(run_id)
    if folder.is_symlink() and len(folder.readlink().parts) == 1:
        return folder.readlink().name
    return None


def readable_runs(project: Path) -> Iterator[Run]:
    """Newest first. A damaged run is reported when it is opened, and not to those who only look past it."""
    for run_id in reversed(run_ids(project)):
        with suppress(ConfigError):
            yield Run(project, run_id).load()
