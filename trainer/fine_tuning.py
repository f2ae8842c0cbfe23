"""What the rungs with an encoder do in memory. One encoder, loaded once, serves every cell.

A job adds its files to this in `neural.py`. A fit in the caller's process uses it as it is.
"""

import copy
import gc
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .context import Context
from .corpus import Corpus
from .data import CellRows
from .device import Device
from .execution import Execution
from .gpus import BatchRow, memory_gb
from .linear import Head
from .loading import on_device
from .loop import Loop, Network
from .memory import TABLE_TOKENS, Footprint
from .pooling import Pooler
from .recipe import Recipe
from .rungs.table import Rung
from .runtime.outputs import Matrix
from .tokens import Tokens


def tokens_held(footprint: Footprint, rung: Rung, device: Device, precision: str) -> int:
    """It goes by the whole memory and not by what is free, so that a cell is split alike whatever runs beside it."""
    memory = device.memory_bytes or (memory_gb(device.name) or 0) * 1e9
    return footprint.tokens_held(rung, memory, precision) if memory else TABLE_TOKENS


@dataclass
class FineTuner:
    rung: Rung
    recipe: Recipe
    corpus: Corpus
    tokens: Tokens
    encoder: Any
    pooler: Pooler
    device: Device
    batch_row: BatchRow
    context: Context

    def __post_init__(self) -> None:
        self.encoder = on_device(self.encoder, self.device)
        self.footprint = Footprint.of(self.encoder)
        self.frozen = self._execution(self.encoder, {})

    def embed(self) -> Matrix:
        """Gives the vector of every row of the tokens, from the encoder as it came."""

        def on_progress(done: int, total: int) -> None:
            self.context.raise_if_stopped()
            self.context.progress("embedding", done, total)

        return self.frozen.embed(self.tokens, np.arange(len(self.tokens.lengths)), on_progress)

    def new_loop(self, rows: CellRows, head: Head, checkpoint: Path | None) -> Loop:
        gc.collect()  # the last cell's objects refer to each other, and hold its whole encoder on the device
        torch.manual_seed(rows.cell.seed)
        shared = {} if self.rung.tunes_encoder else {id(weight): weight for weight in self.encoder.parameters()}
        # deepcopy does not copy what is in its memo, so the cells share any weights that stay frozen.
        encoder = self.rung.module.adapt(copy.deepcopy(self.encoder, shared), self.recipe)
        network = Network(self._execution(encoder, self.frozen.passed_over), head)
        return Loop(network, self.corpus, self.tokens, rows, self.recipe, self.context, checkpoint)

    def blank_head(self) -> Head:
        shortest = np.array([self.tokens.lengths.argmin()])
        width = self.frozen.embed(self.tokens, shortest, lambda *_: None).shape[1]
        labels = len(self.corpus.labels)
        return Head(np.zeros((labels, width), dtype=np.float32), np.zeros(labels, dtype=np.float32))

    def random_head(self) -> Head:
        """Under a blank head, the encoder's first gradient would be zero."""
        blank = self.blank_head()
        return Head(np.random.default_rng(0).normal(0, 0.02, blank.weight.shape).astype(np.float32), blank.bias)

    def _execution(self, encoder: Any, passed_over: dict[str, str]) -> Execution:
        held = partial(tokens_held, self.footprint, self.rung, self.device)
        return Execution(
            encoder, self.device, self.pooler, self.recipe, self.batch_row, held, self.context, passed_over
        )
