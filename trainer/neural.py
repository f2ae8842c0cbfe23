"""What the rungs with an encoder share. One encoder, loaded once, serves every cell of the job."""

import copy
import gc
import os
import time
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trainer.artifacts import describe_host
from trainer.context import JobContext
from trainer.data import CellRows, Corpus, Trained
from trainer.device import Device, find_device, make_repeatable
from trainer.errors import TrainerError
from trainer.gpus import row_for
from trainer.linear import Head
from trainer.loading import load_encoder
from trainer.loop import Loop, Network
from trainer.recipe import EFFECTIVE_BATCH
from trainer.rungs.probe import Embeddings, Probe
from trainer.rungs.table import RUNGS
from trainer.spec import HEADS_FOLDER, MODEL_FOLDER, ModelRef, TrainSpec
from trainer.speed.attention import choose_attention
from trainer.speed.batching import Batching
from trainer.tokens import Tokens, tokens_file

# Above this many tokens in a micro-batch, activations are recomputed and not kept. ModernBERT-base keeps about 0.7 MB
# for each token, so a BATCH_TABLE row at 8,192 tokens would not fit even with flash attention.
GRADIENT_CHECKPOINTING_TOKENS = 8192
FLASH_TOKENS_A_ROW = 2048


def paid_for_device(context: JobContext) -> Device:
    device = find_device()
    if context.rented and device.kind != "cuda" and os.environ.get("CUDA_VISIBLE_DEVICES") != "":
        raise RuntimeError("torch cannot use this machine's GPU, and its CPU is not what is being paid for")
    return device


def source_of(model: ModelRef, context: JobContext) -> tuple[str, str | None]:
    uploaded = context.inputs / MODEL_FOLDER
    return str(uploaded) if uploaded.exists() else model.name, model.hub_revision


