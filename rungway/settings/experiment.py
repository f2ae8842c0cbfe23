"""The settings that decide what model comes out. They know nothing of machines or money."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from rungway.data.settings import DataSettings
from rungway.errors import ConfigError
from rungway.settings.about import DATA_FORMS, RUN_FORMS, TRAINING_FORMS, About, FlagGroup, Form
from rungway.settings.kinds import ONE_OR_MANY, Section
from rungway.settings.paths import AUTO
from rungway.spelling import option
from rungway.trainer.recipe import AskedRecipe
from rungway.trainer.rungs.table import RUNGS, STEPPED

if TYPE_CHECKING:
    RungName = str
    SteppedRungName = str
else:
    RungName = Literal[*RUNGS]
    SteppedRungName = Literal[*STEPPED]
METRICS_OF_SCORES = ("spearman", "kappa")
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Experiment(Section):
    """What decides a run's results. It is fixed when the run is created."""

    data: DataSettings = DataSettings()
    model: Annotated[
        str | list[str],
        Field(min_length=1),
        About(
            "An encoder on the Hugging Face Hub, a folder, A,B to compare them, or auto (default).",
            template_note="auto tries a few encoders and trains with the best. On the Hub, give NAME or "
            "NAME@REVISION, such as answerdotai/ModernBERT-base.",
            forms=RUN_FORMS,
            is_path=True,
            is_one_text=True,
        ),
    ] = AUTO
    rungs: Annotated[
        list[RungName],
        Field(min_length=1),
        ONE_OR_MANY,
        About(
            f"The rungs to train: any of {', '.join(RUNGS)}.",
            form_note="Write them as in A,B. With run_id, they are added to that run.",
            forms=(Form.LADDER,),
            metavar="A,B",
        ),
    ] = Field(default=[rung.name for rung in RUNGS.values() if rung.by_default])
    seeds: Annotated[
        list[Seed],
        Field(min_length=1),
        ONE_OR_MANY,
        About(
            "Train once for each seed.",
            form_note="Write them as in 1,2,3.",
            flag_group=FlagGroup.LADDER,
            forms=TRAINING_FORMS,
            metavar="1,2",
        ),
    ] = Field(default=[42])
    recipe: AskedRecipe = AskedRecipe()
    metric: Annotated[
        Literal["macro_f1", "micro_f1", "accuracy", "auroc", "auprc", "spearman", "kappa"],
        About(
            "The metric that decides: macro_f1, accuracy, auroc, auprc, or micro_f1 for multi-label data. "
            "With {scores}, it is spearman, or kappa for whole grades.",
            flag_group=FlagGroup.LADDER,
        ),
    ] = "macro_f1"

    long_texts: Annotated[
        Literal["auto", "first", "mean", "max"],
        Field(exclude_if=lambda way: way == AUTO),
        About(
            "How to read a text that is too long for the encoder: by its first window, the mean of its windows, or "
            "the strongest (max). With auto, held-out rows choose.",
            forms=DATA_FORMS,
            metavar="WAY",
        ),
    ] = "auto"

    def check_metric(self) -> None:
        if self.data.scores and self.metric not in METRICS_OF_SCORES:
            raise ConfigError(f"metric: {self.metric} is for classes. With scores, use spearman or kappa.")
        if self.metric in METRICS_OF_SCORES and not self.data.scores:
            raise ConfigError(f"metric: {self.metric} is for scores. Add {option('--scores')}, or choose another.")
        if self.metric == "micro_f1" and not self.data.multi_label:
            raise ConfigError(
                "metric: micro_f1 is for multi-label data. With one label for each text, it is the accuracy."
            )

    @model_validator(mode="after")
    def _with_a_metric_for_scores(self) -> Self:
        """rungway.yaml spells the default out, so that one gives way even where it is set."""
        if self.data.scores and self.metric == Experiment.model_fields["metric"].default:
            object.__setattr__(self, "metric", METRICS_OF_SCORES[0])
        return self

    @field_validator("rungs")
    @classmethod
    def _cheapest_first(cls, rungs: list[str]) -> list[str]:
        return [name for name in RUNGS if name in rungs]

    @field_validator("seeds")
    @classmethod
    def _without_repeats(cls, seeds: list[int]) -> list[int]:
        return list(dict.fromkeys(seeds))


class Rule(Section):
    """The decision rule that the shipped model's answers must keep to."""

    min_precision: Annotated[
        float | None,
        Field(gt=0, lt=1),
        About(
            "Answer as many texts as possible at this precision, as in 0.98.",
            flag_group=FlagGroup.RULE,
            forms=(Form.LADDER,),
            metavar="P",
        ),
    ] = None
    max_fpr: Annotated[
        float | None,
        Field(gt=0, lt=1),
        About(
            "Give the {positive} label to at most this share of the other texts.",
            flag_group=FlagGroup.RULE,
            forms=(Form.LADDER,),
            metavar="F",
        ),
    ] = None
    positive: Annotated[
        str | None,
        Field(coerce_numbers_to_str=True),
        About(
            "The one label that {max_fpr} or {min_precision} is about.",
            flag_group=FlagGroup.RULE,
            forms=(Form.LADDER,),
            metavar="LABEL",
        ),
    ] = None
    max_abstain: Annotated[
        float | None,
        Field(ge=0, lt=1),
        About(
            "Abstain on about this share of the texts, the least sure ones.",
            template_note="With an unknown_label, it is 0.02 unless you set a rule.",
            flag_group=FlagGroup.RULE,
            forms=(Form.LADDER,),
            metavar="F",
        ),
    ] = None

    def rule(self) -> dict[str, Any]:
        return self.model_dump(include=set(Rule.model_fields), exclude_none=True)
