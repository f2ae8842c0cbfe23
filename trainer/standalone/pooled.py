"""An encoder, its pooling and the layers after it, as one torch module."""

from collections.abc import Mapping
from typing import Any, Self

import torch

from ..runtime.model_spec import Pooling


class PooledEncoder(torch.nn.Module):
    def __init__(self, encoder: Any, pooling: Pooling, dense_shapes: dict[str, list[int]]) -> None:
        """`dense_shapes` are those of the weights of the pooling's layers, which are still to be loaded."""
        super().__init__()
        self.encoder = encoder
        self.pooling = pooling
        self.dense_shapes = dense_shapes
        self.dense = torch.nn.ModuleDict()
        for number, layer in enumerate(pooling.layers):
            if layer != "Normalize":
                outputs, inputs = dense_shapes[f"{number}.weight"]
                self.dense[str(number)] = torch.nn.Linear(inputs, outputs, bias=f"{number}.bias" in dense_shapes)

    @classmethod
    def with_weights(cls, encoder: Any, pooling: Pooling, dense_weights: Mapping[str, Any]) -> Self:
        """Takes the weights of the pooling's layers as NumPy arrays."""
        pooled = cls(encoder, pooling, {name: list(weight.shape) for name, weight in dense_weights.items()})
        pooled.dense.load_state_dict({name: torch.from_numpy(weight) for name, weight in dense_weights.items()})
        return pooled.eval()

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor, token_type_ids: Any = None) -> Any:
        """Rows are padded on the right."""
        segments = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        hidden = self.encoder(input_ids=input_ids, attention_mask=attention_mask, **segments).last_hidden_state
        vectors = torch.cat([self.pool(mode, hidden, attention_mask) for mode in self.pooling.modes], dim=1)
        for number, layer in enumerate(self.pooling.layers):
            if layer == "Normalize":
                vectors = torch.nn.functional.normalize(vectors)
            else:
                activation = getattr(torch.nn, layer)()
                vectors = activation(self.dense[str(number)](vectors))
        return vectors

    def pool(self, mode: str, hidden: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        positions = torch.arange(mask.shape[1], device=mask.device)[None]
        last = mask.sum(1, keepdim=True) - 1
        first = last.clamp(max=self.pooling.prompt_tokens)
        if mode == "cls":
            is_pooled = positions == first
        elif mode == "lasttoken":
            is_pooled = positions == last
        else:
            is_pooled = (positions >= first) & (positions <= last)

        if mode == "max":
            return hidden.masked_fill(~is_pooled[..., None], -torch.inf).amax(1)
        weights = is_pooled[..., None].to(hidden.dtype)
        if mode == "weightedmean":
            weights = weights * (positions[..., None] + 1)
        total = weights.sum(1)
        divisor = total.sqrt() if mode == "mean_sqrt_len_tokens" else total
        return (hidden * weights).sum(1) / divisor
