"""What more labels, and corrected ones, would add. The linear rungs are fitted again on fewer rows, or worse labels.

A forecast assumes that the new rows are like the old ones.
"""

from collections.abc import Sequence

import numpy as np

from rungway.data.strata import carve
from rungway.models.choice import Candidate, HeldOut
from rungway.models.evidence import CurvePoint, Forecast
from rungway.models.learners import Learner, predicted_in_folds
from rungway.models.pool import FEWEST_CLUSTERS, Fold, Pool
from rungway.trainer.runtime.outputs import Matrix

SHARES = (0.25, 0.5)
SHARE_OF_THE_LAST_DOUBLING = 0.45
SHARE_OF_THE_ONE_BEFORE = 0.1
"""The next doubling of the rows adds about these shares of what the two measured ones added."""
SHARE_OF_THE_SPOILING = 0.45
"""Correcting gains about this share of what as many more wrong labels cost. An audit lists only some of the wrong
ones, and each further one does more harm than the last."""
STANDARD_ERRORS = 1.7
"""A forecast's margin is so many."""
WORTH_HAVING = 0.005
"""A smaller gain in the metric is not worth paying for."""
MOST_OF_THE_ERROR = 0.5
"""No purchase is expected to remove more than this share of the error that is left."""
LITTLE_LEFT = 0.04
"""The last errors are often ones that no model avoids. A purchase may remove only an eighth of them, which is too
little under this."""
ROWS_FOR_A_PLATEAU = 1000
"""On fewer held-out rows, a gain of WORTH_HAVING is only a few rows, which can be missing by chance."""


def learning_curve(learners: list[Learner], metric: str) -> tuple[list[CurvePoint], Forecast | None]:
    """Gives the blend's held-out score when it learns from a quarter, a half and all of the rows that a fold leaves.

    It also gives the gain from twice the rows, if there are enough for all three points.
    """
    pool = learners[0].pool
    whole_folds = [pool.folds[number] for number in pool.some_folds]
    smaller = [[_with_fewer_rows(pool, fold, share) for fold in whole_folds] for share in SHARES]
    smaller = [folds for folds in smaller if all(pool.can_fit(fold.train) for fold in folds)]
    blends = [*(_fitted_again(learners, folds) for folds in smaller), _as_they_are(learners)]
    points: list[CurvePoint] = [
        {"rows": round(np.mean([len(fold.train) for fold in folds])), "score": blend.score(metric)}
        for folds, blend in zip([*smaller, whole_folds], blends, strict=True)
    ]
    has_grown = len({point["rows"] for point in points}) > len(SHARES)
    can_tell = has_grown and len(np.unique(blends[-1].clusters)) >= FEWEST_CLUSTERS
    return points, _forecast(*blends, metric=metric) if can_tell else None


def gain_from_twice_the_rows(forecast: Forecast | None, error_left: float, held_out_rows: int) -> float | None:
    """Gives a gain only if the rows show on which side of WORTH_HAVING it is."""
    if forecast is None:
        return None
    gain, margin = forecast["gain"], forecast["margin"]
    at_most = MOST_OF_THE_ERROR * error_left
    if forecast["is_learning"] and gain - margin >= WORTH_HAVING:
        return min(gain, at_most) if error_left >= LITTLE_LEFT else None
    if min(gain + margin, at_most) < WORTH_HAVING and held_out_rows >= ROWS_FOR_A_PLATEAU:
        return max(min(gain, at_most), 0)
    return None


def gain_from_correcting(learners: list[Learner], wrong_share: float, metric: str) -> float:
    """Spoils as many labels again as are wrong already, and goes by what that costs.

    Fitting without the suspects would flatter the gain, since the model itself has picked them.
    """
    pool = learners[0].pool
    rng = np.random.default_rng(0)
    targets = pool.corpus.targets.copy()
    by_chance = np.mean([np.array_equal(*targets[pair]) for pair in rng.choice(pool.rows, (1000, 2))])
    spoilt = pool.rows[rng.random(len(pool.rows)) < wrong_share / max(1 - by_chance, wrong_share)]
    targets[spoilt] = targets[rng.choice(pool.rows, len(spoilt))]
    misled = [learner.with_targets(targets) for learner in learners]
    folds = [pool.folds[number] for number in pool.some_folds]
    with_spoilt_labels = _blend(pool, folds, predicted_in_folds(misled, folds))
    cost = _as_they_are(learners).score(metric) - with_spoilt_labels.score(metric)
    return SHARE_OF_THE_SPOILING * max(cost, 0)


def _forecast(quarter: Candidate, half: Candidate, whole: Candidate, *, metric: str) -> Forecast:
    first, last = half.lead_over(quarter, metric), whole.lead_over(half, metric)
    resampled = SHARE_OF_THE_ONE_BEFORE * first.resampled + SHARE_OF_THE_LAST_DOUBLING * last.resampled
    loss_saved, its_error = whole.loss_saved_over(quarter)
    return {
        "gain": SHARE_OF_THE_ONE_BEFORE * first.value + SHARE_OF_THE_LAST_DOUBLING * last.value,
        "margin": STANDARD_ERRORS * float(resampled.std()),
        "is_learning": loss_saved > 2 * its_error,
    }


def _as_they_are(learners: list[Learner]) -> Candidate:
    pool = learners[0].pool
    folds = [pool.folds[number] for number in pool.some_folds]
    return _blend(pool, folds, [learner.held_out(pool.some_folds) for learner in learners])


def _fitted_again(learners: list[Learner], folds: list[Fold]) -> Candidate:
    return _blend(learners[0].pool, folds, predicted_in_folds(learners, folds))


def _with_fewer_rows(pool: Pool, fold: Fold, share: float) -> Fold:
    """With one seed, the smaller sample lies mostly within the larger.

    Picked rows are taken back newest first. Without the earlier ones they teach far less, and the curve would be steep.
    """
    rows, dataset = np.sort(fold.train), pool.dataset
    first_picked = next((place for place, row in enumerate(rows) if dataset.rows[row].only_trains), len(rows))
    if share * len(rows) >= first_picked:
        return Fold(rows[: round(share * len(rows))], fold.held_out)
    before_picking = fold.train[np.isin(fold.train, rows[:first_picked])].tolist()
    sample = carve(dataset, before_picking, share * (len(rows) / first_picked), np.random.default_rng(0))
    return Fold(np.array(sample, dtype=int), fold.held_out)


def _blend(pool: Pool, folds: Sequence[Fold], probabilities: list[Matrix]) -> Candidate:
    held_out = np.concatenate([fold.held_out for fold in folds])
    return Candidate(pool.corpus, [HeldOut("", held_out, of_a_learner) for of_a_learner in probabilities])
