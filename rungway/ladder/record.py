"""The parts of `run.json` that are about training."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field, field_serializer, model_validator

from rungway.data.sheets.teacher_facts import TeacherFacts
from rungway.errors import ConfigError
from rungway.jobs.record import RunRecord
from rungway.jobs.run import RUN_FILE, Run
from rungway.models.encoder_facts import Size, Trial
from rungway.settings.experiment import Experiment, SteppedRungName
from rungway.settings.kinds import Section
from rungway.spelling import at_the_terminal
from rungway.trainer.recipe import AskedRecipe, Recipe
from rungway.trainer.rungs.table import RUNGS, STEPPED
from rungway.trainer.runtime.inputs import Inputs
from rungway.trainer.runtime.model_spec import ModelRef, Pooling, Scale, Windowing
from rungway.trainer.spec import Cell
from rungway.wording import in_turn

if TYPE_CHECKING:
    from rungway.trainer.task import Task

FORMER_ATTENTION = "flash_attention_2"
"""The default of earlier releases."""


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
    inputs: Inputs
    trial: Trial | None = None
    own_validation: bool = False
    """Whether the validation rows are the user's own, and were not split off."""
    own_test: bool = False
    has_validation: bool = True
    """Whether any cell has validation rows."""
    known_share: float = 0
    """The share of the texts whose vectors come from the trial or from an earlier run."""
    unlabelled_rows: int = 0
    picked_rows: int = 0
    scale: Scale | None = Field(default=None, exclude_if=lambda scale: scale is None)
    windowing: Windowing = Field(default_factory=Windowing)
    """How long texts are to be read. A run of an earlier release has cut them."""
    teacher: TeacherFacts | None = Field(default=None, exclude_if=lambda teacher: teacher is None)
    config_file: str | None = None
    """The `--config` that the run began with."""
    climbs_to: str | None = Field(default=None, exclude_if=lambda rung: rung is None)
    """This rung was asked for after the run began, so the ladder does not stop early below it."""

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, stored: Any) -> Any:
        return upgrade(stored) if isinstance(stored, dict) else stored

    @field_serializer("notes")
    def _notes_at_the_terminal(self, notes: list[str]) -> list[str]:
        return [at_the_terminal(note) for note in notes]

    def recipe_of(self, rung: str, asked: AskedRecipe | None = None) -> Recipe:
        """`asked` is a sweep's trial, in place of the experiment's own recipe."""
        train_rows = round(self.rows * self.train_share)
        return (asked or self.experiment.recipe).fitted(train_rows, RUNGS[rung].learning_rate)

    @property
    def is_cross_validated(self) -> bool:
        """If so, the model that is kept has no test rows, and the other cells' scores stand for it."""
        return self.cells[0].is_whole and not self.own_test

    @property
    def scores_are_agreement(self) -> bool:
        return self.teacher is not None and self.teacher.scores_are_agreement

    @property
    def scored_cells(self) -> list[Cell]:
        return self.cells[1:] if self.is_cross_validated else self.cells

    @property
    def choosing_split(self) -> str:
        """Names the rows by which rungs and recipes are compared. They are never the kept model's test rows."""
        return "validation" if self.has_validation else "test"

    def cells_for_the_kept_model(self, split: str) -> int:
        """Counts the cells whose rows of this split score the model that is kept, of those that have any."""
        first = self.cells[0]
        if not first.is_whole or (split == "test" and self.own_test):
            return 1
        return sum(cell.seed == first.seed for cell in self.cells[1:])

    @property
    def paired(self) -> bool:
        return self.experiment.data.pair_column is not None

    @property
    def task(self) -> "Task":
        from rungway.trainer.task import task_for  # SciPy, which a command's run never needs

        return task_for(self.labels, self.experiment.data.multi_label, self.scale)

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


def training_if_any(run: Run) -> Training | None:
    """Raises ConfigError if that part of the record is damaged."""
    return run.part("training", Training)


def training_of(run: Run) -> Training:
    training = training_if_any(run)
    assert training is not None
    return training


def smoke_of(run: Run) -> Smoke | None:
    return run.part("smoke", Smoke)


def training_in(folder: Path) -> Training | None:
    """Reads a run's folder that need not be in a project. Raises OSError or ValueError."""
    part = RunRecord.model_validate_json((folder / RUN_FILE).read_bytes()).training
    return Training.model_validate(dict(part)) if part else None


def training_runs(runs: Iterable[Run]) -> Iterator[Run]:
    """Picks the runs that train. A damaged record is reported when its run is opened, and not here."""
    for run in runs:
        with suppress(ConfigError):
            if training_if_any(run):
                yield run


def upgrade(stored: dict[str, Any]) -> dict[str, Any]:
    """Brings the `training` of an earlier release to today's form. Any other key that it lacks has a true default."""
    if stored.get("inputs") is None:
        stored = stored | {"inputs": {"text_columns": [stored.get("text_column")]}}
    experiment = stored.get("experiment")
    if "own_test" not in stored and isinstance(experiment, Experiment):
        stored = stored | {"own_test": experiment.data.test is not None}
    return stored


def former_recipes(recipe: dict[str, Any]) -> list[dict[str, Any]]:
    """Gives the forms in which earlier releases stored this recipe.

    `upgrade` cannot bring those to today's form, since the first release filled in what the user had not set.
    """
    filled = {name: getattr(Recipe, name) if value is None else value for name, value in recipe.items()}
    if recipe["attention"] != Recipe.attention:
        return [filled]
    return [filled, recipe | {"attention": FORMER_ATTENTION}, filled | {"attention": FORMER_ATTENTION}]
