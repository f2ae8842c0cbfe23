"""Cross-validates the rungs that are cheap to fit, and chooses their regularisation."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import product
from typing import TypeVar

import numpy as np
from joblib import Parallel, cpu_count, delayed
from threadpoolctl import threadpool_limits

from rungway.models.choice import Candidate, HeldOut
from rungway.models.pool import Pool
from rungway.trainer.corpus import Corpus
from rungway.trainer.data import Fitted, Indices
from rungway.trainer.privacy import without_lone_labels
from rungway.trainer.recipe import AskedRecipe, Recipe
from rungway.trainer.rungs.table import Rung
from rungway.trainer.runtime.outputs import Matrix, Targets

T = TypeVar("T")
R = TypeVar("R")

STEP = 5
"""The search for `c` multiplies or divides it by this, while that reliably lowers the log loss by WORTH_A_STEP."""
MOST_STEPS = 3
WORTH_A_STEP = 0.005
MOST_AT_ONCE = 4
ROWS_AT_ONCE = 400_000


@dataclass
class Learner:
    rung: Rung
    pool: Pool
    recipe: AskedRecipe
    vectors: Matrix | None = None
    """These are the embeddings of the pool's corpus, if the rung has an encoder."""
    c: float = field(init=False)
    _held_out: dict[tuple[float, int], Matrix] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self._setting = str(self.rung.regulariser)
        self.c = getattr(self.recipe, self._setting) or getattr(Recipe, self._setting)

    def fit(self, rows: Indices, c: float | None = None) -> Fitted:
        """Fits a model that only judges held-out rows and is never saved, so it may learn labels of a single text."""
        return self._fit(self.pool.corpus, rows, c or self.c)

    def with_targets(self, targets: Targets) -> "Learner":
        """Gives one that has the same `c`, and learns other labels."""
        other = replace(self, pool=replace(self.pool, corpus=replace(self.pool.corpus, targets=targets)))
        other.c = self.c
        return other

    def fit_to_save(self, rows: Indices) -> Fitted:
        return self._fit(*without_lone_labels(self.pool.corpus, rows), self.c)

    def _fit(self, corpus: Corpus, rows: Indices, c: float) -> Fitted:
        """The labels' names are learnt from as well."""
        recipe = replace(self.recipe, **{self._setting: c}).fitted(len(rows), None)  # type: ignore[arg-type]
        return self.rung.module.fit(corpus, self.vectors, recipe, np.r_[rows, self.pool.names])

    def held_out(self, folds: list[int] | None = None, c: float | None = None) -> Matrix:
        """Gives the probabilities of these folds' rows, or of all folds', each from a fit that did not see them."""
        keys = [(c or self.c, fold) for fold in folds or range(len(self.pool.folds))]
        self._fit_folds(keys)
        return np.concatenate([self._held_out[key] for key in keys])

    def tune(self) -> None:
        """Chooses `c` by cross-validation, unless the user has set it."""
        if getattr(self.recipe, self._setting):
            return
        # The default usually stands, so its other folds are fitted in the same go, which keeps the cores busy.
        neighbours = product((self.c * STEP, self.c / STEP), self.pool.some_folds)
        self._fit_folds([*product([self.c], range(len(self.pool.folds))), *neighbours])
        factor = min(STEP, 1 / STEP, key=lambda factor: self._calibrated(self.c * factor).losses.mean())
        for _ in range(MOST_STEPS):
            present = self._calibrated(self.c)
            saved, its_error = self._calibrated(self.c * factor).loss_saved_over(present)
            if saved < max(WORTH_A_STEP * present.losses.mean(), its_error):
                break
            self.c *= factor

    def _calibrated(self, c: float) -> Candidate:
        """Losses are compared after calibration, since a blend's weight makes up for over- or underconfidence."""
        pool = self.pool
        rows = np.concatenate([pool.folds[fold].held_out for fold in pool.some_folds])
        return Candidate(pool.corpus, [HeldOut("", rows, self.held_out(pool.some_folds, c))])

    def _fit_folds(self, keys: Iterable[tuple[float, int]]) -> None:
        def predict(key: tuple[float, int]) -> Matrix:
            c, fold_number = key
            fold = self.pool.folds[fold_number]
            return self.fit(fold.train, c).probabilities(fold.held_out)

        missing = [key for key in dict.fromkeys(keys) if key not in self._held_out]
        probabilities = side_by_side(predict, missing, len(self.pool.rows))
        self._held_out.update(zip(missing, probabilities, strict=True))


def side_by_side(function: Callable[[T], R], items: list[T], rows: int) -> list[R]:
    """Each fit gets a core, which is quicker than all cores on one. Fits on many `rows` take turns, to save memory."""
    at_once = min(cpu_count(), MOST_AT_ONCE, len(items), ROWS_AT_ONCE // rows)
    if at_once < 2:
        return list(map(function, items))
    with threadpool_limits(1):
        return list(Parallel(at_once, backend="threading")(map(delayed(function), items)))
