"""An entry of `schedules:` in rungway.yaml."""

from datetime import datetime, timedelta
from typing import Any, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from rungway_core.config.settings import Rung, Seed


class ScheduledParameters(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    config: str | None = None
    data: str | None = None
    test: str | None = None
    text_column: str | None = None
    label_column: str | None = None
    model: str | None = None
    seeds: list[Seed] | None = None
    provider: str | None = None
    cap_usd: float | None = Field(default=None, ge=0, allow_inf_nan=False)


class Schedule(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str = Field(pattern=r"^[a-z0-9][a-z0-9-]*$")
    rung: Rung | None = None
    """None runs the whole ladder."""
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
            from cronsim import CronSimError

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
        """When the next run after that one is due."""
        if self.cron is None:
            return due + timedelta(minutes=self.every_minutes or 0)
        from cronsim import CronSim

        return next(CronSim(self.cron, due.astimezone(ZoneInfo(self.timezone))))
