"""Picks the fastest attention path that gives the right output here, and unpadded if it can be.

Whether a path can also train shows in the real step, after which `trainer.execution` may come back for the next one.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..device import Device
from ..encoder import Feeder
from ..errors import SetupError, in_brief, is_out_of_memory
from ..loading import first_position
from ..pooling import Pooler
from ..recipe import ATTENTION_PATHS
from ..tokens import Tokens
from .packing import IMPLEMENTATIONS

PROBE_TOKENS = 80
"""This is longer than the reach of ModernBERT's local attention."""
AGREEMENT = {"fp32": 1e-4, "bf16": 5e-2, "fp16": 1e-2}


def paths_for(device: Device, first: str) -> dict[str, tuple[str, Device]]:
    """Gives the paths by their names in a cell's record, fastest first. Some models overflow in fp16 on every path."""
    paths = {path: (path, device) for path in ATTENTION_PATHS[ATTENTION_PATHS.index(first) :]}
    in_fp32 = [path for path in paths if "flash" not in path and device.precision == "fp16"]
    return paths | {f"{path} in fp32": (path, replace(device, precision="fp32")) for path in in_fp32}


def choose_attention(encoder: Any, device: Device, pooler: Pooler) -> Feeder:
    """This is for a model that only predicts. It starts from SDPA, so that it never waits for a kernel's download."""
    passed_over: dict[str, str] = {}
    for name, (path, path_device) in paths_for(device, "sdpa").items():
        found = try_path(encoder, path, path_device, pooler)
        if isinstance(found, Feeder):
            return found
        passed_over[name] = found
    raise SetupError(f"The model does not run as a text encoder on {device.name} ({reasons(passed_over)}).")


def reasons(passed_over: Mapping[str, str]) -> str:
    return "; ".join(f"{path}: {reason}" for path, reason in passed_over.items())


def try_path(encoder: Any, path: str, device: Device, pooler: Pooler) -> Feeder | str:
    """Leaves the encoder set to that path, or says why it cannot be."""
    can_run_flash = device.precision == "bf16" and (device.kind == "cuda" or path == "torch_flash")
    if "flash" in path and not can_run_flash:
        return f"it needs a CUDA GPU with bf16, and this is {device.name}"
    # The mean sees every token, so it shows a difference that the model's own pooling might hide.
    padded = Feeder(device, "sdpa" if path == "torch_flash" else path, False, first_position(encoder))
    expected = _probe(encoder, padded)
    if isinstance(expected, str):
        return expected
    # A model that mixes tokens outside attention, or ignores our positions, gives other numbers, and stays padded.
    packed = replace(padded, path=path, packed=True)
    why_not_packed = "this model's pooling needs padded rows"
    if path != "eager" and not pooler.needs_padding:
        output = _probe(encoder, packed)
        if not isinstance(output, str) and _agree(output, expected, AGREEMENT[device.precision]):
            return replace(packed, pooler=pooler)
        why_not_packed = output if isinstance(output, str) else "this model gives other numbers without padding"
    if path == "torch_flash":
        return why_not_packed
    encoder.set_attn_implementation(path)
    return replace(padded, pooler=pooler)


def _agree(found: torch.Tensor, expected: torch.Tensor, tolerance: float) -> bool:
    return bool(((found - expected).norm(dim=1) <= tolerance * expected.norm(dim=1)).all())


def _probe(encoder: Any, feeder: Feeder) -> torch.Tensor | str:
    """Gives the output for rows of mixed lengths, or why there is none. A kernel can load and still return NaN."""
    wanted = IMPLEMENTATIONS.get(feeder.path, feeder.path) if feeder.packed else feeder.path
    try:
        encoder.eval().set_attn_implementation(wanted)
        # A model that cannot switch only logs a warning. Flash attention may be served by a Hub kernel of that name.
        if wanted.removesuffix("_attention_2") not in encoder.config._attn_implementation:
            return f"{encoder.config.model_type} does not support it"
        with torch.no_grad():
            output = feeder.pool(encoder, feeder.batch(_probe_rows(encoder), np.arange(3)))
        return output if output.isfinite().all() else "rows of mixed lengths gave a non-finite output"
    except Exception as error:  # kernels fail in their own ways, at import or at their first call
        if is_out_of_memory(error):
            raise
        feeder.device.synchronise()  # raises if the failure has left CUDA unusable, which is no fault of the next path
        return in_brief(error)


def _probe_rows(encoder: Any) -> Tokens:
    longest = min(getattr(encoder.config, "max_position_embeddings", 0) // 2, PROBE_TOKENS) or 32
    offsets = np.cumsum([0, longest, 5, 3])
    ids = (np.arange(offsets[-1]) % 11 + 5).astype(np.int32)
    return Tokens(ids, offsets, np.arange(3), getattr(encoder.config, "pad_token_id", None) or 0, longest)
