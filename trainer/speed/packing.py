"""Attention over rows that lie end to end, so that no other layer ever sees padding.

Flash attention does this by itself. For SDPA, rows of like length are padded together inside attention alone.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from ..data import Indices
from ..device import Device
from .batching import cheapest_cuts
from .dropout import attend_with_dropout

# These are the paths' names in transformers, which would look for a package of its own if one had "flash" in it.
IMPLEMENTATIONS = {"sdpa": "packed_sdpa", "torch_flash": "packed_varlen"}
MASK_ALIGNMENT = 16
WINDOW_BLOCK = 256


@dataclass(frozen=True)
class Group:
    rows: int
    width: int
    is_token: torch.Tensor | None
    """It is shaped to mask the keys, and is None if there is no padding."""
    mask: torch.Tensor | None
    """This is `is_token` in the form that the device's kernel takes, so that no layer has to convert it."""


@dataclass(frozen=True)
class Layout:
    groups: list[Group]
    spread: torch.Tensor | None
    """It gives the token to put at each padded position, and is None if there is no padding."""
    gather: torch.Tensor | None
    """It gives the padded position of each token."""
    is_padding: torch.Tensor | None

    @classmethod
    def of(cls, lengths: Indices, device: Device) -> "Layout":
        cuts = cheapest_cuts(lengths.tolist(), lambda rows, width: rows * width**2 + device.overhead_pairs)
        masks = [np.arange(part[0]) < part[:, None] for part in np.split(lengths, cuts)]
        groups = [_group(mask, device) for mask in masks]
        is_token = np.concatenate([mask.ravel() for mask in masks])
        if is_token.all():
            return cls(groups, None, None, None)
        return cls(
            groups,
            spread=device.put(is_token.cumsum() - 1),
            gather=device.put(np.flatnonzero(is_token)),
            is_padding=device.put(~is_token[:, None, None]),
        )


def _group(is_token: Any, device: Device) -> Group:
    rows, width = is_token.shape
    if is_token.all():
        return Group(rows, width, None, None)
    keys = device.put(is_token[:, None, None, :])
    if device.is_cpu:
        return Group(rows, width, keys, keys)
    aligned_width = math.ceil(width / MASK_ALIGNMENT) * MASK_ALIGNMENT
    bias = np.zeros((rows, 1, 1, aligned_width), dtype=np.float32)
    bias[:, 0, 0, :width][~is_token] = -np.inf
    return Group(rows, width, keys, device.put(bias).to(device.dtype)[..., :width])


class _Rearrange(torch.autograd.Function):
    """This is an `index_select` whose gradient is an `index_select` too.

    torch's own gradient adds by index, which deterministic mode does by sorting. Selecting is exact here, since nothing
    that is computed from padding is used.
    """

    @staticmethod
    def forward(
        ctx: Any, values: torch.Tensor, there: torch.Tensor, back: torch.Tensor, unused: torch.Tensor | None
    ) -> torch.Tensor:
        ctx.back, ctx.unused = back, unused
        return values.index_select(0, there)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        moved = gradient.index_select(0, ctx.back)
        if ctx.unused is not None:
            moved.masked_fill_(ctx.unused, 0)
        return moved, None, None, None


def packed_sdpa(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    layout: Layout,
    dropout: float = 0.0,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Takes (1, heads, tokens, size) and gives (1, tokens, heads, size), as transformers expects."""
    sizes = [group.rows * group.width for group in layout.groups]
    flat = [tensor.squeeze(0).transpose(0, 1) for tensor in (query, key, value)]
    if layout.spread is not None:
        flat = [_Rearrange.apply(tensor, layout.spread, layout.gather, None) for tensor in flat]
    is_one_group = len(sizes) == 1  # splitting and joining it would each cost a kernel
    by_group = [[tensor] if is_one_group else tensor.split(sizes) for tensor in flat]
    outputs = []
    for group, *parts in zip(layout.groups, *by_group, strict=True):
        q, k, v = (part.unflatten(0, (group.rows, group.width)).transpose(1, 2) for part in parts)
        if sliding_window and group.width > sliding_window:
            output = _attend_nearby(q, k, v, group.is_token, dropout, scaling, reach=sliding_window - 1)
        else:
            output = _attend(q, k, v, group.mask, dropout, scaling)
        outputs.append(output.transpose(1, 2).flatten(0, 1))
    joined = outputs[0] if is_one_group else torch.cat(outputs)
    if layout.gather is not None:
        joined = _Rearrange.apply(joined, layout.gather, layout.spread, layout.is_padding)
    return joined.unsqueeze(0), None


def packed_varlen(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    cu_seq_lens_q: torch.Tensor,
    max_length_q: int,
    dropout: float = 0.0,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    """The flash attention inside torch, which has dropout and needs no download. Its public forms lack dropout."""
    if others.get("softcap") or others.get("s_aux") is not None:
        raise NotImplementedError("torch's kernel has no capped scores and no sinks")
    q, k, v = (tensor.squeeze(0).transpose(0, 1).to(value.dtype) for tensor in (query, key, value))
    causal = bool(getattr(module, "is_causal", False))
    reach = sliding_window - 1 if sliding_window else None
    output, *_ = torch.ops.aten._flash_attention_forward(
        q, k, v, cu_seq_lens_q, cu_seq_lens_q, max_length_q, max_length_q, dropout, causal, False,
        scale=scaling, window_size_left=reach, window_size_right=0 if causal and reach else reach,
    )  # fmt: skip
    return output.unsqueeze(0), None


def _attend(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor | None, dropout: float, scale: float | None
) -> torch.Tensor:
    if dropout and q.is_cpu and q.dtype == torch.float32 and (mask is None or mask.dtype == torch.bool):
        return attend_with_dropout(q, k, v, mask, dropout, scale or q.shape[-1] ** -0.5)
    return scaled_dot_product_attention(q, k, v, mask, dropout, scale=scale)


def _attend_nearby(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    is_token: torch.Tensor | None,
    dropout: float,
    scale: float | None,
    reach: int,
) -> torch.Tensor:
    """Takes a block of queries at a time, with only the keys in its reach, so that the work is linear in the length."""
    positions = torch.arange(q.shape[2], device=q.device)
    blocks = []
    for number, block in enumerate(q.split(WINDOW_BLOCK, dim=2)):
        start = number * WINDOW_BLOCK
        near = slice(max(start - reach, 0), start + WINDOW_BLOCK + reach)
        distance = (positions[start : start + WINDOW_BLOCK, None] - positions[near]).abs()
        mask = distance <= reach
        if is_token is not None:
            # Padding sees itself, since a query that sees nothing gives NaN.
            mask = (mask & is_token[..., near]) | (distance == 0)
        blocks.append(_attend(block, k[:, :, near], v[:, :, near], mask, dropout, scale))
    return torch.cat(blocks, dim=2)


AttentionInterface.register(IMPLEMENTATIONS["sdpa"], packed_sdpa)
AttentionInterface.register(IMPLEMENTATIONS["torch_flash"], packed_varlen)
