"""What makes an encoder faster on a CPU, at the same precision."""

import ctypes
import os
import platform
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch

from .dropout import Dropout

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def tune_for_cpu(encoder: torch.nn.Module) -> None:
    """Changes no parameter and no name, so the model is saved as ever."""
    _keep_freed_memory()
    for name in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
        os.environ.setdefault(name, "32")  # oneDNN keeps 1,024 kernels, and each micro-batch has a new shape
    faster: dict[type, type] = {torch.nn.Dropout: Dropout}
    if prefers_onednn():
        faster[torch.nn.Linear] = OneDnnLinear
    for module in encoder.modules():
        module.__class__ = faster.get(type(module), type(module))


def _keep_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, which must then clear its pages again for the next."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)


@cache
def prefers_onednn() -> bool:
    """torch multiplies fp32 matrices with MKL, which is half as fast as its oneDNN on an AMD with AVX-512."""
    with suppress(OSError, AttributeError, RuntimeError):
        if "AuthenticAMD" in Path("/proc/cpuinfo").read_text() and torch.backends.cpu.get_cpu_capability() == "AVX512":
            left, right = torch.arange(12.0).view(3, 4), torch.arange(8.0).view(4, 2)
            return bool(torch.backends.mkldnn.enabled) and torch.equal(_times_transposed(left, right.T), left @ right)
    return False


def _times_transposed(left: torch.Tensor, right: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    product: torch.Tensor = torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")
    return product


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        ctx.save_for_backward(inputs if ctx.needs_input_grad[1] else None, weight)
        return _times_transposed(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        needs = ctx.needs_input_grad
        rows = gradient.flatten(0, -2)
        return (
            _times_transposed(gradient, weight.T) if needs[0] else None,
            _times_transposed(rows.T, inputs.flatten(0, -2).T) if needs[1] else None,
            rows.sum(0) if needs[2] else None,
        )


class OneDnnLinear(torch.nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        output: torch.Tensor = _Linear.apply(input, self.weight, self.bias)
        return output
