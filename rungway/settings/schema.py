"""Every key of rungway.yaml."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, ConfigDict, Field, field_validator, model_validator

from rungway.ledger.settings import AS_TYPED, BudgetSettings
from rungway.settings.experiment import Experiment, Rule, RungName, Seed
from rungway.settings.kinds import ONE_OR_MANY, GpuCount, Names, Positive, Section
from rungway.settings.paths import with_slashes
from rungway.trainer.gpus import BatchRow
from rungway.trainer.rungs.table import RUNGS, STEPPED

MOST_MACHINES = 64
SMOKE = "smoke"
DEFAULT_CAPS_USD = {rung.name: Decimal(rung.cap_usd) for rung in RUNGS.values() if rung.cap_usd} | {SMOKE: Decimal(5)}

if TYPE_CHECKING:
    DeploymentName = str
else:
    DeploymentName = Literal["reap", "ladder", *RUNGS, "reconcile", "smoke", "sweep"]
Strategy = Literal["ordered", "cheapest", "fastest"]


class Sweep(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    values: dict[str, Names] = Field(default_factory=dict)
    """For each setting, its choices. LOW..HIGH and log:LOW..HIGH are ranges."""
    rung: RungName = STEPPED[0]
    samples: int | None = Field(default=None, ge=1)
    seed: int = 0
    max_parallel: int = Field(default=1, ge=1, le=MOST_MACHINES)


class ScheduledParameters(Section):
    config: str | None = None
    data: Annotated[str, AfterValidator(with_slashes)] | None = None
    test: Annotated[str, AfterValidator(with_slashes)] | None = None
    validation: Annotated[str, AfterValidator(with_slashes)] | None = None
    text_column: str | list[str] | None = None
    label_column: str | list[str] | None = None
    pair_column: str | None = None
    split_column: str | None = None
    multi_label: bool | None = None
    no_header: bool | None = None
    extends: str | None = None
    model: Annotated[str, AfterValidator(with_slashes)] | None = None
    seeds: list[Seed] | None = None
    provider: str | None = None
    gpus: GpuCount | None = None
    cap_usd: Annotated[float, Field(ge=0, allow_inf_nan=False), AS_TYPED] | None = None


class Schedule(Section):
    name: str = Field(pattern=r"^[a-z0-9][a-z0-9-]*$")
    rung: RungName | None = None
    """Without one, the schedule runs the whole ladder."""
    cron: str | None = None
    every_minutes: float | None = Field(default=None, ge=0.1, le=10**7)
    timezone: str = "UTC"
    active: bool = True
    skip_unchanged: bool = False
    parameters: ScheduledParameters = ScheduledParameters()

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
        if self.cron is not None:
            try:
                if len(self.cron.split()) != 5:  # with a sixth, the parser here and Prefect's would disagree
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


class Settings(Experiment, Rule):
    """Beyond the experiment, these say how jobs are run, and may change between a run's leases."""

    compute: list[dict[str, Any]] = Field(default=[{"provider": "local"}], min_length=1)
    gpus: GpuCount | None = None
    """The GPUs in each machine, in place of each `compute` entry's own number."""
    batch_table: dict[str, BatchRow] = Field(default_factory=dict)
    cells_per_gpu: int | None = Field(default=None, ge=1, le=16)
    """The most cells or trials that train side by side on one GPU. None goes by its memory and the cores."""
    allow_cpu: bool = False
    """Whether the user's own command starts on a rented machine whose GPU its torch cannot use."""
    keep_data_days: float = Field(default=7, gt=0, le=3650)
    """How long staged data that costs money is kept after its last use."""
    upload_mb_per_s: Positive = 50
    """The most that this machine's link can send. An upload that would outlast its lease even so is refused."""
    max_runtime_hours: float = Field(default=24, gt=0, le=24 * 365)
    no_progress_minutes: Positive = 30
    strategy: Strategy = "ordered"
    target_score: float | None = Field(default=None, gt=0, le=1)
    """The ladder stops at the first rung that reaches this on validation."""
    stop_without_gain: bool = False
    """The ladder stops at a rung that is not reliably better than all below it."""
    auto_minutes: Positive = 5
    """How long encoders are tried for; and again, how long a second one may take to embed all rows."""
    ship: bool = True
    max_latency_ms: Positive | None = None
    """What the shipped model may take for one text."""
    label_names: bool = True
    """Whether the shipped model learns from the labels' names too, if they are words and the rows are few."""
    before_full_ft: Literal["nothing", "smoke", "approval"] = "nothing"
    copy_to: str | None = None
    budget: BudgetSettings = Field(default=BudgetSettings(), validate_default=True)
    sweep: Sweep = Sweep()
    schedules: list[Schedule] = Field(default_factory=list)
    deployments: Annotated[list[DeploymentName], ONE_OR_MANY] | None = None
    """Those that `rungway serve` registers after `reap`, in order. None stands for all."""

    @field_validator("schedules")
    @classmethod
    def _names_differ(cls, schedules: list[Schedule]) -> list[Schedule]:
        if len({schedule.name for schedule in schedules}) < len(schedules):
            raise ValueError("two schedules have the same name")
        return schedules

    @field_validator("budget")
    @classmethod
    def _with_default_caps(cls, budget: BudgetSettings) -> BudgetSettings:
        if unknown := set(budget.rung_caps_usd) - {*RUNGS, SMOKE}:
            raise ValueError(f"rung_caps_usd names {', '.join(sorted(unknown))}; the rungs are {', '.join(RUNGS)}")
        return budget.model_copy(update={"rung_caps_usd": DEFAULT_CAPS_USD | budget.rung_caps_usd})

    def experiment(self, **changes: Any) -> Experiment:
        return Experiment(**{name: getattr(self, name) for name in Experiment.model_fields} | changes)
