"""The rows whose label a model that has not seen them disagrees with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rungway.models.calibration import likelihoods
from rungway.models.choice import Candidate, Part
from rungway.trainer.corpus import Corpus

NOISE_LEVELS = (0.003, 0.01, 0.03, 0.1, 0.3)
FEWEST_ROWS = 4
"""A label with fewer cannot be learnt from the others. It may be a misspelling, but is not called likely wrong."""


@dataclass(frozen=True)
class Suspect:
    row: int
    suggested: Any
    """A label, or a list of them."""
    doubt: float
    """The probability that the row's label is a slip, and not a hard case. With several, the most doubtful one's."""

    @property
    def is_likely(self) -> bool:
        return self.doubt > 0.5


def find_suspects(corpus: Corpus, parts: Sequence[Part]) -> list[Suspect]:
    """Most suspect first. The labels are taken to be the blend's, but for the share of random ones that fits best."""
    model = min((Candidate(corpus, parts, noise=noise) for noise in NOISE_LEVELS), key=lambda each: each.losses.sum())
    objective, probabilities = corpus.objective, model.probabilities()
    truth, suggested = objective.indicators(model.targets), objective.decide(probabilities, [0.5])
    by_model, by_noise = likelihoods(objective, probabilities, truth, model.noise)
    doubts, rare = by_noise / (by_model.astype(float) + by_noise), truth & (truth.sum(axis=0) < FEWEST_ROWS)
    unlearnt = rare if objective.multi_label else rare.any(axis=1, keepdims=True)
    doubts = np.where(unlearnt, np.minimum(doubts, 0.5), doubts).max(axis=1)
    disputed = np.flatnonzero((objective.indicators(suggested) != truth).any(axis=1))
    order = disputed[np.argsort(-doubts[disputed], kind="stable")]
    return list(map(Suspect, model.rows[order].tolist(), objective.names(suggested[order]), doubts[order].tolist()))