class NeuralTrainer:
    def __init__(self, spec: TrainSpec, corpus: Corpus, context: JobContext, device: Device | None = None) -> None:
        assert spec.model is not None
        self.spec, self.corpus, self.context = spec, corpus, context
        self.rung, self.device = RUNGS[spec.rung].module, device or paid_for_device(context)
        make_repeatable(self.device)
        self.batch_row, warning = row_for(self.device.name, spec.batch_table, rented=context.rented)
        if warning:
            context.emit("warning", message=warning)

        context.emit("phase", phase="loading the model")
        self.source = source_of(spec.model, context)
        self.encoder = load_encoder(*self.source, self.device)
        self.feeder, self.passed_over = choose_attention(self.encoder, self.device, spec.recipe.attention)
        if self.passed_over:
            reason = "; ".join(f"{path}: {why}" for path, why in self.passed_over.items())
            context.emit("flash_attn_fallback", gpu=self.device.name, attention=self.feeder.path, reason=reason)
        if not (self.feeder.packed or self.device.is_cpu):
            context.emit("warning", message="This model gives other numbers without padding, so its rows are padded.")
        self.tokens = Tokens.load(context.inputs / tokens_file(spec.recipe.max_length))

    def train(self, rows: CellRows) -> Trained:
        loop = self.loop(rows)
        split = {"batch": asdict(self.batch_row), "batching": self.spec.recipe.batching}
        progress = loop.run(self.hardware() | split)
        details = {
            "steps": progress.step,
            "gradient_checkpointing": self._recomputes(rows),
            "adapted_modules": sum(hasattr(module, "base_layer") for module in loop.network.modules()),
            "trainable_parameters": sum(parameter.numel() for parameter in loop.parameters.values()),
            **split,
            **self._details(),
        }

        def save(folder: Path) -> None:
            loop.network.head().save(folder)
            self.rung.save(loop.network.encoder, folder, self.source)

        seen = len(rows.train) * self.spec.recipe.epochs
        return Trained(progress.probabilities, progress.log, seen, progress.seconds, save, details)

    def loop(self, rows: CellRows, head: Head | None = None) -> Loop:
        recipe, checkpoint = self.spec.recipe, self.context.checkpoints / f"{rows.cell.name}.safetensors"
        head = head or (self.blank_head() if checkpoint.exists() else self._first_head(rows))
        gc.collect()  # the last cell's adapters refer to themselves, and hold its whole encoder on the device
        torch.manual_seed(rows.cell.seed)
        network = Network(self.rung.adapt(copy.deepcopy(self.encoder), recipe), head, self.feeder)
        if self._recomputes(rows):  # the newer name is not in every transformers that we support
            encoder = network.encoder
            (getattr(encoder, "activation_checkpointing_enable", None) or encoder.gradient_checkpointing_enable)()
        return Loop(network, self.corpus, self.tokens, rows, recipe, self._batching(), self.context, checkpoint)

    def blank_head(self) -> Head:
        width = self.feeder.embed(self.encoder, self.tokens, np.array([self.tokens.lengths.argmin()])).shape[1]
        weight = np.zeros((len(self.corpus.labels), width), dtype=np.float32)
        return Head(weight, weight[:, 0])

    def hardware(self) -> dict[str, Any]:
        device, feeder = self.device, self.feeder
        return {"device": device.name, "attention": feeder.path, "packed": feeder.packed, "precision": device.precision}

    def embeddings(self) -> Embeddings:
        """Jobs that share a machine share these."""
        shared = self.context.shared and self.context.shared / f"embeddings-{self.tokens.max_length}.safetensors"
        if shared and shared.exists():
            return Embeddings.load(shared)

        def on_progress(done: int, total: int) -> None:
            self.context.raise_if_stopped()
            self.context.progress("embedding", done, total)

        started = time.perf_counter()
        vectors = self.feeder.embed(self.encoder, self.tokens, np.arange(len(self.corpus.targets)), on_progress)
        if not np.isfinite(vectors).all():
            raise TrainerError(f"The embeddings are not finite with {self.feeder.path}. Set recipe.attention to eager.")
        embeddings = Embeddings(vectors, time.perf_counter() - started, self._details() | describe_host())
        if shared:
            embeddings.save(shared)
        return embeddings

    @cached_property
    def probe(self) -> Probe:
        return Probe(self.embeddings(), self.corpus, self.spec.recipe, self.context.outputs)

    def _first_head(self, rows: CellRows) -> Head:
        folder, name = self.context.inputs / HEADS_FOLDER, f"{rows.cell.name}.safetensors"
        if (folder / name).exists():
            return Head.load(folder, name)
        probe = self.probe
        self.context.emit("phase", phase="fitting the probe")
        return probe.fit(rows)[0]

    def _batching(self) -> Batching:
        """The BATCH_TABLE row is a ceiling on memory: that many rows at full length."""
        ceiling = min(self.batch_row.per_device * self.tokens.max_length, self._kept_tokens())
        literal = self.batch_row.per_device if self.spec.recipe.batching == "table" else None
        return replace(self.feeder.batching(ceiling), rows=literal)

    def _recomputes(self, rows: CellRows) -> bool:
        batching, longest = self._batching(), np.sort(self.tokens.lengths[rows.train])[::-1][:EFFECTIVE_BATCH]
        large = max(map(batching.size, batching.split(longest, longest))) > self._kept_tokens()
        return large and self.encoder.supports_gradient_checkpointing

    def _kept_tokens(self) -> int:
        """Two micro-batches of this size are cheaper than one that is computed twice."""
        flash = self.feeder.path == "flash_attention_2"
        return max(GRADIENT_CHECKPOINTING_TOKENS, self.batch_row.per_device * FLASH_TOKENS_A_ROW * flash)

    def _details(self) -> dict[str, Any]:
        return {
            **self.hardware(),
            "attention_fallback": self.passed_over,
            "max_length": self.tokens.max_length,
            "rows_at_max_length": int((self.tokens.lengths >= self.tokens.max_length).sum()),
            "peak_memory_mb": self.device.peak_memory_mb(),
        }
