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
    """There is a tensor for each mode of pooling, with the weight of each position in each row."""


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
        values = {"input_ids": tokens.end_to_end(rows)}
        if tokens.segments is not None:
            values["token_type_ids"] = tokens.end_to_end(rows, tokens.segments)
        lengths = tokens.lengths[rows]
        return self._packed_batch(values, lengths) if self.packed else self._padded_batch(values, lengths, tokens.pad)

    def _padded_batch(self, values: dict[str, Indices], lengths: Indices, pad: int) -> Batch:
        positions = np.arange(lengths.max())
        is_token = positions < lengths[:, None]
        inputs = {}
        for name, end_to_end in values.items():
            padded = np.full(is_token.shape, pad if name == "input_ids" else 0, dtype=np.int64)
            padded[is_token] = end_to_end
            inputs[name] = self.device.put(padded)
        inputs["attention_mask"] = self.device.put(is_token.astype(np.int64))
        weights = self.pooler.token_weights(positions, lengths[:, None])
        return Batch(inputs, [self.device.put(mode_weights) for mode_weights in weights])

    def _packed_batch(self, values: dict[str, Indices], lengths: Indices) -> Batch:
        put = self.device.put
        bounds = np.concatenate([[0], lengths.cumsum()])
        row_of_token = np.repeat(np.arange(len(lengths)), lengths)
        positions = np.arange(len(row_of_token)) - bounds[row_of_token]
        values = values | {"position_ids": positions + self.first_position}
        inputs: dict[str, Any] = {name: put(end_to_end[None]) for name, end_to_end in values.items()}
        if self.path == "sdpa":
            inputs["layout"] = Layout.of(lengths, self.device)
        else:
            inputs |= dict.fromkeys(("cu_seq_lens_q", "cu_seq_lens_k"), put(bounds.astype(np.int32)))
            inputs |= dict.fromkeys(("max_length_q", "max_length_k"), int(lengths[0]))
        is_in_row = row_of_token == np.arange(len(lengths))[:, None]
        weights = self.pooler.token_weights(positions, lengths[row_of_token])
        return Batch(inputs, [put(is_in_row * mode_weights) for mode_weights in weights])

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
        """Gives a vector for each row, and embeds each distinct text once. Progress is counted in tokens."""
        _, first, inverse = np.unique(tokens.text_ids[rows], return_index=True, return_inverse=True)
        order = np.argsort(-tokens.lengths[rows[first]], kind="stable")
        distinct = rows[first][order]
        batching = self.batching(self.inference_tokens)
        done = 0
        total = int(tokens.lengths[distinct].sum())
        parts = []
        encoder.eval()
        with torch.no_grad():
            for chunk in np.split(distinct, range(INFERENCE_ROWS, len(distinct), INFERENCE_ROWS)):
                pooled = []
                for micro in batching.split(chunk, tokens.lengths[chunk]):
                    on_progress(done, total)
                    pooled.append(self.pool(encoder, self.batch(tokens, micro)))
                    done += int(tokens.lengths[micro].sum())
                parts.append(torch.cat(pooled).cpu().numpy())
        on_progress(total, total)
        place_of_row = np.argsort(order)[inverse]
        vectors: Matrix = np.concatenate(parts)[place_of_row]
        return vectors
