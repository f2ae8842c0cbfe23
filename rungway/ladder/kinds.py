"""The one place that asks what kind a stored run is."""

from typing import TypeVar

from rungway.errors import ConfigError
from rungway.jobs.command import CommandWork
from rungway.jobs.run import Run
from rungway.jobs.series.series import SeriesWork
from rungway.jobs.work import Work
from rungway.ladder.smoke import SmokeWork
from rungway.ladder.work import LadderWork

Kind = TypeVar("Kind", bound=Work)

# Format 1 tells a run's kind by the first of these parts that its record has.
KINDS: dict[str, type[Work]] = {
    "series": SeriesWork,
    "smoke": SmokeWork,
    "command": CommandWork,
    "training": LadderWork,
}


def work_of(run: Run) -> Work:
    for part, kind in KINDS.items():
        if getattr(run.record, part):
            return kind(run)
    raise ConfigError(f"The record of run {run.run_id} names no work.")


def work_as(kind: type[Kind], run: Run, refusal: str | None = None) -> Kind:
    if not isinstance(work := work_of(run), kind):
        why = refusal or f"belongs to the {work.flow} flow. Start a new run for this one."
        raise ConfigError(f"Run {run.run_id} {why}")
    return work
