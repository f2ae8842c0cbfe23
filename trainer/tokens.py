"""Each distinct text as token ids. The controller makes them once for the whole run, before anything is rented."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from .data import Indices
from .runtime.batches import batches_of
from .runtime.inputs import Text
from .runtime.model_spec import FIRST, Pooling
from .runtime.windows import starts_of

TOKENISE_AT_ONCE = 2048


def tokens_file(max_length: int, apart: bool = False) -> str:
    """`max_length` is the recipe's. The model's own limit may be lower. `apart` has each text of a pair as a row."""
    suffix = "-apart" if apart else ""
    return f"tokens-{max_length}{suffix}.safetensors"


def count_tokens(tokenizer: Any, pooling: Pooling, texts: Sequence[Text]) -> list[int]:
    counts: list[int] = []
    for batch in batches_of(texts):
        counts += map(len, tokenizer(pooling.prepared(batch), verbose=False)["input_ids"])
    return counts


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
    long_rows: Indices = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    """These rows are too long for the encoder, so their own text is only their first window."""
    rows_with_gaps: int = 0
    """So many need more windows than a text may have."""
    windows: dict[str, tuple[Indices, Indices]] = field(default_factory=dict)
    """For each other way to read long rows, it has the distinct text of each window, and where each row's begin."""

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
    def with_windows(
        cls, tokenizer: Any, texts: Sequence[Text], max_length: int, windows: dict[str, list[list[Text]]]
    ) -> "Tokens":
        """Takes the windows of each row, for each way to read them."""
        of_each_way = {way: [window for own in of_rows for window in own] for way, of_rows in windows.items()}
        tokens = cls.of(tokenizer, list(chain(texts, *of_each_way.values())), max_length)
        ends = np.cumsum([len(texts), *map(len, of_each_way.values())])
        of_the_rows, *of_the_ways = np.split(tokens.text_ids, ends[:-1])
        numbered = {
            way: (text_ids, starts_of(list(map(len, windows[way]))))
            for way, text_ids in zip(windows, of_the_ways, strict=True)
        }
        return replace(tokens, text_ids=of_the_rows, windows=numbered)

    @classmethod
    def load(cls, path: Path) -> "Tokens":
        saved: dict[str, Any] = load_file(path)
        pad, max_length = saved["pad_and_max_length"].tolist()
        tokens = cls(saved["ids"], saved["offsets"], saved["text_ids"], pad, max_length, saved.get("segments"))
        ways = [name.removeprefix("starts_") for name in saved if name.startswith("starts_")]
        windows = {way: (saved[f"windows_{way}"], saved[f"starts_{way}"]) for way in ways}
        return replace(tokens, long_rows=saved.get("long_rows", tokens.long_rows), windows=windows)

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {"ids": self.ids, "offsets": self.offsets, "text_ids": self.text_ids}
        if self.segments is not None:
            arrays["segments"] = self.segments
        if len(self.long_rows):
            arrays["long_rows"] = self.long_rows
        for way, (text_ids, starts) in self.windows.items():
            arrays |= {f"windows_{way}": text_ids, f"starts_{way}": starts}
        save_file({**arrays, "pad_and_max_length": np.array([self.pad, self.max_length])}, path)

    @cached_property
    def lengths(self) -> Indices:
        """Counts the tokens of each row."""
        return np.diff(self.offsets)[self.text_ids]

    def longest_first(self, rows: Indices) -> Indices:
        return rows[np.argsort(-self.lengths[rows], kind="stable")]

    def in_windows(self, way: str) -> tuple["Tokens", Indices]:
        """Gives tokens that have a row for each window, and where each row's windows begin among those."""
        if way == FIRST or not len(self.long_rows):
            return self, np.arange(len(self.text_ids) + 1)
        text_ids, starts = self.windows[way]
        return self.of_texts(text_ids), starts

    def of_texts(self, text_ids: Indices) -> "Tokens":
        """Gives tokens that have a row for each of these distinct texts."""
        return Tokens(self.ids, self.offsets, text_ids, self.pad, self.max_length, self.segments)

    @property
    def windows_to_read(self) -> int:
        """Counts the long rows' windows, in the way that has the most."""
        most = max((len(text_ids) for text_ids, _ in self.windows.values()), default=len(self.text_ids))
        return most - len(self.text_ids) + len(self.long_rows)

    def end_to_end(self, rows: Indices, of: NDArray[Any] | None = None) -> Indices:
        """Gives the rows' ids, or their part `of` another array that has a value for each id."""
        values = self.ids if of is None else of
        pieces = [values[self.offsets[text] : self.offsets[text + 1]] for text in self.text_ids[rows]]
        return np.concatenate(pieces, dtype=np.int64)
