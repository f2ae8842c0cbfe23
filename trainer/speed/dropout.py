"""Dropout for the CPU, where torch draws a double for each element and spends longer on that than on the layer.

Here an element takes 16 random bits, so a rate is kept to one part in 65,536. GPUs use torch's own kernels.
"""

from typing import Any

import numpy as np
import torch

LEVELS = 1 << 16
BLOCK_SCORES = 1 << 19


def draw_mask(like: torch.Tensor, rate: float) -> tuple[torch.Tensor, float]:
    """Gives a mask of ones and zeros, and the factor that makes up for the zeros.

    The seed is drawn from torch, since torch's state is restored when activations are recomputed.
    """
    dropped = min(round(rate * LEVELS), LEVELS - 1)
    seed = int(torch.randint(1 << 62, ()))
    bits = np.random.SFC64(seed).random_raw((like.numel() + 3) // 4)  # each draw of 64 bits serves four elements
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


class _Attend(torch.autograd.Function):
    """torch's fused attention has no dropout on a CPU. This takes as many heads at a time as stay in the cache."""

    @staticmethod
    def forward(
        ctx: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, bias: torch.Tensor | None, rate: float
    ) -> torch.Tensor:
        output, saved = torch.empty_like(q), []
        size = max(BLOCK_SCORES // (q.shape[1] * k.shape[1]), 1)
        ctx.blocks = [slice(start, start + size) for start in range(0, len(q), size)]
        for heads in ctx.blocks:
            scores = q[heads] @ k[heads].mT
            if bias is not None:
                scores.add_(bias[heads])
            weights = scores.softmax(-1)
            mask, ctx.factor = draw_mask(weights, rate)
            torch.bmm(scores.copy_(mask).mul_(weights), v[heads], out=output[heads])
            saved += [weights, mask]
        ctx.save_for_backward(q, k, v, output.mul_(ctx.factor), *saved)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        q, k, v, output, *saved = ctx.saved_tensors
        for_q, for_k, for_v = map(torch.empty_like, (q, k, v))
        # The softmax's gradient subtracts this from each of a query's scores, and it is far cheaper to find this way.
        along = (gradient * output).sum(-1, keepdim=True)
        scaled = gradient * ctx.factor
        for heads, weights, mask in zip(ctx.blocks, saved[::2], saved[1::2], strict=True):
            kept = mask.to(weights.dtype).mul_(weights)
            torch.bmm(kept.mT, scaled[heads], out=for_v[heads])
            for_scores = kept.mul_(scaled[heads] @ v[heads].mT).addcmul_(weights, along[heads], value=-1)
            torch.bmm(for_scores, k[heads], out=for_q[heads])
            torch.bmm(for_scores.mT, q[heads], out=for_k[heads])
        return for_q, for_k, for_v, None, None


def attend_with_dropout(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor | None, rate: float, scale: float
) -> torch.Tensor:
    """The tensors are shaped as for torch's own attention: (rows, heads, tokens, size)."""
    bias = None
    if mask is not None:
        bias = torch.where(mask, 0.0, -torch.inf).to(q.dtype)
        bias = bias.expand(*q.shape[:2], *bias.shape[-2:]).flatten(0, 1)
    by_head = [part.flatten(0, 1).contiguous() for part in (q * scale, k, v)]
    output: torch.Tensor = _Attend.apply(*by_head, bias, rate)
    return output.view(*q.shape[:-1], -1)
