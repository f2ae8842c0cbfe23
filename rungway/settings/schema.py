"""Every key of rungway.yaml, and the table of options that the flags, forms, schedules and template are made from."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, ConfigDict, Field, create_model, field_validator, model_validator

from rungway.ledger.settings import AS_TYPED, BudgetSettings
from rungway.settings.about import JOB_FORMS, RUN_FORMS, TRAINING_FORMS, About, FlagGroup, Form
from rungway.settings.experiment import Experiment, Rule, RungName
from rungway.settings.kinds import ONE_OR_MANY, GpuCount, Names, Positive, Section
from rungway.settings.options import Option, Shape, options_of, table_of_options
from rungway.settings.paths import with_slashes
from rungway.settings.teacher import TEACHER, TeacherSettings
from rungway.trainer.gpus import BatchRow
from rungway.trainer.rungs.table import RUNGS, STEPPED

MOST_MACHINES = 64
SMOKE = "smoke"
DEFAULT_CAPS_USD = {rung.name: Decimal(rung.cap_usd) for rung in RUNGS.values() if rung.cap_usd} | {SMOKE: Decimal(5)}

if TYPE_CHECKING:
    DeploymentName = str
else:
    DeploymentName = Literal["reap", "ladder", *RUNGS, "reconcile", "smoke", "sweep", "label", "drift"]
Strategy = Literal["ordered", "cheapest", "fastest"]


class Sweep(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    values: Annotated[
        dict[str, Names],
        About(
            "The values to try for each setting. LOW..HIGH and log:LOW..HIGH are ranges.",
            form_note="Write them as in learning_rate=1e-4,3e-4 lora_r=4,8.",
            template_note='Write them as in {learning_rate: [1e-4, 3e-4], lora_r: "log:4..64"}.',
            forms=(Form.SWEEP,),
            is_one_text=True,
        ),
    ] = Field(default_factory=dict)
    rung: Annotated[
        RungName, About(f"The rung whose recipe is varied. Default: {STEPPED[0]}.", forms=(Form.SWEEP,))
    ] = STEPPED[0]
    samples: Annotated[
        int | None,
        Field(ge=1),
        About("Draw this many trials, instead of the whole grid.", forms=(Form.SWEEP,), metavar="N"),
    ] = None
    seed: Annotated[int, About("The seed of that draw.", metavar="N")] = 0
    max_parallel: Annotated[
        int, Field(ge=1, le=MOST_MACHINES), About("How many machines work at once.", forms=(Form.SWEEP,), metavar="N")
    ] = 1


class RunSettings(Experiment, Rule):
    """All that one run goes by. The fields here say how jobs are run, and may change between a run's leases."""

    # Building a validator takes milliseconds at each command's start, and most commands need only that of `Settings`.
    model_config = ConfigDict(defer_build=True)

    auto_minutes: Annotated[
        Positive, About("How long encoders are tried for; and again, how long a second one may take to embed all rows.")
    ] = 5
    ship: Annotated[bool, About("End with a blended, refitted and calibrated model.")] = True
    label_names: Annotated[
        bool, About("The shipped model is trained on the labels' names too, if they are words and the rows are few.")
    ] = True
    compute: Annotated[list[dict[str, Any]], About("The machines to use, which are tried in order.")] = Field(
        default=[{"provider": "local"}], min_length=1
    )
    gpus: Annotated[
        GpuCount | None,
        About(
            "The number of GPUs in each machine. Default: 1.",
            template_note="null leaves it to each entry's own `gpus`.",
            forms=JOB_FORMS,
            metavar="N",
        ),
    ] = None
    batch_table: Annotated[
        dict[str, BatchRow],
        About(
            "How a device splits each step's 32 rows.",
            template_note="Write it as in {RTX 4070: {per_device: 2, grad_accum: 16}}.",
        ),
    ] = Field(default_factory=dict)
    cells_per_gpu: Annotated[
        int | None,
        Field(ge=1, le=16),
        About("The most cells or trials side by side on a GPU.", template_note="null decides by memory and cores."),
    ] = None
    allow_cpu: Annotated[bool, About("Start your own command even if its torch cannot use a rented GPU.")] = False
    keep_data_days: Annotated[
        float,
        Field(gt=0, le=3650),
        About("`reap` deletes data that --data staged on a cloud, once it is unused for this long."),
    ] = 7
    upload_mb_per_s: Annotated[
        Positive, About("Your link at its best. An upload that would outlast its lease even so is refused.")
    ] = 50
    max_runtime_hours: Annotated[float, Field(gt=0, le=24 * 365), About("The longest that one lease may last.")] = 24
    no_progress_minutes: Annotated[Positive, About("A neural rung that is silent for this long is stopped.")] = 30
    strategy: Annotated[
        Strategy,
        About("How to choose offers: ordered, cheapest for the whole job, or fastest.", flag_group=FlagGroup.LADDER),
    ] = "ordered"
    max_latency_ms: Annotated[
        Positive | None,
        About(
            "The most milliseconds that the shipped model may take for one text, on this machine.",
            flag_group=FlagGroup.LADDER,
            forms=(Form.LADDER,),
            metavar="N",
        ),
    ] = None
    target_score: Annotated[
        float | None, Field(gt=0, le=1), About("Stop the ladder at the first rung that reaches this on validation.")
    ] = None
    stop_without_gain: Annotated[
        bool, About("Stop the ladder at a rung that is not reliably better than all below it.")
    ] = False
    before_full_ft: Annotated[
        Literal["nothing", "smoke", "approval"],
        About(
            "What full-ft waits for: nothing, smoke, or approval.",
            template_note="Only a deployment waits for an approval, in the UI and for up to 24 hours.",
        ),
    ] = "nothing"
    copy_to: Annotated[
        str | None,
        About("Where results go after teardown: a folder, a URL such as s3://BUCKET/runs, or hf://OWNER/NAME."),
    ] = None
    sweep: Sweep = Sweep()
    teacher: TeacherSettings = TeacherSettings()
    budget: BudgetSettings = Field(default=BudgetSettings(), validate_default=True)

    @field_validator("budget")
    @classmethod
    def _with_default_caps(cls, budget: BudgetSettings) -> BudgetSettings:
        unknown = set(budget.rung_caps_usd) - {*RUNGS, SMOKE, TEACHER}
        if unknown:
            raise ValueError(f"rung_caps_usd names {', '.join(sorted(unknown))}; the rungs are {', '.join(RUNGS)}")
        return budget.model_copy(update={"rung_caps_usd": DEFAULT_CAPS_USD | budget.rung_caps_usd})

    def experiment(self, **changes: Any) -> Experiment:
        values = {name: getattr(self, name) for name in Experiment.model_fields}
        return Experiment(**values | changes)


