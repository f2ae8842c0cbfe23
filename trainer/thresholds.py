"""The probability from which each label is given, chosen on held-out rows.

The plain thresholds are moved together, and then one by one. A move is kept only if, when it is chosen on some clusters
of rows, it raises the F1 on the others.

A rung's validation scores are slightly optimistic, since the same rows chose its thresholds. Its test scores are not.
"""

from typing import Any

import numpy as np
from scipy.special import expit, logit

FOLDS = 3
STEP = 0.1
LOG_ODDS = np.arange(-120, 121) * STEP
"""Rows are counted in bins at these distances from their label's threshold, and each is a move that is tried."""
NO_MOVE = len(LOG_ODDS) // 2
SOFTNESS = 0.1
"""A row about this near a threshold, in standard deviations of the log-odds, counts partly on each side of it."""
FEWEST_CLUSTERS = 10
"""With fewer that have the label, a threshold would sit against whichever of them came out lucky."""
MOST_GIVEN = 1.5
"""A model that knows nothing gets its best F1 by giving a label to every text. So a move may give it to at most this
many times the rows that have it."""


def choose_thresholds(has_label: Any, probabilities: Any, clusters: Any, plain_log_odds: Any) -> list[float]:
    """`has_label` and `probabilities` have a row for each text and a column for each label."""
    labels = has_label.shape[1]
    over_plain = logit(probabilities.astype(float).clip(1e-9, 1 - 1e-7)) - plain_log_odds
    _, cluster_numbers = np.unique(clusters, return_inverse=True)
    together = _move(has_label.ravel(), over_plain.ravel(), cluster_numbers.repeat(labels))
    own = [_move(has_label[:, label], over_plain[:, label] - together, cluster_numbers) for label in range(labels)]
    return [float(f"{threshold:.6g}") for threshold in expit(plain_log_odds + together + np.array(own))]


def _move(has_label: Any, log_odds: Any, clusters: Any) -> float:
    """Gives the change to a threshold at log-odds of 0, or 0 if none earns its place."""
    if len(np.unique(clusters[has_label])) < FEWEST_CLUSTERS or has_label.all():
        return 0.0
    bins = np.floor(log_odds / STEP + NO_MOVE).clip(0, len(LOG_ODDS) - 1).astype(int)
    places = clusters % FOLDS * len(LOG_ODDS) + bins
    rows = np.bincount(places, minlength=FOLDS * len(LOG_ODDS)).reshape(FOLDS, -1)
    positives = np.bincount(places, has_label, minlength=rows.size).reshape(FOLDS, -1)
    width = SOFTNESS * log_odds.std() + 1e-3
    share_given = expit((LOG_ODDS + STEP / 2 - LOG_ODDS[:, None]) / width)

    def best_on(folds: Any) -> int:
        in_bins, with_label = rows[folds].sum(axis=0), positives[folds].sum(axis=0)
        given = share_given @ in_bins
        half_f1 = share_given @ with_label / (given + with_label.sum() + 1e-9)
        return int(np.where(given <= MOST_GIVEN * with_label.sum(), half_f1, -1).argmax())

    def half_f1_with(moves: list[int]) -> float:
        """Takes a move for each fold."""
        is_given = np.arange(len(LOG_ODDS)) >= np.array(moves)[:, None]
        return float(positives[is_given].sum() / (rows[is_given].sum() + positives.sum()))

    from_the_others = [best_on(np.arange(FOLDS) != fold) for fold in range(FOLDS)]
    if half_f1_with(from_the_others) <= half_f1_with([NO_MOVE] * FOLDS):
        return 0.0
    return float(LOG_ODDS[best_on(slice(None))])
