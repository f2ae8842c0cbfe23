"""A `provider: runpod` entry of the `compute:` list."""

from typing import Literal

from pydantic import Field, field_validator

from providers.settings import CloudSettings, Names, Positive

DEFAULT_IMAGE = "runpod/pytorch:1.0.3-cu1281-torch291-ubuntu2404"
DEFAULT_GPUS = [
    "NVIDIA A100-SXM4-80GB",
    "NVIDIA A100 80GB PCIe",
    "NVIDIA H100 80GB HBM3",
    "NVIDIA H100 NVL",
    "NVIDIA H100 SXM",
    "NVIDIA H100 PCIe",
    "NVIDIA H200",
    "NVIDIA H200 NVL",
    "NVIDIA L40S",
    "NVIDIA A100-SXM4-40GB",
]


class RunPodSettings(CloudSettings, frozen=True):
    why_no_spot = "RunPod withdrew spot pods in 2026, so every pod is on demand"
    provider: Literal["runpod"] = "runpod"
    gpu_order: Names = DEFAULT_GPUS
    datacenters: Names = Field(default=["US-MD-1", "US-WA-1", "US-CA-2"])
    image: str = Field(default=DEFAULT_IMAGE, min_length=1)
    min_cuda: str = Field(default="12.8", pattern=r"^\d+\.\d+$")
    disk_gb: int = Field(default=40, ge=5)
    volume: str = Field(default="auto", min_length=1)
    """`auto` for one of our own with each lease, `none`, or the id or name of one of the user's."""
    volume_gb: int = Field(default=10, ge=10, le=4096)
    key_block: str | None = None
    """The name of a Prefect Secret block that holds the API key."""
    profile: str = "default"
    boot_limit_minutes: Positive = 10
    collect_within_minutes: Positive = 3
    """How long a finished job waits for its controller before it removes its pod."""
    margin_seconds: Positive = 60
    """How long RunPod may take to list a new pod or to remove one."""
    poll_seconds: float = Field(default=1, gt=0, le=60)

    @field_validator("datacenters")
    @classmethod
    def _upper_case(cls, names: list[str]) -> list[str]:
        return list(dict.fromkeys(name.strip().upper() for name in names))
