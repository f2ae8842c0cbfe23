"""The device to train on, and the precision that it does well."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Device:
    kind: str
    name: str
    """As BATCH_TABLE knows it."""
    precision: str

    def autocast(self) -> AbstractContextManager[Any]:
        """Weights stay in fp32 throughout."""
        return torch.autocast(self.kind, dtype=torch.bfloat16) if self.precision == "bf16" else nullcontext()


CPU = Device("cpu", "CPU", "fp32")


def find_device() -> Device:
    if torch.cuda.is_available():
        native_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return Device("cuda", torch.cuda.get_device_name(), "bf16" if native_bf16 else "fp32")
    return Device("mps", "MPS", "fp32") if torch.backends.mps.is_available() else CPU
