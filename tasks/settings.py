"""The settings that the steps themselves need."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from intake.settings import DataSettings
from trainer.batch_table import BatchRow
from trainer.recipe import RUNGS, Recipe

DEFAULT_MODEL = "answerdotai/ModernBERT-base"
DEFAULT_REVISION = "8949b909ec900327062f0ebf497f51aef5e6f0c8"

Rung = Literal["classical-floor", "frozen-probe", "lora", "full-ft"]
Metric = Literal["macro_f1", "accuracy"]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Experiment(BaseModel):
    """What decides a run's results. It is fixed when the run is created."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    data: DataSettings = DataSettings()
    model: str = Field(default=DEFAULT_MODEL, min_length=1)
    rungs: list[Rung] = Field(default=["classical-floor", "frozen-probe", "lora"], min_length=1)
    seeds: list[Seed] = Field(default=[42], min_length=1)
    recipe: Recipe = Recipe()
    metric: Metric = "macro_f1"

    @field_validator("rungs", "seeds", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        if isinstance(value, str):
            return [part.strip() for part in value.split(",") if part.strip()]
        return [value] if isinstance(value, int) else value

    @field_validator("rungs")
    @classmethod
    def _cheapest_first(cls, rungs: list[Rung]) -> list[Rung]:
        return sorted(set(rungs), key=RUNGS.index)

    @field_validator("seeds")
    @classmethod
    def _each_once(cls, seeds: list[int]) -> list[int]:
        return list(dict.fromkeys(seeds))


class Execution(BaseModel):
    """How jobs are run. It may change between a run's leases without changing the experiment."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    batch_table: dict[str, BatchRow] = Field(default_factory=dict)
    max_runtime_hours: float = Field(default=24, gt=0, le=24 * 365)
    no_progress_minutes: float = Field(default=30, gt=0, allow_inf_nan=False)


class Command(BaseModel):
    """The user's own command, as `rungway exec` was given it."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    argv: list[str] = Field(min_length=1)
    workdir: str = "."
    """Relative to the project."""
    include: list[str] = Field(default_factory=list)
    requirements: str | None = None
    image: str | None = None
    gpus: list[str] = Field(default_factory=list)
    secrets: list[str] = Field(default_factory=list)
    """Names only."""
    resumable: bool = False
    no_progress_minutes: float | None = Field(default=None, gt=0, allow_inf_nan=False)
