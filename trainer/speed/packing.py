"""Attention over rows that lie end to end, so that no other layer ever sees padding.

Flash attention does this by itself. For SDPA, rows of like length are padded together inside attention alone.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from trainer.data import Indices
from trainer.device import Device
from trainer.speed.batching import cheapest_cuts
from trainer.speed.dropout import attend_with_dropout

PACKED_SDPA = "packed_sdpa"
WINDOW_BLOCK = 256


@dataclass(frozen=True)
class Group:
    rows: int
    width: int
    is_token: torch.Tensor | None
    """Shaped to mask the keys. None without padding."""


@dataclass(frozen=True)
class Layout:
    groups: list[Group]
    spread: torch.Tensor | None
    """For each padded position, the token to put there. None without padding."""
    gather: torch.Tensor | None
    """For each token, its padded position."""

    @classmethod
    def of(cls, lengths: Indices, device: Device) -> "Layout":
        cuts = cheapest_cuts(lengths.tolist(), lambda rows, width: rows * width**2 + device.overhead_pairs)
        masks = [np.arange(part[0]) < part[:, None] for part in np.split(lengths, cuts)]
        groups = [
            Group(len(mask), mask.shape[1], None if mask.all() else device.put(mask[:, None, None, :]))
            for mask in masks
        ]
        is_token = np.concatenate([mask.ravel() for mask in masks])
        if is_token.all():
            return cls(groups, None, None)
        return cls(groups, device.put(is_token.cumsum() - 1), device.put(np.flatnonzero(is_token)))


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
    flat = [each.squeeze(0).transpose(0, 1) for each in (query, key, value)]
    padded = flat if layout.spread is None else [each.index_select(0, layout.spread) for each in flat]
    outputs = []
    for group, *parts in zip(layout.groups, *(each.split(sizes) for each in padded), strict=True):
        q, k, v = (part.unflatten(0, (group.rows, group.width)).transpose(1, 2) for part in parts)
        if sliding_window and group.width > sliding_window:
            output = _attend_nearby(q, k, v, group.is_token, dropout, scaling, reach=sliding_window - 1)
        else:
            output = _attend(q, k, v, group.is_token, dropout, scaling)
        outputs.append(output.transpose(1, 2).flatten(0, 1))
    joined = torch.cat(outputs)
    return (joined if layout.gather is None else joined.index_select(0, layout.gather)).unsqueeze(0), None


def _attend(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor | None, dropout: float, scale: float | None
) -> torch.Tensor:
    if dropout and q.is_cpu and q.dtype == torch.float32:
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
    """A block of queries at a time, with only the keys in its reach: linear in the length, where a mask is square."""
    positions, blocks = torch.arange(q.shape[2], device=q.device), []
    for number, block in enumerate(q.split(WINDOW_BLOCK, dim=2)):
        start = number * WINDOW_BLOCK
        near = slice(max(start - reach, 0), start + WINDOW_BLOCK + reach)
        distance = (positions[start : start + WINDOW_BLOCK, None] - positions[near]).abs()
        # Padding sees itself, since a query that sees nothing gives NaN.
        mask = distance <= reach if is_token is None else (distance <= reach) & is_token[..., near] | (distance == 0)
        blocks.append(_attend(block, k[:, :, near], v[:, :, near], mask, dropout, scale))
    return torch.cat(blocks, dim=2)


AttentionInterface.register(PACKED_SDPA, packed_sdpa)
