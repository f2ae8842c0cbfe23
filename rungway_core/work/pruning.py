"""Chooses the files of runs that `rungway prune` may delete. The books are never among them."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rungway_core.errors import ConfigError
from rungway_core.events import warn
from rungway_core.runs.run import Run
from rungway_core.work.kinds import work_of
from trainer.spec import SHIP


@dataclass(frozen=True)
class Scope:
    whole: bool = False
    """Whether the run's folder goes, with its results, and not only what it can spare."""
    shipped: bool = False
    """Whether that holds for a run with a shipped model too."""


@dataclass(frozen=True)
class Pruning:
    run: Run
    parts: dict[str, list[Path]] = field(default_factory=dict)
    """What would go, by what it is."""
    kept: str | None = None
    """Why no more of the run goes."""

    def sizes(self) -> list[tuple[str, int]]:
        return [(what, sum(map(size_of, paths))) for what, paths in self.parts.items()]


def pruning_of(run: Run, scope: Scope) -> Pruning:
    return Pruning(run, kept="it is running") if run.has_controller else _pruning_at_rest(run, scope)


def carry_out(shown: Pruning, scope: Scope) -> bool:
    """Deletes nothing, and says so, if the run has been taken up again since it was shown."""
    run = shown.run
    try:
        with run.locked("controller", wait_s=0.2):
            if run.attendants() or _pruning_at_rest(run, scope).parts != shown.parts:
                return False
            for path in (path for paths in shown.parts.values() for path in paths):
                _delete(path)
    except ConfigError:
        return False
    except OSError as error:
        warn(f"{error.filename} cannot be deleted ({error.strerror}).")
        return False
    if run.record.name and not run.exists and (link := run.path.parent / run.record.name).is_symlink():
        link.unlink()
    return True


def size_of(path: Path) -> int:
    inside = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    return sum(each.lstat().st_size for each in (inside if path.is_dir() else [path]))


def _pruning_at_rest(run: Run, scope: Scope) -> Pruning:
    leases, damaged = run.books.unsettled()
    if any(lease.run_id == run.run_id and lease.needs_controller for lease in leases):
        return Pruning(run, kept=f"it has a machine or results to collect, which `rungway resume {run.run_id}` does")
    if any(run.logs(name).exists() for name in damaged):
        return Pruning(run, kept="the record of one of its leases is damaged; see `rungway status`")
    if scope.whole and run.path.is_symlink():
        return Pruning(run, kept=f"it is a link to {run.path.resolve()}, which is yours to delete")
    has_model = run.outputs(SHIP).exists()
    try:
        work = work_of(run.load())
    except ConfigError:
        work = None
    if scope.whole and (scope.shipped or not has_model):
        return Pruning(run, {f"the whole run{', with its shipped model' * has_model}": [run.path]})
    with suppress(ConfigError):
        if work and not work.is_done():
            return Pruning(run, kept="it is unfinished, so only --whole takes its checkpoints")
        if work:
            spare = {"checkpoints": [run.checkpoints("")], **work.spare_files()}
            parts = {what: there for what, paths in spare.items() if (there := list(filter(_has_bytes, paths)))}
            return Pruning(run, parts, "it has a shipped model, which only --shipped takes" if scope.whole else None)
    return Pruning(run, kept="its records cannot be read")


def _has_bytes(path: Path) -> bool:
    return path.exists() and size_of(path) > 0


def _delete(path: Path) -> None:
    """A link is removed, and what it leads to stays."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
