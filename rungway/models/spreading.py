"""A probe that also learns from unlabelled texts, each under the label that reaches it through its neighbours."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rungway.data.sheets.draw import unrelated_rows
from rungway.models.encoders import cpu_seconds, token_counts
from rungway.models.graph import NeighbourGraph
from rungway.models.learners import Learner
from rungway.models.pool import FEW_ROWS_A_LABEL
from rungway.models.rows import SplitRows
from rungway.trainer.corpus import Corpus
from rungway.trainer.data import Indices
from rungway.trainer.runtime.inputs import Text
from rungway.trainer.runtime.outputs import Matrix

NAME = "frozen-probe with spread labels"
MOST_TEXTS = 10_000
FEWEST_TEXTS = 50
PASSED_ON = 0.9
STEPS = 20
SUREST_SHARE = 0.8
"""Of the texts that a label reaches first, this share is learned from."""


def texts_to_spread_over(rows: SplitRows, parameters: int, minutes: float) -> list[Text]:
    """Gives none where spreading cannot help, or could not be scored fairly. It takes what `minutes` should embed."""
    dataset, task = rows.dataset, rows.task
    # The unlabelled texts of a held-out group would show the model a source that its score takes for new.
    has_groups = any(row.group is not None for row in dataset.rows)
    has_enough_labels = len(rows.learned) >= FEW_ROWS_A_LABEL * len(task.labels)
    if not dataset.overlay.sample or not task.labels_compete or rows.corpus.paired or has_groups or has_enough_labels:
        return []
    own_test = set(rows.cell.test.tolist()) if rows.own_test else set()
    labelled = [row for place, row in enumerate(dataset.rows) if place not in own_test]
    # The near copy of a held-out row would show its text to the fit, and copies would link only to each other.
    texts = [row.input for row in unrelated_rows(dataset.overlay.sample[:MOST_TEXTS], labelled)]
    seconds = np.cumsum([cpu_seconds(parameters, tokens) for tokens in token_counts(texts)])
    texts = texts[: np.searchsorted(seconds, 60 * minutes)]
    return texts if len(texts) >= FEWEST_TEXTS else []


@dataclass(kw_only=True)
class SpreadingLearner(Learner):
    """Only unlabelled texts are in the graph, so a row that is held out has no part in a fit."""

    unlabelled: list[Text]
    graph: NeighbourGraph
    links: Any
    """They lead from the rows of the pool's corpus into the graph."""

    @classmethod
    def beside(cls, plain: Learner, texts: list[Text], vectors: Matrix) -> "SpreadingLearner":
        assert plain.vectors is not None
        graph = NeighbourGraph.of(vectors)
        all_vectors, links = np.vstack([plain.vectors, vectors]), graph.links_from(plain.vectors)
        return cls(plain.rung, plain.pool, plain.recipe, all_vectors, unlabelled=texts, graph=graph, links=links)

    def _examples(self, rows: Indices) -> tuple[Corpus, Indices]:
        corpus = self.pool.corpus
        sources = np.r_[rows, self.pool.names]
        has_label = corpus.task.indicators(corpus.targets[sources]).astype(np.float32)
        # Otherwise a class with many rows would flood the neighbourhoods of those with few.
        strengths = has_label / np.sqrt(np.maximum(has_label.sum(axis=0), 1))
        arrived = self.graph.spread(self.links[sources].T @ strengths, PASSED_ON, STEPS)
        labels, sureness = arrived.argmax(axis=1), arrived.max(axis=1) / (arrived.sum(axis=1) + 1e-30)
        surest = []
        for label in np.unique(corpus.targets[sources]):
            reached = np.flatnonzero((labels == label) & (sureness > 0))
            surest.append(reached[np.argsort(-sureness[reached])][: round(SUREST_SHARE * len(reached))])
        with_spread_labels = Corpus([*corpus.texts, *self.unlabelled], np.r_[corpus.targets, labels], corpus.task)
        return with_spread_labels, np.r_[rows, len(corpus.texts) + np.concatenate(surest)]
