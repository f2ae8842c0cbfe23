"""A GPU made of the CPU: the trainer takes its GPU branches, and torch's flash attention has a plain kernel here.

The kernel follows flash-attention's contract: rows lie end to end, a window is inclusive on both sides, and a negative
one is no limit.
"""

import os
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from rungway.trainer.device import Device
from tests.standins.driver import nvidia_smi

L4 = Device("cpu", "NVIDIA L4", "bf16")
FAULT_VARIABLE = "STAND_IN_KERNEL"
SITE = f"""
import os, sys
if sys.orig_argv[1:3] == ["-m", "trainer"]:
    sys.path[:0] = [os.getcwd(), {str(Path(__file__).parents[2])!r}]
    import trainer.device
    from tests.standins import gpu
    trainer.device.find_device = lambda: gpu.L4
    kernel = gpu.flash_kernel(os.environ[gpu.FAULT_VARIABLE])
    kernel.__enter__()
"""


def attend(q, k, v, bounds, causal, scale, window_size_left, window_size_right):
    rows = []
    for start, end in pairwise(bounds.tolist()):
        ahead = torch.arange(end - start) - torch.arange(end - start)[:, None]
        mask = ahead <= 0 if causal else torch.ones_like(ahead, dtype=torch.bool)
        for reach, distance in ((window_size_left, -ahead), (window_size_right, ahead)):
            mask &= True if reach is None or reach < 0 else distance <= reach
        parts = (each[start:end].transpose(0, 1).float() for each in (q, k, v))
        rows.append(torch.nn.functional.scaled_dot_product_attention(*parts, mask, scale=scale, enable_gqa=True))
    return torch.cat(rows, dim=1).transpose(0, 1).to(q.dtype)


@contextmanager
def flash_kernel(fault="none"):
    """`fault` is `refuses-dropout`, or one that strikes at the third step: `raises`, `nan` or `crashes`.

    It does not drop anything itself.
    """
    updates = []

    def kernel(q, k, v, bounds, _, longest, __, dropout, causal, debug, *, scale=None, **window):
        assert (q.dtype, bounds.dtype, q.stride(-1)) == (torch.bfloat16, torch.int32, 1)
        assert longest == bounds.diff().max()
        if fault == "refuses-dropout" and dropout:
            raise RuntimeError("This flash attention build does not support dropout.")
        output = attend(q, k, v, bounds, causal, scale, window.get("window_size_left"), window.get("window_size_right"))
        if len(updates) >= 2 and fault == "raises":
            raise RuntimeError("CUDA error: invalid configuration argument")
        if len(updates) >= 2 and fault == "crashes":
            os.abort()
        return (output * torch.nan if len(updates) >= 2 and fault == "nan" else output), *[torch.empty(0)] * 4

    def count(optimizer, *_):
        updates.extend([1] * (optimizer.param_groups[0]["lr"] > 0))

    library = torch.library.Library("aten", "IMPL")
    library.impl("_flash_attention_forward", kernel, "AutogradCPU")
    try:
        with register_optimizer_step_post_hook(count):
            yield
    finally:
        library._destroy()


def environment(folder, fault):
    """The variables under which every trainer that a command starts has this GPU."""
    folder.mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_text(SITE)
    return {"PYTHONPATH": str(folder), FAULT_VARIABLE: fault}


def driver(folder, count):
    """The variables under which nvidia-smi lists so many L4s. torch still sees none."""
    folder.mkdir()
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\n{nvidia_smi(L4.name, count, '13.0')}\n")
    (folder / "nvidia-smi").chmod(0o755)
    return {
        "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}",
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(count))),
    }
