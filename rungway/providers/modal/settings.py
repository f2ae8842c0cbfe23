"""A `provider: modal` entry of the `compute:` list."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from rungway.providers.errors import suggestion
from rungway.providers.modal.prices import ALIASES, PRICES
from rungway.providers.settings import CloudSettings
from rungway.settings.about import About
from rungway.settings.kinds import Names, Positive

NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$"
MOST_CORES = 64
MOST_MEMORY_GB = 1024


class ModalSettings(CloudSettings, frozen=True):
    why_no_spot = "Modal has no spot tier: every GPU is preemptible, at the list price"
    provider: Literal["modal"] = "modal"
    gpu_order: Annotated[
        Names,
        About(
            "The GPUs to try, as `rungway gpus --all` names them. A machine has at most 8, or 4 of the A10. "
            "Modal may upgrade one at the same price, except for H100!."
        ),
    ] = Field(default=["L4", "A10", "L40S", "A100-80GB", "H100"])
    cpu: Annotated[
        float, About("Physical cores for each GPU, up to 64 in all. It is a limit, since Modal bills what is used.")
    ] = Field(default=2, ge=0.125, le=MOST_CORES)
    memory_gb: Annotated[
        int, About("Memory for each GPU, up to 1,024 GB in all. It is a limit, and part of the rate.")
    ] = Field(default=16, ge=1, le=MOST_MEMORY_GB)
    region: Annotated[
        str | None,
        About("Where the Sandbox must run. us, eu and ap cost 1.15 times as much, and a narrower region 1.75 times."),
    ] = None
    image: Annotated[
        str | None, About("A public image with python3. Unless you set it: Debian with your version of torch.")
    ] = None
    app: Annotated[str, About("The App of the Sandboxes, which is created if it is missing.")] = Field(
        default="rungway", pattern=NAME
    )
    volume: Annotated[
        str,
        About(
            "The Volume for results and cached models, which is created if it is missing. "
            "Staged data has its own, with -data after this name."
        ),
    ] = Field(default="rungway", pattern=NAME)
    environment: Annotated[str | None, About("The Modal environment.")] = None
    token_block: Annotated[str | None, About("A Prefect Secret block that holds TOKEN_ID:TOKEN_SECRET.")] = None
    queue_minutes: Annotated[
        float, About("How long to wait for each GPU, since Modal shows one that is sold out as a queue.")
    ] = Field(default=5, gt=0, le=20)
    boot_limit_minutes: Annotated[
        Positive,
        About("How long a Sandbox may take to be ready. With queue_minutes, it is the length of the shortest lease."),
    ] = 5
    margin_seconds: Annotated[
        Positive,
        About(
            "The time reserved beyond the deadline. "
            "Within it, Modal must list a new Sandbox, end one, or show its last commit."
        ),
    ] = 120
    poll_seconds: Annotated[float, About("How often the job is checked on.")] = Field(default=2, gt=0, le=60)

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
