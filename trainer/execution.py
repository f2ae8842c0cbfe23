"""How an encoder is run on its device, and how that gives way when a step fails.

A kernel that fails gives way to the next attention path. Running out of memory halves the micro-batches, and then has
activations recomputed. Neither changes the rows of a step or their weights.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from .context import Context
from .data import Indices
from .device import Device
from .encoder import Feeder
from .errors import Crowded, DeviceLost, SetupError, Stopped, TrainerError, in_brief, is_out_of_memory
from .examples import Examples
from .gpus import BatchRow
from .memory import token_budget
from .pooling import Pooler
from .recipe import Recipe
from .runtime.outputs import Matrix
from .speed.attention import paths_for, reasons, try_path
from .speed.batching import Batching
from .tokens import Tokens

T = TypeVar("T")


@dataclass
class Execution:
    encoder: Any
    device: Device
    pooler: Pooler
    recipe: Recipe
    row: BatchRow
    tokens_held: Callable[[str], int]
    """It takes a precision, and gives the tokens of the largest micro-batch that memory is expected to hold."""
    context: Context
    passed_over: dict[str, str] = field(default_factory=dict)
    """Each faster path, with the reason why it is not used."""
    halved_to: int | None = None
    recomputes: bool = False
    on_change: Callable[[str], None] = lambda reason: None
    feeder: Feeder = field(init=False)
    batching: Batching = field(init=False)

    def __post_init__(self) -> None:
        self.passed_over = self.passed_over | self.context.ruled_out
        self._paths = paths_for(self.device, self.recipe.attention)
        self._choose()

    def state(self) -> dict[str, Any]:
        """The state goes into the log, from which `restore` takes it."""
        feeder = self.feeder
        return {
            "device": self.device.name,
            "attention": feeder.path,
            "packed": feeder.packed,
            "precision": feeder.device.precision,
            "attention_fallback": dict(self.passed_over),
            "micro_batch_tokens": None if self.batching.rows else self.batching.tokens,
            "halved_to": self.halved_to,
            "gradient_checkpointing": self.recomputes,
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Goes on as an earlier lease left off on the same kind of device, so that its steps are split alike."""
        self.passed_over = state["attention_fallback"] | self.passed_over
        self.halved_to = state["halved_to"]
        self._choose()
        if state["gradient_checkpointing"]:
            self._recompute()

    def split(self, examples: Examples, some: Indices) -> list[Indices]:
        ordered = examples.longest_first(some)
        return self.batching.split(ordered, examples.lengths[ordered])

    def make_room_for(self, tokens: int) -> None:
        if tokens > self.tokens_held(self.feeder.device.precision):
            self._recompute()

    def train(self, work: Callable[[], T], largest: Callable[[], Indices]) -> T:
        """Repeats the work until it succeeds. `largest` gives the lengths in its largest micro-batch."""
        return self._insist(work, lambda: self._save_memory(largest()))

    def embed(self, tokens: Tokens, rows: Indices, on_progress: Callable[[int, int], None]) -> Matrix:
        def work() -> Matrix:
            vectors = self.feeder.embed(self.encoder, tokens, rows, on_progress)
            if not abs(vectors).max() < float("inf"):
                raise TrainerError(
                    "The embeddings are not finite. After training, that calls for a lower learning_rate."
                )
            return vectors

        def halve() -> str | None:
            most = self.feeder.inference_tokens
            if most <= tokens.lengths[rows].max():
                return None
            self.feeder = replace(self.feeder, inference_tokens=most // 2)
            return f"texts are embedded {most // 2:,} tokens at a time"

        return self._insist(work, halve)

    def _insist(self, work: Callable[[], T], save_memory: Callable[[], str | None]) -> T:
        self.device.trim_cache()
        while True:
            try:
                return work()
            except (Stopped, OSError):
                raise
            except Exception as error:
                reason = in_brief(error)
                our_explanation = str(error) if isinstance(error, TrainerError) else None
                if not is_out_of_memory(error):
                    self._rule_out(error)
                    remedy = None
                elif self.context.crowded:  # a smaller split would change the result that the cell gets alone
                    raise Crowded from error
                else:
                    remedy = save_memory()
                    if remedy is None:
                        raise
            # The error's traceback held the activations, so they can be freed only after the `except` block.
            self.encoder.zero_grad()
            self.device.release_memory()
            if remedy:
                self.context.announce("warning", message=f"{self.device.name} ran out of memory, so {remedy}.")
            else:
                try:
                    self._choose()
                except SetupError as error:
                    if our_explanation:  # weights that have diverged fail on every path
                        raise TrainerError(our_explanation) from None
                    raise error from None
            self.on_change(reason)

    def _rule_out(self, error: Exception) -> None:
        """Raises the error, or what stands for it, if this process cannot go on with another path."""
        if self._path == list(self._paths)[-1]:
            raise error
        self._note(in_brief(error))
        try:
            self.device.synchronise()
        except RuntimeError:
            if self.context.path_note:  # a worker can be started again, on the next path
                raise DeviceLost from None
            raise error from None
        self.passed_over[self._path] = in_brief(error)

    def _choose(self) -> None:
        for name in [name for name in self._paths if name not in self.passed_over]:
            self._path = name
            self._note("its process crashed")
            try:
                found = try_path(self.encoder, *self._paths[self._path], self.pooler)
            except RuntimeError as error:
                if is_out_of_memory(error):
                    raise
                self._rule_out(error)
                continue
            if isinstance(found, Feeder):
                break
            self.passed_over[self._path] = found
        else:
            raise SetupError(f"The model does not run on {self.device.name} ({reasons(self.passed_over)}).")
        self.feeder = found
        self._size_micro_batches()
        if self.passed_over:
            details = {"gpu": self.device.name, "attention": self._path, "reason": reasons(self.passed_over)}
            self.context.announce("flash_attn_fallback", **details)
        if not (found.packed or self.device.is_cpu):
            self.context.announce("warning", message=f"With {self._path} attention, this model's rows are padded.")

    def _note(self, reason: str) -> None:
        """Records why the present path is to be passed over, in case this process dies on it."""
        if self.context.path_note:
            is_last = self._path == list(self._paths)[-1]
            self.context.path_note.write_text(json.dumps({} if is_last else {self._path: reason}))

    def _size_micro_batches(self) -> None:
        budget = token_budget(self.row, self.tokens_held(self.feeder.device.precision))
        if self.halved_to:
            budget = min(budget, self.halved_to)
        fixed_rows = self.row.per_device if self.recipe.batching == "table" else None
        self.batching = replace(self.feeder.batching(budget), rows=fixed_rows)

    def _save_memory(self, lengths: Indices) -> str | None:
        if len(lengths) > 1 and not self.batching.rows:
            self.halved_to = self.batching.size(lengths) // 2
            self._size_micro_batches()
            return f"micro-batches are halved to {self.halved_to:,} tokens"
        if self._recompute():
            return "activations are recomputed"
        if len(lengths) > 1:
            raise SetupError(
                f"{len(lengths)} rows at a time do not fit on {self.device.name}, and `batching: table` keeps to "
                "that. Give the device a batch_table row with a smaller per_device, or use `batching: length`."
            )
        return None

    def _recompute(self) -> bool:
        """Has activations recomputed, if the model and the device can. Says whether that is a change."""
        if self.recomputes or not (self.device.can_recompute and self.encoder.supports_gradient_checkpointing):
            return False
        self.recomputes = True
        # The newer name is not in every transformers that we support.
        enable = getattr(self.encoder, "activation_checkpointing_enable", None)
        if enable is None:
            enable = self.encoder.gradient_checkpointing_enable
        enable()
        return True
