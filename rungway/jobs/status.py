"""How a run stands, and how to go on with it. `rungway runs`, the reports and the UI all ask here."""

from collections.abc import Sequence
from dataclasses import dataclass

from rungway.jobs.ending import CANCELLED, COMPLETED, FAILED, NO_CAPACITY, OVER_BUDGET, STILL_BILLING, Ending, ending_of
from rungway.jobs.run import Run
from rungway.jobs.work import Work
from rungway.leasing.rental import has_controller
from rungway.ledger.leases import Lease

RUNNING = "running"
INTERRUPTED = "interrupted"
"""Its controller died before it had finished."""

# These stand for a run that left no ending. A controller follows an expired, stalled, lost or unstarted lease with
# another, so a run that ends on one of those has lost its controller, and has not failed.
BY_LAST_OUTCOME: dict[str | None, tuple[str, str | None]] = {
    "cancelled": (CANCELLED, None),
    "no-capacity": (NO_CAPACITY, "No provider had a machine for it."),
    "failed": (FAILED, "Its last job failed. `rungway logs {run_id}` shows what that printed."),
    "out-of-memory": (FAILED, "Its last job ran out of memory."),
    "expired": (INTERRUPTED, "Its last lease ran out of the time that its cap, or max_runtime_hours, allowed."),
    "stalled": (INTERRUPTED, "Its last job stopped making progress."),
    "lost": (INTERRUPTED, "Its last machine was lost."),
    "never-started": (INTERRUPTED, "Its last machine never started."),
}


@dataclass(frozen=True)
class Status:
    name: str
    """An ending's status, RUNNING or INTERRUPTED."""
    reason: str | None = None
    """Why it stopped, without advice on how to go on."""
    needs_higher_cap: bool = False
    ending: Ending | None = None
    """What its controller recorded. Without that, the status comes from its leases and its files."""
    is_winding_up: bool = False
    """Whether its controller, which has recorded the ending, may still be writing the report or copying results."""

    @property
    def listed_as(self) -> str:
        """Whoever waits for a run to stop running expects its results to be there."""
        return RUNNING if self.is_winding_up else self.name


def status_of(work: Work, leases: Sequence[Lease]) -> Status:
    """`leases` are the run's own, oldest first."""
    ending = ending_of(work.run)
    by_machines = status_by_machines(work.run, leases)
    if ending is None:
        return by_machines or _without_ending(work, leases)
    if by_machines and by_machines.name == RUNNING:
        return _as_recorded(ending, is_winding_up=True)
    if by_machines and ending.status != STILL_BILLING:
        return Status(STILL_BILLING, by_machines.reason, ending=ending)
    if not by_machines and ending.status == STILL_BILLING:
        return _after_billing_stopped(work, leases, ending)
    return _as_recorded(ending)


def status_by_machines(run: Run, leases: Sequence[Lease]) -> Status | None:
    """Gives None for a run that has neither a controller nor a machine. It needs no readable record."""
    unsettled = [lease for lease in leases if lease.needs_controller]
    if run.has_controller or any(has_controller(run.books, lease) for lease in unsettled):
        return Status(RUNNING)
    if any(lease.has_machine for lease in unsettled):
        return Status(STILL_BILLING, "Nothing is working on the run, and one of its leases is still open.")
    return None


def _as_recorded(ending: Ending, *, is_winding_up: bool = False) -> Status:
    is_unexplained_cap = ending.status == OVER_BUDGET and not ending.message
    return Status(ending.status, ending.reason, ending.needs_higher_cap or is_unexplained_cap, ending, is_winding_up)


def _without_ending(work: Work, leases: Sequence[Lease]) -> Status:
    """A controller that is killed writes no ending, and neither did the first release."""
    if work.is_complete() and not any(lease.needs_controller for lease in leases):
        return Status(COMPLETED)
    outcome = leases[-1].outcome if leases else None
    if leases and leases[-1].calls and outcome != "cancelled":
        return Status(INTERRUPTED, "Its controller died while it was buying labels, or just after.")
    name, reason = BY_LAST_OUTCOME.get(outcome, (INTERRUPTED, "It left no record of why."))
    if reason:
        reason = reason.format(run_id=work.run.run_id)
    return Status(name, reason, needs_higher_cap=outcome == "expired")


def _after_billing_stopped(work: Work, leases: Sequence[Lease], ending: Ending) -> Status:
    by_leases = _without_ending(work, leases)
    if by_leases.name in (COMPLETED, CANCELLED):
        return Status(by_leases.name, ending=ending)
    reason = "A machine could not be confirmed gone when the run ended. It has been since."
    return Status(FAILED, reason, ending=ending)
