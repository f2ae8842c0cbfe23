"""Picks the fastest attention path that works here: flash attention, then SDPA, then eager."""

from dataclasses import dataclass
from typing import Any

import torch

from trainer.device import Device
from trainer.encoder import Batch, pool
from trainer.errors import SetupError
from trainer.recipe import ATTENTION_PATHS


@dataclass(frozen=True)
class Attention:
    path: str
    passed_over: dict[str, str]
    """Each faster path that was tried, with the reason it failed."""


def choose_attention(encoder: Any, device: Device, first: str) -> Attention:
    passed_over: dict[str, str] = {}
    for path in ATTENTION_PATHS[ATTENTION_PATHS.index(first) :]:
        if (reason := _why_not(encoder, device, path)) is None:
            return Attention(path, passed_over)
        passed_over[path] = reason
    reasons = "; ".join(f"{path}: {reason}" for path, reason in passed_over.items())
    raise SetupError(f"The model does not run as a text encoder on {device.name} ({reasons}).")


def _why_not(encoder: Any, device: Device, path: str) -> str | None:
    if path == "flash_attention_2" and (device.kind != "cuda" or device.precision == "fp32"):
        return f"it needs a CUDA GPU with bf16, and this is {device.name}"
    try:
        encoder.set_attn_implementation(path)
        # A model that cannot switch only logs a warning. Flash attention may be served by a Hub kernel of that name.
        if path.split("_")[0] not in encoder.config._attn_implementation:
            return f"{type(encoder).__name__} does not support it"
        return None if _is_finite(encoder, device) else "a padded batch gave a non-finite output or gradient"
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # kernels fail in their own ways, at import or at their first call
        return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    finally:
        encoder.zero_grad()


def _is_finite(encoder: Any, device: Device) -> bool:
    """A kernel can load and still return NaN, so run a padded batch of mixed lengths both ways."""
    width = min(getattr(encoder.config, "max_position_embeddings", 0) // 2, 96) or 32
    positions = torch.arange(width, device=device.kind)
    mask = torch.stack([positions < length for length in (width, 3)]).long()
    output = pool(encoder, Batch((positions % 8 + 5).expand_as(mask) * mask, mask), device)
    output.square().sum().backward()
    gradients = [parameter.grad for parameter in encoder.parameters() if parameter.grad is not None]
    return bool(torch.stack([tensor.isfinite().all() for tensor in (output, *gradients)]).all())
