"""The one place that asks what kind a stored run is."""

from typing import TypeVar

from rungway.errors import ConfigError
from rungway.jobs.command import CommandWork
from rungway.jobs.run import Run
from rungway.jobs.series.series import SeriesWork
from rungway.jobs.work import Work
from rungway.ladder.recipe_sweep import RecipeSweep
from rungway.ladder.record import smoke_of, training_if_any
from rungway.ladder.smoke import SmokeWork
from rungway.ladder.taught import TaughtLadder
from rungway.ladder.work import LadderWork
from rungway.teacher.record import teaching_if_any
from rungway.teacher.work import LabelWork

Kind = TypeVar("Kind", bound=Work)


def work_of(run: Run) -> Work:
    """Tells the kind by the parts that the record has. Raises ConfigError if one of them is damaged."""
    training = training_if_any(run)
    smoke = smoke_of(run)
    if run.record.series:
        return RecipeSweep(run) if training else SeriesWork(run)
    if smoke:
        return SmokeWork(run)
    if run.record.command:
        return CommandWork(run)
    if training:
        return LadderWork(run)
    if teaching := teaching_if_any(run):
        return TaughtLadder(run) if teaching.trains else LabelWork(run)
    raise ConfigError(f"The record of run {run.run_id} names no work.")


def work_as(kind: type[Kind], run: Run, refusal: str | None = None) -> Kind:
    work = work_of(run)
    if not isinstance(work, kind):
        why = refusal or f"belongs to the {work.flow} flow. Start a new run for this one."
        raise ConfigError(f"Run {run.run_id} {why}")
    return work
