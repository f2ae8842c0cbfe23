"""Each distinct text as token ids. The controller makes them once for the whole run, before anything is rented."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from trainer.data import Indices

TOKENISE_AT_ONCE = 2048


def tokens_file(max_length: int) -> str:
    """`max_length` is the recipe's. The model's own limit may be lower."""
    return f"tokens-{max_length}.safetensors"


@dataclass(frozen=True)
class Tokens:
    ids: NDArray[np.int32]
    """All distinct texts, end to end."""
    offsets: Indices
    text_ids: Indices
    """Each row's distinct text."""
    pad: int
    max_length: int

    @classmethod
    def of(cls, tokenizer: Any, texts: Sequence[str], max_length: int) -> "Tokens":
        distinct = {text: index for index, text in enumerate(dict.fromkeys(texts))}
        ordered, pad = list(distinct), tokenizer.pad_token_id or 0
        parts, lengths = [], [0]
        for start in range(0, len(ordered), TOKENISE_AT_ONCE):
            encoded = tokenizer(ordered[start : start + TOKENISE_AT_ONCE], truncation=True, max_length=max_length)
            rows = [ids or [pad] for ids in encoded["input_ids"]]
            parts.append(np.concatenate(rows).astype(np.int32))
            lengths += map(len, rows)
        text_ids = np.array([distinct[text] for text in texts], dtype=np.int64)
        return cls(np.concatenate(parts), np.cumsum(lengths), text_ids, pad, max_length)

    @classmethod
    def load(cls, path: Path) -> "Tokens":
        saved: dict[str, Any] = load_file(path)
        return cls(saved["ids"], saved["offsets"], saved["text_ids"], *saved["pad_and_max_length"].tolist())

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {"ids": self.ids, "offsets": self.offsets, "text_ids": self.text_ids}
        save_file({**arrays, "pad_and_max_length": np.array([self.pad, self.max_length])}, path)

    @cached_property
    def lengths(self) -> Indices:
        """Counts the tokens of each row."""
        return np.diff(self.offsets)[self.text_ids]

    def longest_first(self, rows: Indices) -> Indices:
        return rows[np.argsort(-self.lengths[rows], kind="stable")]

    def end_to_end(self, rows: Indices) -> Indices:
        pieces = [self.ids[self.offsets[text] : self.offsets[text + 1]] for text in self.text_ids[rows]]
        return np.concatenate(pieces, dtype=np.int64)
