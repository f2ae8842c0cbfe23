"""A `provider: modal` entry of the `compute:` list."""

from typing import Literal

from pydantic import Field, field_validator

from rungway.providers.errors import suggestion
from rungway.providers.modal.prices import ALIASES, PRICES
from rungway.providers.settings import CloudSettings
from rungway.settings.kinds import Names, Positive

NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$"
MOST_CORES = 64
MOST_MEMORY_GB = 1024


class ModalSettings(CloudSettings, frozen=True):
    why_no_spot = "Modal has no spot tier: every GPU is preemptible, at the list price"
    provider: Literal["modal"] = "modal"
    gpu_order: Names = Field(default=["L4", "A10", "L40S", "A100-80GB", "H100"])
    cpu: float = Field(default=2, ge=0.125, le=MOST_CORES)
    """Physical cores. Both this and the memory are for each GPU, and are limits, since Modal bills what is used."""
    memory_gb: int = Field(default=16, ge=1, le=MOST_MEMORY_GB)
    region: str | None = None
    image: str | None = None
    """A public image with Python. Without one, we build on Debian."""
    app: str = Field(default="rungway", pattern=NAME)
    volume: str = Field(default="rungway", pattern=NAME)
    environment: str | None = None
    token_block: str | None = None
    """The name of a Prefect Secret block that holds TOKEN_ID:TOKEN_SECRET."""
    queue_minutes: float = Field(default=5, gt=0, le=20)
    """Modal shows a stock-out as a wait. This is how long we wait for each GPU."""
    boot_limit_minutes: Positive = 5
    margin_seconds: Positive = 120
    """How long Modal may take to list a new Sandbox, to end one, or to show its last commit."""
    poll_seconds: float = Field(default=2, gt=0, le=60)

    @property
    def data_volume(self) -> str:
        """Modal's names have at most 63 characters."""
        return f"{self.volume[:58]}-data"

    @property
    def sandbox_cores(self) -> float:
        return min(self.cpu * self.gpus, MOST_CORES)

    @property
    def sandbox_memory_gb(self) -> int:
        return min(self.memory_gb * self.gpus, MOST_MEMORY_GB)

    @field_validator("gpu_order")
    @classmethod
    def _known(cls, names: list[str]) -> list[str]:
        return list(dict.fromkeys(map(_gpu_named, names)))


def _gpu_named(typed: str) -> str:
    """The client sends any name on, and Modal refuses a wrong one only when the Sandbox is created."""
    name = "-".join(typed.upper().removeprefix("NVIDIA").split())
    name = ALIASES.get(name, name)
    if name not in PRICES:
        raise ValueError(f"Modal has no GPU {typed!r}.{suggestion(name, PRICES)} It has {', '.join(PRICES)}")
    return name
