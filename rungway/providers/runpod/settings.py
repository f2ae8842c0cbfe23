"""A `provider: runpod` entry of the `compute:` list."""

import re
from typing import Literal

from pydantic import Field, field_validator

from rungway.providers.settings import CloudSettings
from rungway.settings.kinds import Names, Positive

DEFAULT_IMAGE = "runpod/pytorch:1.4.0-cu1300-torch2130-ubuntu2404"
USUAL_CUDA = (12, 8)
# This matches cu1281 (for 12.8.1), cu128, cuda12.8.1, and the tags of nvidia/cuda.
CUDA_IN_TAG = re.compile(r"(?<![a-z])cu(?:da[-:]?)?(\d\d)\.?(\d)")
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
    min_cuda: str | None = Field(default=None, pattern=r"^\d+\.\d+$")
    """Without it, the image's tag decides."""
    disk_gb: int = Field(default=40, ge=5)
    volume: str = Field(default="auto", min_length=1)
    """`auto` creates a volume for each lease, and `none` uses none. Anything else names one of the user's own."""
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

    @property
    def names_users_volume(self) -> bool:
        return self.volume not in ("auto", "none")

    def cuda_for(self, image: str | None = None) -> str:
        """Gives the CUDA version that a host's driver must support. On an older one, torch would find no GPU."""
        image = image or self.image
        match = CUDA_IN_TAG.search(image)
        tagged = (int(match[1]), int(match[2])) if match else USUAL_CUDA
        if self.min_cuda:
            major, minor = map(int, self.min_cuda.split("."))
            # A minimum that was set for another image must not put the default one on a host that cannot run it.
            if image == DEFAULT_IMAGE:
                major, minor = max((major, minor), tagged)
        else:
            major, minor = max(tagged, USUAL_CUDA)
        return f"{major}.{minor}"

    @field_validator("datacenters")
    @classmethod
    def _upper_case(cls, names: list[str]) -> list[str]:
        return list(dict.fromkeys(name.strip().upper() for name in names))
