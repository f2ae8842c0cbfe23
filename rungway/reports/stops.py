"""The facts of stop.html: what kept a run from completing, and how to go on with it."""

import re
from dataclasses import dataclass

from rungway.jobs.ending import CANCELLED, ending_of
from rungway.jobs.run import RESULT_FILE, Run
from rungway.jobs.work import Results, Work
from rungway.ledger.leases import Lease
from rungway.wording import in_turn

RUNNING, UNFINISHED, EXPIRED, REFUSED_BY_CAP = "running", "unfinished", "expired", "refused-by-cap"
OVER_BUDGET, STILL_BILLING = "over-budget", "still-billing"

# For each status: how the headline opens, its colour, and what stands in place of the score of the rung that it met.
WORDS = {
    RUNNING: ("The run is still going", "running", "under way"),
    CANCELLED: ("The run was cancelled", "halted", "cancelled"),
    OVER_BUDGET: ("The run stopped at a cap", "halted", "stopped at a cap"),
    REFUSED_BY_CAP: ("The run was refused by a cap", "halted", "refused"),
    EXPIRED: ("The run reached its deadline", "halted", "out of time"),
    "no-capacity": ("The run found no machine", "halted", "no machine"),
    UNFINISHED: ("The run ended", "halted", "not trained"),
    "invalid": ("The run was refused", "bad", "refused"),
    "failed": ("The run failed", "bad", "failed"),
    STILL_BILLING: ("The run may have left a machine billing", "bad", "interrupted"),
}
BY_OUTCOME = {
    "cancelled": (CANCELLED, None),
    "expired": (EXPIRED, "Its last lease ran out of the time that its cap, or max_runtime_hours, allowed."),
    "no-capacity": ("no-capacity", "No provider had a machine for it."),
    "failed": ("failed", "Its last job failed. `rungway logs {run}` shows what that printed."),
    "out-of-memory": ("failed", "Its last job ran out of memory."),
    "stalled": ("failed", "Its last job stopped making progress."),
    "lost": ("failed", "Its last machine was lost."),
    "never-started": ("failed", "Its last machine never started."),
}
FLOWS_WITH_A_FORM = ("ladder", "sweep", "smoke")
OWN_ADVICE = re.compile(r"\s*To go on: `rungway resume \S+?(?P<cap> --cap USD)?`\.$", re.MULTILINE)
"""The end of a message, which the page replaces with advice for both the terminal and the UI."""


@dataclass(frozen=True)
class Stop:
    status: str
    reason: str | None
    rungs_left: list[str]
    needs_higher_cap: bool = False
    """Whether the run's own cap is in the way. A limit of the project or of a rung is not lifted by `--cap`."""
    deployment: str | None = None
    """The one whose form can go on with the run."""

    @property
    def opening(self) -> str:
        return WORDS[self.status][0]

    @property
    def tone(self) -> str:
        return WORDS[self.status][1]

    @property
    def rest(self) -> str:
        """Ends the sentence that `opening` begins."""
        if not self.rungs_left or self.status == STILL_BILLING:
            return "."
        left = in_turn(self.rungs_left)
        return f", with {left} left to finish." if self.status == RUNNING else f" before {left} finished."

    def status_of(self, rung: Results) -> str:
        """A result calls the rung that ended the climb failed, whatever the cause."""
        if self.rungs_left[:1] == [rung["rung"]]:
            return WORDS[self.status][2]
        return "waiting" if self.status == RUNNING else str(rung["status"])


def stop_of(work: Work, result: Results | None, leases: list[Lease]) -> Stop | None:
    """Gives None for a run that completed, and for a command or series of which only its leases tell."""
    rungs = result.get("rungs") if result else None
    # A rung that the ladder chose to skip has a reason.
    left = [rung["rung"] for rung in rungs or [] if not rung["metrics"] and not rung.get("reason")]
    if not (found := _status(work.run, rungs is not None, left, leases)):
        return None
    status, message = found
    advice = OWN_ADVICE.search(message or "")
    higher_cap = status == EXPIRED or bool(advice and advice["cap"]) or (status == OVER_BUDGET and not message)
    if status == OVER_BUDGET and not leases:
        status = REFUSED_BY_CAP
    deployment = f"{work.flow}/default" if work.flow in FLOWS_WITH_A_FORM else None
    return Stop(status, message and OWN_ADVICE.sub("", message), left, higher_cap, deployment)


def _status(run: Run, is_ladder: bool, left: list[str], leases: list[Lease]) -> tuple[str, str | None] | None:
    ending, is_open = ending_of(run), any(lease.is_open for lease in leases)
    if ending and ending.status == STILL_BILLING and not is_open:
        return "failed", "A machine could not be confirmed gone when the run ended. It has been since."
    if ending and ending.status != "completed":
        return ending.status if ending.status in WORDS else "failed", ending.message
    if ending:  # one rung's deployment completes without the rungs above it
        return (UNFINISHED, None) if left else None
    if is_ladder and not (left or is_open) and (run.path / RESULT_FILE).exists():
        return None
    if run.has_controller:
        return RUNNING, None
    if is_ladder and is_open:
        return STILL_BILLING, "Nothing is working on the run, and one of its leases is still open."
    return _by_leases(run, [lease for lease in leases if lease.target in left]) if left else None


def _by_leases(run: Run, leases: list[Lease]) -> tuple[str, str | None]:
    """An earlier release wrote no ending, and neither does a controller that is killed."""
    if not leases or leases[-1].outcome not in BY_OUTCOME:
        return UNFINISHED, "It left no record of why."
    status, reason = BY_OUTCOME[leases[-1].outcome]
    return status, reason and reason.format(run=run.run_id)
