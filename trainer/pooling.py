"""Pools the embeddings of a row's tokens into one vector, in the way that the model was made for."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from .data import Indices
from .device import Device
from .runtime.model_spec import Pooling
from .spec import DENSE_FILE


@dataclass(frozen=True)
class Pooler:
    pooling: Pooling = field(default_factory=Pooling)
    dense: dict[str, torch.Tensor] = field(default_factory=dict)
    """The weights of the layers after the pooling, which are never trained."""

    @classmethod
    def load(cls, pooling: Pooling, folder: Path, device: Device) -> "Pooler":
        return cls(pooling, load_file(folder / DENSE_FILE, device.kind) if pooling.dense_layers else {})

    @property
    def needs_padding(self) -> bool:
        return "max" in self.pooling.modes

    def token_weights(self, positions: Indices, lengths: Indices) -> list[Any]:
        """Gives an array for each mode, with the weight of the token at each position of a row of each length."""
        first = np.minimum(self.pooling.prompt_tokens, lengths - 1)
        is_pooled = (positions >= first) & (positions < lengths)
        weights = []
        for mode in self.pooling.modes:
            if mode == "cls":
                weights.append(positions == first)
            elif mode == "lasttoken":
                weights.append(positions == lengths - 1)
            elif mode == "weightedmean":
                weights.append((is_pooled * (positions + 1)).astype(np.float32))
            else:
                weights.append(is_pooled)
        return weights

    def __call__(self, hidden: torch.Tensor, weights: list[torch.Tensor], packed: bool) -> torch.Tensor:
        parts = [
            _pool(mode, hidden, mode_weights, packed)
            for mode, mode_weights in zip(self.pooling.modes, weights, strict=True)
        ]
        vectors = torch.cat(parts, dim=1)
        for number, layer in enumerate(self.pooling.layers):
            if layer == "Normalize":
                vectors = torch.nn.functional.normalize(vectors)
            else:
                weight, bias = self.dense[f"{number}.weight"], self.dense.get(f"{number}.bias")
                activation = getattr(torch.nn, layer)()
                vectors = activation(torch.nn.functional.linear(vectors, weight, bias))
        return vectors


def _pool(mode: str, hidden: torch.Tensor, weights: torch.Tensor, packed: bool) -> torch.Tensor:
    """`weights` has a row for each text, and a column for each position of `hidden`."""
    if mode == "max":
        return torch.where(weights.unsqueeze(-1), hidden, -torch.inf).amax(dim=1)
    if packed:
        sums = weights.float() @ hidden.squeeze(0)
    else:  # some kernels leave NaN at padded positions, which a weight of zero would not remove
        sums = (torch.where(weights.unsqueeze(-1) != 0, hidden, 0.0) * weights.unsqueeze(-1)).sum(dim=1)
    total = weights.sum(dim=1, keepdim=True)
    return sums / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)
