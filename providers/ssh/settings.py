"""A `provider: ssh` entry of the `compute:` list."""

from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class SshSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    provider: Literal["ssh"] = "ssh"
    host: str = Field(pattern=r"^[^\s-]\S*$")
    """Whatever `ssh HOST` accepts: a name from ~/.ssh/config, or user@address."""
    port: int | None = Field(default=None, gt=0, lt=65536)
    ssh_config: str | None = None
    """A file to use in place of ~/.ssh/config."""
    python: str | None = None
    """A Python on the host that already has the trainer's packages. Without one, we keep a venv in `folder`."""
    folder: str = "~/.cache/rungway"
    hourly_rate_usd: Decimal = Field(default=Decimal(0), ge=0, le=10**9, allow_inf_nan=False)
