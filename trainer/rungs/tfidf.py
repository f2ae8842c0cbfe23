"""TF-IDF and logistic regression, stored as JSON and safetensors and never as a pickle."""

import re
import time
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack

from ..context import JobContext
from ..corpus import Corpus
from ..data import CellRows, Fitted, Indices, Trained
from ..privacy import shared_terms, without_lone_labels
from ..recipe import Recipe
from ..runtime.outputs import Matrix
from ..runtime.pairs import apart, compared
from ..runtime.terms import DEFAULT_WORD, SparseRows, TermVectors, Vectorizer
from ..spec import TrainSpec

# `\w` leaves out the vowel signs of Hindi and its relatives, and so cuts their words apart.
SIGNS = "".join(sign for sign in map(chr, range(0x900, 0x1AB0)) if unicodedata.category(sign) in ("Mn", "Mc"))
# These are the letters of Thai, Lao, Tibetan, Burmese and Khmer, and the kana and Chinese characters.
UNSPACED = "[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003134f]"
UNSPACED_SHARE = 0.01
"""Below this share of the texts, such characters are more likely part of an emoticon."""


@dataclass(frozen=True)
class Analyser:
    """One way to cut a text into terms. The fields have scikit-learn's names."""

    analyzer: str
    ngram_range: tuple[int, int]
    token_pattern: str = DEFAULT_WORD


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

    vectorizer: Vectorizer
    counts: Counts
    kept: Indices
    weighting: Any

    def vectors(self, documents: Indices) -> Any:
        counts = self.counts.matrix[documents][:, self.kept]
        return self.weighting.transform(counts, copy=False) if len(documents) else counts


def fit(corpus: Corpus, vectors: Matrix | None, recipe: Recipe, rows: Indices) -> Fitted:
    candidates = (_block(corpus, rows, analyser, recipe.tfidf_features) for analyser in _analysers_for(corpus, rows))
    blocks = [block for block in candidates if block is not None]

    def features_of(some_rows: Indices) -> Any:
        documents = _documents_of(corpus, some_rows)
        if blocks:
            joined = csr_array(hstack([block.vectors(documents) for block in blocks], format="csr"))
        else:
            joined = csr_array((len(documents), 1), dtype=np.float32)
        return compared(joined) if corpus.paired else joined

    features = features_of(rows)
    c = recipe.tfidf_c * corpus.task.tfidf_c_share
    head, log = corpus.task.fit(features, corpus.targets[rows], c, recipe.class_weights)
    # If the texts share nothing, a term that no text has leaves the model with the shares of its labels.
    vectorizers = [block.vectorizer for block in blocks] or [Vectorizer("word", (1, 2), [""], [1.0])]
    return Fitted(
        head=head,
        probabilities=lambda others: corpus.task.probabilities(head, features_of(others)),
        log=log | {"features": features.shape[1]},
        features=TermVectors(vectorizers, _sparse),
    )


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


def load_features(folder: Path) -> TermVectors:
    """A model keeps the analysers that it was trained with, whatever a new one would get."""
    return TermVectors.load(folder, _sparse)


def _sparse(cells: SparseRows) -> Any:
    return csr_array((cells.values, (cells.rows, cells.columns)), shape=cells.shape)


def _documents_of(corpus: Corpus, rows: Indices) -> Indices:
    """Each half of a pair is a document, and the second halves follow all the first."""
    return np.r_[rows, rows + len(corpus.texts)] if corpus.paired else rows


def _analysers_for(corpus: Corpus, rows: Indices) -> list[Analyser]:
    """Gives words and pieces of words; and, in scripts that put no spaces between words, runs of a few characters."""
    texts = corpus.texts_of(rows)
    documents = list(map(str, apart(texts) if corpus.paired else texts))
    beyond_ascii = [document for document in documents if not document.isascii()]
    has_signs = any(re.search(f"\\w[{SIGNS}]", document) for document in beyond_ascii)
    analysers = [WORDS_WITH_SIGNS if has_signs else WORDS, PIECES_OF_WORDS]
    unspaced = [document for document in beyond_ascii if re.search(f"{UNSPACED}{{2}}", document)]
    if len(unspaced) >= UNSPACED_SHARE * len(documents):
        analysers.append(UNSPACED_RUNS)
    return analysers


def _block(corpus: Corpus, rows: Indices, analyser: Analyser, most_terms: int) -> Block | None:
    """The terms are stored as they are, so none may come from one text alone. Gives None if no term is left."""
    from sklearn.feature_extraction.text import TfidfTransformer  # predicting should not wait for scikit-learn

    counts = corpus.of_the_texts.get(analyser, lambda: _count(corpus, analyser))
    if counts is None:
        return None
    of_these_rows = counts.matrix[_documents_of(corpus, rows)]
    shared = np.flatnonzero(shared_terms(of_these_rows, corpus, rows))
    occurrences = of_these_rows.sum(axis=0).A1
    commonest_first = np.argsort(-occurrences[shared], kind="stable")
    kept = np.sort(shared[commonest_first[:most_terms]])
    if len(kept) == 0:
        return None
    weighting = TfidfTransformer(sublinear_tf=True).fit(of_these_rows[:, kept])
    vocabulary, idf = counts.terms[kept].tolist(), weighting.idf_.tolist()
    vectorizer = Vectorizer(analyser.analyzer, analyser.ngram_range, vocabulary, idf, analyser.token_pattern)
    return Block(vectorizer, counts, kept, weighting)


def _count(corpus: Corpus, analyser: Analyser) -> Counts | None:
    from sklearn.feature_extraction.text import CountVectorizer

    counter = CountVectorizer(
        analyzer=analyser.analyzer,
        ngram_range=analyser.ngram_range,
        token_pattern=analyser.token_pattern,
        dtype=np.float32,
    )
    try:
        matrix = counter.fit_transform(apart(corpus.texts) if corpus.paired else corpus.texts)
    except ValueError:  # texts of emoji or single letters have characters but no words
        return None
    matrix.sort_indices()
    return Counts(matrix, counter.get_feature_names_out())
