"""The probability from which a label is given, chosen on held-out rows."""

from typing import Any

import numpy as np
from scipy.special import expit, logit

CANDIDATES = np.linspace(-8, 8, 321)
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

    def f1(threshold: float) -> float:
        given = expit((odds - threshold) / width)
        return float(given[has_label].sum() / (given.sum() + has_label.sum()))

    return round(float(expit(max(CANDIDATES, key=f1))), 6)
