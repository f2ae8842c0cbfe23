"""A job's rungs with an encoder: where their inputs come from, and what their cells share through files."""

import fcntl
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from .artifacts import describe_host
from .context import JobContext
from .corpus import Corpus
from .data import CellRows, Trained, load_cell_rows
from .device import Device, device_for, make_repeatable
from .examples import Start
from .execution import Execution
from .fine_tuning import FineTuner
from .gpus import row_for
from .known_vectors import KnownVectors, known_file
from .linear import Head
from .loading import auto_class, load_encoder, load_tokenizer
from .long_texts import unchosen
from .loop import Loop
from .pooling import Pooler
from .probing import Embeddings, Probe, start_file
from .rungs.table import RUNGS
from .runtime.model_spec import ModelRef
from .spec import MODEL_FOLDER, TOKENIZER_FOLDER, TUNED_FILE, Cell, TrainSpec
from .speed.rotary import fuse_rotary
from .tokens import Tokens, tokens_file


def source_of(model: ModelRef, context: JobContext) -> tuple[str, str | None]:
    uploaded = context.inputs / MODEL_FOLDER
    name = str(uploaded) if uploaded.exists() else model.name
    return name, model.hub_revision


class NeuralTrainer(FineTuner):
    context: JobContext

    def __init__(self, spec: TrainSpec, corpus: Corpus, context: JobContext, device: Device | None = None) -> None:
        assert spec.model is not None
        self.spec = spec
        self.source = source_of(spec.model, context)
        rung = RUNGS[spec.rung]
        device = device or device_for(context)
        make_repeatable(device)
        batch_row, warning = row_for(device.name, spec.batch_table, rented=context.rented)
        if warning:
            context.announce("warning", message=warning)

        encoder = context.encoder
        if encoder is None:
            context.emit("phase", phase="loading the model")
            encoder = load_encoder(*self.source)
        if not device.is_cpu:
            fuse_rotary(encoder)
        in_halves = corpus.paired and rung.compares_pairs
        tokens = Tokens.load(context.inputs / tokens_file(spec.recipe.max_length, in_halves))
        pooler = Pooler.load(spec.pooling, context.inputs, device)
        super().__init__(rung, spec.recipe, corpus, tokens, encoder, pooler, device, batch_row, context)

    def train(self, rows: CellRows) -> Trained:
        loop = self.loop(rows)
        batching = {"batch": asdict(self.batch_row), "batching": self.recipe.batching}
        progress = loop.run(batching)
        if loop.vectors is not None:
            Embeddings(loop.vectors, loop.start.windowing, seconds=0, details={}).save(
                self.context.outputs / TUNED_FILE
            )
        details = {
            "steps": progress.step,
            "adapted_modules": sum(hasattr(module, "base_layer") for module in loop.network.modules()),
            "trainable_parameters": sum(parameter.numel() for parameter in loop.parameters.values()),
            **batching,
            **self._details(loop.execution),
        }

        def save(folder: Path) -> None:
            encoder, module = loop.network.encoder, self.rung.module
            loop.network.head().save(folder)
            module.save(module.adapter_of(encoder) or encoder, folder, self._save_tokenizer)

        seen = len(rows.train) * self.recipe.epochs
        return Trained(
            progress.probabilities, progress.log, seen, progress.seconds, save, details, loop.start.windowing
        )

    def loop(self, rows: CellRows, head: Head | None = None) -> Loop:
        checkpoint = self.context.checkpoints / f"{rows.cell.name}.safetensors"
        if head is None and checkpoint.exists() and not len(self.tokens.long_rows):
            head = self.blank_head()  # the checkpoint has all that the probe would give
        start = Start(head, unchosen(self.spec.windowing)) if head else self._start(rows)
        is_kept = self.spec.may_ship and rows.cell.name == self.spec.model_cell
        return self.new_loop(rows, start, checkpoint, is_kept=is_kept)

    def embeddings(self) -> Embeddings:
        """The cells and trials of one machine share these."""
        if not self.context.shared:
            return self._timed_embeddings()
        path = self.context.shared / f"embeddings-{self.tokens.max_length}-{self.recipe.attention}.safetensors"
        with self._turn_to_write(path):
            if not path.exists():
                self._timed_embeddings().save(path)
        return Embeddings.load(path)

    @cached_property
    def probe(self) -> Probe:
        return Probe(self.embeddings(), self.corpus, self.recipe, self.context.outputs)

    def _timed_embeddings(self) -> Embeddings:
        started = time.perf_counter()
        path = self.context.inputs / known_file(self.recipe.max_length)
        first = load_cell_rows(self.context.inputs, Cell(self.spec.model_cell, seed=0))
        known = KnownVectors.load(path) if path.exists() else None
        read = self.embed(known, self.spec.windowing, np.r_[first.train, first.validation])
        details = self._details(self.frozen) | describe_host()
        return Embeddings(
            read.vectors, read.windowing, read.passages, seconds=time.perf_counter() - started, details=details
        )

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

    def _start(self, rows: CellRows) -> Start:
        if self.corpus.paired:  # the probe compares two vectors, and a pair that is read at once gives one
            return Start(self.random_head(), unchosen(self.spec.windowing))
        sent, own = (folder / start_file(rows.cell) for folder in (self.context.inputs, self.context.outputs))
        if sent.exists():
            return Start.load(sent)
        probe = self.probe
        self.context.emit("phase", phase="fitting the probe")
        probe.fit(rows)
        return Start.load(own)

    def _save_tokenizer(self, folder: Path) -> None:
        sent = self.context.inputs / TOKENIZER_FOLDER
        if sent.exists():
            shutil.copytree(sent, folder, dirs_exist_ok=True)
        else:  # a run that an earlier release began has stored none
            load_tokenizer(*self.source).save_pretrained(folder)

    def _details(self, execution: Execution) -> dict[str, Any]:
        return {
            **execution.state(),
            "auto_class": auto_class(self.encoder.config).__name__,
            "gpu_index": self.context.gpu_index,
            "max_length": self.tokens.max_length,
            "long_rows": len(self.tokens.long_rows),
            "peak_memory_mb": self.device.peak_memory_mb(),
        }
