"""The rows whose label a model that has not seen them disagrees with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rungway.models.choice import Candidate, HeldOut
from rungway.trainer.corpus import Corpus

NOISE_LEVELS = (0.003, 0.01, 0.03, 0.1, 0.3)
FEWEST_ROWS = 4
"""A label with fewer rows cannot be cross-validated. It may be a misspelling, but is not called likely wrong."""


@dataclass(frozen=True)
class Suspect:
    row: int
    suggested: Any
    """A label, or a list of them."""
    doubt: float
    """The probability that the row's label is a slip, and not a hard case. Of several labels, the highest counts."""

    @property
    def is_likely(self) -> bool:
        return self.doubt > 0.5


def find_suspects(corpus: Corpus, parts: Sequence[HeldOut]) -> list[Suspect]:
    """Gives the most suspect first.

    We assume that most labels follow the blend's probabilities and the rest are random, and take the share of random
    ones that explains the labels best.
    """
    task = corpus.task
    at_each_level = [Candidate(corpus, parts, noise=noise) for noise in NOISE_LEVELS]
    model = min(at_each_level, key=lambda candidate: candidate.losses.sum())
    probabilities = model.probabilities()
    truth = task.indicators(model.targets)
    by_model, by_noise = task.likelihoods(probabilities, truth, model.noise)
    doubts = by_noise / (by_model.astype(float) + by_noise)
    is_too_rare = task.decisions_about(truth & (truth.sum(axis=0) < FEWEST_ROWS))
    doubts = np.where(is_too_rare, np.minimum(doubts, 0.5), doubts).max(axis=1)

    suggested = task.decide(probabilities, None)
    disputed = np.flatnonzero((task.indicators(suggested) != truth).any(axis=1))
    order = disputed[np.argsort(-doubts[disputed], kind="stable")]
    return list(map(Suspect, model.rows[order].tolist(), task.names(suggested[order]), doubts[order].tolist()))
