"""The parts of `run.json` that are about training."""

from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel, Field

from rungway.models.encoder_facts import Size, Trial
from rungway.settings.experiment import Experiment, SteppedRungName
from rungway.settings.kinds import Section
from rungway.trainer.recipe import AskedRecipe, Recipe
from rungway.trainer.rungs.table import RUNGS, STEPPED
from rungway.trainer.runtime.inputs import Inputs
from rungway.trainer.runtime.model_spec import ModelRef, Pooling
from rungway.trainer.spec import Cell
from rungway.wording import in_turn

if TYPE_CHECKING:
    from rungway.trainer.task import Task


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
    def task(self) -> "Task":
        from rungway.trainer.task import task_for  # SciPy, which a command's run never needs

        return task_for(self.labels, self.experiment.data.multi_label)

    @property
    def data_name(self) -> str:
        paths = self.experiment.data.files
        return in_turn([path if path.startswith("hf://") else Path(path).name for path in paths])


class Smoke(Section):
    rung: SteppedRungName = STEPPED[0]
    steps: int = Field(default=50, ge=1, le=10_000)
    minutes: float = Field(default=30, gt=0, le=24 * 60)
    language_model: ModelRef | None = None
    """A causal language model, which is timed in place of the recipe."""
    batch: int = Field(default=4, ge=1)
    sequence_length: int = Field(default=512, ge=2)
