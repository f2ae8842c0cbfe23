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
from .data import CellRows, Indices
from .device import Device
from .examples import Start
from .execution import Execution
from .gpus import BatchRow, memory_gb
from .known_vectors import KnownVectors
from .linear import Head
from .loading import on_device
from .long_texts import WindowedRows
from .loop import Loop, Network
from .memory import TABLE_TOKENS, Footprint
from .pooling import Pooler
from .probing import TextVectors
from .recipe import Recipe
from .rungs.table import Rung
from .runtime.model_spec import Windowing
from .runtime.outputs import Matrix
from .tokens import Tokens

FIRST_LOGITS = 0.3
"""The spread of the logits under a random head."""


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

    def embed(self, known: KnownVectors | None, asked: Windowing, choosing: Indices) -> TextVectors:
        """Gives the vector of every row of the tokens, from the encoder as it came. No text is embedded twice.

        If the way to read long texts is left open, the `choosing` rows settle it.
        """

        def on_progress(done: int, total: int) -> None:
            self.context.raise_if_stopped()
            self.context.progress("embedding", done, total)

        tokens = self.tokens
        by_text: dict[int, Any] = {}
        if known:
            fits = ~np.isin(known.places, tokens.long_rows)  # a long text may have been read in another way
            by_text.update(zip(tokens.text_ids[known.places[fits]].tolist(), known.vectors[fits], strict=True))

        def embed_texts(text_ids: Indices) -> Matrix:
            missing = np.setdiff1d(text_ids, np.fromiter(by_text, np.int64))
            if len(missing):
                vectors = self.frozen.embed(tokens.of_texts(missing), np.arange(len(missing)), on_progress)
                by_text.update(zip(missing.tolist(), vectors, strict=True))
            return np.stack([by_text[text] for text in text_ids.tolist()])

        return WindowedRows(self.corpus, tokens, embed_texts).vectors(asked, choosing)

    def new_loop(self, rows: CellRows, start: Start, checkpoint: Path | None, *, is_kept: bool = False) -> Loop:
        """`is_kept` says that the cell's model may be shipped."""
        gc.collect()  # the last cell's objects refer to each other, and hold its whole encoder on the device
        torch.manual_seed(rows.cell.seed)
        shared = {} if self.rung.tunes_encoder else {id(weight): weight for weight in self.encoder.parameters()}
        # deepcopy does not copy what is in its memo, so the cells share any weights that stay frozen.
        encoder = self.rung.module.adapt(copy.deepcopy(self.encoder, shared), self.recipe)
        network = Network(self._execution(encoder, self.frozen.passed_over), start.head)
        keeps_vectors = is_kept and len(rows.validation) > 0 and not self.corpus.paired
        return Loop(
            network, self.corpus, self.tokens, start, rows, self.recipe, self.context, checkpoint, keeps_vectors
        )

    def blank_head(self) -> Head:
        labels, width = len(self.corpus.labels), len(self._any_vector())
        return Head(np.zeros((labels, width), dtype=np.float32), np.zeros(labels, dtype=np.float32))

    def random_head(self) -> Head:
        """Under a blank head, the encoder's first gradient would be zero. Short vectors need large weights."""
        labels, vector = len(self.corpus.labels), self._any_vector()
        spread = FIRST_LOGITS / (float(np.linalg.norm(vector)) or 1)
        weight = np.random.default_rng(0).normal(0, spread, (labels, len(vector)))
        return Head(weight.astype(np.float32), np.zeros(labels, dtype=np.float32))

    def _any_vector(self) -> Any:
        shortest = np.array([self.tokens.lengths.argmin()])
        return self.frozen.embed(self.tokens, shortest, lambda *_: None)[0]

    def _execution(self, encoder: Any, passed_over: dict[str, str]) -> Execution:
        held = partial(tokens_held, self.footprint, self.rung, self.device)
        return Execution(
            encoder, self.device, self.pooler, self.recipe, self.batch_row, held, self.context, passed_over
        )
