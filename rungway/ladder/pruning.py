"""Chooses the files of runs that `rungway prune` may delete. The books are never among them."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from rungway.errors import ConfigError
from rungway.events import warn
from rungway.jobs.run import Run
from rungway.jobs.work import Work
from rungway.ladder.kinds import work_of
from rungway.ladder.needs import Need, needs_in
from rungway.spelling import resume
from rungway.trainer.replacing import set_aside
from rungway.trainer.runtime.model_spec import SHIP
from rungway.wording import in_turn, short


@dataclass(frozen=True)
class Scope:
    whole: bool = False
    """Whether the run's folder goes, with its results, and not only what it can spare."""
    shipped: bool = False
    """Whether the folder goes even if it has a shipped model."""


@dataclass(frozen=True)
class Pruning:
    run: Run
    parts: dict[str, list[Path]] = field(default_factory=dict)
    """The paths that would go, under words that describe them."""
    kept: str | None = None
    """Why no more of the run goes."""

    @property
    def paths(self) -> list[Path]:
        return [path for paths in self.parts.values() for path in paths]

    def sizes(self) -> list[tuple[str, int]]:
        return [(what, sum(map(size_of, paths))) for what, paths in self.parts.items()]


class Pruner:
    """A pruner serves one command, which first plans, then asks the user, and then deletes."""

    def __init__(self, project: Path, scope: Scope) -> None:
        self._project = project
        self._scope = scope

    def plan(self, runs: Iterable[Run]) -> list[Pruning]:
        """Gives the prunings in the order to carry them out: a base model goes after the models that needed it."""
        needs = needs_in(self._project)
        prunings = [self._pruning_of(run, []) for run in runs]
        # Whatever stays has needs of its own, which may keep more, so this goes round until nothing more stays.
        while True:
            going = {path for pruning in prunings for path in pruning.paths}
            staying = [need for need in needs if going.isdisjoint(need.witness.parents)]
            blocked = [index for index, pruning in enumerate(prunings) if _needs_of(pruning.paths, staying)]
            if not blocked:
                break
            for index in blocked:
                prunings[index] = self._pruning_of(prunings[index].run, staying)
        newest_first = sorted(prunings, key=lambda pruning: pruning.run.run_id, reverse=True)
        return sorted(newest_first, key=lambda pruning: bool(_needs_of(pruning.paths, needs)))

    def carry_out(self, shown: Pruning) -> bool:
        """Gives False, and deletes nothing, if the run has been resumed or become needed since it was shown."""
        run = shown.run
        needs = [need for need in self._needs_after_asking if need.witness.exists()]
        try:
            with run.locked("controller", wait_s=0.2):
                if run.attendants():
                    return False
                may_go_now = _pruning_at_rest(run, self._scope, needs).paths
                if not _covers(may_go_now, shown.paths):
                    return False
                for path in shown.paths:
                    _delete(path)
        except ConfigError:
            return False
        except OSError as error:
            warn(f"{error.filename} cannot be deleted ({error.strerror}).")
            return False
        if run.record.name and not run.exists:
            link = run.path.parent / run.record.name
            if link.is_symlink():
                link.unlink()
        return True

    @cached_property
    def _needs_after_asking(self) -> list[Need]:
        return needs_in(self._project)

    def _pruning_of(self, run: Run, needs: list[Need]) -> Pruning:
        if run.has_controller:
            return Pruning(run, kept="it is running")
        return _pruning_at_rest(run, self._scope, needs)


def size_of(path: Path) -> int:
    if not path.is_dir():
        return path.lstat().st_size
    return sum(Path(folder, name).lstat().st_size for folder, _, names in os.walk(path) for name in names)


def _pruning_at_rest(run: Run, scope: Scope, needs: list[Need]) -> Pruning:
    reason = _reason_to_keep_all(run, scope)
    if reason:
        return Pruning(run, kept=reason)
    try:
        work = work_of(run.load())
    except ConfigError:
        work = None
    reasons = []
    needed = []
    if scope.whole:
        has_model = run.outputs(SHIP).exists() or set_aside(run.outputs(SHIP)).exists()
        needed = _needs_of([run.path], needs)
        if has_model and not scope.shipped:
            reasons.append("it has a shipped model, which only --shipped takes")
        elif not needed:
            what = "the whole run, with its shipped model" if has_model else "the whole run"
            return Pruning(run, {what: [run.path]})
    if work:
        with suppress(ConfigError):
            if not work.is_done():
                return Pruning(run, kept=_in_words(needed) or "it is unfinished, so only --whole takes its checkpoints")
            parts, needed_parts = _spare_parts(work, needs)
            if needed or needed_parts:
                reasons.append(_in_words(needed + needed_parts))
            return Pruning(run, parts, "; ".join(reasons) or None)
    return Pruning(run, kept=_in_words(needed) or "its records cannot be read")


def _reason_to_keep_all(run: Run, scope: Scope) -> str | None:
    leases, damaged = run.books.unsettled()
    if any(lease.run_id == run.run_id and lease.needs_controller for lease in leases):
        return f"it has a machine or results to download, which {resume(run.run_id)} does"
    if any(run.logs(name).exists() for name in damaged):
        return "the record of one of its leases is damaged; see `rungway status`"
    if scope.whole and run.path.is_symlink():
        return f"it is a link to {run.path.resolve()}, which is yours to delete"
    return None


def _spare_parts(work: Work, needs: list[Need]) -> tuple[dict[str, list[Path]], list[Need]]:
    """Gives what a finished run can spare and no other needs, and the needs that keep the rest."""
    parts = {}
    needed = []
    for what, paths in {"checkpoints": [work.run.checkpoints("")], **work.spare_files()}.items():
        present = [path for path in paths if _has_bytes(path)]
        needed += _needs_of(present, needs)
        free = [path for path in present if not _needs_of([path], needs)]
        if free:
            parts[what] = free
    return parts, needed


def _needs_of(paths: list[Path], needs: list[Need]) -> list[Need]:
    """Gives the needs that deleting these would break."""
    if not needs:
        return []
    real = [path.resolve() for path in paths]
    return [need for need in needs if any(map(need.overlaps, real))]


def _in_words(needs: list[Need]) -> str:
    users: dict[Path, dict[str, None]] = {}
    for need in needs:
        users.setdefault(need.path, {})[f"run {need.user}"] = None
    clauses = []
    for path, runs in users.items():
        verb = "need" if len(runs) > 1 else "needs"
        clauses.append(f"{in_turn(list(runs))} {verb} {short(path)}")
    return "; ".join(clauses)


def _covers(paths: list[Path], others: list[Path]) -> bool:
    """Whether each of the others is one of the paths, or lies beneath one."""
    covering = set(paths)
    return all(other in covering or covering.intersection(other.parents) for other in others)


def _has_bytes(path: Path) -> bool:
    return path.exists() and size_of(path) > 0


def _delete(path: Path) -> None:
    """A link is removed, and what it leads to stays."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
