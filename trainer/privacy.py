"""Tells what several training texts share, which a model may store, from what only one of them holds.

This is not differential privacy. A name or a number that recurs, or that a reply quotes, is stored in plain text. The
weights of a small class resemble its rows, and any weights let an expert estimate whether a text was trained on. A
fully fine-tuned encoder also shows which tokens it met.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from .corpus import Corpus
from .data import Indices
from .runtime.inputs import Text

FEWEST_TEXTS = 2
"""A model has a term, or learns a label, only if at least this many different texts have it."""
WORD = re.compile(r"[^\W_]+")


def wording(text: str) -> str:
    """It is equal for copies of a text, whatever their case, accents, spacing and punctuation. Copies count as one."""
    # Going through upper case makes Turkish's dotless i an i, and decomposing leaves accents to be dropped.
    return "".join(WORD.findall(unicodedata.normalize("NFKD", text).upper().casefold())) or text.strip()


def wordings_of(corpus: Corpus, rows: Iterable[int]) -> list[tuple[str, ...]]:
    """Gives each row's one wording, or the two of its pair."""

    def of_row(text: Text) -> tuple[str, ...]:
        return (wording(text),) if isinstance(text, str) else tuple(map(wording, text))

    of_every_row = corpus.of_the_texts.get("wordings", lambda: list(map(of_row, corpus.texts)))
    return [of_every_row[row] for row in rows]


def shared_terms(counts: Any, corpus: Corpus, rows: Indices) -> Any:
    """Marks the columns that a model may have. For pairs, `counts` has all the first texts, and then the second.

    The two texts of a pair are one row, and a text that is paired with several others is one text. A row that only
    spells out a label is no secret, since the model names its labels anyway.
    """
    has_term = counts > 0
    wordings = wordings_of(corpus, rows)
    if not corpus.paired:
        names = {(wording(label),) for label in corpus.labels}
        is_a_name = np.array([text in names for text in wordings])
        return _in_enough(has_term, wordings) | (_row_counts(has_term[is_a_name]) > 0)
    halves = [pair[side] for side in (0, 1) for pair in wordings]
    in_either_half = has_term[: len(rows)] + has_term[len(rows) :]
    return _in_enough(has_term, halves) & _in_enough(in_either_half, map(frozenset, wordings))


def lone_labels(corpus: Corpus, rows: Indices) -> Any:
    """Marks the labels that a single text sets apart from the other rows. Their weights would be that text's vector."""
    copies_of = defaultdict(list)
    for row, text in zip(rows, wordings_of(corpus, rows), strict=True):
        copies_of[frozenset(text)].append(row)
    texts_with, texts_without = np.zeros((2, len(corpus.labels)), dtype=int)
    for copies in copies_of.values():
        has_label = corpus.task.indicators(corpus.targets[copies])
        texts_with += has_label.any(axis=0)
        texts_without += ~has_label.all(axis=0)
    is_lone = (texts_with > 0) & (texts_with < FEWEST_TEXTS)
    if corpus.task.labels_compete:
        return is_lone
    # A label that only one text lacks would have that text's vector, negated.
    return is_lone | ((texts_without > 0) & (texts_without < FEWEST_TEXTS))


def without_lone_labels(corpus: Corpus, rows: Indices) -> tuple[Corpus, Indices]:
    """Gives the corpus and the rows to fit on, for a linear model that will be saved."""
    targets = corpus.targets.copy()
    is_kept, targets[rows] = corpus.task.forgetting(lone_labels(corpus, rows), targets[rows])
    return replace(corpus, targets=targets), rows[is_kept]


def _in_enough(has_term: Any, keys: Iterable[Hashable]) -> Any:
    one_row_of_each = list({key: place for place, key in enumerate(keys)}.values())
    return _row_counts(has_term[one_row_of_each]) >= FEWEST_TEXTS


def _row_counts(has_term: Any) -> Any:
    return np.asarray(has_term.sum(axis=0)).ravel()
