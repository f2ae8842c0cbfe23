"""Dropout for the CPU, where torch draws a double for each element and spends longer on that than on the layer.

Here an element takes 16 random bits, so a rate is kept to one part in 65,536. GPUs use torch's own kernels.
"""

from typing import Any

import numpy as np
import torch

LEVELS = 1 << 16


def draw_mask(like: torch.Tensor, rate: float) -> tuple[torch.Tensor, float]:
    """Ones and zeros, and the factor that makes up for them. Seeded from torch, whose state a recompute restores."""
    dropped = min(round(rate * LEVELS), LEVELS - 1)
    bits = np.random.SFC64(int(torch.randint(1 << 62, ()))).random_raw((like.numel() + 3) // 4)
    kept = bits.view(np.uint16)[: like.numel()] >= dropped
    return torch.from_numpy(kept.view(np.uint8)).view(like.shape), LEVELS / (LEVELS - dropped)


class _Drop(torch.autograd.Function):
    """Keeps a byte for each element until the backward pass, where autograd would keep four."""

    @staticmethod
    def forward(ctx: Any, values: torch.Tensor, rate: float) -> torch.Tensor:
        mask, ctx.factor = draw_mask(values, rate)
        ctx.save_for_backward(mask)
        return _masked(values, mask, ctx.factor)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _masked(gradient, *ctx.saved_tensors, ctx.factor), None  # type: ignore[call-arg]


def _masked(values: torch.Tensor, mask: torch.Tensor, factor: float) -> torch.Tensor:
    result = mask.to(values.dtype)
    return torch.addcmul(values.new_zeros(()), result, values, value=factor, out=result)


class Dropout(torch.nn.Dropout):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        dropped: torch.Tensor = _Drop.apply(input, self.p) if self.training and self.p else input
        return dropped


def attend_with_dropout(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor | None, rate: float, scale: float
) -> torch.Tensor:
    scores = (q * scale) @ k.mT
    if mask is not None:
        scores = scores.add_(torch.where(mask, 0.0, -torch.inf))
    weights: torch.Tensor = _Drop.apply(scores.softmax(-1), rate)
    return weights @ v
