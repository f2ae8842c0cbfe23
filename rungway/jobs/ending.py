"""`ending.json`: how a run's last controller ended. A run has none while it is under way, or if that was killed."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from pydantic import AwareDatetime, BaseModel, Field

from rungway.errors import ConfigError
from rungway.failures import describe, exit_code, worst
from rungway.jobs.run import ENDING_FILE, Run
from rungway.leasing.errors import StillBillingError
from rungway.ledger.errors import BudgetError
from rungway.spelling import at_the_terminal, resume

COMPLETED = "completed"
FAILED = "failed"
INVALID = "invalid"
OVER_BUDGET = "over-budget"
NO_CAPACITY = "no-capacity"
STILL_BILLING = "still-billing"
CANCELLED = "cancelled"
STATUSES = {0: COMPLETED, 1: FAILED, 2: INVALID, 3: OVER_BUDGET, 4: NO_CAPACITY, 5: STILL_BILLING}
"""The status for each exit code. A cancelled run exits with its signal's code."""

FORMER_ADVICE = re.compile(r"To go on: `rungway resume \S+?(?P<cap> --cap USD)?`\.$", re.MULTILINE)
"""How earlier releases ended a message. They stored no fields beside it."""


class Ending(BaseModel):
    status: str
    """One of STATUSES, or CANCELLED."""
    message: str | None = None
    advice: str = ""
    """The sentence of the message that says how to resume the run, if it has one."""
    needs_higher_cap: bool = False
    """Whether the run's own cap is in the way. A limit of the project or of a rung is not lifted by `--cap`."""
    next_lease_usd: Decimal | None = None
    """The room under a cap that the run needs to go on, if the refusal knew it."""
    at: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))

    @property
    def reason(self) -> str | None:
        """The message without its advice, for a reader who is told how to go on in another way."""
        if not (self.message and self.advice):
            return self.message
        return "\n".join(line.removesuffix(self.advice).rstrip() for line in self.message.split("\n"))


def ending_with(failure: BaseException) -> Ending:
    cap_advice = failure.run_cap_advice if isinstance(failure, BudgetError) else ""
    return Ending(
        status=STATUSES[exit_code(failure)],
        message=describe(failure),
        advice=cap_advice,
        needs_higher_cap=bool(cap_advice),
        next_lease_usd=failure.next_lease_usd if isinstance(failure, BudgetError) else None,
    )


def cancelled_ending(run: Run, *, resumable: bool) -> Ending:
    stopped = "Stopped, with nothing left running."
    if any(not lease.collected for lease in run.leases()):
        waiting = f"Its results wait on the provider's storage, which may bill; {resume(run.run_id)} gets them."
        return Ending(status=CANCELLED, message=f"{stopped} {waiting}")
    if resumable and run.exists:
        advice = f"To continue: {resume(run.run_id, instruction=True)}."
        return Ending(status=CANCELLED, message=f"{stopped} {advice}", advice=advice)
    return Ending(status=CANCELLED, message=stopped)


def failure_of(run: Run, error: BaseException, *, cancelled: bool) -> BaseException | None:
    """A machine that is left without a controller outranks any error. A cancellation that left none is no failure."""
    left = [lease.name for lease in run.leases() if lease.has_machine and not run.books.is_locked(lease.name)]
    if not left:
        return None if cancelled else error
    if isinstance(error, StillBillingError):
        return error
    advice = f"{resume(run.run_id)} downloads its results, and `rungway cancel {run.run_id}` stops it safely."
    billing = StillBillingError(f"{', '.join(left)} may still be billing: {advice}")
    return billing if cancelled else worst([billing, error])


def save_ending(run: Run, ending: Ending) -> None:
    """It is stored in the terminal's words, since `rungway runs` shows it whoever started the run."""
    stored = ending.model_dump(mode="json")
    stored["message"] = at_the_terminal(ending.message) if ending.message else None
    stored["advice"] = at_the_terminal(ending.advice)
    with suppress(OSError):  # a full disk must not hide the run's own error
        if run.exists:
            run.write_json(ENDING_FILE, stored, indent=2)


def note_ending(run: Run, status: str, message: str | None = None) -> None:
    save_ending(run, Ending(status=status, message=message))


def ending_of(run: Run) -> Ending | None:
    with suppress(ConfigError, ValueError):
        return Ending.model_validate(_upgrade(run.read_json(ENDING_FILE)))
    return None


def _upgrade(stored: dict[str, Any]) -> dict[str, Any]:
    """An ending of an earlier release says only in its message how to go on."""
    if "advice" in stored:
        return stored
    advice = FORMER_ADVICE.search(str(stored.get("message")))
    if advice is None:
        return stored
    return stored | {"advice": advice[0], "needs_higher_cap": bool(advice["cap"])}
