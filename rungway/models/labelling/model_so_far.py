"""The blend of the linear rungs that the labels so far give, and what it makes of the unlabelled texts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rungway.data.dataset import Dataset
from rungway.models.calibration import Blend
from rungway.models.choice import Candidate, HeldOut
from rungway.models.labelling.likeness import Embed
from rungway.models.learners import Learner
from rungway.models.pool import FEWEST_CLUSTERS, Pool
from rungway.trainer.data import Fitted, Indices
from rungway.trainer.probing import features_from
from rungway.trainer.recipe import AskedRecipe
from rungway.trainer.rungs.table import Rung
from rungway.trainer.rungs.tfidf import for_scipy
from rungway.trainer.runtime.batches import batches_of
from rungway.trainer.runtime.inputs import Text
from rungway.trainer.runtime.outputs import Matrix, Targets
from rungway.trainer.runtime.pairs import compared, single_texts
from rungway.trainer.runtime.sparse import SparseRows


@dataclass(frozen=True)
class ModelSoFar:
    learners: list[Learner]
    unlabelled: list[Text]
    embed: Embed

    @classmethod
    def of(
        cls, dataset: Dataset, rungs: list[Rung], recipe: AskedRecipe, unlabelled: list[Text], embed: Embed
    ) -> "ModelSoFar | None":
        """Gives None until the rows have two different labels. The `dataset` has no test rows."""
        if len({row.label for row in dataset.rows}) < 2:
            return None
        pool = Pool.of(dataset, dataset.task, range(len(dataset.rows)))
        learners = [
            Learner(rung, pool, recipe, embed(pool.corpus.texts) if rung.has_encoder else None) for rung in rungs
        ]
        return cls(learners, unlabelled, embed)

    @property
    def pool(self) -> Pool:
        return self.learners[0].pool

    @cached_property
    def blend(self) -> Candidate | None:
        """It is None if too few random rows can be held out to weigh the rungs by."""
        if not self.pool.folds or len(self.pool.held_out) < FEWEST_CLUSTERS:
            return None
        parts = [HeldOut(learner.rung.name, self.pool.held_out, learner.held_out()) for learner in self.learners]
        return Candidate(self.pool.corpus, parts)

    @cached_property
    def rows_to_pick_by(self) -> Indices:
        """These are all but the sheets' random rows, unless a class is known from those alone.

        Picks that knew a random row would avoid what it teaches. It would then be harder than a new text when it is
        held out, and the score would be too low.
        """
        pool, dataset = self.pool, self.pool.dataset
        is_from_a_sheet = pool.rows >= len(pool.rows) - dataset.overlay.answered_rows
        is_random = is_from_a_sheet & np.isin(pool.rows, dataset.at_random(pool.rows))
        has_label = pool.corpus.task.indicators(pool.corpus.targets)
        is_unmet = ~has_label[~is_random].any(axis=0)
        rows: Indices = pool.rows[~is_random | has_label[:, is_unmet].any(axis=1)]
        has_most_rows = 2 * len(rows) >= len(pool.rows)
        return rows if has_most_rows and pool.can_fit(rows) else pool.rows

    def probabilities(self, rows: Indices, texts: Sequence[Text]) -> Matrix:
        """Fits on those rows, and reads the texts."""
        task = self.pool.corpus.task
        parts = []
        for learner in self.learners:
            fitted = learner.fit(rows)
            features = (self._features(fitted, batch) for batch in batches_of(texts))
            parts.append(np.vstack([task.probabilities(fitted.head, of_a_batch) for of_a_batch in features]))
        evenly = Blend([1 / len(parts)] * len(parts), [0.0] * len(task.labels))
        return (self.blend.blend if self.blend else evenly).probabilities(task, parts)

    def decide(self, probabilities: Matrix) -> Targets:
        return self.pool.corpus.task.decide(probabilities, self.blend.thresholds if self.blend else None)

    def _features(self, fitted: Fitted, texts: Sequence[Text]) -> Any:
        if fitted.features is None:
            return features_from(self.embed(texts), self.pool.corpus.paired)
        terms = SparseRows.of(fitted.features(single_texts(texts)))
        return for_scipy(compared(terms) if self.pool.corpus.paired else terms)  # SciPy multiplies far faster
