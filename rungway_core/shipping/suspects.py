"""The rows whose label a model that has not seen them disagrees with."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rungway_core.shipping.choice import Candidate

SURE = 0.9
"""From this doubt on, a label is called likely wrong."""


@dataclass(frozen=True)
class Suspect:
    row: int
    suggested: Any
    """A label, or a list of them."""
    doubt: float
    """The probability of the suggestion, if it is either that or the row's own label."""


def find_suspects(model: Candidate) -> list[Suspect]:
    """Most suspect first. With several labels, the doubt is that of the row's most doubtful one."""
    objective, probabilities = model.corpus.objective, model.probabilities().astype(float)
    truth = objective.indicators(model.targets)
    if objective.multi_label:
        suggested, doubts = probabilities > 0.5, np.where(truth, 1 - probabilities, probabilities).max(axis=1)
    else:
        suggested, top = probabilities.argmax(axis=1), probabilities.max(axis=1)
        doubts = top / (top + probabilities[truth])
    order = np.argsort(-doubts, kind="stable")[: (doubts > 0.5).sum()]
    found = zip(model.rows[order].tolist(), objective.names(suggested[order]), doubts[order].tolist(), strict=True)
    return [Suspect(*each) for each in found]


def likely_wrong(model: Candidate) -> int:
    """Counts the rows where the model is sure of another answer, and not merely sure that theirs is not it."""
    objective, probabilities = model.corpus.objective, model.probabilities()
    truth = objective.indicators(model.targets)
    against = np.where(truth, (1 - probabilities) * objective.multi_label, probabilities)
    return int((against.max(axis=1) >= SURE).sum())
