"""ModernBERT's rotary embedding in half the kernels. On short texts a GPU waits for each one to be launched."""

import sys
from typing import Any

import torch


def fuse_rotary(encoder: Any) -> None:
    """It replaces a function of transformers for the whole process, and only if the two agree."""
    module: Any = sys.modules[type(encoder).__module__]
    theirs = getattr(module, "apply_rotary_pos_emb", None)
    if encoder.config.model_type == "modernbert" and theirs:
        values = torch.arange(24.0).view(1, 2, 3, 4)
        angles = torch.arange(6.0).view(1, 3, 2).repeat(1, 1, 2)
        arguments = values, -values, angles.cos(), angles.sin()
        if torch.allclose(torch.stack(theirs(*arguments)), torch.stack(rotate(*arguments)), atol=1e-5):
            module.apply_rotary_pos_emb = rotate


def rotate(
    q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, unsqueeze_dim: int = 1
) -> tuple[torch.Tensor, torch.Tensor]:
    half = sin[..., : sin.shape[-1] // 2]
    rotated: tuple[torch.Tensor, torch.Tensor] = _Rotate.apply(
        q, k, cos.unsqueeze(unsqueeze_dim), torch.cat([-half, half], dim=-1).unsqueeze(unsqueeze_dim)
    )
    return rotated


class _Rotate(torch.autograd.Function):
    """The gradient of a rotation is the rotation back."""

    @staticmethod
    def forward(
        ctx: Any, q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        ctx.save_for_backward(cos, sin)
        return _turned(q, cos, sin, 1), _turned(k, cos, sin, 1)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        cos, sin = ctx.saved_tensors
        return *(_turned(gradient, cos, sin, -1) for gradient in gradients), None, None


def _turned(values: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, sense: int) -> torch.Tensor:
    """The angles are in fp32, and so the arithmetic is. The last kernel rounds its result as it stores it."""
    swapped = values.roll(values.shape[-1] // 2, dims=-1)
    return torch.addcmul(values * cos, swapped, sin, value=sense, out=swapped)
