"""The probability from which a label is given, chosen on held-out rows."""

from typing import Any

import numpy as np
from scipy.special import expit, logit

CANDIDATES = np.linspace(-12, 12, 481)
"""In log-odds."""
SOFTNESS = 0.1
"""How far a row reaches, in standard deviations of the log-odds."""


def best_threshold(has_label: Any, probabilities: Any) -> float:
    """Maximises F1, with a row near the threshold counted partly on each side.

    With hard counts, a rare label's threshold would sit right against whichever of its few rows came out lucky.
    """
    if has_label.all() or not has_label.any():
        return 0.5
    odds = logit(probabilities.astype(float).clip(1e-6, 1 - 1e-6))
    width = SOFTNESS * odds.std() + 1e-3
    values, places = np.unique(odds.round(2), return_inverse=True)  # so that the time does not grow with the rows
    given = expit((values - CANDIDATES[:, None]) / width)
    f1 = given @ np.bincount(places, has_label) / (given @ np.bincount(places) + has_label.sum())
    return round(float(expit(CANDIDATES[f1.argmax()])), 6)
