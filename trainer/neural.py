"""What the rungs with an encoder share. One encoder, loaded once, serves every cell of the job."""

import copy
import fcntl
import gc
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .artifacts import describe_host
from .context import JobContext
from .corpus import Corpus
from .data import CellRows, Trained
from .device import Device, device_for, make_repeatable
from .execution import Execution
from .gpus import memory_gb, row_for
from .linear import Head
from .loading import auto_class, load_encoder, load_tokenizer, on_device
from .loop import Loop, Network
from .memory import TABLE_TOKENS, Footprint
from .pooling import Pooler
from .rungs.probe import Embeddings, Probe
from .rungs.table import RUNGS, Rung
from .spec import HEADS_FOLDER, MODEL_FOLDER, TOKENIZER_FOLDER, ModelRef, TrainSpec
from .speed.rotary import fuse_rotary
from .tokens import Tokens, tokens_file


def source_of(model: ModelRef, context: JobContext) -> tuple[str, str | None]:
    uploaded = context.inputs / MODEL_FOLDER
    return str(uploaded) if uploaded.exists() else model.name, model.hub_revision


def tokens_held(footprint: Footprint, rung: Rung, device: Device, precision: str) -> int:
    """It goes by the whole memory and not by what is free, so that a cell is split alike whatever runs beside it."""
    memory = device.memory_bytes or (memory_gb(device.name) or 0) * 1e9
    return footprint.tokens_held(rung, memory, precision) if memory else TABLE_TOKENS


class NeuralTrainer:
    def __init__(self, spec: TrainSpec, corpus: Corpus, context: JobContext, device: Device | None = None) -> None:
        assert spec.model is not None
        self.spec, self.corpus, self.context = spec, corpus, context
        self.rung, self.device = RUNGS[spec.rung], device or device_for(context)
        make_repeatable(self.device)
        self.batch_row, warning = row_for(self.device.name, spec.batch_table, rented=context.rented)
        if warning:
            context.announce("warning", message=warning)

        self.source = source_of(spec.model, context)
        if (encoder := context.encoder) is None:
            context.emit("phase", phase="loading the model")
            encoder = load_encoder(*self.source)
        self.encoder, self.footprint = on_device(encoder, self.device), Footprint.of(encoder)
        if not self.device.is_cpu:
            fuse_rotary(encoder)
        self.pooler = Pooler.load(spec.pooling, context.inputs, self.device)
        self.frozen = self._execution(self.encoder, {})
        in_halves = corpus.paired and self.rung.only_embeds
        self.tokens = Tokens.load(context.inputs / tokens_file(spec.recipe.max_length, in_halves))

    def train(self, rows: CellRows) -> Trained:
        loop, split = self.loop(rows), {"batch": asdict(self.batch_row), "batching": self.spec.recipe.batching}
        progress = loop.run(split)
        details = {
            "steps": progress.step,
            "adapted_modules": sum(hasattr(module, "base_layer") for module in loop.network.modules()),
            "trainable_parameters": sum(parameter.numel() for parameter in loop.parameters.values()),
            **split,
            **self._details(loop.execution),
        }

        def save(folder: Path) -> None:
            loop.network.head().save(folder)
            self.rung.module.save(loop.network.encoder, folder, self._save_tokenizer)

        seen = len(rows.train) * self.spec.recipe.epochs
        return Trained(progress.probabilities, progress.log, seen, progress.seconds, save, details)

    def loop(self, rows: CellRows, head: Head | None = None) -> Loop:
        recipe, checkpoint = self.spec.recipe, self.context.checkpoints / f"{rows.cell.name}.safetensors"
        head = head or (self.blank_head() if checkpoint.exists() else self._first_head(rows))
        gc.collect()  # the last cell's objects refer to each other, and hold its whole encoder on the device
        torch.manual_seed(rows.cell.seed)
        shared = {} if self.rung.tunes_encoder else {id(weight): weight for weight in self.encoder.parameters()}
        encoder = self.rung.module.adapt(copy.deepcopy(self.encoder, shared), recipe)
        network = Network(self._execution(encoder, self.frozen.passed_over), head)
        return Loop(network, self.corpus, self.tokens, rows, recipe, self.context, checkpoint)

    def blank_head(self) -> Head:
        shortest = np.array([self.tokens.lengths.argmin()])
        width = self.frozen.embed(self.tokens, shortest, lambda *_: None).shape[1]
        weight = np.zeros((len(self.corpus.labels), width), dtype=np.float32)
        return Head(weight, weight[:, 0])

    def random_head(self) -> Head:
        """Under a blank one the encoder's first gradient would be zero."""
        blank = self.blank_head()
        return Head(np.random.default_rng(0).normal(0, 0.02, blank.weight.shape).astype(np.float32), blank.bias)

    def embeddings(self) -> Embeddings:
        """The cells and trials of one machine share these."""
        if not self.context.shared:
            return self._embed()
        path = self.context.shared / f"embeddings-{self.tokens.max_length}-{self.spec.recipe.attention}.safetensors"
        with self._turn_to_write(path):
            if not path.exists():
                self._embed().save(path)
        return Embeddings.load(path)

    @cached_property
    def probe(self) -> Probe:
        return Probe(self.embeddings(), self.corpus, self.spec.recipe, self.context.outputs)

    def _execution(self, encoder: Any, passed_over: dict[str, str]) -> Execution:
        held, recipe = partial(tokens_held, self.footprint, self.rung, self.device), self.spec.recipe
        return Execution(encoder, self.device, self.pooler, recipe, self.batch_row, held, self.context, passed_over)

    def _embed(self) -> Embeddings:
        def on_progress(done: int, total: int) -> None:
            self.context.raise_if_stopped()
            self.context.progress("embedding", done, total)

        started = time.perf_counter()
        vectors = self.frozen.embed(self.tokens, np.arange(len(self.tokens.lengths)), on_progress)
        return Embeddings(vectors, time.perf_counter() - started, self._details(self.frozen) | describe_host())

    @contextmanager
    def _turn_to_write(self, path: Path) -> Iterator[None]:
        with path.with_suffix(".lock").open("w") as lock:
            for tick in count(1):
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                self.context.raise_if_stopped()
                if self.context.job_events and tick % 100 == 0:  # a silent trial would be taken for stalled
                    print("Waiting for the embeddings that another cell is making.", flush=True)
                time.sleep(0.1)
            yield

    def _first_head(self, rows: CellRows) -> Head:
        if self.corpus.paired:  # the probe compares two vectors, and a pair that is read at once gives one
            return self.random_head()
        folder, name = self.context.inputs / HEADS_FOLDER, f"{rows.cell.name}.safetensors"
        if (folder / name).exists():
            return Head.load(folder, name)
        probe = self.probe
        self.context.emit("phase", phase="fitting the probe")
        return probe.fit(rows)[0]

    def _save_tokenizer(self, folder: Path) -> None:
        if (sent := self.context.inputs / TOKENIZER_FOLDER).exists():
            shutil.copytree(sent, folder, dirs_exist_ok=True)
        else:  # a run that an earlier release began
            load_tokenizer(*self.source).save_pretrained(folder)

    def _details(self, execution: Execution) -> dict[str, Any]:
        return {
            **execution.state(),
            "auto_class": auto_class(self.encoder.config).__name__,
            "gpu_index": self.context.gpu_index,
            "max_length": self.tokens.max_length,
            "rows_at_max_length": int((self.tokens.lengths >= self.tokens.max_length).sum()),
            "peak_memory_mb": self.device.peak_memory_mb(),
        }
