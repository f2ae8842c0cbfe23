"""TF-IDF and logistic regression, stored as JSON and safetensors and never as a pickle."""

import re
import time
import unicodedata
from collections import defaultdict
from dataclasses import asdict, dataclass
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from ..context import JobContext
from ..corpus import Corpus
from ..data import CellRows, Fitted, Indices, Trained, refittable
from ..linear import Head
from ..privacy import shared_terms, without_lone_labels
from ..recipe import Recipe
from ..runtime.batches import MOST_TEXTS, batches_of
from ..runtime.outputs import Matrix
from ..runtime.pairs import compared, single_texts
from ..runtime.sparse import SparseRows
from ..runtime.terms import Analyser, TermVectors, Vectorizer, tf_idf
from ..runtime.words import UNSPACED_LETTERS
from ..spec import TrainSpec

# `\w` leaves out the vowel signs of Hindi and its relatives, and so cuts their words apart.
SIGNS = "".join(sign for sign in map(chr, range(0x900, 0x1AB0)) if unicodedata.category(sign) in ("Mn", "Mc"))
UNSPACED = f"[{UNSPACED_LETTERS}]"
UNSPACED_SHARE = 0.01
"""Below this share of the texts, such characters are more likely part of an emoticon."""


WORDS = Analyser("word", (1, 2))
WORDS_WITH_SIGNS = Analyser("word", (1, 2), f"\\w[\\w{SIGNS}]+")
PIECES_OF_WORDS = Analyser("char_wb", (3, 5))
UNSPACED_RUNS = Analyser("word", (1, 3), UNSPACED)


@dataclass(frozen=True)
class Counts:
    """The terms of a whole corpus. A fit takes its own rows from these, and only the terms that those rows share."""

    matrix: Any
    terms: Any


@dataclass(frozen=True)
class Block:
    """The columns that one analyser gives one fit."""

    analyser: Analyser
    counts: Counts
    kept: Indices
    idf: Any

    def vectors(self, documents: Indices) -> SparseRows:
        counts = self.counts.matrix[documents][:, self.kept].tocoo()
        return tf_idf(SparseRows(counts.data, counts.row, counts.col, counts.shape), self.idf)

    def vectorizer(self) -> Vectorizer:
        vocabulary = self.counts.terms[self.kept].tolist()
        return Vectorizer(**asdict(self.analyser), vocabulary=vocabulary, idf=self.idf.tolist())


def fit(corpus: Corpus, vectors: Matrix | None, recipe: Recipe, rows: Indices) -> Fitted:
    candidates = (_block(corpus, rows, analyser, recipe.tfidf_features) for analyser in _analysers_for(corpus, rows))
    blocks = [block for block in candidates if len(block.kept)]
    # If the texts share nothing, a term that no text has leaves the model with the shares of its labels.
    term_vectors = TermVectors([block.vectorizer() for block in blocks] or [Vectorizer("word", (1, 2), [""], [1.0])])

    def features_of(some_rows: Indices) -> Any:
        return _stacked(list(map(features_of_few, np.split(some_rows, range(MOST_TEXTS, len(some_rows), MOST_TEXTS)))))

    def features_of_few(some_rows: Indices) -> Any:
        documents = _documents_of(corpus, some_rows)
        if blocks:
            cells = SparseRows.side_by_side([block.vectors(documents) for block in blocks])
        else:
            cells = SparseRows.of(np.zeros((len(documents), 1), dtype=np.float32))
        return for_scipy(compared(cells) if corpus.paired else cells)

    features = features_of(rows)

    def fit_from(c: float, start: Head | None) -> tuple[Fitted, Head]:
        task = corpus.task
        head, log = task.fit(features, corpus.targets[rows], c * task.tfidf_c_share, recipe.class_weights, start)
        fitted = Fitted(
            head=head,
            probabilities=lambda others: task.probabilities(head, features_of(others)),
            log=log | {"features": features.shape[1]},
            features=term_vectors,
        )
        return fitted, head

    return refittable(fit_from, recipe.tfidf_c)


