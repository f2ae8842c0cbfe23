"""Fits a blend's weights on held-out rows. They minimise log loss, so the same fit calibrates it."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

import numpy as np
from scipy.optimize import minimize

from rungway.trainer.blend import Blend
from rungway.trainer.data import Matrix, Targets
from rungway.trainer.objectives import Objective

NOISE = 1e-3
"""The share of labels that are taken to be random, so that one wrong label cannot flatten all probabilities."""
SPREAD = 2.0
"""Of the prior on each weight and bias. Without one, rows that are all right would give infinite confidence."""


def fit_blend(
    objective: Objective, parts: Sequence[Matrix], targets: Targets, bias: Any = 0.0, noise: float = NOISE
) -> Blend:
    """With several labels for each text, each label's bias is fitted too. Otherwise it stays as given."""
    logits, count = np.stack([objective.logits(part) for part in parts]), len(parts)
    truth, bias = objective.indicators(targets), np.zeros(len(objective.labels)) + bias
    start = np.r_[np.full(count, 1 / count), bias if objective.multi_label else []]

    def blend_at(values: Any) -> Blend:
        return Blend(values[:count].tolist(), (values[count:] if objective.multi_label else bias).tolist())

    def loss_and_gradient(values: Any) -> tuple[float, Any]:
        weights, shift = (np.array(each, dtype=np.float32) for each in astuple(blend_at(values)))
        probabilities = objective.activation(np.tensordot(weights, logits, 1) + shift)
        by_model, by_noise = likelihoods(objective, probabilities, truth, noise)
        slopes = (probabilities - truth) * (by_model / (by_model + by_noise))
        gradient = np.r_[np.tensordot(logits, slopes, 2), slopes.sum(axis=0) if objective.multi_label else []]
        strayed = (values - start) / SPREAD
        loss = -np.log(by_model + by_noise).sum(dtype=np.float64) + strayed @ strayed / 2
        return loss / len(truth), (gradient + strayed / SPREAD) / len(truth)

    bounds = [(0, None)] * count + [(None, None)] * (len(start) - count)
    return blend_at(minimize(loss_and_gradient, start, jac=True, bounds=bounds, options={"ftol": 1e-6}).x)


def log_losses(objective: Objective, probabilities: Matrix, targets: Targets, noise: float = NOISE) -> Any:
    """One for each row."""
    by_model, by_noise = likelihoods(objective, probabilities, objective.indicators(targets), noise)
    return -np.log(by_model + by_noise).sum(axis=1, dtype=np.float64)


def likelihoods(objective: Objective, probabilities: Matrix, truth: Any, noise: float) -> tuple[Any, float]:
    """For each decision of each row: how likely the model makes the given answer, and how likely noise does."""
    by_noise = noise / len(objective.labels)
    if objective.multi_label:
        return (1 - 2 * by_noise) * np.where(truth, probabilities, 1 - probabilities), by_noise
    return (1 - noise) * probabilities[truth][:, None], by_noise
