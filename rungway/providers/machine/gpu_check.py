"""Warns if the user's own command would run on the CPU. It checks its torch first, and then watches the GPUs.

It can miss a use that is briefer than its pause. It has been tested only against a stand-in for `nvidia-smi`.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from rungway.providers.machine import layout, loader, nvidia, torch_probe

IDLE = "idle-gpus.json"
"""Each GPU's memory in use before anything ran. It appears when the command itself starts."""
CONTEXT_MB = 50
"""Any CUDA context takes more memory than this."""
FIRST_PAUSE_S = 0.5
LONGEST_PAUSE_S = 5.0
FEWEST_LOOKS = 2
PROBE_LIMIT_S = 120
SOURCE_BYTES = 1 << 20
IMPORTS = r"\b(?:import|from)\s+(?:[\w.]+(?:\s+as\s+\w+)?\s*,\s*)*(?:{})\b"
TORCH = re.compile(IMPORTS.format("torch|torchvision|lightning|pytorch_lightning|accelerate|transformers|fastai|timm"))
OTHER_FRAMEWORKS = re.compile(
    IMPORTS.format(
        "jax|flax|tensorflow|keras|cupy|cudf|cuml|numba|pycuda|paddle|mxnet|xgboost|lightgbm|catboost|onnxruntime|"
        "tensorrt|ctranslate2|faster_whisper|llama_cpp|faiss|tinygrad|taichi|warp"
    )
)


def applies(orders: layout.GpuOrders, environment: Mapping[str, str]) -> bool:
    """A user who hides the GPUs wants no check. A job that was given no GPU needs one only where nvidia-smi is."""
    if environment.get(nvidia.VISIBLE) in nvidia.NONE:
        return False
    return bool(orders["count"] or shutil.which("nvidia-smi"))


def driver_fault() -> str | None:
    """Gives a warning if the machine shows no GPU because its driver is broken."""
    code, output = nvidia.smi("--list-gpus")
    if code == 0:
        return None
    reason = output.strip().partition("\n")[0][:200] or "no answer"
    return f"nvidia-smi fails ({reason}), so the command probably runs on the CPU."


def torch_fault(python: str) -> str | None:
    """Says why that Python's torch cannot use the GPU. Gives None if it can, or if the probe itself fails."""
    command = [python, "-c", loader.source_of(torch_probe)]
    try:
        probe = subprocess.run(command, capture_output=True, timeout=PROBE_LIMIT_S, check=True)
        version, cuda, fault = json.loads(probe.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return None
    if not fault:
        return None
    first_sentence = re.split(r"\n|\. ", fault)[0]
    reason = first_sentence.rstrip(".")[:200]
    driver = _version_numbers(nvidia.cuda_version())
    # Within one major version, a newer CUDA runs on an older driver.
    if cuda and driver and _version_numbers(cuda)[0] > driver[0]:
        reason = f"it is built for CUDA {cuda}, and the driver supports only {'.'.join(map(str, driver))}"
    return f"The command's torch {version} cannot use the GPU: {reason}."


def relies_on_torch(code: Path, command: list[str]) -> bool:
    """Says whether the code imports torch and no other GPU framework. JAX code often loads data with a CPU torch."""
    found = False
    sources: list[str | Path] = [*command, *code.rglob("*.py")]
    for source in sources:
        with suppress(OSError):
            text = source if isinstance(source, str) else _beginning_of(source)
            if OTHER_FRAMEWORKS.search(text):
                return False
            found = found or bool(TORCH.search(text))
    return found


def memory_in_use() -> list[float | None]:
    return [_number(used) for (used,) in nvidia.visible("memory.used")]


class GpuWatch:
    """Looks at a rented machine's GPUs until each has been used. Nothing waits for its thread, which may hang."""

    def __init__(self, job: Path, orders: layout.GpuOrders, warn: Callable[[str], None]) -> None:
        self._job = job
        self._orders = orders
        self._warn = warn
        self._ended = threading.Event()
        self._warned = False
        self._looks = 0
        self._count = 0
        self._unused: set[int] = set()
        self.process: subprocess.Popen[str] | None = None
        """The latest nvidia-smi, which a broken GPU can leave unkillable."""

    def start(self) -> None:
        threading.Thread(target=self._keep_looking, daemon=True).start()

    def stop(self) -> None:
        self._ended.set()
        if self.process:
            self.process.kill()

    def conclude(self) -> None:
        self._report("The command ended")

    def _keep_looking(self) -> None:
        while not (self._job / IDLE).exists():
            if self._ended.wait(0.1):
                return
        idle_mb = json.loads((self._job / IDLE).read_bytes())["used_mb"][: self._orders["count"]]
        self._count = len(idle_mb)
        self._unused = {index for index, used_mb in enumerate(idle_mb) if used_mb is not None}
        began = time.monotonic()
        pause = FIRST_PAUSE_S
        while self._unused and not self._ended.wait(pause):
            pause = min(1.1 * pause, LONGEST_PAUSE_S)
            rows = nvidia.visible("memory.used", "utilization.gpu", started=self._remember)
            if len(rows) < len(idle_mb):
                continue
            self._unused = {index for index in self._unused if _is_idle(rows[index], idle_mb[index])}
            self._looks += 1
            waited = time.monotonic() - began
            if waited >= self._orders["patience_s"]:
                self._report(f"The command has run for {waited:.0f} s")

    def _remember(self, process: subprocess.Popen[str]) -> None:
        self.process = process

    def _report(self, when: str) -> None:
        if self._warned or not self._unused or self._looks < FEWEST_LOOKS:
            return
        self._warned = True
        if len(self._unused) == self._count:
            unused = "the GPU" if self._count == 1 else f"any of its {self._count} GPUs"
            advice = "Check that it moves its work there, and that its packages are built for CUDA."
        else:
            unused = f"{len(self._unused)} of its {self._count} GPUs"
            advice = "Spread its work over all of them, as torchrun does, or lower --gpus."
        self._warn(f"{when} without being seen to use {unused}, which you pay for. {advice}")


def note_idle(job: Path, used_mb: list[float | None]) -> None:
    layout.write_json(job / IDLE, {"used_mb": used_mb})


def _is_idle(row: list[str], idle_mb: float) -> bool:
    used, busy = map(_number, row)
    return used is not None and used < idle_mb + CONTEXT_MB and not busy


def _number(text: str) -> float | None:
    """nvidia-smi prints [N/A] for a value that it cannot read."""
    return float(text) if text.isdigit() else None


def _version_numbers(version: str | None) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version or "")]


def _beginning_of(path: Path) -> str:
    with path.open("rb") as file:
        return os.fsdecode(file.read(SOURCE_BYTES))
