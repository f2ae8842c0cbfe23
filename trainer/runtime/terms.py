"""TF-IDF vectors from a stored vocabulary. They are those of scikit-learn's TfidfVectorizer with `sublinear_tf`."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import chain, compress, repeat
from pathlib import Path
from typing import Any, Self

import numpy as np

from .sparse import SparseRows

TERMS_FILE = "tfidf.json"
TERMS_VERSION = 1
DEFAULT_WORD = r"(?u)\b\w\w+\b"
UNKNOWN_TERM = -1

ColumnsOf = Callable[[Iterable[str]], Iterable[int]]
"""Takes terms, and gives the column of each."""


@dataclass(frozen=True)
class Analyser:
    """One way to cut texts into terms. The fields have scikit-learn's names."""

    analyzer: str
    ngram_range: tuple[int, int]
    token_pattern: str = DEFAULT_WORD

    def occurrences(self, texts: Sequence[str], columns_of: ColumnsOf) -> tuple[Any, Any]:
        """Gives the row and the column of each time that a text has a term."""
        is_by_words = self.analyzer == "word"
        split = re.compile(self.token_pattern).findall if is_by_words else str.split
        words_of_each = list(map(split, map(str.lower, texts)))
        rows = np.repeat(np.arange(len(texts)), list(map(len, words_of_each)))
        words = list(chain.from_iterable(words_of_each))
        if is_by_words:
            return self._runs_of_words(words, rows, columns_of)
        return self._pieces_of_words(words, rows, columns_of)

    @property
    def _sizes(self) -> range:
        return range(self.ngram_range[0], self.ngram_range[1] + 1)

    def _runs_of_words(self, words: list[str], rows: Any, columns_of: ColumnsOf) -> tuple[Any, Any]:
        run_rows, run_columns = [], []
        for size in self._sizes:
            row_at_the_end = rows[size - 1 :]
            is_in_one_text = rows[: len(row_at_the_end)] == row_at_the_end
            runs = zip(*(words[start:] for start in range(size)), strict=False)
            terms = map(" ".join, compress(runs, is_in_one_text.tolist()))
            run_rows.append(row_at_the_end[is_in_one_text])
            run_columns.append(np.fromiter(columns_of(terms), np.intp))
        return np.concatenate(run_rows), np.concatenate(run_columns)

    def _pieces_of_words(self, words: list[str], rows: Any, columns_of: ColumnsOf) -> tuple[Any, Any]:
        """Texts repeat their words, so each distinct word is cut up only once."""
        number_of_word = {word: number for number, word in enumerate(dict.fromkeys(words))}
        pieces = [self._pieces(f" {word} ") for word in number_of_word]
        columns = np.fromiter(columns_of(chain.from_iterable(pieces)), np.intp)
        piece_counts = np.fromiter(map(len, pieces), np.intp)

        numbers = np.fromiter(map(number_of_word.__getitem__, words), np.intp)
        counts = piece_counts[numbers]
        ends_among_distinct, ends_among_all = piece_counts.cumsum()[numbers], counts.cumsum()
        places = np.arange(counts.sum()) + np.repeat(ends_among_distinct - ends_among_all, counts)
        return np.repeat(rows, counts), columns[places]

    def _pieces(self, word: str) -> list[str]:
        return [word[at : at + size] for size in self._sizes for at in range(len(word) - size + 1)]


def tf_idf(counts: SparseRows, idf: Any) -> SparseRows:
    weighted = counts.with_values((1 + np.log(counts.values)) * idf[counts.columns])
    return weighted.with_values(weighted.values / weighted.row_lengths()[weighted.rows])


@dataclass(frozen=True)
class Vectorizer:
    """The fields have scikit-learn's names."""

    analyzer: str
    ngram_range: Sequence[int]
    vocabulary: list[str]
    idf: list[float]
    token_pattern: str | None = DEFAULT_WORD

    def __call__(self, texts: Sequence[str]) -> SparseRows:
        shortest, longest = self.ngram_range
        analyser = Analyser(self.analyzer, (shortest, longest), self.token_pattern or DEFAULT_WORD)
        rows, columns = analyser.occurrences(texts, self._columns_of)
        is_known = columns != UNKNOWN_TERM
        counts = SparseRows.counting(rows[is_known], columns[is_known], (len(texts), len(self.vocabulary)))
        return tf_idf(counts, self._idf)

    def _columns_of(self, terms: Iterable[str]) -> Iterable[int]:
        return map(self._places.get, terms, repeat(UNKNOWN_TERM))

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

    @classmethod
    def load(cls, folder: Path) -> Self:
        """A model keeps the analysers that it was trained with, whatever a new one would get."""
        stored = json.loads((folder / TERMS_FILE).read_bytes())
        if stored["format_version"] > TERMS_VERSION:
            raise ValueError(f"{TERMS_FILE} was written by a newer Rungway. Upgrade to open it")
        vectorizers = [Vectorizer(**settings) for settings in stored["vectorizers"]]
        if any(len(vectorizer.idf) != len(vectorizer.vocabulary) for vectorizer in vectorizers):
            raise ValueError(f"{TERMS_FILE} does not have a weight for each term")
        return cls(vectorizers)

    def save(self, folder: Path) -> None:
        stored = {"format_version": TERMS_VERSION, "vectorizers": list(map(asdict, self.vectorizers))}
        (folder / TERMS_FILE).write_text(json.dumps(stored))

    def __call__(self, texts: Sequence[Any]) -> SparseRows:
        return SparseRows.side_by_side([vectorizer(texts) for vectorizer in self.vectorizers])
