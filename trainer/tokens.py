"""Each distinct text as token ids. The controller makes them once for the whole run, before anything is rented."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from .data import Indices
from .runtime.inputs import Text

TOKENISE_AT_ONCE = 2048


def tokens_file(max_length: int, apart: bool = False) -> str:
    """`max_length` is the recipe's. The model's own limit may be lower. `apart` has each text of a pair as a row."""
    suffix = "-apart" if apart else ""
    return f"tokens-{max_length}{suffix}.safetensors"


@dataclass(frozen=True)
class Tokens:
    ids: NDArray[np.int32]
    """It has the ids of all distinct texts, end to end."""
    offsets: Indices
    text_ids: Indices
    """It has the number of each row's distinct text."""
    pad: int
    max_length: int
    segments: NDArray[np.int8] | None = None
    """It says which text of a pair each of `ids` belongs to, if the tokenizer marks that."""

    @classmethod
    def of(cls, tokenizer: Any, texts: Sequence[Text], max_length: int) -> "Tokens":
        distinct = {text: index for index, text in enumerate(dict.fromkeys(texts))}
        ordered = list(distinct)
        pad = tokenizer.pad_token_id or 0
        parts, segments, lengths = [], [], [0]
        for start in range(0, len(ordered), TOKENISE_AT_ONCE):
            chunk = ordered[start : start + TOKENISE_AT_ONCE]
            encoded = tokenizer(chunk, truncation=True, max_length=max_length)
            if isinstance(chunk[0], tuple) and "token_type_ids" in encoded:
                segments.append(np.concatenate([marks or [0] for marks in encoded["token_type_ids"]]).astype(np.int8))
            rows = [ids or [pad] for ids in encoded["input_ids"]]
            parts.append(np.concatenate(rows).astype(np.int32))
            lengths += map(len, rows)
        text_ids = np.array([distinct[text] for text in texts], dtype=np.int64)
        marked = np.concatenate(segments) if segments else None
        return cls(np.concatenate(parts), np.cumsum(lengths), text_ids, pad, max_length, marked)

    @classmethod
    def load(cls, path: Path) -> "Tokens":
        saved: dict[str, Any] = load_file(path)
        pad, max_length = saved["pad_and_max_length"].tolist()
        return cls(saved["ids"], saved["offsets"], saved["text_ids"], pad, max_length, saved.get("segments"))

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {"ids": self.ids, "offsets": self.offsets, "text_ids": self.text_ids}
        if self.segments is not None:
            arrays["segments"] = self.segments
        save_file({**arrays, "pad_and_max_length": np.array([self.pad, self.max_length])}, path)

    @cached_property
    def lengths(self) -> Indices:
        """Counts the tokens of each row."""
        return np.diff(self.offsets)[self.text_ids]

    def longest_first(self, rows: Indices) -> Indices:
        return rows[np.argsort(-self.lengths[rows], kind="stable")]

    def end_to_end(self, rows: Indices, of: NDArray[Any] | None = None) -> Indices:
        """Gives the rows' ids, or their part `of` another array that has a value for each id."""
        values = self.ids if of is None else of
        pieces = [values[self.offsets[text] : self.offsets[text + 1]] for text in self.text_ids[rows]]
        return np.concatenate(pieces, dtype=np.int64)
