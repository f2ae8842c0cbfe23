"""The settings that decide what model comes out. They know nothing of machines or money."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, field_validator

from rungway.data.settings import DataSettings
from rungway.settings.kinds import ONE_OR_MANY, Section
from rungway.settings.paths import AUTO
from rungway.trainer.recipe import AskedRecipe
from rungway.trainer.rungs.table import RUNGS, STEPPED

if TYPE_CHECKING:
    RungName = str
    SteppedRungName = str
else:
    RungName, SteppedRungName = Literal[*RUNGS], Literal[*STEPPED]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Experiment(Section):
    """What decides a run's results. It is fixed when the run is created."""

    data: DataSettings = DataSettings()
    model: Annotated[str | list[str], Field(min_length=1)] = AUTO
    rungs: Annotated[list[RungName], Field(min_length=1), ONE_OR_MANY] = Field(
        default=[rung.name for rung in RUNGS.values() if rung.by_default]
    )
    seeds: Annotated[list[Seed], Field(min_length=1), ONE_OR_MANY] = Field(default=[42])
    recipe: AskedRecipe = AskedRecipe()
    metric: Literal["macro_f1", "micro_f1", "accuracy", "auroc", "auprc"] = "macro_f1"

    @field_validator("rungs")
    @classmethod
    def _cheapest_first(cls, rungs: list[str]) -> list[str]:
        return [name for name in RUNGS if name in rungs]

    @field_validator("seeds")
    @classmethod
    def _each_once(cls, seeds: list[int]) -> list[int]:
        return list(dict.fromkeys(seeds))


class Rule(Section):
    """What the shipped model's answers are to keep to."""

    min_precision: float | None = Field(default=None, gt=0, lt=1)
    max_fpr: float | None = Field(default=None, gt=0, lt=1)
    max_abstain: float | None = Field(default=None, ge=0, lt=1)
    positive: str | None = Field(default=None, coerce_numbers_to_str=True)
    """The one label that `min_precision` and `max_fpr` are about."""

    def rule(self) -> dict[str, Any]:
        return self.model_dump(include=set(Rule.model_fields), exclude_none=True)
