"""The table of token embeddings in int8. It is half of a small encoder, and ONNX Runtime's quantiser leaves it out."""

from typing import Any

import torch


class SmallEmbedding(torch.nn.Embedding):
    steps: torch.Tensor
    scales: torch.Tensor

    @classmethod
    def shrink(cls, table: Any) -> None:
        """Works in place. A table that does more than look rows up is left as it is."""
        if type(table) is torch.nn.Embedding:
            scales = table.weight.detach().abs().amax(1, keepdim=True).clamp(1e-12) / 127
            table.register_buffer("steps", (table.weight.detach() / scales).round().to(torch.int8))
            table.register_buffer("scales", scales)
            table.__class__ = cls

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return torch.embedding(self.steps, input).float() * torch.embedding(self.scales, input)
