"""Cross-validates the rungs that are cheap to fit, and chooses their regularisation."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from typing import TypeVar

import numpy as np
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from rungway.errors import ConfigError
from rungway.models.choice import Candidate, HeldOut
from rungway.models.fit_memory import bytes_of_a_fit, fits_at_once
from rungway.models.pool import FEWEST_CLUSTERS, Fold, Pool
from rungway.trainer.corpus import Corpus
from rungway.trainer.data import Fitted, Indices
from rungway.trainer.privacy import without_lone_labels
from rungway.trainer.probing import fit_probe
from rungway.trainer.recipe import AskedRecipe, Recipe
from rungway.trainer.rungs.table import RUNGS, Rung
from rungway.trainer.runtime.outputs import Matrix, Targets
from rungway.trainer.strongest import Passages

T = TypeVar("T")
R = TypeVar("R")

STEP = 5
"""The search for `c` multiplies or divides it by this, while that reliably lowers the log loss by WORTH_A_STEP."""
MOST_STEPS = 3
WORTH_A_STEP = 0.005
MOST_AT_ONCE = 4


@dataclass
class Learner:
    rung: Rung
    pool: Pool
    recipe: AskedRecipe
    vectors: Matrix | None = None
    """These are the embeddings of the pool's corpus, if the rung has an encoder."""
    passages: Passages | None = None
    """The probe has them where the strongest window of a long row decides."""
    c: float = field(init=False)
    _held_out: dict[tuple[float, int], Matrix] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self._setting = str(self.rung.regulariser)
        self.c = getattr(self.recipe, self._setting) or getattr(Recipe, self._setting)

    @property
    def fit_bytes(self) -> int:
        width = 0 if self.vectors is None else self.vectors.shape[1]
        rows = len(self.passages.bags.vectors) if self.passages else len(self.pool.rows)
        return bytes_of_a_fit(self.rung, self.pool.corpus, rows, self.recipe, width)

    def fit(self, rows: Indices, c: float | None = None) -> Fitted:
        """Fits a model that only judges held-out rows and is never saved, so it may learn labels of a single text."""
        return self._fit(*self._examples(rows), c or self.c)

    def with_targets(self, targets: Targets) -> "Learner":
        """Gives one that has the same `c`, and learns other labels."""
        other = replace(self, pool=replace(self.pool, corpus=replace(self.pool.corpus, targets=targets)))
        other.c = self.c
        return other

    def fit_to_save(self, rows: Indices) -> Fitted:
        return self._fit(*without_lone_labels(*self._examples(rows)), self.c)

    def _examples(self, rows: Indices) -> tuple[Corpus, Indices]:
        """Gives what a fit on these rows learns from."""
        return self.pool.corpus, rows

    def _fit(self, corpus: Corpus, rows: Indices, c: float) -> Fitted:
        """The labels' names are learned from as well."""
        recipe = replace(self.recipe, **{self._setting: c}).fitted(len(rows), None)  # type: ignore[arg-type]
        rows = np.r_[rows, self.pool.names]
        if self.passages and self.vectors is not None:
            return fit_probe(corpus, self.vectors, recipe, rows, self.passages)
        return self.rung.module.fit(corpus, self.vectors, recipe, rows)

    def held_out(self, folds: list[int] | None = None, c: float | None = None) -> Matrix:
        """Gives the probabilities of these folds' rows, or of all folds', each from a fit that did not see them."""
        keys = [(c or self.c, fold) for fold in folds or range(len(self.pool.folds))]
        self._fit_folds(keys)
        return np.concatenate([self._held_out[key] for key in keys])

    def tune(self) -> None:
        """Chooses `c` by cross-validation, unless the user has set it or the evidence is too thin."""
        clusters = np.unique(self.pool.corpus.clusters_of(self.pool.held_out))
        if getattr(self.recipe, self._setting) or len(clusters) < FEWEST_CLUSTERS:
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
        """A fold's features are made once, and its other values of `c` start from the fit with its first."""
        missing: dict[int, list[float]] = defaultdict(list)
        for c, fold_number in dict.fromkeys(keys):
            if (c, fold_number) not in self._held_out:
                missing[fold_number].append(c)

        def predict(fold_number: int) -> None:
            fold = self.pool.folds[fold_number]
            first_c, *other_cs = missing[fold_number]
            first = self.fit(fold.train, first_c)
            self._held_out[first_c, fold_number] = first.probabilities(fold.held_out)
            assert first.with_c is not None
            for c in other_cs:
                self._held_out[c, fold_number] = first.with_c(c).probabilities(fold.held_out)

        longest_first = sorted(missing, key=lambda fold_number: len(missing[fold_number]), reverse=True)
        side_by_side(predict, longest_first, self.fit_bytes)


def predicted_in_folds(learners: list[Learner], folds: list[Fold]) -> list[Matrix]:
    """Gives each learner's probabilities for all the folds' held-out rows."""

    def predict(fit: tuple[Learner, Fold]) -> Matrix:
        learner, fold = fit
        return learner.fit(fold.train).probabilities(fold.held_out)

    fits = [(learner, fold) for learner in learners for fold in folds]
    predicted = iter(side_by_side(predict, fits, max(learner.fit_bytes for learner in learners)))
    return [np.concatenate([next(predicted) for _ in folds]) for _ in learners]


def linear_rungs(names: list[str]) -> list[Rung]:
    """Gives those of the rungs that are cheap to fit, and refuses a list that has none."""
    linear = [rung for rung in RUNGS.values() if rung.regulariser]
    rungs = [rung for rung in linear if rung.name in names]
    if not rungs:
        choices = " or ".join(rung.name for rung in linear)
        raise ConfigError(f"This command needs a linear rung. Add {choices} to the rungs.")
    return rungs


def side_by_side(function: Callable[[T], R], items: list[T], fit_bytes: int) -> list[R]:
    """Each fit gets a core, which is quicker than all cores on one. Large fits take turns."""
    at_once = min(cpu_count(), MOST_AT_ONCE, len(items), fits_at_once(fit_bytes))
    if at_once < 2:
        return list(map(function, items))
    with _thread_pools().limit(limits=1), ThreadPoolExecutor(at_once) as threads:
        return list(threads.map(function, items))


_thread_pools = cache(ThreadpoolController)
"""Finding the loaded libraries takes as long as a small fit."""
