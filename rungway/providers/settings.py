"""What the entries of the `compute:` list have in common."""

from decimal import Decimal
from typing import Annotated, ClassVar

from pydantic import BaseModel, Field, field_validator

from rungway.ledger.settings import AS_TYPED, Usd
from rungway.settings.kinds import GpuCount


class ComputeSettings(BaseModel, extra="forbid", frozen=True):
    provider: str
    gpus: GpuCount = 1


class OwnMachineSettings(ComputeSettings, frozen=True):
    hourly_rate_usd: Usd = Decimal(0)


class CloudSettings(ComputeSettings, frozen=True):
    why_no_spot: ClassVar[str]
    max_hourly_usd: Annotated[Decimal, Field(gt=0, allow_inf_nan=False), AS_TYPED] | None = None
    spot: bool = False

    @field_validator("spot")
    @classmethod
    def _no_spot(cls, spot: bool) -> bool:
        if spot:
            raise ValueError(f"{cls.why_no_spot}. Remove this key")
        return spot

    def affords(self, hourly_usd: Decimal) -> bool:
        return self.max_hourly_usd is None or hourly_usd <= self.max_hourly_usd
