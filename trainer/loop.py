"""The one training loop, with its schedule and its network, for every rung that takes steps."""

import math
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from .checkpoint import Progress, load_checkpoint, save_checkpoint
from .context import Context
from .corpus import Corpus
from .data import CellRows, Indices
from .encoder import Batch
from .errors import DeviceLost, Stopped, TrainerError
from .examples import Examples, Start
from .execution import Execution
from .linear import Head
from .privacy import lone_labels
from .recipe import EFFECTIVE_BATCH, Recipe
from .runtime.model_spec import MAX
from .runtime.outputs import Matrix
from .runtime.windows import Bags, starts_of, windows_at
from .speed.cpu import tune_for_cpu
from .tokens import Tokens

SCALE_GROWS_EVERY = 200


class MicroBatch(NamedTuple):
    batch: Batch
    targets: torch.Tensor
    shares: torch.Tensor
    """What each example counts in the step's loss."""
    places: torch.Tensor | None = None
    """Where examples have several windows, it has the places of each one's in the batch."""
    allowances: torch.Tensor | None = None


class Schedule:
    """The rows, learning rate and dropout seed of a step depend on its number, and never on the device."""

    def __init__(self, train: Indices, seed: int, recipe: Recipe) -> None:
        self.train, self.seed, self.recipe = train, seed, recipe
        self.steps_per_epoch = math.ceil(len(train) / EFFECTIVE_BATCH)
        self.steps = self.steps_per_epoch * recipe.epochs
        self._order: tuple[int, Indices] | None = None

    def rows(self, step: int) -> Indices:
        epoch, position = divmod(step, self.steps_per_epoch)
        if self._order is None or self._order[0] != epoch:
            # NumPy keeps RandomState's stream the same across releases, and a resume may run on another release.
            self._order = epoch, np.random.RandomState([self.seed, epoch]).permutation(self.train)
        return self._order[1][position * EFFECTIVE_BATCH : (position + 1) * EFFECTIVE_BATCH]

    def learning_rate(self, step: int) -> float:
        """The rate warms up linearly, and then follows a cosine. No step is wasted on a rate of zero."""
        warmup = math.ceil(self.steps * self.recipe.warmup_fraction)
        if step < warmup:
            return self.recipe.learning_rate * (step + 1) / warmup
        return self.recipe.learning_rate * (1 + math.cos(math.pi * (step - warmup) / (self.steps - warmup))) / 2

    def dropout_seed(self, step: int) -> int:
        return int(np.random.SeedSequence([self.seed, step]).generate_state(1)[0])


class Network(torch.nn.Module):
    """An encoder, its pooling and one linear layer."""

    def __init__(self, execution: Execution, head: Head) -> None:
        super().__init__()
        self.encoder, self.execution = execution.encoder, execution
        self.weight = torch.nn.Parameter(torch.tensor(head.weight))
        self.bias = torch.nn.Parameter(torch.tensor(head.bias))
        self.to(execution.device.kind)
        if execution.device.is_cpu:
            tune_for_cpu(self)

    def forward(self, batch: Batch) -> torch.Tensor:
        """Gives the logits, in fp32 whatever the encoder ran in."""
        return torch.nn.functional.linear(self.execution.feeder.pool(self.encoder, batch), self.weight, self.bias)

    def trainable(self) -> dict[str, torch.nn.Parameter]:
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def head(self) -> Head:
        return Head(self.weight.detach().cpu().numpy(), self.bias.detach().cpu().numpy())


