"""The shipped model: a weighted sum of its parts' log-probabilities."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .data import Matrix
from .objectives import Objective

PARTS_FOLDER = "parts"


@dataclass(frozen=True)
class Blend:
    weights: list[float]
    """One for each part. Their sum is the inverse of the temperature, so a blend of one is that part calibrated."""
    bias: list[float]
    """One for each label."""

    @classmethod
    def of_model(cls, about: Mapping[str, Any]) -> Self:
        return cls([part["weight"] for part in about["parts"]], about["bias"])

    def probabilities(self, objective: Objective, parts: Sequence[Matrix]) -> Matrix:
        weighted = (weight * objective.logits(part) for weight, part in zip(self.weights, parts, strict=True))
        return objective.activation(sum(weighted) + np.array(self.bias, dtype=np.float32))
