"""The facts of stop.html: a run's `Status` in a page's words, with the rungs that it left."""

from dataclasses import dataclass
from decimal import ROUND_UP, Decimal

from rungway.jobs.ending import CANCELLED, COMPLETED, FAILED, INVALID, NO_CAPACITY, OVER_BUDGET, STILL_BILLING
from rungway.jobs.run import RESULT_FILE
from rungway.jobs.status import INTERRUPTED, RUNNING, Status, status_of
from rungway.jobs.work import Results, Work
from rungway.ledger.leases import Lease
from rungway.wording import in_turn


@dataclass(frozen=True)
class Words:
    opening: str
    """How the headline begins."""
    tone: str
    """Its class in the style sheet."""
    of_rung: str
    """What stands in place of the score of the rung at which the run stopped."""


WORDS = {
    RUNNING: Words("The run is still going", "running", "under way"),
    CANCELLED: Words("The run was cancelled", "halted", "cancelled"),
    OVER_BUDGET: Words("The run stopped at a cap", "halted", "stopped at a cap"),
    NO_CAPACITY: Words("The run found no machine", "halted", "no machine"),
    INTERRUPTED: Words("The run was interrupted", "halted", "interrupted"),
    INVALID: Words("The run was refused", "bad", "refused"),
    FAILED: Words("The run failed", "bad", "failed"),
    STILL_BILLING: Words("The run may have left a machine billing", "bad", "interrupted"),
}
REFUSED_BY_CAP = Words("The run was refused by a cap", "halted", "refused")
OUT_OF_TIME = Words("The run reached its deadline", "halted", "out of time")
NOT_TRAINED = Words("The run ended", "halted", "not trained")
NOT_PROMISED = Words("The model is kept, but its rule cannot be promised", "halted", "not trained")
FLOWS_WITH_A_FORM = ("ladder", "sweep", "smoke", "label")
CAP_STEP_USD = Decimal("0.1")


@dataclass(frozen=True)
class Stop:
    status: str
    words: Words
    reason: str | None
    rungs_left: list[str]
    needs_higher_cap: bool
    next_lease_usd: Decimal | None
    deployment: str | None
    """The form of this deployment can resume the run."""

    @property
    def opening(self) -> str:
        return self.words.opening

    @property
    def tone(self) -> str:
        return self.words.tone

    @property
    def needs_another_rule(self) -> bool:
        """Resuming would change nothing."""
        return self.words is NOT_PROMISED

    @property
    def rest(self) -> str:
        """Ends the sentence that `opening` begins."""
        if not self.rungs_left or self.status == STILL_BILLING:
            return "."
        left = in_turn(self.rungs_left)
        return f", with {left} left to finish." if self.status == RUNNING else f" before {left} finished."

    def cap_to_go_on(self, spent: Decimal) -> str | None:
        """Gives a cap for the run, as it is typed, that leaves room for its next lease."""
        if self.next_lease_usd is None:
            return None
        cap = (spent + self.next_lease_usd).quantize(CAP_STEP_USD, ROUND_UP)
        return f"{cap:.2f}"

    def status_of(self, rung: Results) -> str:
        """A result calls the rung that stopped the ladder failed, whatever the cause."""
        if self.rungs_left and self.rungs_left[0] == rung["rung"]:
            return self.words.of_rung
        return "waiting" if self.status == RUNNING else str(rung["status"])


def stop_of(work: Work, result: Results | None, leases: list[Lease]) -> Stop | None:
    """Gives None for a run that completed, and where the page lists how each lease ended instead."""
    status = status_of(work, leases)
    rungs = result.get("rungs", []) if result else []
    # A rung that the ladder chose to skip has a reason.
    left = [rung["rung"] for rung in rungs if not rung["metrics"] and not rung.get("reason")]
    if status.name == COMPLETED and not left:
        return None
    has_all_results = rungs and not left and (work.run.path / RESULT_FILE).exists()
    if status.name == RUNNING and has_all_results and not any(lease.is_open for lease in leases):
        return None  # `threshold` holds a finished run while it writes the page
    if not rungs and status.ending is None and status.name != RUNNING:
        return None
    deployment = f"{work.flow}/default" if work.flow in FLOWS_WITH_A_FORM else None
    words = _words_for(status, leases)
    if status.name == FAILED and not left and _has_a_refused_rule(result):
        words = NOT_PROMISED
    next_lease_usd = _next_lease_usd(status, leases)
    return Stop(status.name, words, status.reason, left, status.needs_higher_cap, next_lease_usd, deployment)


def _has_a_refused_rule(result: Results | None) -> bool:
    ship = result.get("ship") if result else None
    return bool(ship and ship.get("rule") and ship["rule"]["shortfall"])


def _next_lease_usd(status: Status, leases: list[Lease]) -> Decimal | None:
    """Where no refusal has named an amount, that of the last paid lease will do, since it was enough for one."""
    if status.ending and status.ending.next_lease_usd:
        return status.ending.next_lease_usd
    return next((lease.reserved_usd for lease in reversed(leases) if lease.reserved_usd), None)


def _words_for(status: Status, leases: list[Lease]) -> Words:
    if status.name == COMPLETED:  # one rung's deployment completes without the rungs above it
        return NOT_TRAINED
    if status.name == OVER_BUDGET and not leases:
        return REFUSED_BY_CAP
    if status.name == INTERRUPTED and not leases:
        return NOT_TRAINED
    if status.name == INTERRUPTED and leases[-1].outcome == "expired":
        return OUT_OF_TIME
    return WORDS.get(status.name, WORDS[FAILED])