@dataclass
class Loop:
    """Trains one cell. The model and the scores that are kept are those of the last epoch.

    It has no contrastive term and does not average weights over steps, since neither helped full-ft on sets of 6,000 to
    9,000 rows.
    """

    network: Network
    corpus: Corpus
    tokens: Tokens
    start: Start
    rows: CellRows
    recipe: Recipe
    context: Context
    checkpoint: Path | None
    """Without one, nothing is written, and an interrupted cell starts anew."""
    keeps_vectors: bool = False
    """If so, `run` ends by embedding every row, for a head that learns from the validation rows too."""

    def __post_init__(self) -> None:
        self.schedule = Schedule(self.rows.train, self.rows.cell.seed, self.recipe)
        self.execution = self.network.execution
        self.parameters = self.network.trainable()
        self.task = self.corpus.task
        self.examples = Examples.of(self.tokens, self.start)
        _, self._window_starts = self.tokens.in_windows(self.start.windowing.combine)
        self._watched = self.start.windowing.place_among(self.task.labels)
        balanced = self.task.class_weights(self.corpus.targets[self.rows.train])
        self.class_weights = balanced if self.recipe.class_weights else np.ones_like(balanced)
        self.is_learnt = ~lone_labels(self.corpus, self.rows.train)
        matrices = [parameter for parameter in self.parameters.values() if parameter.ndim > 1]
        biases_and_norms = [parameter for parameter in self.parameters.values() if parameter.ndim <= 1]
        groups: list[dict[str, Any]] = [{"params": matrices}, {"params": biases_and_norms, "weight_decay": 0.0}]
        self.optimizer = torch.optim.AdamW(groups, weight_decay=self.recipe.weight_decay, fused=True)
        self.vectors: Matrix | None = None
        self._prefetched: dict[int, list[MicroBatch]] = {}

    def run(self, about: dict[str, Any]) -> Progress:
        """Trains to the end, from the checkpoint if there is one. `about` goes into the log beside its steps."""
        progress = Progress()
        execution = self.execution
        if self.checkpoint and self.checkpoint.exists():
            progress = load_checkpoint(self.checkpoint, self.parameters, self.optimizer)
            self.context.emit("resumed", cell=self.rows.cell.name, step=progress.step)
        earlier = [line for line in progress.log if line["event"] == "adjusted"]
        on_this_device = [line for line in earlier if line["device"] == execution.device.name]
        if on_this_device:
            execution.restore(on_this_device[-1])

        def note(event: str, **details: Any) -> None:
            progress.log.append({"event": event, "step": progress.step, **execution.state(), **details})

        note("resumed" if progress.step else "started", **about)
        execution.on_change = lambda reason: note("adjusted", reason=reason)
        saved_step, saved_at = progress.step, time.monotonic()
        try:
            self.rehearse(progress.step)
            while len(progress.probabilities) < self.recipe.epochs:
                epoch = len(progress.probabilities) + 1
                if progress.step == epoch * self.schedule.steps_per_epoch:
                    self._predict(progress)
                    continue
                self.step(progress)
                self._report(progress, loss=progress.log[-1]["loss"])
                if time.monotonic() - saved_at >= self.recipe.checkpoint_seconds:
                    self._save(progress)
                    saved_step, saved_at = progress.step, time.monotonic()
        except Stopped as stop:  # a step cut short has changed nothing but gradients, so the state is whole
            if progress.step > saved_step and not isinstance(stop, DeviceLost):
                self._save(progress)
            raise
        return progress

    def prepare(self, rows: Indices) -> list[MicroBatch]:
        return [self._micro_batch(examples, rows) for examples in self._split(rows)]

    def _split(self, rows: Indices) -> list[Indices]:
        return self.execution.split(self.examples, self.examples.of_rows(rows))

    def _micro_batch(self, examples: Indices, rows_of_the_step: Indices) -> MicroBatch:
        feeder, rows = self.execution.feeder, self.examples.rows[examples]
        put, targets = feeder.device.put, self.corpus.targets[rows]
        shares = self.task.shares(self.class_weights, self.is_learnt, self.corpus.targets[rows_of_the_step], targets)
        shares = np.ascontiguousarray((shares.T * self.examples.shares_of_their_rows(examples)).T)
        windows, places = self.examples.windows_of(examples)
        micro_batch = MicroBatch(feeder.batch(self.examples.windows, windows), put(targets), put(shares))
        if places is None:
            return micro_batch
        allowances = self.task.allowances(self._window_starts[rows + 1] - self._window_starts[rows], self._watched)
        return micro_batch._replace(places=put(places), allowances=put(allowances))

    def accumulate(self, micro_batches: list[MicroBatch], scale: float = 1.0) -> torch.Tensor:
        """Leaves the gradient of the step's loss, times `scale`, on the parameters. It never waits for the device."""
        if not self.network.encoder.training:  # setting it walks every module
            self.network.train()
        self.optimizer.zero_grad()
        losses = []
        for batch, targets, shares, places, allowances in micro_batches:
            self.context.raise_if_stopped()
            logits = self.network(batch)
            if places is not None:
                logits = self.task.against_the_unwatched(logits, self._watched)[places].amax(dim=1) - allowances
            loss = (self.task.losses(logits, targets) * shares).sum()
            (loss * scale).backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    def rehearse(self, first_step: int = 0) -> None:
        """Tries the hardest micro-batches of the steps to come as they will be met, and changes no weight.

        What does not work or does not fit shows now, and not an hour into the bill.
        """
        steps = [self.schedule.rows(step) for step in range(first_step, self.schedule.steps)]
        fresh = not self.optimizer.state

        def work() -> None:
            if fresh and not self.optimizer.state:  # a step at a rate of zero makes the optimiser take its memory
                for parameter in self.parameters.values():
                    parameter.grad = torch.zeros_like(parameter)
                self._update(0.0)
            largest, longest = self._hardest(steps)
            self.execution.make_room_for(self.execution.batching.size(self.examples.lengths[largest]))
            # The largest comes second, so that it runs with gradients in memory, as most micro-batches do.
            hardest = [self._micro_batch(examples, self.examples.rows[examples]) for examples in (longest, largest)]
            loss = self.accumulate(hardest)
            _, norm = self._gradient_norm()
            if not (loss + norm).isfinite():
                raise TrainerError("The gradient is not finite in a trial of the first step.")

        if steps:
            self.execution.train(work, lambda: self._lengths_in_largest(steps))
        if fresh:
            self.optimizer.state.clear()

    def _hardest(self, steps: list[Indices]) -> tuple[Indices, Indices]:
        """Gives the micro-batch with the most tokens, and the longest example alone."""
        lengths, size = self.examples.lengths, self.execution.batching.size
        micro_batches = [micro for rows in steps for micro in self._split(rows)]
        longest = max(micro_batches, key=lambda micro: lengths[micro[0]])[:1]
        largest = max(micro_batches, key=lambda micro: size(lengths[micro]))
        return largest, longest

    def _lengths_in_largest(self, steps: list[Indices]) -> Indices:
        largest, _ = self._hardest(steps)
        return self.examples.lengths[largest]

    def step(self, progress: Progress) -> None:
        started = time.perf_counter()
        step = progress.step
        rows, rate = self.schedule.rows(step), self.schedule.learning_rate(step)
        loss, norm = self.execution.train(
            lambda: self._find_gradient(progress), lambda: self._lengths_in_largest([rows])
        )
        self._update(rate)
        progress.step += 1
        if progress.step % SCALE_GROWS_EVERY == 0:
            progress.loss_scale = min(2 * progress.loss_scale, Progress.loss_scale)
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

    def _find_gradient(self, progress: Progress) -> tuple[float, float]:
        """Leaves the gradient clipped, and gives the loss and the norm. Only reading those waits for the device."""
        step, device = progress.step, self.execution.feeder.device
        # After a failure nothing prefetched is left, so a step that is repeated is split anew.
        micro_batches = self._prefetched.pop(step, None) or self.prepare(self.schedule.rows(step))
        while True:
            scale = progress.loss_scale if device.precision == "fp16" else 1.0
            device.seed(self.schedule.dropout_seed(step))
            total = self.accumulate(micro_batches, scale)
            gradients, scaled_norm = self._gradient_norm()
            following = self.prepare(self.schedule.rows(step + 1))  # while the device is busy
            loss, norm = torch.stack([total, scaled_norm / scale]).tolist()
            if math.isfinite(norm) or not math.isfinite(loss) or scale <= 1:
                break
            # torch's GradScaler would skip the step, and the experiment would then depend on the GPU.
            progress.loss_scale /= 2
        if not (math.isfinite(loss) and math.isfinite(norm)):
            raise TrainerError(
                f"The gradient is not finite at step {step + 1} of {self.rows.cell.name} (loss {loss}, norm {norm}). "
                "Lower recipe.learning_rate."
            )
        factor = min(self.recipe.max_grad_norm / (norm + 1e-6), 1.0) / scale
        if factor != 1:
            torch._foreach_mul_(gradients, factor)
        self._prefetched = {step + 1: following}
        return loss, norm

    def _gradient_norm(self) -> tuple[list[torch.Tensor], torch.Tensor]:
        gradients = [parameter.grad for parameter in self.parameters.values() if parameter.grad is not None]
        return gradients, torch.nn.utils.get_total_norm(gradients)

    def _update(self, rate: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()

    def _report(self, progress: Progress, **details: Any) -> None:
        self.context.progress("training", progress.step, self.schedule.steps, cell=self.rows.cell.name, **details)

    def _predict(self, progress: Progress) -> None:
        def on_progress(*_: int) -> None:
            self.context.raise_if_stopped()
            self._report(progress)

        if not len(self.rows.scored):
            progress.probabilities.append(np.zeros((0, len(self.task.labels)), dtype=np.float32))
            return
        self._prefetched = {}  # they were made for an attention path that may give way now
        head, scored = self.network.head(), self.rows.scored
        if self.start.windowing.combine == MAX and len(self.tokens.long_rows):
            bags = self._embed(scored, on_progress)
            probabilities = self.task.activation(
                self.task.strongest(head.logits(bags.vectors), bags.starts, self._watched)
            )
        elif self.keeps_vectors and progress.step == self.schedule.steps:
            self.vectors = self._embed(np.arange(len(self.tokens.lengths)), on_progress).means()
            probabilities = self.task.probabilities(head, self.vectors[scored])
        else:
            probabilities = self.task.probabilities(head, self._embed(scored, on_progress).means())
        if not np.isfinite(probabilities).all():
            raise TrainerError(
                f"The predictions are not finite after step {progress.step}. Lower recipe.learning_rate."
            )
        progress.probabilities.append(probabilities)

    def _embed(self, rows: Indices, on_progress: Callable[[int, int], None]) -> Bags:
        vectors = self.execution.embed(self.examples.windows, windows_at(self._window_starts, rows), on_progress)
        return Bags(vectors, starts_of(np.diff(self._window_starts)[rows]))

    def _save(self, progress: Progress) -> None:
        if self.checkpoint is None:
            return
        save_checkpoint(self.checkpoint, self.parameters, self.optimizer, progress)
        self.context.emit("checkpoint", cell=self.rows.cell.name, step=progress.step)
