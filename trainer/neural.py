"""`frozen-probe`, `lora` and `full-ft`: one encoder, loaded and tokenised for once, serves every cell of the job."""

import os
import time
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np
import torch

from trainer.attention import choose_attention
from trainer.batch_table import row_for
from trainer.context import JobContext
from trainer.data import CellRows, Corpus, Matrix, Trained
from trainer.device import find_device
from trainer.encoder import Tokens, embed, load_encoder, longest_input
from trainer.errors import TrainerError
from trainer.linear import Head, fit_probe
from trainer.loop import Loop
from trainer.network import Network
from trainer.spec import MODEL_FOLDER, TrainSpec

# Without flash attention, memory grows with the square of the length. Above this many tokens in a micro-batch,
# activations are recomputed and not kept.
GRADIENT_CHECKPOINTING_TOKENS = 8192


class NeuralRung:
    def __init__(self, spec: TrainSpec, corpus: Corpus, context: JobContext) -> None:
        assert spec.model is not None
        self.spec, self.corpus, self.context = spec, corpus, context
        self.device = find_device()
        if context.rented and self.device.kind != "cuda" and os.environ.get("CUDA_VISIBLE_DEVICES") != "":
            raise RuntimeError("torch cannot use this machine's GPU, and its CPU is not what is being paid for")
        self.batch_row, warning = row_for(self.device.name, spec.batch_table, rented=context.rented)
        if warning:
            context.emit("warning", message=warning)

        context.emit("phase", phase="loading the model")
        uploaded = context.inputs / MODEL_FOLDER
        name = str(uploaded) if uploaded.exists() else spec.model.name
        self.encoder, self.tokenizer = load_encoder(name, spec.model.hub_revision, self.device)
        self.attention = choose_attention(self.encoder, self.device, spec.recipe.attention)
        if self.attention.passed_over:
            reason = "; ".join(f"{path}: {why}" for path, why in self.attention.passed_over.items())
            context.emit("flash_attn_fallback", gpu=self.device.name, attention=self.attention.path, reason=reason)

        self.max_length = longest_input(self.encoder, self.tokenizer, spec.recipe.max_length)
        self.tokens = Tokens(self.tokenizer, corpus.texts, self.max_length)
        self.at_limit = int((self.tokens.lengths >= self.max_length).sum())
        if self.at_limit:
            message = f"{self.at_limit:,} texts reach the limit of {self.max_length:,} tokens and are cut there."
            context.emit("warning", message=message)

    def train(self, rows: CellRows) -> Trained:
        trained = self._probe(rows) if self.spec.rung == "frozen-probe" else self._fine_tune(rows)
        trained.details |= {
            **self._hardware(),
            "attention_fallback": self.attention.passed_over,
            "max_length": self.max_length,
            "rows_at_max_length": self.at_limit,
        }
        return trained

    def _hardware(self) -> dict[str, Any]:
        hardware = {"device": self.device.name, "attention": self.attention.path, "precision": self.device.precision}
        return hardware if self.spec.rung == "frozen-probe" else {**hardware, "batch": asdict(self.batch_row)}

    @cached_property
    def _embeddings(self) -> Matrix:
        def on_progress(done: int, total: int) -> None:
            self.context.raise_if_stopped()
            self.context.progress("embedding", done, total)

        vectors = embed(self.encoder, self.tokens, np.arange(len(self.corpus.texts)), self.device, on_progress)
        if not np.isfinite(vectors).all():
            raise TrainerError(
                f"The embeddings are not finite with {self.attention.path}. Set recipe.attention to eager."
            )
        return vectors

    def _fit_probe(self, rows: CellRows) -> tuple[Head, dict[str, Any]]:
        vectors, recipe = self._embeddings[rows.train], self.spec.recipe
        self.context.emit("phase", phase="fitting the probe")
        targets = self.corpus.targets[rows.train]
        return fit_probe(vectors, targets, len(self.corpus.labels), recipe.probe_c, recipe.class_weights)

    def _probe(self, rows: CellRows) -> Trained:
        started = time.perf_counter()
        head, log = self._fit_probe(rows)
        seconds = time.perf_counter() - started
        return Trained([head.probabilities(self._embeddings[rows.scored])], [log], len(rows.train), seconds, head.save)

    def _fine_tune(self, rows: CellRows) -> Trained:
        recipe, checkpoint = self.spec.recipe, self.context.checkpoints / f"{rows.cell.name}.safetensors"
        if checkpoint.exists():  # it holds the head, so there is no need to embed everything again
            weight = np.zeros((len(self.corpus.labels), self._width()), dtype=np.float32)
            head = Head(weight, weight[:, 0])
        else:
            head, _ = self._fit_probe(rows)
        torch.manual_seed(rows.cell.seed)
        network = Network(self.encoder, head, recipe, self.device, lora=self.spec.rung == "lora")

        largest = self.batch_row.per_device * int(self.tokens.lengths[rows.train].max())
        recompute = (
            self.attention.path != "flash_attention_2"
            and largest > GRADIENT_CHECKPOINTING_TOKENS
            and self.encoder.supports_gradient_checkpointing
        )
        if recompute:
            network.encoder.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False})
        loop = Loop(network, self.corpus, self.tokens, rows, recipe, self.batch_row, self.context, checkpoint)
        progress = loop.run(self._hardware())
        details = {
            "steps": progress.step,
            "gradient_checkpointing": recompute,
            "adapted_modules": len(network.adapted),
            "trainable_parameters": sum(parameter.numel() for parameter in loop.parameters.values()),
        }
        return Trained(
            progress.probabilities,
            progress.log,
            len(rows.train) * recipe.epochs,
            progress.seconds,
            lambda folder: network.save(folder, self.tokenizer),
            details,
        )

    def _width(self) -> int:
        return int(embed(self.encoder, self.tokens, np.array([self.tokens.lengths.argmin()]), self.device).shape[1])
