"""The learning curve of the linear rungs, and what it promises for twice the rows."""

from collections.abc import Sequence

import numpy as np

from rungway.data.strata import carve
from rungway.models.choice import Candidate, HeldOut
from rungway.models.evidence import CurvePoint
from rungway.models.learners import Learner, side_by_side
from rungway.models.pool import Fold, Pool
from rungway.trainer.runtime.outputs import Matrix

SHARES = (0.25, 0.5)


def learning_curve(learners: list[Learner], metric: str) -> list[CurvePoint]:
    """Gives the blend's held-out score when it learns from a quarter, a half and all of the rows that a fold leaves."""
    pool = learners[0].pool
    whole_folds = [pool.folds[number] for number in pool.some_folds]
    smaller = [[_with_fewer_rows(pool, fold, share) for fold in whole_folds] for share in SHARES]
    smaller = [folds for folds in smaller if all(pool.can_fit(fold.train) for fold in folds)]

    def predict(fit: tuple[Learner, Fold]) -> Matrix:
        learner, fold = fit
        return learner.fit(fold.train).probabilities(fold.held_out)

    fits = [(learner, fold) for folds in smaller for learner in learners for fold in folds]
    predicted = iter(side_by_side(predict, fits, len(pool.rows)))
    points = []
    for folds in smaller:
        of_each_learner = [np.concatenate([next(predicted) for _ in folds]) for _ in learners]
        points.append(_point(pool, folds, of_each_learner, metric))
    points.append(_point(pool, whole_folds, [learner.held_out(pool.some_folds) for learner in learners], metric))
    return points


def extrapolated(curve: list[CurvePoint], rows: int) -> list[float] | None:
    """Gives the scores with `rows` rows and with twice as many, assuming that the error falls as a power law."""
    if len({point["rows"] for point in curve}) < 2:
        return None
    sizes = np.array([point["rows"] for point in curve], dtype=float)
    errors = np.array([1 - point["score"] for point in curve])
    slope = np.polyfit(np.log(sizes), np.log(errors.clip(1e-4)), 1)[0]
    power = min(slope, 0)
    return [float(1 - errors[-1] * (size / sizes[-1]) ** power) for size in (rows, 2 * rows)]


def _with_fewer_rows(pool: Pool, fold: Fold, share: float) -> Fold:
    """With one seed, the smaller sample lies mostly within the larger."""
    sample = carve(pool.dataset, fold.train.tolist(), share, np.random.default_rng(0))
    return Fold(np.array(sample, dtype=int), fold.held_out)


def _point(pool: Pool, folds: Sequence[Fold], probabilities: list[Matrix], metric: str) -> CurvePoint:
    held_out = np.concatenate([fold.held_out for fold in folds])
    parts = [HeldOut("", held_out, learner_probabilities) for learner_probabilities in probabilities]
    blend = Candidate(pool.corpus, parts)
    return {"rows": round(np.mean([len(fold.train) for fold in folds])), "score": blend.score(metric)}
