"""How like the training rows a text is, in the features of one part of the shipped model."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rungway.models.prototypes import GROUP, prototypes_of
from rungway.models.rows import SplitRows
from rungway.trainer.data import Indices
from rungway.trainer.part_model import PartModel
from rungway.trainer.privacy import FEWEST_TEXTS, wordings_of
from rungway.trainer.probing import features_of
from rungway.trainer.rungs.table import PROBE, RUNGS
from rungway.trainer.runtime.batches import batches_of
from rungway.trainer.runtime.inputs import Text
from rungway.trainer.runtime.model import Part
from rungway.trainer.runtime.neighbours import Neighbours, narrowed
from rungway.trainer.runtime.outputs import Matrix
from rungway.trainer.runtime.sparse import SparseRows

# These bound the size of the model, and the time for one text.
MOST_ROWS = 20_000
MOST_A_CLASS = 1000
CLASSES_IN_ALL = 5
"""Where all the rows are one neighbourhood, it may have as many as this many classes."""
AT_ONCE = 2000
FOLDS = 10


@dataclass(frozen=True)
class Distances:
    rows: SplitRows
    parts: dict[str, PartModel]
    probe_embeddings: Callable[[], Matrix | None]
    """It gives the probe's embeddings of all rows, if they are still at hand."""
    latency_ms: float | None
    minutes: float
    """How long the part may take to read the training rows."""
    most_a_class: int = MOST_A_CLASS

    @cached_property
    def part(self) -> str:
        """An encoder knows what a text is about better than TF-IDF does, and a frozen one has forgotten nothing."""

        def merit(folder: str) -> tuple[bool, bool]:
            rung = RUNGS[self.parts[folder].spec.rung]
            return rung.has_encoder, rung.only_embeds

        return max(self.parts, key=merit)

    @property
    def by_terms(self) -> bool:
        return self.parts[self.part].spec.encoder is None

    @property
    def rows_in_time(self) -> float:
        if self._embeddings is None and self.latency_ms:
            return 60_000 * self.minutes / self.latency_ms
        return math.inf

    @cached_property
    def neighbours(self) -> Neighbours:
        return prototypes_of(self._sampled_features)

    def of_texts(self, texts: list[Text], neighbourhoods: Indices) -> Any:
        return self.neighbours.similarity(self._read(texts), neighbourhoods)

    def of_rows(self, rows: Indices, neighbourhoods: Indices) -> Any:
        return self.neighbours.similarity(self._features(rows), neighbourhoods)

    def of_held_out_rows(self, rows: Indices, neighbourhoods: Indices) -> Any:
        """Measures each row as a new text would be: against prototypes that lack it, its near copies and its group."""
        features = self._without_rare_terms(rows) if self.by_terms else self._features(rows)
        clusters, texts = self.rows.dataset.clusters, np.array(self.rows.dataset.bundles)
        if not self.rows.dataset.can_keep_families_apart:
            clusters = texts
        _, cluster_numbers = np.unique(clusters[rows], return_inverse=True)
        folds = cluster_numbers % FOLDS
        similarity = np.zeros(len(rows))
        for fold in np.unique(folds):
            inside = folds == fold
            is_unrelated = ~np.isin(clusters, clusters[rows[inside]]) & ~np.isin(texts, texts[rows[inside]])
            unrelated = [
                sample_features[is_unrelated[sample]]
                for sample_features, sample in zip(self._sampled_features, self._samples, strict=True)
            ]
            similarity[inside] = prototypes_of(unrelated).similarity(features[inside], neighbourhoods[inside])
        return similarity

    @cached_property
    def _distinct(self) -> Indices:
        learned = self.rows.learned
        _, first_of_each_text = np.unique(self.rows.text_ids[learned], return_index=True)
        return learned[first_of_each_text]

    @cached_property
    def _samples(self) -> list[Indices]:
        """Gives a sample of the training rows for each neighbourhood."""
        rows = np.random.default_rng(0).permutation(self._distinct)
        most = min(MOST_ROWS, self.rows_in_time)
        corpus = self.rows.corpus
        if not corpus.task.labels_compete:
            return [self._without_repeats(rows, min(most, CLASSES_IN_ALL * self.most_a_class))]
        classes, targets = len(corpus.labels), corpus.targets[rows]
        most_a_class = min(most / classes, self.most_a_class)
        return [self._without_repeats(rows[targets == label], most_a_class) for label in range(classes)]

    def _without_repeats(self, rows: Indices, most: float) -> Indices:
        """Takes no two rows that share a text, as copies do and pairs may: their mean would give that text away."""
        taken: list[int] = []
        taken_texts: set[str] = set()
        for row, texts in zip(rows, wordings_of(self.rows.corpus, rows), strict=True):
            if len(taken) >= max(most, 2 * GROUP):
                break
            if taken_texts.isdisjoint(texts):
                taken.append(row)
                taken_texts.update(texts)
        return np.array(taken, dtype=np.int64)

    @cached_property
    def _sampled_features(self) -> list[Any]:
        ends = np.cumsum([len(sample) for sample in self._samples])
        return np.split(self._features(np.concatenate(self._samples)), ends[:-1])

    @cached_property
    def _embeddings(self) -> Matrix | None:
        return self.probe_embeddings() if self.part == PROBE.name else None

    @cached_property
    def _loaded(self) -> Part:
        return self.parts[self.part].load()

    def _features(self, rows: Indices) -> Any:
        corpus = self.rows.corpus
        if self._embeddings is None:
            return self._read(corpus.texts_of(rows))
        chunks = np.split(rows, range(AT_ONCE, len(rows), AT_ONCE))
        return np.vstack([narrowed(features_of(corpus, self._embeddings, chunk)) for chunk in chunks])

    def _without_rare_terms(self, rows: Indices) -> Any:
        """A held-out row loses the terms that are in the vocabulary only thanks to it, as a new text lacks them."""
        texts_of = self.rows.corpus.texts_of
        texts_with_term = sum(
            np.bincount(cells.columns, minlength=cells.shape[1])
            for cells in map(SparseRows.of, self._in_chunks(texts_of(self._distinct)))
        )
        needed_for_a_term = 1 if self.parts[self.part].spec.holds_single_rows else FEWEST_TEXTS
        stays_without_it = np.greater(texts_with_term, needed_for_a_term)
        features = []
        for whole in map(SparseRows.of, self._in_chunks(texts_of(rows))):
            left = whole.with_values(whole.values * stays_without_it[whole.columns])
            lengthened_by = whole.row_lengths() / np.maximum(left.row_lengths(), 1e-12)
            features.append(narrowed(left) * lengthened_by[:, None])
        return np.vstack(features)

    def _read(self, texts: list[Text]) -> Any:
        return np.vstack([narrowed(chunk) for chunk in self._in_chunks(texts)])

    def _in_chunks(self, texts: list[Text]) -> Iterator[Any]:
        return map(self._loaded.features, batches_of(texts))
