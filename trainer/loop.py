"""The one training loop, for `lora` and `full-ft`."""

import math
import time
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trainer.batch_table import BatchRow
from trainer.checkpoint import Progress, load_checkpoint, save_checkpoint
from trainer.context import JobContext, Stopped
from trainer.data import CellRows, Corpus, Indices, balanced_weights
from trainer.encoder import Tokens, embed
from trainer.errors import TrainerError
from trainer.network import Network
from trainer.recipe import Recipe
from trainer.schedule import Schedule


@dataclass
class Loop:
    network: Network
    corpus: Corpus
    tokens: Tokens
    rows: CellRows
    recipe: Recipe
    batch_row: BatchRow
    context: JobContext
    checkpoint: Path

    def __post_init__(self) -> None:
        self.schedule = Schedule(self.rows.train, self.rows.cell.seed, self.recipe)
        self.parameters = self.network.trainable()
        classes = len(self.corpus.labels)
        balanced = balanced_weights(self.corpus.targets[self.rows.train], classes)
        self.class_weights = balanced if self.recipe.class_weights else np.ones(classes, dtype=np.float32)
        matrices = [parameter for parameter in self.parameters.values() if parameter.ndim > 1]
        biases_and_norms = [parameter for parameter in self.parameters.values() if parameter.ndim <= 1]
        groups: list[dict[str, Any]] = [{"params": matrices}, {"params": biases_and_norms, "weight_decay": 0.0}]
        self.optimizer = torch.optim.AdamW(groups, weight_decay=self.recipe.weight_decay, fused=True)

    def run(self, hardware: dict[str, Any]) -> Progress:
        """Trains to the end, from the checkpoint if there is one. `hardware` goes into the log beside its steps."""
        progress = Progress()
        if self.checkpoint.exists():
            progress = load_checkpoint(self.checkpoint, self.parameters, self.optimizer)
            self.context.emit("resumed", cell=self.rows.cell.name, step=progress.step)
        progress.log.append({"event": "resumed" if progress.step else "started", "step": progress.step, **hardware})
        saved_step, saved_at = progress.step, time.monotonic()
        try:
            self._try_largest_micro_batch()
            while len(progress.probabilities) < self.recipe.epochs:
                if progress.step == (len(progress.probabilities) + 1) * self.schedule.steps_per_epoch:
                    self._predict(progress)
                    continue
                self._step(progress)
                if time.monotonic() - saved_at >= self.recipe.checkpoint_seconds:
                    self._save(progress)
                    saved_step, saved_at = progress.step, time.monotonic()
        except Stopped:  # a step cut short has changed nothing but gradients, so the state is whole
            if progress.step > saved_step:
                self._save(progress)
            raise
        return progress

    def accumulate(self, rows: Indices) -> float:
        """Leaves the gradient of the step's weighted mean loss on the parameters, and returns that loss.

        Each micro-batch is divided by the weight of the whole step. A mean for each micro-batch would make the
        gradient depend on how the step is split, and so on the GPU.
        """
        device = self.network.device
        self.network.train()
        self.optimizer.zero_grad()
        step_weight = float(self.class_weights[self.corpus.targets[rows]].sum(dtype=np.float64))
        weights = torch.from_numpy(self.class_weights).to(device.kind)
        total = torch.zeros((), device=device.kind)
        ordered = self.tokens.longest_first(rows)  # rows of like length share a micro-batch, with little padding
        for start in range(0, len(ordered), self.batch_row.per_device):
            self.context.raise_if_stopped()
            micro = ordered[start : start + self.batch_row.per_device]
            logits = self.network(self.tokens.batch(micro, device))
            targets = torch.from_numpy(self.corpus.targets[micro]).to(device.kind)
            loss = torch.nn.functional.cross_entropy(logits, targets, weight=weights, reduction="sum") / step_weight
            loss.backward()
            total += loss.detach()
        return total.item()

    def _try_largest_micro_batch(self) -> None:
        """If the data does not fit, find out now and not an hour into the bill."""
        self.accumulate(self.tokens.longest_first(self.rows.train)[: self.batch_row.per_device])

    def _step(self, progress: Progress) -> None:
        started, step = time.perf_counter(), progress.step
        rows, rate = self.schedule.rows(step), self.schedule.learning_rate(step)
        torch.manual_seed(self.schedule.dropout_seed(step))
        loss = self.accumulate(rows)
        norm = torch.nn.utils.clip_grad_norm_(self.parameters.values(), self.recipe.max_grad_norm).item()
        if not (math.isfinite(loss) and math.isfinite(norm)):
            raise TrainerError(
                f"The gradient is not finite at step {step + 1} of {self.rows.cell.name} (loss {loss}, norm {norm}). "
                "Lower recipe.learning_rate, or set recipe.attention to sdpa or eager."
            )
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()
        progress.step += 1
        progress.seconds += time.perf_counter() - started
        progress.log.append(
            {
                "event": "step",
                "step": progress.step,
                "epoch": step // self.schedule.steps_per_epoch + 1,
                "loss": loss,
                "grad_norm": norm,
                "learning_rate": rate,
                "rows": len(rows),
                "rows_crc32": zlib.crc32(rows.astype("<i8").tobytes()),
            }
        )
        self.context.progress("training", progress.step, self.schedule.steps, loss=loss)

    def _predict(self, progress: Progress) -> None:
        def on_progress(*_: int) -> None:
            self.context.raise_if_stopped()
            self.context.progress("training", progress.step, self.schedule.steps)

        vectors = embed(self.network.encoder, self.tokens, self.rows.scored, self.network.device, on_progress)
        probabilities = self.network.head().probabilities(vectors)
        if not np.isfinite(probabilities).all():
            raise TrainerError(
                f"The predictions are not finite after step {progress.step}. Lower recipe.learning_rate."
            )
        progress.probabilities.append(probabilities)

    def _save(self, progress: Progress) -> None:
        save_checkpoint(self.checkpoint, self.parameters, self.optimizer, progress)
        self.context.emit("checkpoint", cell=self.rows.cell.name, step=progress.step)
