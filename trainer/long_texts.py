"""Embeds the rows that are too long for the encoder, and lets held-out rows choose how those are read."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .corpus import Corpus
from .data import Indices
from .probing import TextVectors, fit_probe
from .recipe import Recipe
from .runtime.model_spec import AUTO, FIRST, MAX, MEAN, Windowing
from .runtime.outputs import Matrix
from .runtime.windows import Bags, starts_of, windows_at
from .strongest import Passages
from .tokens import Tokens

FEWEST_LONG_ROWS = 30
"""Fewer cannot tell one way of reading from another."""
MOST_ROWS = 1500
"""The ways are compared on at most this many long rows, beside as many short ones."""
FOLDS = 3
SHARPNESSES = (0.5, 1, 2, 4)
"""Each way is judged at its best of these, since the shipped model is calibrated anyway."""
NOISE = 1e-3

Embed = Callable[[Indices], Matrix]
"""Gives the vectors of some of the tokens' distinct texts, by their numbers."""


def ways_to_compare(asked: str, long_rows: int, are_pairs: bool) -> list[str]:
    """The first is taken unless another is plainly better."""
    if asked != AUTO:
        return [asked]
    if long_rows < FEWEST_LONG_ROWS:
        return [MEAN]
    return [MEAN, FIRST] if are_pairs else [MEAN, FIRST, MAX]


def unchosen(asked: Windowing) -> Windowing:
    """Gives the way to read long texts where no rows have had a say."""
    return asked if asked.combine == MAX else Windowing(MEAN if asked.combine == AUTO else asked.combine)


@dataclass(frozen=True)
class WindowedRows:
    corpus: Corpus
    tokens: Tokens
    """For pairs, they have each half as a row."""
    embed: Embed

    def vectors(self, asked: Windowing, choosing: Indices) -> TextVectors:
        """Only the `choosing` rows have a say in how long texts are read."""
        every_row = np.arange(len(self.corpus.texts))
        is_long = self._is_long[choosing]
        windowing = unchosen(asked)
        if is_long.sum() >= FEWEST_LONG_ROWS:
            windowing = replace(self._chosen(asked, choosing[is_long], choosing[~is_long]), is_learnt=True)
        return self._vectors_of(every_row, windowing)

    @property
    def _is_long(self) -> Any:
        is_long = np.zeros(len(self.tokens.text_ids), dtype=bool)
        is_long[self.tokens.long_rows] = True
        return is_long.reshape(-1, len(self.corpus.texts)).any(axis=0)

    def _vectors_of(self, rows: Indices, windowing: Windowing) -> TextVectors:
        places = np.r_[rows, rows + len(self.corpus.texts)] if self.corpus.paired else rows
        windows, starts = self.tokens.in_windows(windowing.combine)
        bags = Bags(self.embed(windows.text_ids[windows_at(starts, places)]), starts_of(np.diff(starts)[places]))
        if len(bags.vectors) == len(bags):
            return TextVectors(bags.vectors, windowing)
        passages = Passages(bags, windowing.place_among(self.corpus.labels)) if windowing.combine == MAX else None
        return TextVectors(bags.means(), windowing, passages)

    def _chosen(self, asked: Windowing, long_rows: Indices, short_rows: Indices) -> Windowing:
        names = ways_to_compare(asked.combine, len(long_rows), self.corpus.paired)
        ways = [Windowing(way) for way in names if way == FIRST or way in self.tokens.windows]
        if ways[-1].combine == MAX and asked.watched is not None:
            ways.append(Windowing(MAX, asked.watched))
        if len(ways) == 1:
            return ways[0]

        rng = np.random.RandomState(0)  # its stream is the same in every release of NumPy
        long_rows, short_rows = (rng.permutation(rows)[:MOST_ROWS] for rows in (long_rows, short_rows))
        usual, *others = losses = [self._losses(way, long_rows, short_rows) for way in ways]
        saved = [usual - other for other in others]
        is_better = [True, *(gain.mean() > gain.std() / np.sqrt(len(gain)) for gain in saved)]
        return ways[int(np.where(is_better, np.mean(losses, axis=1), np.inf).argmin())]

    def _losses(self, windowing: Windowing, long_rows: Indices, short_rows: Indices) -> Any:
        """Gives the cross-validated loss of each long row. It takes the default recipe, since a sweep chooses once."""
        rows, task = np.r_[long_rows, short_rows], self.corpus.task
        sample = Corpus(self.corpus.texts_of(rows), self.corpus.targets[rows], task)
        read = self._vectors_of(rows, windowing)
        _, clusters = np.unique(self.corpus.clusters_of(rows), return_inverse=True)
        if clusters.max() < FOLDS:
            clusters = np.arange(len(rows))

        logits = np.zeros((len(long_rows), len(task.labels)), dtype=np.float32)
        for fold in range(FOLDS):
            is_held = clusters % FOLDS == fold
            held = np.flatnonzero(is_held[: len(long_rows)])
            if len(held):
                fitted = fit_probe(sample, read.vectors, Recipe(), np.flatnonzero(~is_held), read.passages)
                logits[held] = task.logits(fitted.probabilities(held))

        def losses_at(sharpness: float) -> Any:
            truth = task.ideal(sample.targets[: len(long_rows)])
            by_model, by_noise = task.likelihoods(task.activation(sharpness * logits), truth, NOISE)
            return -np.log(by_model + by_noise).sum(axis=1)

        return min(map(losses_at, SHARPNESSES), key=np.mean)