class KeylessOptions(Section):
    """The options that rungway.yaml has no key for, since they choose a project, a run or among the settings."""

    model_config = ConfigDict(defer_build=True)

    provider: Annotated[str, About("Use only this provider: local, ssh, runpod or modal.", forms=JOB_FORMS)]
    config: Annotated[
        str, About("A file of settings to lay over rungway.yaml. It cannot change the thresholds.", forms=RUN_FORMS)
    ]
    project: Annotated[
        str, About("The project's folder. Other paths are relative to it.", forms=tuple(Form), schedulable=False)
    ]
    run_id: Annotated[
        str,
        About(
            "An earlier run's id, name or folder, to continue it with its data and recipe.",
            forms=RUN_FORMS,
            schedulable=False,
        ),
    ]
    name: Annotated[
        str,
        About(
            "A name for the run, which can then be used instead of its id.",
            forms=RUN_FORMS,
            schedulable=False,
        ),
    ]
    schedule: Annotated[
        str, About("Set by a schedule of rungway.yaml. Leave it empty.", forms=TRAINING_FORMS, schedulable=False)
    ]


def _each_with_slashes(paths: str | list[str]) -> str | list[str]:
    return with_slashes(paths) if isinstance(paths, str) else list(map(with_slashes, paths))


def _type_in_schedules(option: Option) -> Any:
    """The value goes to Prefect as it stands, and is made absolute or tidied only when the run starts."""
    if option.shape is Shape.DOLLARS:
        return Annotated[option.bounded_type, AS_TYPED]
    if option.about.is_path:
        return Annotated[option.bounded_type, AfterValidator(_each_with_slashes)]
    return option.bounded_type


