"""Tells what several training texts share, which a model may store, from what only one of them holds."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .corpus import Corpus
from .data import Indices, Text

FEWEST_TEXTS = 2
"""A model has a term, or learns a label, only if so many different texts have it."""
WORD = re.compile(r"[^\W_]+")


def wording(text: str) -> str:
    """Equal for copies of a text, whatever their case, accents, spacing and punctuation. Copies count as one text."""
    # Going through upper case makes Turkish's dotless i an i, and decomposing leaves accents to be dropped.
    return "".join(WORD.findall(unicodedata.normalize("NFKD", text).upper().casefold())) or text.strip()


def sides_of(text: Text) -> frozenset[str]:
    return frozenset(map(wording, [text] if isinstance(text, str) else text))


def shared_terms(counts: Any, rows: Sequence[Text], labels: list[str]) -> Any:
    """Marks the columns that a model may have. For pairs, `counts` has all the first texts, and then the second.

    The two texts of a pair are one row, and a text that is paired with several others is one text. A row that only
    spells out a label is no secret, since the model names its labels anyway.
    """
    has_term = counts > 0
    if isinstance(rows[0], str):
        texts, names = [wording(str(row)) for row in rows], set(map(wording, labels))
        is_a_name = np.array([text in names for text in texts])
        return _in_enough(has_term, texts) | (_row_counts(has_term[is_a_name]) > 0)
    texts = [wording(pair[side]) for side in (0, 1) for pair in rows]
    in_rows = has_term[: len(rows)] + has_term[len(rows) :]
    return _in_enough(has_term, texts) & _in_enough(in_rows, map(sides_of, rows))


def lone_labels(corpus: Corpus, rows: Indices) -> Any:
    """Marks the labels that a single text sets apart from the other rows. Their weights would be that text's vector."""
    rows_of_text = defaultdict(list)
    for row in rows:
        rows_of_text[sides_of(corpus.texts[row])].append(row)
    texts_with, texts_without = np.zeros((2, len(corpus.labels)), dtype=int)
    for copies in rows_of_text.values():
        has_label = corpus.objective.indicators(corpus.targets[copies])
        texts_with += has_label.any(axis=0)
        texts_without += ~has_label.all(axis=0)
    is_lone = (texts_with > 0) & (texts_with < FEWEST_TEXTS)
    if corpus.objective.multi_label:  # a label that only one text lacks has that text's vector, negated
        is_lone |= (texts_without > 0) & (texts_without < FEWEST_TEXTS)
    return is_lone


def without_lone_labels(corpus: Corpus, rows: Indices) -> tuple[Corpus, Indices]:
    """Gives the corpus and the rows to fit on, for a linear model that will be saved."""
    is_lone = lone_labels(corpus, rows)
    targets = corpus.targets.copy()
    if corpus.objective.multi_label:
        # The row's other labels are still worth learning, so it stays, and takes the usual value for this one.
        usual = targets[rows].mean(axis=0) > 0.5
        targets[np.ix_(rows, is_lone)] = usual[is_lone]
    elif is_lone[targets[rows]].all():
        # No row would be left to fit on, so all get the commonest label, which the model will then always answer.
        targets[rows] = np.bincount(targets[rows]).argmax()
    else:
        rows = rows[~is_lone[targets[rows]]]
    return replace(corpus, targets=targets), rows


def _in_enough(has_term: Any, keys: Iterable[Hashable]) -> Any:
    one_of_each = list({key: place for place, key in enumerate(keys)}.values())
    return _row_counts(has_term[one_of_each]) >= FEWEST_TEXTS


def _row_counts(has_term: Any) -> Any:
    return np.asarray(has_term.sum(axis=0)).ravel()
