"""The learning curve of the linear rungs, and what it promises for twice the rows."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from rungway.data.strata import carve
from rungway.models.choice import Candidate, Part
from rungway.models.learners import Learner, side_by_side
from rungway.trainer.data import Indices, Matrix

SHARES = (0.25, 0.5)


def learning_curve(learners: list[Learner], metric: str) -> list[dict[str, Any]]:
    """The blend's held-out score when it learns from a quarter, a half and all of the rows that a fold leaves."""
    pool, points = learners[0].pool, []
    whole, folds = zip(*(pool.folds[number] for number in pool.some_folds), strict=True)
    held = np.concatenate(folds)

    def add_point(trained: Sequence[Indices], probabilities: list[Matrix]) -> None:
        blend = Candidate(pool.corpus, [Part("", held, each) for each in probabilities])
        points.append({"rows": round(np.mean(list(map(len, trained)))), "score": blend.score(metric)})

    def predict(task: tuple[Learner, tuple[Indices, Indices]]) -> Matrix:
        learner, (rows, fold) = task
        return learner.fit(rows).probabilities(fold)

    # With one seed, the smaller sample is mostly within the larger.
    samples = [
        [np.array(carve(pool.dataset, rows.tolist(), share, np.random.default_rng(0)), int) for rows in whole]
        for share in SHARES
    ]
    samples = [some for some in samples if all(map(pool.can_fit, some))]
    tasks = [task for some in samples for task in product(learners, zip(some, folds, strict=True))]
    found = iter(side_by_side(predict, tasks, len(pool.rows)))
    for some in samples:
        add_point(some, [np.concatenate([next(found) for _ in folds]) for _ in learners])
    add_point(whole, [learner.held_out(pool.some_folds) for learner in learners])
    return points


def extrapolated(curve: list[dict[str, Any]], rows: int) -> list[float] | None:
    """The scores with so many rows and with twice as many, if the error goes on falling as a power of the rows."""
    if len({point["rows"] for point in curve}) < 2:
        return None
    sizes, errors = np.array([(point["rows"], 1 - point["score"]) for point in curve]).T
    power = min(np.polyfit(np.log(sizes), np.log(errors.clip(1e-4)), 1)[0], 0)
    return [float(1 - errors[-1] * (size / sizes[-1]) ** power) for size in (rows, 2 * rows)]
