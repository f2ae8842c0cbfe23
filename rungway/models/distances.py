"""How like the training rows a text is, in the features of one part of the shipped model."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from rungway.data.dataset import Dataset
from rungway.jobs.run import Run
from rungway.models.prototypes import GROUP, prototypes_of
from rungway.trainer.corpus import Corpus
from rungway.trainer.data import Indices, Predictor, Text
from rungway.trainer.decision import Neighbours, narrowed
from rungway.trainer.inference import SavedModel
from rungway.trainer.privacy import FEWEST_TEXTS, sides_of
from rungway.trainer.rungs.probe import Embeddings, features_of
from rungway.trainer.rungs.table import PROBE, RUNGS
from rungway.trainer.spec import EMBEDDINGS_FILE

MOST_ROWS, MOST_A_CLASS = 20_000, 1000
"""These bound the size of the model, and the time for one text."""
AT_ONCE = 2000
FOLDS = 10


@dataclass(frozen=True)
class Distances:
    run: Run
    saved: SavedModel
    dataset: Dataset
    corpus: Corpus
    train: Indices
    latency_ms: float | None

    @cached_property
    def part(self) -> str:
        """An encoder knows what a text is about better than TF-IDF does, and a frozen one has forgotten nothing."""
        rungs = {name: RUNGS[part.about["rung"]] for name, part in self.saved.parts.items()}
        return min(rungs, key=lambda name: (rungs[name].local, not rungs[name].only_embeds))

    @property
    def by_terms(self) -> bool:
        return RUNGS[self.saved.parts[self.part].about["rung"]].local

    @cached_property
    def neighbours(self) -> Neighbours:
        return prototypes_of(self._kept_features)

    def of_rows(self, rows: Indices, classes: Indices, *, held_out: bool = False) -> Any:
        """A held-out row is measured as a new text would be: against prototypes without it, its copies and its group.

        Nor has it terms that are in the vocabulary only thanks to it.
        """
        if not held_out:
            return self.neighbours.similarity(self._features(rows), classes)
        features = self._without_rare_terms(rows) if self.by_terms else self._features(rows)
        texts = np.array(self.dataset.text_ids)
        groups = np.unique([str(row.group) for row in self.dataset.rows], return_inverse=True)[1]
        kin = groups if len(np.unique(groups[self.train])) > 1 else texts
        folds = np.unique(kin[rows], return_inverse=True)[1] % FOLDS
        found = np.zeros(len(rows))
        for fold in np.unique(folds):
            inside = folds == fold
            is_apart = ~np.isin(kin, kin[rows[inside]]) & ~np.isin(texts, texts[rows[inside]])
            others = [own[is_apart[kept]] for own, kept in zip(self._kept_features, self._kept, strict=True)]
            found[inside] = prototypes_of(others).similarity(features[inside], classes[inside])
        return found

    def of_texts(self, texts: list[Text], classes: Indices) -> Any:
        return self.neighbours.similarity(self._read(texts), classes)

    @cached_property
    def _distinct(self) -> Indices:
        return self.train[np.unique(np.array(self.dataset.text_ids)[self.train], return_index=True)[1]]

    @cached_property
    def _kept(self) -> list[Indices]:
        """For each class, a sample of its training rows."""
        rows, most = np.random.default_rng(0).permutation(self._distinct), float(MOST_ROWS)
        if self._embeddings is None and self.latency_ms:
            most = min(most, 60_000 * self.run.config.auto_minutes / self.latency_ms)
        if self.corpus.objective.multi_label:
            return [self._without_repeats(rows, min(most, 5 * MOST_A_CLASS))]
        classes, targets = len(self.corpus.labels), self.corpus.targets[rows]
        each = min(most / classes, MOST_A_CLASS)
        return [self._without_repeats(rows[targets == label], each) for label in range(classes)]

    def _without_repeats(self, rows: Indices, most: float) -> Indices:
        """The mean of rows that share a text, as copies do and pairs may, would be that text's own vector."""
        taken: list[int] = []
        texts: set[str] = set()
        for row in rows:
            if len(taken) >= max(most, 2 * GROUP):
                break
            own = sides_of(self.corpus.texts[row])
            if texts.isdisjoint(own):
                taken.append(row)
                texts |= own
        return np.array(taken, dtype=np.int64)

    @cached_property
    def _kept_features(self) -> list[Any]:
        ends = np.cumsum(list(map(len, self._kept)))
        return np.split(self._features(np.concatenate(self._kept)), ends[:-1])

    @cached_property
    def _embeddings(self) -> Any:
        path = self.run.outputs(PROBE.name) / EMBEDDINGS_FILE
        return Embeddings.load(path).vectors if self.part == PROBE.name and path.exists() else None

    @cached_property
    def _model(self) -> Predictor:
        return self.saved.parts[self.part].load_part()

    def _features(self, rows: Indices) -> Any:
        if self._embeddings is None:
            return self._read(self.corpus.texts_of(rows))
        chunks = np.split(rows, range(AT_ONCE, len(rows), AT_ONCE))
        return np.vstack([narrowed(features_of(self.corpus, self._embeddings, some)) for some in chunks])

    def _without_rare_terms(self, rows: Indices) -> Any:
        counts = sum((each != 0).sum(axis=0) for each in self._in_chunks(self.corpus.texts_of(self._distinct)))
        shared = counts > (1 if self.saved.parts[self.part].holds_single_rows else FEWEST_TEXTS)
        found = []
        for whole in self._in_chunks(self.corpus.texts_of(rows)):
            left = whole * shared
            lengths = [np.sqrt((each * each).sum(axis=1))[:, None] for each in (whole, left)]
            found.append(narrowed(csr_array(left)) * lengths[0] / np.maximum(lengths[1], 1e-12))
        return np.vstack(found)

    def _read(self, texts: list[Text]) -> Any:
        return np.vstack(list(map(narrowed, self._in_chunks(texts))))

    def _in_chunks(self, texts: list[Text]) -> Iterator[Any]:
        return (self._model.features(texts[start : start + AT_ONCE]) for start in range(0, len(texts), AT_ONCE))
