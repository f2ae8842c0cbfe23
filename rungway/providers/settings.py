"""What the entries of the `compute:` list have in common."""

from decimal import Decimal
from typing import Annotated, ClassVar

from pydantic import BaseModel, Field, field_validator

from rungway.ledger.settings import AS_TYPED, Usd
from rungway.settings.about import About
from rungway.settings.kinds import GpuCount

HourlyLimit = Annotated[Decimal, Field(gt=0, allow_inf_nan=False), AS_TYPED]


class ComputeSettings(BaseModel, extra="forbid", frozen=True):
    provider: str
    gpus: Annotated[GpuCount, About("The number of GPUs in the machine. Rates are for the whole machine.")] = 1


class OwnMachineSettings(ComputeSettings, frozen=True):
    hourly_rate_usd: Annotated[Usd, About("The rate at which its time is booked.")] = Decimal(0)


class CloudSettings(ComputeSettings, frozen=True):
    why_no_spot: ClassVar[str]
    max_hourly_usd: Annotated[
        HourlyLimit | None,
        About("The highest rate to accept. Another file of settings keeps the project's, unless it sets its own."),
    ] = None
    spot: Annotated[bool, About("It must be false, since neither cloud has a spot tier.")] = False

    @field_validator("spot")
    @classmethod
    def _no_spot(cls, spot: bool) -> bool:
        if spot:
            raise ValueError(f"{cls.why_no_spot}. Remove this key")
        return spot

    def affords(self, hourly_usd: Decimal) -> bool:
        return self.max_hourly_usd is None or hourly_usd <= self.max_hourly_usd