class TfidfTrainer:
    def __init__(self, spec: TrainSpec, corpus: Corpus, context: JobContext) -> None:
        self.recipe = spec.recipe
        self.corpus = corpus
        self.context = context

    def train(self, rows: CellRows) -> Trained:
        started = time.perf_counter()
        self.context.emit("phase", phase="fitting")
        corpus, train = without_lone_labels(self.corpus, rows.train)
        fitted = fit(corpus, None, self.recipe, train)
        seconds = time.perf_counter() - started
        details = {"device": "CPU", "precision": "fp32", "features": fitted.log.pop("features")}
        probabilities = fitted.probabilities(rows.scored)
        return Trained([probabilities], [fitted.log], len(rows.train), seconds, fitted.save, details)


trainer = TfidfTrainer
load_features = TermVectors.load


def for_scipy(cells: SparseRows) -> Any:
    from scipy.sparse import csr_array  # which predicting should not wait for

    columns, row_bounds = cells.columns.astype(np.int32), cells.row_bounds.astype(np.int32)
    return csr_array((cells.values, columns, row_bounds), shape=cells.shape)


def _stacked(matrices: list[Any]) -> Any:
    from scipy.sparse import vstack

    return vstack(matrices, format="csr")


def _documents_of(corpus: Corpus, rows: Indices) -> Indices:
    """Each half of a pair is a document, and the second halves follow all the first."""
    return np.r_[rows, rows + len(corpus.texts)] if corpus.paired else rows


def _analysers_for(corpus: Corpus, rows: Indices) -> list[Analyser]:
    """Gives words and pieces of words; and, in scripts that put no spaces between words, runs of a few characters."""
    documents = single_texts(corpus.texts_of(rows))
    beyond_ascii = [document for document in documents if not document.isascii()]
    has_signs = any(re.search(f"\\w[{SIGNS}]", document) for document in beyond_ascii)
    analysers = [WORDS_WITH_SIGNS if has_signs else WORDS, PIECES_OF_WORDS]
    unspaced = [document for document in beyond_ascii if re.search(f"{UNSPACED}{{2}}", document)]
    if len(unspaced) >= UNSPACED_SHARE * len(documents):
        analysers.append(UNSPACED_RUNS)
    return analysers


def _block(corpus: Corpus, rows: Indices, analyser: Analyser, most_terms: int) -> Block:
    """The terms are stored as they are, so none may come from one text alone."""
    counts = corpus.of_the_texts.get(analyser, lambda: _count(corpus, analyser))
    of_these_rows = counts.matrix[_documents_of(corpus, rows)]
    documents, width = of_these_rows.shape
    shared = np.flatnonzero(shared_terms(of_these_rows, corpus, rows))
    occurrences = np.bincount(of_these_rows.indices, of_these_rows.data, minlength=width)
    commonest_first = np.argsort(-occurrences[shared], kind="stable")
    kept = np.sort(shared[commonest_first[:most_terms]])
    documents_with_term = np.bincount(of_these_rows.indices, minlength=width)[kept]
    idf = 1 + np.log((documents + 1) / (documents_with_term + 1))
    return Block(analyser, counts, kept, idf.astype(np.float32))


def _count(corpus: Corpus, analyser: Analyser) -> Counts:
    column_of: dict[str, int] = defaultdict(count().__next__)
    batches = []
    for texts in batches_of(single_texts(corpus.texts)):
        rows, columns = analyser.occurrences(texts, partial(map, column_of.__getitem__))
        batches.append(for_scipy(SparseRows.counting(rows, columns, (len(texts), len(column_of)))))
    for batch in batches:
        batch.resize(batch.shape[0], len(column_of))
    # In the order in which they were met, the terms of a model would spell out its texts.
    terms = sorted(column_of)
    matrix = _stacked(batches)[:, np.fromiter(map(column_of.__getitem__, terms), np.intp)]
    return Counts(matrix.sorted_indices(), np.array(terms, dtype=object))
