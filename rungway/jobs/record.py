"""`run.json`: what a run is. It is written before anything is rented."""

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, Field

from rungway.ladder.record import Smoke, Training
from rungway.settings.kinds import Positive, Section
from rungway.settings.schema import MOST_MACHINES


class Command(Section):
    """The user's own command, as `rungway exec` was given it."""

    argv: list[str] = Field(min_length=1)
    workdir: str = "."
    """Relative to the project."""
    include: list[str] = Field(default_factory=list)
    requirements: str | None = None
    image: str | None = None
    gpus: list[str] = Field(default_factory=list)
    secrets: list[str] = Field(default_factory=list)
    """The names of the variables, and never their values."""
    resumable: bool = False
    no_progress_minutes: Positive | None = None
    data: dict[str, str] = Field(default_factory=dict, exclude_if=lambda data: not data)
    """The source of each piece of staged data, by its name."""
    upload_bytes: int = 0
    is_shell: bool = Field(default=False, exclude_if=lambda is_shell: not is_shell)
    """Whether the machine is rented for `rungway shell`, and its job only waits."""


class Series(Section):
    """A sweep or a map: many units of work under one cap."""

    kind: Literal["sweep", "map"]
    identity: str
    """Stands for its command or recipe, and its data. Runs that share it may share their units."""
    machines: int = Field(default=1, ge=1, le=MOST_MACHINES)
    at_a_time: int = Field(default=1, ge=1, le=1024)
    metric: str | None = None
    """The key in a command's metrics.json by which its trials are ranked."""
    minimise: bool = False


class RunRecord(BaseModel, extra="allow"):
    run_id: str
    name: str | None = None
    """The user's own, which stands for the id."""
    created_at: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    git_commit: str | None = None
    git_dirty: bool | None = None
    overrides: dict[str, Any] = Field(default_factory=dict)
    """What `--config` and flags laid over rungway.yaml, outside the experiment. A resume lays it over today's file."""
    training: Training | None = None
    command: Command | None = None
    smoke: Smoke | None = None
    series: Series | None = None
