"""The rows that may fit or choose something, and the folds that they are held out in. No test row is among them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from rungway.data.dataset import Dataset
from rungway.data.strata import carve, deal_folds, unrelated
from rungway.trainer.corpus import Corpus
from rungway.trainer.data import Indices
from rungway.trainer.task import Task

FEW_ROWS_A_LABEL = 50
ENOUGH_HELD_OUT = 2000
"""This many held-out rows are enough to compare two settings."""
FEWEST_CLUSTERS = 20
"""With fewer, a fold lacks so much of the data that its fits say little about a fit on the whole."""
MANY_ROWS = 4000
"""With at least this many rows, there are three folds and not five."""
MOST_HELD_OUT = 60_000
MOST_PROBABILITIES = 30_000_000
"""Data that is over either limit gets one fold, a third of the limit in size, which bounds the time and the memory."""
BETWEEN_WORDS = re.compile(r"(?<=[a-z])(?=[A-Z])|[\s_./:>-]+")
WORD = re.compile(r"[^\W\d_]{2,}")


class Fold(NamedTuple):
    train: Indices
    held_out: Indices


@dataclass(frozen=True)
class Pool:
    dataset: Dataset
    corpus: Corpus
    """The dataset's rows, and after them one for each label's name that is learned from."""
    rows: Indices
    folds: list[Fold]

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        task: Task,
        rows: Sequence[int],
        first_parts: Sequence[Indices] = (),
        *,
        label_names: bool = False,
        hold_out_all: bool = False,
    ) -> Self:
        """The `first_parts` are the first folds, so that a refitted rung meets those rows as a fine-tuned one did.

        Rows that were picked are held out only with `hold_out_all`, which is not for scoring.
        """
        are_few = len(rows) < FEW_ROWS_A_LABEL * len(task.labels)
        is_paired = dataset.rows[0].pair is not None
        names = names_as_texts(task.labels) if label_names and task.has_classes and are_few and not is_paired else {}
        texts = [*(row.input for row in dataset.rows), *names.values()]
        labels = [*(row.label for row in dataset.rows), *map(task.only, names)]
        pool = cls(dataset, Corpus(texts, task.encode(labels), task, dataset.clusters), np.array(rows), [])

        for part in first_parts:
            train = _apart_from(dataset, rows, part.tolist())
            if not pool.can_fit(train):  # the user's own validation file repeats nearly all of the training file
                train = pool.rows[~np.isin(pool.rows, part)]
            pool.folds.append(Fold(train, part))
        are_held_out = {row for part in first_parts for row in part.tolist()}
        others = [row for row in (rows if hold_out_all else dataset.at_random(rows)) if row not in are_held_out]
        count = 3 if len(rows) >= MANY_ROWS else 5 - bool(first_parts)
        most = len(others) if hold_out_all else min(MOST_HELD_OUT, MOST_PROBABILITIES // len(task.labels))
        pool.folds.extend(fold for fold in _folds(dataset, others, rows, count, most) if pool.can_fit(fold.train))
        return pool

    @property
    def names(self) -> Indices:
        return np.arange(len(self.dataset.rows), len(self.corpus.texts))

    @cached_property
    def held_out(self) -> Indices:
        return np.concatenate([fold.held_out for fold in self.folds])

    @property
    def some_folds(self) -> list[int]:
        """Gives the numbers of the fewest folds that hold enough rows to compare two settings."""
        sizes = np.array([len(fold.held_out) for fold in self.folds])
        largest = np.argsort(-sizes, kind="stable")
        needed = np.searchsorted(sizes[largest].cumsum(), ENOUGH_HELD_OUT) + 1
        return list(largest[:needed])

    def without_names(self) -> Self:
        corpus, rows = self.corpus, len(self.dataset.rows)
        return replace(self, corpus=Corpus(corpus.texts[:rows], corpus.targets[:rows], corpus.task, corpus.clusters))

    def can_fit(self, rows: Indices) -> bool:
        return len(np.unique(self.corpus.targets[rows], axis=0)) > 1


def _folds(dataset: Dataset, to_deal: list[int], rows: Sequence[int], count: int, most: int) -> Iterator[Fold]:
    """Holds out parts of `to_deal`, and trains on the other `rows`."""
    rng = np.random.default_rng(0)
    parts = deal_folds(dataset, to_deal, count, rng)
    if len(to_deal) > most:
        share = min(most / 3 / len(parts[0]), 1)
        parts = [carve(dataset, parts[0], share, rng)]
    for part in filter(None, parts):
        yield Fold(_apart_from(dataset, rows, part), np.array(part))


def _apart_from(dataset: Dataset, rows: Sequence[int], part: list[int]) -> Indices:
    """Gives the rows that share no group or near copy with the `part`."""
    held_groups = {dataset.rows[row].group for row in part} - {None}
    apart = [row for row in unrelated(dataset, rows, part) if dataset.rows[row].group not in held_groups]
    return np.array(apart, dtype=int)


def names_as_texts(labels: list[str]) -> dict[str, str]:
    """Spells out `card_arrival` and `cardArrival`. It gives none if the labels are codes, such as `class_1` or `B7`."""
    texts = {label: BETWEEN_WORDS.sub(" ", label).strip().lower() for label in labels}
    words = {label: " ".join(WORD.findall(text)) for label, text in texts.items()}
    worded = {label: text for label, text in texts.items() if len(words[label]) > 2 or not words[label].isascii()}
    are_told_apart_by_words = len({words[label] for label in worded}) >= 0.8 * len(labels)
    return worded if are_told_apart_by_words else {}
