"""TF-IDF vectors from a stored vocabulary. They are those of scikit-learn's TfidfVectorizer with `sublinear_tf`."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

TERMS_FILE = "tfidf.json"
TERMS_VERSION = 1
DEFAULT_WORD = r"(?u)\b\w\w+\b"


class SparseRows(NamedTuple):
    """The cells of a matrix that are not zero."""

    values: Any
    rows: Any
    columns: Any
    shape: tuple[int, int]


def dense(cells: SparseRows) -> Any:
    matrix = np.zeros(cells.shape, dtype=np.float32)
    matrix[cells.rows, cells.columns] = cells.values
    return matrix


@dataclass(frozen=True)
class Vectorizer:
    """The fields have scikit-learn's names."""

    analyzer: str
    ngram_range: Sequence[int]
    vocabulary: list[str]
    idf: list[float]
    token_pattern: str | None = DEFAULT_WORD

    def __call__(self, texts: Sequence[str]) -> SparseRows:
        width = len(self.vocabulary)
        occurrences: list[int] = []  # each is a cell's position in the flattened matrix
        for row, text in enumerate(texts):
            start = row * width
            occurrences += [start + place for place in map(self._places.get, self.terms(text)) if place is not None]
        cells, counts = np.unique(np.array(occurrences, dtype=np.int64), return_counts=True)
        rows, columns = np.divmod(cells, width)
        values = (1 + np.log(counts)) * self._idf[columns]
        lengths = np.sqrt(np.bincount(rows, values**2))
        return SparseRows((values / lengths[rows]).astype(np.float32), rows, columns, (len(texts), width))

    def terms(self, text: str) -> list[str]:
        sizes = range(self.ngram_range[0], self.ngram_range[1] + 1)
        if self.analyzer == "word":
            words = re.findall(self.token_pattern or DEFAULT_WORD, text.lower())
            return [" ".join(words[at : at + size]) for size in sizes for at in range(len(words) - size + 1)]
        padded = [f" {word} " for word in text.lower().split()]
        return [word[at : at + size] for word in padded for size in sizes for at in range(len(word) - size + 1)]

    @cached_property
    def _places(self) -> dict[str, int]:
        return {term: place for place, term in enumerate(self.vocabulary)}

    @cached_property
    def _idf(self) -> Any:
        return np.array(self.idf, dtype=np.float32)


@dataclass(frozen=True)
class TermVectors:
    """Puts the vectors of several vectorizers side by side."""

    vectorizers: list[Vectorizer]
    as_matrix: Callable[[SparseRows], Any] = dense
    """Dense vectors suit one text at a time. For many, a caller that has SciPy makes sparse ones."""

    @classmethod
    def load(cls, folder: Path, as_matrix: Callable[[SparseRows], Any] = dense) -> Self:
        stored = json.loads((folder / TERMS_FILE).read_bytes())
        if stored["format_version"] > TERMS_VERSION:
            raise ValueError(f"{TERMS_FILE} was written by a newer Rungway. Upgrade to open it")
        vectorizers = [Vectorizer(**settings) for settings in stored["vectorizers"]]
        if any(len(vectorizer.idf) != len(vectorizer.vocabulary) for vectorizer in vectorizers):
            raise ValueError(f"{TERMS_FILE} does not have a weight for each term")
        return cls(vectorizers, as_matrix)

    def save(self, folder: Path) -> None:
        stored = {"format_version": TERMS_VERSION, "vectorizers": list(map(asdict, self.vectorizers))}
        (folder / TERMS_FILE).write_text(json.dumps(stored))

    def __call__(self, texts: Sequence[Any]) -> Any:
        blocks = [vectorizer(texts) for vectorizer in self.vectorizers]
        starts = [0, *accumulate(block.shape[1] for block in blocks)]
        joined = SparseRows(
            values=np.concatenate([block.values for block in blocks]),
            rows=np.concatenate([block.rows for block in blocks]),
            columns=np.concatenate([block.columns + start for block, start in zip(blocks, starts, strict=False)]),
            shape=(len(texts), starts[-1]),
        )
        return self.as_matrix(joined)
