"""`run.json`: what a run is. It is written before anything is rented."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import AwareDatetime, BaseModel, Field

from rungway.data.inputs import Inputs
from rungway.models.encoder_facts import Size, Trial
from rungway.settings.experiment import Experiment, SteppedRungName
from rungway.settings.kinds import Positive, Section
from rungway.settings.schema import MOST_MACHINES
from rungway.trainer.recipe import AskedRecipe, Recipe
from rungway.trainer.rungs.table import RUNGS, STEPPED
from rungway.trainer.spec import Cell, ModelRef, Pooling
from rungway.wording import in_turn

if TYPE_CHECKING:
    from rungway.trainer.objectives import Objective


class Training(BaseModel):
    """An experiment with its data read and its model resolved."""

    experiment: Experiment
    data_sha256: str
    rows: int
    characters: int
    labels: list[str]
    text_column: str
    cells: list[Cell]
    model: ModelRef | None
    train_share: float
    scored_share: float
    """The share of all rows that the average cell is scored on."""
    size: Size | None
    pooling: Pooling = Field(default_factory=Pooling)
    notes: list[str]
    inputs: Inputs | None = None
    """A run of an earlier release has none, and only its `text_column`."""
    trial: Trial | None = None
    own_validation: bool = False
    """Whether the validation rows are the user's own, and were not split off."""
    climbs_to: str | None = Field(default=None, exclude_if=lambda rung: rung is None)
    """A rung that was asked for after the run began, so that the ladder does not stop early below it."""

    def recipe_of(self, rung: str, asked: AskedRecipe | None = None) -> Recipe:
        """`asked` is a sweep's trial, in place of the experiment's own recipe."""
        train_rows = round(self.rows * self.train_share)
        return (asked or self.experiment.recipe).fitted(train_rows, RUNGS[rung].learning_rate)

    @property
    def paired(self) -> bool:
        return self.experiment.data.pair_column is not None

    @property
    def objective(self) -> "Objective":
        from rungway.trainer.objectives import objective_for  # SciPy, which a command's run never needs

        return objective_for(self.labels, self.experiment.data.multi_label)

    @property
    def data_name(self) -> str:
        paths = self.experiment.data.files
        return in_turn([path if path.startswith("hf://") else Path(path).name for path in paths])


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


class Smoke(Section):
    rung: SteppedRungName = STEPPED[0]
    steps: int = Field(default=50, ge=1, le=10_000)
    minutes: float = Field(default=30, gt=0, le=24 * 60)
    language_model: ModelRef | None = None
    """A causal language model, which is timed in place of the recipe."""
    batch: int = Field(default=4, ge=1)
    sequence_length: int = Field(default=512, ge=2)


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
