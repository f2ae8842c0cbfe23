"""A `provider: runpod` entry of the `compute:` list."""

import re
from typing import Annotated, Literal

from pydantic import Field, field_validator

from rungway.providers.settings import CloudSettings
from rungway.settings.about import About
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
    gpu_order: Annotated[
        Names,
        About(
            "The GPUs to try, by RunPod's ids or display names. "
            "A word such as H100 stands for every GPU of that kind, cheapest first."
        ),
    ] = DEFAULT_GPUS
    datacenters: Annotated[
        Names,
        About("The places to try. Those that have network volumes come first, and US-MD-1 is reported to have none."),
    ] = Field(default=["US-MD-1", "US-WA-1", "US-CA-2"])
    image: Annotated[str, About("The pod's image. It must be public, and have python3 and RunPod's /start.sh.")] = (
        Field(default=DEFAULT_IMAGE, min_length=1)
    )
    min_cuda: Annotated[
        str | None,
        About(
            "The CUDA version that the host's driver must support. "
            "Unless you set it: that of the image's tag, and at least 12.8."
        ),
    ] = Field(default=None, pattern=r"^\d+\.\d+$")
    disk_gb: Annotated[
        int,
        About(
            "The size of the container disk, where the job works. The default grows to hold the checkpoints of full-ft."
        ),
    ] = Field(default=40, ge=5)
    volume: Annotated[
        str,
        About(
            "auto creates a network volume for each lease, and none uses none. "
            "Anything else names a volume of your own, which fixes the datacenter."
        ),
    ] = Field(default="auto", min_length=1)
    volume_gb: Annotated[
        int,
        About(
            "The size of each lease's volume, at $0.07 or $0.14 a GB-month. "
            "The default grows to hold the checkpoints of full-ft."
        ),
    ] = Field(default=10, ge=10, le=4096)
    key_block: Annotated[str | None, About("A Prefect Secret block that holds the API key.")] = None
    profile: Annotated[str, About("The profile in ~/.runpod/config.toml that holds the key.")] = "default"
    boot_limit_minutes: Annotated[
        Positive, About("How long a pod may take to be ready. It is also the length of the shortest lease.")
    ] = 10
    collect_within_minutes: Annotated[
        Positive, About("How long a finished job waits for Rungway before it removes its pod.")
    ] = 3
    margin_seconds: Annotated[
        Positive, About("The time reserved beyond the deadline, in which RunPod must list a new pod or remove one.")
    ] = 60
    poll_seconds: Annotated[float, About("How often the job is checked on.")] = Field(default=1, gt=0, le=60)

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
