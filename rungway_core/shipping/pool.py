"""The rows that may fit or choose something, and the folds that they are held out in. No test row is among them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from intake.dataset import Dataset
from intake.strata import carve, deal_folds
from trainer.corpus import Corpus
from trainer.data import Indices
from trainer.objectives import objective_for

FEW_ROWS_A_LABEL = 50
ENOUGH_HELD_OUT = 2000
"""So many held-out rows are enough to compare two settings."""
MANY_ROWS = 4000
"""From here on there are three folds and not five."""
MOST_HELD_OUT = 60_000
WORD = re.compile(r"[^\W\d_]{2,}")


class Fold(NamedTuple):
    train: Indices
    held_out: Indices


@dataclass(frozen=True)
class Pool:
    dataset: Dataset
    corpus: Corpus
    """The dataset's rows, and after them one for each label's name that is learnt from."""
    rows: Indices
    folds: list[Fold]

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        labels: list[str],
        train: Sequence[int],
        validation: Sequence[int] = (),
        *,
        label_names: bool = False,
        hold_out_all: bool = False,
    ) -> Self:
        """The validation rows are the first fold, so that a refitted rung meets them just as a fine-tuned one did."""
        rng, train, rows = np.random.default_rng(0), list(train), [*train, *validation]
        if len(train) > MOST_HELD_OUT and not hold_out_all:
            folds = [carve(dataset, train, MOST_HELD_OUT / 3 / len(train), rng)]
        else:
            folds = deal_folds(dataset, train, 3 if len(rows) >= MANY_ROWS else 5 - bool(validation), rng)
        few = len(rows) < FEW_ROWS_A_LABEL * len(labels) and dataset.rows[0].pair is None
        names = names_as_texts(labels) if label_names and few else {}
        targets = [row.label for row in dataset.rows] + [(name,) if dataset.multi_label else name for name in names]
        texts = [*(row.input for row in dataset.rows), *names.values()]
        corpus = Corpus(texts, objective_for(labels, dataset.multi_label).encode(targets), labels)
        pool, text_ids = cls(dataset, corpus, np.array(rows), []), np.array(dataset.text_ids)
        pool.folds.extend([Fold(np.array(train), np.array(validation))] if validation else [])
        for held in map(np.array, filter(None, folds)):
            if pool.can_fit(others := pool.rows[np.isin(text_ids[rows], text_ids[held], invert=True)]):
                pool.folds.append(Fold(others, held))
        return pool

    @property
    def names(self) -> Indices:
        return np.arange(len(self.dataset.rows), len(self.corpus.texts))

    @cached_property
    def held_out(self) -> Indices:
        return np.concatenate([fold.held_out for fold in self.folds])

    @property
    def some_folds(self) -> list[int]:
        """Numbers as few folds as are enough to compare two settings."""
        sizes = np.array([len(fold.held_out) for fold in self.folds])
        largest = np.argsort(-sizes, kind="stable")
        return list(largest[: np.searchsorted(sizes[largest].cumsum(), ENOUGH_HELD_OUT) + 1])

    def without_names(self) -> Self:
        corpus, rows = self.corpus, len(self.dataset.rows)
        return replace(self, corpus=Corpus(corpus.texts[:rows], corpus.targets[:rows], corpus.labels))

    def can_fit(self, rows: Indices) -> bool:
        return len(np.unique(self.corpus.targets[rows], axis=0)) > 1


def names_as_texts(labels: list[str]) -> dict[str, str]:
    """Spells out `card_arrival` and `cardArrival`. It gives none if the labels are codes, such as `class_1` or `B7`."""
    texts = {label: re.sub(r"(?<=[a-z])(?=[A-Z])|[\s_./:>-]+", " ", label).strip().lower() for label in labels}
    words = {label: " ".join(WORD.findall(text)) for label, text in texts.items()}
    worded = {label: text for label, text in texts.items() if len(words[label]) > 2 or not words[label].isascii()}
    return worded if len({words[label] for label in worded}) >= 0.8 * len(labels) else {}