def _scheduled_parameters() -> type[Section]:
    options = [*options_of(RunSettings), *options_of(KeylessOptions)]
    fields: dict[str, Any] = {
        option.form_name: (_type_in_schedules(option) | None, None) for option in options if option.in_schedules
    }
    return create_model("ScheduledParameters", __base__=Section, **fields)


if TYPE_CHECKING:
    ScheduledParameters = Section
else:
    ScheduledParameters = _scheduled_parameters()


class Schedule(Section):
    name: Annotated[str, About("Lower-case letters, digits and dashes.")] = Field(pattern=r"^[a-z0-9][a-z0-9-]*$")
    rung: Annotated[RungName | None, About("The one rung to train. Without it, the schedule runs the ladder.")] = None
    cron: Annotated[str | None, About("When to run, in cron's five fields.")] = None
    every_minutes: Annotated[float | None, About("Instead of cron: the time between runs.")] = Field(
        default=None, ge=0.1, le=10**7
    )
    timezone: Annotated[str, About("The time zone of cron, as in Europe/Berlin.")] = "UTC"
    active: Annotated[bool, About("With false, it is removed from Prefect, and does not run.")] = True
    skip_unchanged: Annotated[
        bool, About("Skip a run if the data, the sheets and the recipe are as they were when it last completed.")
    ] = False
    parameters: Annotated[
        ScheduledParameters,
        About("Any fields of the train-rung form, except project, rung, run_id, name and schedule."),
    ] = ScheduledParameters()

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        if name != "UTC" and name not in available_timezones():
            raise ValueError(f"{name!r} is not a time zone; write it as in Europe/Berlin")
        return name

    @model_validator(mode="after")
    def _one_clock(self) -> Self:
        if (self.cron is None) == (self.every_minutes is None):
            raise ValueError(f"{self.name} needs either cron or every_minutes")
        if self.cron is None:
            return self
        try:
            # With a sixth field, the parser here and Prefect's would disagree.
            if len(self.cron.split()) != 5:
                raise CronSimError("it takes five fields")
            self.following(datetime.now(ZoneInfo(self.timezone)))
        except (CronSimError, StopIteration) as error:
            raise ValueError(f"{self.cron!r} is not a cron expression ({str(error).lower()})") from None
        return self

    def flow_parameters(self) -> dict[str, Any]:
        return {**self.parameters.model_dump(exclude_none=True), "schedule": self.name}

    def following(self, due: datetime) -> datetime:
        """Gives the time of the run that follows the one that was `due`."""
        if self.cron is None:
            return due + timedelta(minutes=self.every_minutes or 0)
        return next(CronSim(self.cron, due.astimezone(ZoneInfo(self.timezone))))


class Settings(RunSettings):
    """All of rungway.yaml."""

    model_config = ConfigDict(defer_build=False)

    schedules: Annotated[
        list[Schedule],
        About(
            "These are for `rungway serve` and `prefect deploy`. A scheduled run spends without asking.",
            template_note="Leave out `rung` to run the ladder.",
        ),
    ] = Field(default_factory=list)
    deployments: Annotated[
        Annotated[list[DeploymentName], ONE_OR_MANY] | None,
        About("Register only these after reap, as in ladder,lora. Default: all.", metavar="A,B"),
    ] = None

    @field_validator("schedules")
    @classmethod
    def _names_differ(cls, schedules: list[Schedule]) -> list[Schedule]:
        if len({schedule.name for schedule in schedules}) < len(schedules):
            raise ValueError("two schedules have the same name")
        return schedules


OPTIONS = table_of_options([*options_of(Settings), *options_of(KeylessOptions)])
