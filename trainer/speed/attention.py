"""Picks the fastest attention path that works here: flash attention, then SDPA, then eager; unpadded if it can be."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from trainer.device import Device
from trainer.encoder import Feeder
from trainer.errors import SetupError
from trainer.loading import first_position
from trainer.recipe import ATTENTION_PATHS
from trainer.speed.packing import PACKED_SDPA
from trainer.tokens import Tokens

PROBE_TOKENS = 80
"""Longer than the reach of ModernBERT's local attention."""
AGREEMENT = {"fp32": 1e-4, "bf16": 5e-2, "fp16": 1e-2}


def choose_attention(encoder: Any, device: Device, first: str) -> tuple[Feeder, dict[str, str]]:
    """Also gives each faster path that was tried, with the reason it failed."""
    passed_over: dict[str, str] = {}
    for path in ATTENTION_PATHS[ATTENTION_PATHS.index(first) :]:
        padded = Feeder(device, path, packed=False, first_position=first_position(encoder))
        if isinstance(expected := _probe(encoder, padded), str):
            passed_over[path] = expected
            continue
        # A model that mixes tokens outside attention, or ignores our positions, gives other numbers, and stays padded.
        packed = replace(padded, packed=True)
        found = _probe(encoder, packed) if path != "eager" else ""
        if not isinstance(found, str) and _agree(found, expected, AGREEMENT[device.precision]):
            return packed, passed_over
        encoder.set_attn_implementation(path)
        return padded, passed_over
    reasons = "; ".join(f"{path}: {reason}" for path, reason in passed_over.items())
    raise SetupError(f"The model does not run as a text encoder on {device.name} ({reasons}).")


def _agree(found: torch.Tensor, expected: torch.Tensor, tolerance: float) -> bool:
    return bool(((found - expected).norm(dim=1) <= tolerance * expected.norm(dim=1)).all())


def _probe(encoder: Any, feeder: Feeder) -> torch.Tensor | str:
    """The output for rows of mixed lengths, or why there is none. A kernel can load and still return NaN."""
    path, device = feeder.path, feeder.device
    if path == "flash_attention_2" and (device.kind, device.precision) != ("cuda", "bf16"):
        return f"it needs a CUDA GPU with bf16, and this is {device.name}"
    try:
        encoder.set_attn_implementation(PACKED_SDPA if feeder.packed and path == "sdpa" else path)
        # A model that cannot switch only logs a warning. Flash attention may be served by a Hub kernel of that name.
        if path.split("_")[0] not in encoder.config._attn_implementation:
            return f"{type(encoder).__name__} does not support it"
        output = feeder.pool(encoder, feeder.batch(_probe_rows(encoder), np.arange(3)))
        output.square().mean().backward()
        gradients = [parameter.grad for parameter in encoder.parameters() if parameter.grad is not None]
        finite = torch.stack([tensor.sum().isfinite() for tensor in (output, *gradients)]).all()
        return output.detach() if finite else "rows of mixed lengths gave a non-finite output or gradient"
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # kernels fail in their own ways, at import or at their first call
        causes = filter(None, (error, error.__context__))  # a Hub kernel's failure hides behind "not installed"
        return ", after ".join(f"{type(each).__name__}: {str(each).strip().partition(chr(10))[0]}" for each in causes)
    finally:
        encoder.zero_grad()


def _probe_rows(encoder: Any) -> Tokens:
    longest = min(getattr(encoder.config, "max_position_embeddings", 0) // 2, PROBE_TOKENS) or 32
    offsets = np.cumsum([0, longest, 5, 3])
    ids = (np.arange(offsets[-1]) % 11 + 5).astype(np.int32)
    return Tokens(ids, offsets, np.arange(3), getattr(encoder.config, "pad_token_id", None) or 0, longest)
