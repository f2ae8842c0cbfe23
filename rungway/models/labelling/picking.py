"""Picks a batch from the candidates: some at random, and the others for what their labels would teach."""

import math
import warnings
from dataclasses import dataclass, field

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from rungway.data.sheets.layout import DIVERSE, RANDOM, UNSURE
from rungway.models.graph import NeighbourGraph
from rungway.trainer.data import Indices
from rungway.trainer.runtime.neighbours import unit_rows
from rungway.trainer.runtime.outputs import Matrix

RANDOM_SHARE = 0.2
MOST_FOR_RARE_CLASSES = 0.2
EXPLORING_SHARE = 0.1
"""This share goes where no label is near, since a model is sure of the classes that it has never met."""
RARE_UNDER = 0.5
"""A class is rare if it has under this share of the average class's rows."""
FEWEST_TURNS = 3
SHORTLIST = 4
"""The unsure rows are the most varied of this many times as many."""
FAR_SHARE = 0.25
SMOOTHING, SMOOTHING_STEPS = 0.7, 5
K_MEANS_STEPS = 20
MOST_COMPARED = 5000


@dataclass(frozen=True)
class Knowledge:
    """What the labels so far say of each candidate."""

    margins: Matrix
    """The model is least sure where these are smallest."""
    affinities: Matrix
    """There is a column for each class, which is highest for the candidates that are most likely to have it."""
    class_rows: Indices


@dataclass
class Picker:
    vectors: Matrix
    """These are the candidates', in the order in which they are drawn at random. No two are near copies."""
    taken: Matrix
    """These are the vectors of the rows that have a label, or are in a sheet already."""
    seed: int
    _reasons: dict[int, str] = field(default_factory=dict, init=False)

    def pick(self, count: int, knowledge: Knowledge | None) -> dict[int, str]:
        """Gives the candidates' places, each with its reason.

        The rows that later draws will reach are never picked. If their hard ones were, those draws would find only
        easy rows, and flatter the model.
        """
        count = min(count, len(self.vectors))
        at_random, reserved = (math.ceil(RANDOM_SHARE * rows) for rows in (count, len(self.vectors)))
        self._take(np.arange(at_random), RANDOM)
        free = np.arange(reserved, len(self.vectors))
        if knowledge is None:
            self._take(self._covering(free, count - at_random), DIVERSE)
            return self._reasons

        self._take(self._of_rare_classes(free, int(MOST_FOR_RARE_CLASSES * count), knowledge), DIVERSE)
        free = np.setdiff1d(free, list(self._reasons))
        exploring = min(int(EXPLORING_SHARE * count), count - len(self._reasons))
        self._take(self._varied(self.vectors, self._far(free, exploring), exploring), DIVERSE)
        free = np.setdiff1d(free, list(self._reasons))
        unsure = count - len(self._reasons)
        shortlist = free[np.argsort(knowledge.margins[free], kind="stable")[: SHORTLIST * unsure]]
        self._take(self._varied(self.vectors, shortlist, unsure), UNSURE)
        return self._reasons

    def _take(self, places: Indices, reason: str) -> None:
        self._reasons.update(dict.fromkeys(places.tolist(), reason))

    def _covering(self, free: Indices, count: int) -> Indices:
        """Smoothing draws each topic's texts together, so that a centre falls in a topic and not between two."""
        graph = NeighbourGraph.of(self.vectors)
        smooth = unit_rows(graph.spread(graph.directions, SMOOTHING, SMOOTHING_STEPS))
        return self._varied(smooth, self._far(free, count), count)

    def _far(self, free: Indices, count: int) -> Indices:
        """Gives the candidates that are least like any row that is taken, and enough to choose `count` from."""
        if not len(self.taken):
            return free
        compared = self.taken[:: math.ceil(len(self.taken) / MOST_COMPARED)]
        likeness = (unit_rows(self.vectors[free]) @ unit_rows(compared).T).max(axis=1, initial=-1)
        return free[np.argsort(likeness, kind="stable")[: max(int(FAR_SHARE * len(free)), SHORTLIST * count)]]

    def _of_rare_classes(self, free: Indices, most: int, knowledge: Knowledge) -> Indices:
        """The rarest class takes its most likely row, in turn. A class that the pool lacks cannot use up all turns."""
        rows = knowledge.class_rows.astype(float)
        enough = np.minimum(max(RARE_UNDER * rows.mean(), 2), rows + max(FEWEST_TURNS, most // len(rows)))
        affinities = knowledge.affinities[free]
        places: list[int] = []
        while len(places) < min(most, len(free)) and (rows < enough).any():
            rarest = np.where(rows < enough, rows, np.inf).argmin()
            places.append(int(affinities[:, rarest].argmax()))
            affinities[places[-1]] = -np.inf
            rows[rarest] += 1
        return np.take(free, np.array(places, dtype=int))

    def _varied(self, vectors: Matrix, among: Indices, count: int) -> Indices:
        """Gives the row nearest to the centre of each of `count` clusters."""
        if not 0 < count < len(among):
            return among[: max(count, 0)]
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # equal vectors leave some empty
            k_means = KMeans(count, n_init=1, max_iter=K_MEANS_STEPS, random_state=self.seed % 2**32)
            clusters = k_means.fit_predict(vectors[among])
        distances = np.linalg.norm(vectors[among] - k_means.cluster_centers_[clusters], axis=1)
        nearest_first = np.argsort(distances, kind="stable")
        _, firsts = np.unique(clusters[nearest_first], return_index=True)
        centres_first: Indices = np.r_[nearest_first[firsts], np.delete(nearest_first, firsts)]
        return among[centres_first[:count]]
