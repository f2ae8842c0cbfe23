"""`ending.json`: how a run's last controller ended. A run has none while it is under way, or if that was killed."""

from contextlib import suppress
from datetime import UTC, datetime

from pydantic import AwareDatetime, BaseModel, Field

from rungway.errors import ConfigError
from rungway.jobs.run import ENDING_FILE, Run

STATUSES = {0: "completed", 1: "failed", 2: "invalid", 3: "over-budget", 4: "no-capacity", 5: "still-billing"}
CANCELLED = "cancelled"


class Ending(BaseModel):
    status: str
    """One of STATUSES, or CANCELLED."""
    message: str | None = None
    """The error, in the terminal's words."""
    at: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))


def note_ending(run: Run, status: str, message: str | None = None) -> None:
    with suppress(OSError):  # a full disk must not hide the run's own error
        if run.exists:
            run.write_json(ENDING_FILE, Ending(status=status, message=message).model_dump(mode="json"), indent=2)


def ending_of(run: Run) -> Ending | None:
    with suppress(ConfigError, ValueError):
        return Ending.model_validate(run.read_json(ENDING_FILE))
    return None
