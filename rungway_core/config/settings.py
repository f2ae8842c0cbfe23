"""The settings that the steps themselves need."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from intake.settings import DataSettings
from trainer.gpus import BatchRow
from trainer.recipe import RUNGS, Recipe
from trainer.spec import ModelRef

DEFAULT_MODEL = "answerdotai/ModernBERT-base"
DEFAULT_REVISION = "8949b909ec900327062f0ebf497f51aef5e6f0c8"

Rung = Literal["classical-floor", "frozen-probe", "lora", "full-ft"]
Metric = Literal["macro_f1", "accuracy"]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Strategy = Literal["ordered", "cheapest", "fastest"]
MOST_MACHINES = 64


def _as_list(value: object) -> object:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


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
        return _as_list(value)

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
    strategy: Strategy = "ordered"
    target_score: float | None = Field(default=None, gt=0, le=1)
    """The ladder stops at the first rung that reaches this on validation."""
    stop_without_gain: bool = False
    """The ladder stops at a rung that is not reliably better than all below it."""
    before_full_ft: Literal["nothing", "smoke", "approval"] = "nothing"
    copy_to: str | None = None


class Smoke(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    rung: Literal["lora", "full-ft"] = "lora"
    steps: int = Field(default=50, ge=1, le=10_000)
    minutes: float = Field(default=30, gt=0, le=24 * 60)
    language_model: ModelRef | None = None
    """A causal one, in place of the recipe."""
    batch: int = Field(default=4, ge=1)
    sequence_length: int = Field(default=512, ge=2)


class Sweep(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    values: dict[str, Annotated[list[str], Field(min_length=1)]] = Field(default_factory=dict)
    """For each setting, its choices. LOW..HIGH and log:LOW..HIGH are ranges."""
    rung: Rung = "lora"
    samples: int | None = Field(default=None, ge=1)
    seed: int = 0
    max_parallel: int = Field(default=1, ge=1, le=MOST_MACHINES)

    @field_validator("values", mode="before")
    @classmethod
    def _one_or_many(cls, values: object) -> object:
        return {name: _as_list(each) for name, each in values.items()} if isinstance(values, dict) else values


class Series(BaseModel):
    """A sweep or a map: many units of work under one cap."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    kind: Literal["sweep", "map"]
    identity: str
    """The same for a second run of the same thing, which then goes on with this one."""
    machines: int = Field(default=1, ge=1, le=MOST_MACHINES)
    at_a_time: int = Field(default=1, ge=1, le=1024)
    """On each machine."""
    metric: str | None = None
    """For a sweep of a command: the key in its metrics.json."""
    minimise: bool = False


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
