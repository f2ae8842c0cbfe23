"""Turns the error that ended a run's flow into the run's ending."""

from contextlib import suppress

from rungway.errors import ConfigError
from rungway.jobs.ending import CANCELLED, STATUSES, note_ending
from rungway.jobs.failures import describe, exit_code, worst
from rungway.jobs.run import RESULT_FILE, Run
from rungway.ladder.kinds import work_of
from rungway.leasing.errors import StillBillingError


def record_ending(run: Run, error: BaseException | None, *, cancelled: bool = False) -> str | None:
    """Gives the error's message, with the whereabouts of any results.

    A run that another process is still working on has not ended, so nothing is recorded for it.
    """
    if error is None:
        status, message = STATUSES[0], None
    elif failure := failure_of(run, error, cancelled=cancelled):
        status, message = STATUSES[exit_code(failure)], describe(failure)
    else:
        status, message = CANCELLED, words_on_stopping(run)
    if not run.attendants()[1:]:
        note_ending(run, status, message)
    with suppress(ConfigError, KeyError):
        if message and (run.path / RESULT_FILE).exists():
            return "\n".join([message, *(work := work_of(run)).whereabouts(work.results())])
    return message


def failure_of(run: Run, error: BaseException, *, cancelled: bool) -> BaseException | None:
    """A machine that is left without a controller outranks any error. A cancellation that left none is no failure."""
    left = [lease.name for lease in run.leases() if lease.is_open and not run.books.is_locked(lease.name)]
    if not left:
        return None if cancelled else error
    if isinstance(error, StillBillingError):
        return error
    advice = f"`rungway resume {run.run_id}` collects it, and `rungway cancel {run.run_id}` stops it safely."
    billing = StillBillingError(f"{', '.join(left)} may still be billing: {advice}")
    return billing if cancelled else worst([billing, error])


def words_on_stopping(run: Run) -> str:
    advice = ""
    if any(not lease.collected for lease in run.leases()):
        advice = (
            f" Its results wait on the provider's storage, which may bill; `rungway resume {run.run_id}` gets them."
        )
    else:
        with suppress(ConfigError):
            advice = f" To go on: `rungway resume {run.run_id}`." * (run.exists and work_of(run).resumable)
    return f"Stopped, with nothing left running.{advice}"
