"""A `provider: local` entry of the `compute:` list."""

from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class LocalSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    provider: Literal["local"] = "local"
    hourly_rate_usd: Decimal = Field(default=Decimal(0), ge=0, le=10**9, allow_inf_nan=False)
