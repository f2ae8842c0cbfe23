"""The vectors that a frozen encoder has given some of a run's texts already, in its trial or in an earlier run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.numpy import load_file, save_file

from .data import Indices
from .runtime.inputs import Text
from .runtime.outputs import Matrix
from .runtime.pairs import single_texts

VectorsByText = Mapping[Text, Any]


def known_file(max_length: int) -> str:
    """`max_length` is the recipe's."""
    return f"known-{max_length}.safetensors"


@dataclass(frozen=True)
class KnownVectors:
    places: Indices
    """They are places among the `single_texts`."""
    vectors: Matrix

    @classmethod
    def among(cls, texts: Sequence[Text], by_text: VectorsByText) -> Self | None:
        """Takes the texts of all the rows."""
        found = {place: by_text[text] for place, text in enumerate(single_texts(texts)) if text in by_text}
        return cls(np.array(list(found)), np.stack(list(found.values()))) if found else None

    @classmethod
    def load(cls, path: Path) -> Self:
        stored: dict[str, Any] = load_file(path)
        return cls(**stored)

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {"places": self.places, "vectors": self.vectors}
        save_file(arrays, path)
