"""Feeds rows to any Hugging Face encoder, and gives one vector for each."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from .data import Indices
from .device import Device
from .pooling import Pooler
from .runtime.outputs import Matrix
from .speed.batching import Batching
from .speed.packing import Layout
from .tokens import Tokens

INFERENCE_ROWS = 128
CPU_TOKENS = 768
"""Larger micro-batches fall out of a CPU's cache, and are slower for each token."""
INFERENCE_GPU_TOKENS = 16384


@dataclass(frozen=True)
class Batch:
    inputs: dict[str, Any]
    weights: list[torch.Tensor]
    """For each mode of pooling and each row, the weight of each position."""


@dataclass(frozen=True)
class Feeder:
    device: Device
    path: str
    """The attention path."""
    packed: bool
    first_position: int = 0
    pooler: Pooler = field(default_factory=Pooler)
    inference_tokens: int = INFERENCE_GPU_TOKENS

    def batch(self, tokens: Tokens, rows: Indices) -> Batch:
        """`rows` come longest first. Nothing here waits for the device."""
        put, lengths, values = self.device.put, tokens.lengths[rows], {"input_ids": tokens.end_to_end(rows)}
        if tokens.segments is not None:
            values["token_type_ids"] = tokens.end_to_end(rows, tokens.segments)
        if not self.packed:
            mask = np.arange(lengths.max()) < lengths[:, None]
            padded = {name: np.full(mask.shape, tokens.pad * (name == "input_ids"), dtype=np.int64) for name in values}
            for name, each in values.items():
                padded[name][mask] = each
            padded["attention_mask"] = mask.astype(np.int64)
            weights = self.pooler.token_weights(np.arange(lengths.max()), lengths[:, None])
            return Batch({name: put(each) for name, each in padded.items()}, [*map(put, weights)])
        bounds, owner = np.concatenate([[0], lengths.cumsum()]), np.repeat(np.arange(len(rows)), lengths)
        positions = np.arange(len(owner)) - bounds[owner]
        values["position_ids"] = positions + self.first_position
        inputs: dict[str, Any] = {name: put(each[None]) for name, each in values.items()}
        if self.path == "sdpa":
            inputs["layout"] = Layout.of(lengths, self.device)
        else:
            inputs |= dict.fromkeys(("cu_seq_lens_q", "cu_seq_lens_k"), put(bounds.astype(np.int32)))
            inputs |= dict.fromkeys(("max_length_q", "max_length_k"), int(lengths[0]))
        owns = owner == np.arange(len(rows))[:, None]
        return Batch(inputs, [put(owns * each) for each in self.pooler.token_weights(positions, lengths[owner])])

    def pool(self, encoder: Any, batch: Batch) -> torch.Tensor:
        with self.device.autocast():
            hidden: torch.Tensor = encoder(**batch.inputs).last_hidden_state.float()
        return self.pooler(hidden, batch.weights, self.packed)

    def batching(self, ceiling: int) -> Batching:
        tokens = min(ceiling, CPU_TOKENS) if self.device.is_cpu else ceiling
        return Batching(tokens, self.packed, self.device.overhead_tokens)

    def embed(
        self, encoder: Any, tokens: Tokens, rows: Indices, on_progress: Callable[[int, int], None] = lambda *_: None
    ) -> Matrix:
        """One vector for each row, computing each distinct text once. Progress counts tokens, which take the time."""
        _, first, inverse = np.unique(tokens.text_ids[rows], return_index=True, return_inverse=True)
        order = np.argsort(-tokens.lengths[rows[first]], kind="stable")
        distinct, batching = rows[first][order], self.batching(self.inference_tokens)
        done, total, parts = 0, int(tokens.lengths[distinct].sum()), []
        encoder.eval()
        with torch.no_grad():
            for some in np.split(distinct, range(INFERENCE_ROWS, len(distinct), INFERENCE_ROWS)):
                pooled = []
                for micro in batching.split(some, tokens.lengths[some]):
                    on_progress(done, total)
                    pooled.append(self.pool(encoder, self.batch(tokens, micro)))
                    done += int(tokens.lengths[micro].sum())
                parts.append(torch.cat(pooled).cpu().numpy())
        on_progress(total, total)
        vectors: Matrix = np.concatenate(parts)[np.argsort(order)[inverse]]
        return vectors
