"""The probability from which a label is given, chosen on held-out rows."""

from typing import Any

import numpy as np
from scipy.special import expit, logit

CANDIDATE_LOG_ODDS = np.linspace(-12, 12, 481)
SOFTNESS = 0.1
"""A row about this near a threshold, in standard deviations of the log-odds, counts partly on each side of it."""


def best_threshold(has_label: Any, probabilities: Any) -> float:
    """Maximises F1, with a row near the threshold counted partly on each side.

    With hard counts, a rare label's threshold would sit right against whichever of its few rows came out lucky.
    """
    if has_label.all() or not has_label.any():
        return 0.5
    log_odds = logit(probabilities.astype(float).clip(1e-6, 1 - 1e-6))
    width = SOFTNESS * log_odds.std() + 1e-3
    # Rows with nearly the same log-odds share a bin, so that the time does not grow with the rows.
    bins, bin_of_row = np.unique(log_odds.round(2), return_inverse=True)
    share_given = expit((bins - CANDIDATE_LOG_ODDS[:, None]) / width)
    hits = share_given @ np.bincount(bin_of_row, has_label)
    given = share_given @ np.bincount(bin_of_row)
    half_f1 = hits / (given + has_label.sum())
    return round(float(expit(CANDIDATE_LOG_ODDS[half_f1.argmax()])), 6)
