"""The device to train on, and the precision that it does well."""

import gc
import os
import resource
import shutil
import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from .context import Context
from .errors import SetupError, in_brief

HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}
MPS_VARIABLE = "RUNGWAY_USE_MPS"
"""MPS is used only on request, since this code has never been run on it. MPS compiles a graph for each shape, and most
steps have a new one, so its memory can grow over a long run despite `trim_cache`."""


@dataclass(frozen=True)
class Device:
    kind: str
    name: str
    """BATCH_TABLE is searched for this name."""
    precision: str
    memory_bytes: int | None = None
    """A CUDA GPU's whole memory, or as much as a Mac recommends for MPS."""

    @property
    def is_cpu(self) -> bool:
        """It goes by the name, so that tests and benchmarks can take a GPU's branches on a CPU."""
        return self.name == "CPU"

    @property
    def can_recompute(self) -> bool:
        """torch does not restore MPS's random state, so recomputed activations would have other dropout masks."""
        return self.name != "MPS"

    @property
    def dtype(self) -> torch.dtype:
        return HALVES.get(self.precision, torch.float32)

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
        if self.precision in HALVES:
            return torch.autocast(self.kind, HALVES[self.precision])
        return nullcontext()

    def put(self, array: Any) -> torch.Tensor:
        """From pinned memory, the copy is queued behind the GPU's work and we do not wait for either."""
        tensor = torch.from_numpy(array)
        if self.kind == "cuda":
            return tensor.pin_memory().to("cuda", non_blocking=True)
        return tensor.to(self.kind)

    def synchronise(self) -> None:
        if self.kind != "cpu":
            torch.accelerator.synchronize()

    def seed(self, seed: int) -> None:
        """torch.manual_seed is too slow for every step: it formats a stack trace for each absent kind of device."""
        torch.default_generator.manual_seed(seed)
        if self.kind != "cpu":
            torch.get_device_module(self.kind).manual_seed(seed)

    def release_memory(self) -> None:
        if self.kind != "cpu":
            gc.collect()
            torch.get_device_module(self.kind).empty_cache()

    def trim_cache(self) -> None:
        """MPS keeps buffers for every shape that it has seen, and lets the Mac swap before it gives any back."""
        if self.kind == "mps" and torch.mps.driver_allocated_memory() > (self.memory_bytes or 0) / 2:
            torch.mps.empty_cache()

    def peak_memory_mb(self) -> int:
        if self.kind == "cuda":
            return torch.cuda.max_memory_allocated() >> 20
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # macOS counts bytes, and Linux kilobytes
        return peak >> 20 if sys.platform == "darwin" else peak >> 10


CPU = Device("cpu", "CPU", "fp32")


def find_device() -> Device:
    if torch.cuda.is_available():
        native_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
        return Device("cuda", gpu.name, "bf16" if native_bf16 else "fp16", gpu.total_memory)
    if _asks_for_mps() and not _asks_for_cpu() and torch.backends.mps.is_available():
        return Device("mps", "MPS", "fp32", torch.mps.recommended_max_memory())
    return CPU


def _asks_for_mps() -> bool:
    return os.environ.get(MPS_VARIABLE) == "1"


def _asks_for_cpu() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") == ""


def device_for(context: Context) -> Device:
    """Refuses the CPU, or warns of it, where a GPU is expected. An empty CUDA_VISIBLE_DEVICES asks for the CPU."""
    device = find_device()
    if not device.is_cpu or _asks_for_cpu():
        return device
    if context.rented:  # another machine may do better
        raise RuntimeError(f"torch cannot use this machine's GPU, and its CPU is not what is paid for: {_why_no_gpu()}")
    if context.wants_gpu == "required":
        raise SetupError(f"No GPU can be used: {_why_no_gpu()}. To train on the CPU, set CUDA_VISIBLE_DEVICES=''.")
    if context.wants_gpu or _asks_for_mps() or shutil.which("nvidia-smi"):
        context.announce("warning", message=f"Training on the CPU, since no GPU can be used: {_why_no_gpu()}.")
    return device


def _why_no_gpu() -> str:
    if _asks_for_mps():
        return f"{MPS_VARIABLE} is set, and torch {torch.__version__} finds no MPS"
    if torch.backends.mps.is_available():
        return f"a Mac's GPU is used only with {MPS_VARIABLE}=1"
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is a build without CUDA"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        return f"torch {torch.__version__} is for CUDA {torch.version.cuda}, and says {in_brief(error)}"
    return "torch finds none"


def make_repeatable(device: Device) -> None:
    """Some CUDA kernels add in whichever order their threads finish, and a resume would then drift."""
    if device.kind == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        os.environ.setdefault("FLASH_ATTENTION_DETERMINISTIC", "1")
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
