"""What fine-tuning starts from, and what it reads of each row: the row's one text, or some of its windows."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from .data import Indices
from .linear import Head
from .replacing import whole
from .runtime.model_spec import MAX, Windowing
from .runtime.windows import starts_of, windows_at
from .strongest import MOST_KEPT
from .tokens import Tokens


@dataclass(frozen=True)
class Start:
    """What a fine-tune takes over from the probe. It is stored, so that every machine trains on the same passages."""

    head: Head
    windowing: Windowing
    kept: Indices | None = None
    """The places of the passages to train on, where the strongest decides."""

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {"weight": np.ascontiguousarray(self.head.weight), "bias": self.head.bias}
        if self.kept is not None:
            arrays["kept"] = self.kept
        with whole(path) as scratch:
            save_file(arrays, scratch, {"windowing": json.dumps(asdict(self.windowing))})

    @classmethod
    def load(cls, path: Path) -> Self:
        with safe_open(path, "numpy") as file:
            windowing = Windowing(**json.loads((file.metadata() or {}).get("windowing", "{}")))
            kept = file.get_tensor("kept") if "kept" in file.keys() else None  # noqa: SIM118  # it is no mapping
            return cls(Head(file.get_tensor("weight"), file.get_tensor("bias")), windowing, kept)


@dataclass(frozen=True)
class Examples:
    """An example gives one loss, and is never split between micro-batches. A row that fits the encoder is one.

    Where windows are averaged, each is an example with a share of its row's weight, so that a row of any length fits
    in memory. Where the strongest decides, the row's few strongest passages are one example.
    """

    windows: Tokens
    """It has a row for each window."""
    members: Indices
    """These are the windows of the examples, one example after the other."""
    member_starts: Indices
    row_starts: Indices
    """Where each row's examples begin, and then where the last row's end."""

    @classmethod
    def of(cls, tokens: Tokens, start: Start) -> Self:
        windows, starts = tokens.in_windows(start.windowing.combine)
        every_window = np.arange(starts[-1])
        if start.windowing.combine != MAX:
            return cls(windows, every_window, np.arange(starts[-1] + 1), starts)
        kept = start.kept
        if kept is None:
            kept = every_window[every_window - np.repeat(starts[:-1], np.diff(starts)) < MOST_KEPT]
        return cls(windows, kept, np.searchsorted(kept, starts), np.arange(len(starts)))

    @cached_property
    def lengths(self) -> Indices:
        """Counts the tokens of each example."""
        return np.add.reduceat(self.windows.lengths[self.members], self.member_starts[:-1])

    @cached_property
    def rows(self) -> Indices:
        """It has the row of each example."""
        return np.repeat(np.arange(len(self.row_starts) - 1), np.diff(self.row_starts))

    def of_rows(self, rows: Indices) -> Indices:
        examples: Indices = windows_at(self.row_starts, rows)
        return examples

    def shares_of_their_rows(self, examples: Indices) -> Any:
        rows = self.rows[examples]
        return (1 / (self.row_starts[rows + 1] - self.row_starts[rows])).astype(np.float32)

    def longest_first(self, examples: Indices) -> Indices:
        return examples[np.argsort(-self.lengths[examples], kind="stable")]

    def windows_of(self, examples: Indices) -> tuple[Indices, Indices | None]:
        """Gives their windows, longest first. If any example has several, it also gives each one's places among those.

        An example with fewer windows than another repeats its last, which changes no maximum.
        """
        windows = self.members[windows_at(self.member_starts, examples)]
        if len(windows) == len(examples):
            return windows, None
        order = np.argsort(-self.windows.lengths[windows], kind="stable")
        counts = self.member_starts[examples + 1] - self.member_starts[examples]
        places = starts_of(counts)[:-1, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)
        return windows[order], np.argsort(order)[places]
