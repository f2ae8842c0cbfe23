"""How like the training rows a text is, in the features of one part of the shipped model."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from intake.dataset import Dataset
from rungway_core.runs.run import Run
from trainer.corpus import Corpus
from trainer.data import Indices, Predictor, Text
from trainer.decision import NEAREST, Neighbours, directions, narrowed
from trainer.inference import SavedModel
from trainer.rungs.probe import Embeddings, features_of
from trainer.rungs.table import PROBE, RUNGS
from trainer.spec import EMBEDDINGS_FILE

MOST_ROWS, MOST_A_CLASS = 20_000, 1000
"""These bound the size of the model, and the time for one text."""
AT_ONCE = 2000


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
        features, sizes = self._features(np.concatenate(self._kept)), list(map(len, self._kept))
        centre = features.mean(axis=0)
        # In the precision that they are stored in, so that the saved model finds the same distances.
        vectors = directions(features, centre).astype(np.float16).astype(np.float32)
        return Neighbours(centre, vectors, np.cumsum([0, *sizes]))

    def of_rows(self, rows: Indices, classes: Indices, *, held_out: bool = False) -> Any:
        """A held-out row has no neighbour that a new text would lack: itself, its copies and its group.

        Nor has it terms that only it brought into the vocabulary, which would make it seem further than a new text.
        """
        kept, kin = np.concatenate(self._kept), [np.array(self.dataset.text_ids)]
        groups = np.unique([str(row.group) for row in self.dataset.rows], return_inverse=True)[1]
        kin += [groups] * (len(np.unique(groups[self.train])) > 1)

        def apart(texts: Indices, among: slice) -> Any:
            return np.any([ids[rows[texts], None] == ids[kept[among]] for ids in kin], axis=0)

        features = self._without_rare_terms(rows) if held_out and self.by_terms else self._features(rows)
        return self.neighbours.similarity(features, classes, apart if held_out else None)

    def of_texts(self, texts: list[Text], classes: Indices) -> Any:
        return self.neighbours.similarity(self._read(texts), classes)

    @cached_property
    def _kept(self) -> list[Indices]:
        """For each class, a sample of its distinct training texts."""
        distinct = self.train[np.unique(np.array(self.dataset.text_ids)[self.train], return_index=True)[1]]
        rows, most = np.random.default_rng(0).permutation(distinct), float(MOST_ROWS)
        if self._embeddings is None and self.latency_ms:
            most = min(most, 60_000 * self.run.config.auto_minutes / self.latency_ms)
        if self.corpus.objective.multi_label:
            return [rows[: max(int(min(most, 5 * MOST_A_CLASS)), NEAREST)]]
        each = max(int(min(most / len(self.corpus.labels), MOST_A_CLASS)), NEAREST)
        return [rows[self.corpus.targets[rows] == label][:each] for label in range(len(self.corpus.labels))]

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
        shared = sum((each != 0).sum(axis=0) for each in self._in_chunks(self.corpus.texts_of(self.train))) > 1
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
