"""An encoder, its pooling and the layers after it, as one module."""

from typing import Any

import torch


class Pooled(torch.nn.Module):
    def __init__(self, encoder: Any, pooling: dict[str, Any]) -> None:
        """`pooling` has the `modes`, `prompt_tokens` and `layers`, and the `shapes` of the layers' weights."""
        super().__init__()
        self.encoder, self.pooling, shapes = encoder, pooling, pooling["shapes"]
        self.dense = torch.nn.ModuleDict()
        for number in map(str, range(len(pooling["layers"]))):
            if shape := shapes.get(f"{number}.weight"):
                self.dense[number] = torch.nn.Linear(shape[1], shape[0], bias=f"{number}.bias" in shapes)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor, token_type_ids: Any = None) -> Any:
        """Rows are padded on the right."""
        segments = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        hidden = self.encoder(input_ids=input_ids, attention_mask=attention_mask, **segments).last_hidden_state
        vectors = torch.cat([self.pool(mode, hidden, attention_mask) for mode in self.pooling["modes"]], dim=1)
        for number, layer in enumerate(self.pooling["layers"]):
            if layer == "Normalize":
                vectors = torch.nn.functional.normalize(vectors)
            else:
                vectors = getattr(torch.nn, layer)()(self.dense[str(number)](vectors))
        return vectors

    def pool(self, mode: str, hidden: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        places, last = torch.arange(mask.shape[1], device=mask.device)[None], mask.sum(1, keepdim=True) - 1
        first = last.clamp(max=self.pooling["prompt_tokens"])
        counts = ((places >= first) & (places <= last))[..., None]
        if mode == "max":
            return hidden.masked_fill(~counts, -torch.inf).amax(1)
        if mode in ("cls", "lasttoken"):
            counts = (places == (first if mode == "cls" else last))[..., None]
        weights = counts.to(hidden.dtype) * (places[..., None] + 1 if mode == "weightedmean" else 1)
        total = weights.sum(1)
        return (hidden * weights).sum(1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)
