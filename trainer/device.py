"""The device to train on, and the precision that it does well."""

import os
import resource
import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Device:
    kind: str
    name: str
    """As BATCH_TABLE knows it."""
    precision: str

    @property
    def is_cpu(self) -> bool:
        return self.kind == "cpu"

    @property
    def overhead_tokens(self) -> int:
        """What one more micro-batch costs, as the tokens that could be done in that time."""
        return 64 if self.is_cpu else 2048

    @property
    def overhead_pairs(self) -> int:
        """What one more call of attention costs, as pairs of tokens."""
        return 3000 if self.is_cpu else 1 << 20

    def autocast(self) -> AbstractContextManager[Any]:
        """Weights stay in fp32 throughout."""
        return torch.autocast(self.kind, HALVES[self.precision]) if self.precision in HALVES else nullcontext()

    def put(self, array: Any) -> torch.Tensor:
        """From pinned memory, the copy is queued behind the GPU's work and we do not wait for either."""
        tensor = torch.from_numpy(array)
        return tensor.pin_memory().to("cuda", non_blocking=True) if self.kind == "cuda" else tensor.to(self.kind)

    def synchronise(self) -> None:
        if not self.is_cpu:
            torch.accelerator.synchronize()

    def peak_memory_mb(self) -> int:
        if self.kind == "cuda":
            return torch.cuda.max_memory_allocated() >> 20
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)


CPU = Device("cpu", "CPU", "fp32")


def find_device() -> Device:
    if torch.cuda.is_available():
        native_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return Device("cuda", torch.cuda.get_device_name(), "bf16" if native_bf16 else "fp16")
    return Device("mps", "MPS", "fp32") if torch.backends.mps.is_available() else CPU


def make_repeatable(device: Device) -> None:
    """Some CUDA kernels add in whichever order their threads finish, and a resume would then drift."""
    if device.kind == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        os.environ.setdefault("FLASH_ATTENTION_DETERMINISTIC", "1")
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
