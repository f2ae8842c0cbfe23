"""`run.json`: what a run is. It is written before anything is rented."""

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, Field, SerializeAsAny

from rungway.settings.experiment import Experiment
from rungway.settings.kinds import Positive, Section
from rungway.settings.schema import MOST_MACHINES


class Part(BaseModel, extra="allow"):
    """A part of the record that a layer above this one defines. It is kept as stored until `Run.part` reads it."""


class PartWithSettings(Part):
    experiment: Experiment
    """The settings that were fixed when the run began, which no later change to rungway.yaml reaches."""


class Command(Section):
    """The user's own command, as `rungway exec` was given it."""

    argv: list[str] = Field(min_length=1)
    workdir: str = "."
    """The folder in which it starts, relative to the project."""
    include: list[str] = Field(default_factory=list)
    requirements: str | None = None
    image: str | None = None
    gpus: list[str] = Field(default_factory=list)
    secrets: list[str] = Field(default_factory=list)
    """The names of the variables, and never their values."""
    resumable: bool = False
    no_progress_minutes: Positive | None = None
    data: dict[str, str] = Field(default_factory=dict)
    """The source of each piece of staged data, by its name."""
    upload_bytes: int = 0
    is_shell: bool = False
    """Whether the machine is rented for `rungway shell`, and its job only waits."""


class Series(Section):
    """A sweep or a map: many units of work under one cap."""

    kind: Literal["sweep", "map"]
    identity: str
    """A hash of its command or recipe, and its data. Runs that share it may share their units."""
    machines: int = Field(default=1, ge=1, le=MOST_MACHINES)
    at_a_time: int = Field(default=1, ge=1, le=1024)
    metric: str | None = None
    """The key in a command's metrics.json by which its trials are ranked."""
    minimise: bool = False


class RunRecord(BaseModel, extra="allow"):
    run_id: str
    name: str | None = None
    """A name that the user gave it, which may be used in place of the id."""
    created_at: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    git_commit: str | None = None
    git_dirty: bool | None = None
    overrides: dict[str, Any] = Field(default_factory=dict)
    """What `--config` and flags laid over rungway.yaml, outside the experiment. A resume lays it over today's file."""
    training: SerializeAsAny[PartWithSettings] | None = None
    teaching: SerializeAsAny[PartWithSettings] | None = Field(default=None, exclude_if=lambda part: part is None)
    command: Command | None = None
    smoke: SerializeAsAny[Part] | None = None
    series: Series | None = None
