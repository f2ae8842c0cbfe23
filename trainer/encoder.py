"""Feeds rows to any Hugging Face encoder, and gives the mean of each row's token embeddings."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from trainer.data import Indices, Matrix
from trainer.device import Device
from trainer.speed.batching import Batching
from trainer.speed.packing import Layout
from trainer.tokens import Tokens

INFERENCE_ROWS = 128
CPU_TOKENS = 768
"""Larger micro-batches fall out of a CPU's cache, and are slower for each token."""
INFERENCE_GPU_TOKENS = 16384


@dataclass(frozen=True)
class Batch:
    inputs: dict[str, Any]
    is_token: torch.Tensor
    """For each row, which positions are its tokens."""
    packed: bool


@dataclass(frozen=True)
class Feeder:
    device: Device
    path: str
    """The attention path."""
    packed: bool
    first_position: int = 0

    def batch(self, tokens: Tokens, rows: Indices) -> Batch:
        """`rows` come longest first. Nothing here waits for the device."""
        put, lengths, ids = self.device.put, tokens.lengths[rows], tokens.end_to_end(rows)
        if not self.packed:
            mask = np.arange(lengths.max()) < lengths[:, None]
            padded = np.full(mask.shape, tokens.pad, dtype=np.int64)
            padded[mask] = ids
            return Batch({"input_ids": put(padded), "attention_mask": put(mask.astype(np.int64))}, put(mask), False)
        bounds, owner = np.concatenate([[0], lengths.cumsum()]), np.repeat(np.arange(len(rows)), lengths)
        positions = np.arange(len(ids)) - bounds[owner] + self.first_position
        inputs: dict[str, Any] = {"input_ids": put(ids[None]), "position_ids": put(positions[None])}
        if self.path == "sdpa":
            inputs["layout"] = Layout.of(lengths, self.device)
        else:
            inputs |= dict.fromkeys(("cu_seq_lens_q", "cu_seq_lens_k"), put(bounds.astype(np.int32)))
            inputs |= dict.fromkeys(("max_length_q", "max_length_k"), int(lengths[0]))
        return Batch(inputs, put(owner == np.arange(len(rows))[:, None]), True)

    def pool(self, encoder: Any, batch: Batch) -> torch.Tensor:
        with self.device.autocast():
            hidden: torch.Tensor = encoder(**batch.inputs).last_hidden_state.float()
        if batch.packed:
            sums = batch.is_token.float() @ hidden.squeeze(0)
        else:  # not a product with the mask: some kernels leave NaN at padded positions
            sums = torch.where(batch.is_token.unsqueeze(-1), hidden, 0.0).sum(dim=1)
        return sums / batch.is_token.sum(dim=1, keepdim=True)

    def batching(self, ceiling: int) -> Batching:
        tokens = min(ceiling, CPU_TOKENS) if self.device.is_cpu else ceiling
        return Batching(tokens, self.packed, self.device.overhead_tokens)

    def embed(
        self, encoder: Any, tokens: Tokens, rows: Indices, on_progress: Callable[[int, int], None] = lambda *_: None
    ) -> Matrix:
        """One vector for each row, computing each distinct text once. Progress counts tokens, which take the time."""
        _, first, inverse = np.unique(tokens.text_ids[rows], return_index=True, return_inverse=True)
        order = np.argsort(-tokens.lengths[rows[first]], kind="stable")
        distinct, batching = rows[first][order], self.batching(INFERENCE_GPU_TOKENS)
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
