"""Fits a blend's weights on held-out rows. They minimise log loss, so the same fit calibrates it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize

from rungway.trainer.runtime.outputs import Matrix, Targets
from rungway.trainer.task import Task

NOISE = 1e-3
"""We assume that this share of the labels is random, so that one wrong label cannot flatten all probabilities."""
PRIOR_SPREAD = 2.0
"""Without a prior on each weight and bias, rows that are all right would give infinite confidence."""
LEAST_WEIGHT = 0.02
"""With no weight, a part would give every text the same answer. With this, it keeps its answers and is unsure."""


@dataclass(frozen=True)
class Blend:
    weights: list[float]
    """There is one for each part."""
    bias: list[float]
    """There is one for each label."""

    def probabilities(self, task: Task, parts: Sequence[Matrix]) -> Matrix:
        return task.blend(parts, self.weights, self.bias)


def fitted_biases(task: Task) -> int:
    """Counts the biases that a blend fits: one for each label that is a decision of its own."""
    return 0 if task.labels_compete else len(task.labels)


def fit_blend(task: Task, parts: Sequence[Matrix], targets: Targets, bias: Any = 0.0, noise: float = NOISE) -> Blend:
    """A bias that is not fitted stays as it is given."""
    logits = np.stack([task.logits(part) for part in parts])
    truth = task.ideal(targets)
    given_bias = np.zeros(len(task.labels)) + bias
    weight_count, bias_count = len(parts), fitted_biases(task)
    start = np.r_[np.full(weight_count, 1 / weight_count), given_bias[:bias_count]]

    def blend_at(values: Any) -> Blend:
        weights, biases = values[:weight_count], values[weight_count:]
        return Blend(weights.tolist(), np.r_[biases, given_bias[bias_count:]].tolist())

    def loss_and_gradient(values: Any) -> tuple[float, Any]:
        blend = blend_at(values)
        weighted = np.tensordot(np.array(blend.weights, dtype=np.float32), logits, 1)
        probabilities = task.activation(weighted + np.array(blend.bias, dtype=np.float32))
        by_model, by_noise = task.likelihoods(probabilities, truth, noise)
        slopes = task.slopes(probabilities, truth) * (by_model / (by_model + by_noise))
        gradient = np.r_[np.tensordot(logits, slopes, 2), slopes.sum(axis=0)[:bias_count]]
        strayed = (values - start) / PRIOR_SPREAD
        loss = -np.log(by_model + by_noise).sum(dtype=np.float64) + strayed @ strayed / 2
        return loss / len(truth), (gradient + strayed / PRIOR_SPREAD) / len(truth)

    bounds = [(LEAST_WEIGHT, None)] * weight_count + [(None, None)] * bias_count
    solution = minimize(loss_and_gradient, start, jac=True, bounds=bounds, options={"ftol": 1e-6})
    return blend_at(solution.x)


def log_losses(task: Task, probabilities: Matrix, targets: Targets, noise: float = NOISE) -> Any:
    """Gives the log loss of each row."""
    by_model, by_noise = task.likelihoods(probabilities, task.ideal(targets), noise)
    return -np.log(by_model + by_noise).sum(axis=1, dtype=np.float64)
