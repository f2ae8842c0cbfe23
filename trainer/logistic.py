"""Logistic and ridge regression with scikit-learn's objective, by conjugate gradients in single precision.

The objective is `c` times the rows' weighted loss, plus half the sum of the squared weights. scikit-learn's L-BFGS
holds fifty times the memory of the weights, and spends most of its time on that. This holds five times. And since the
logits are linear in the weights, the search along a direction needs no further pass over the features.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .errors import TrainerError

MOST_ITERATIONS = 2000
SETTLED = 5e-5
"""A fit ends once its last few steps together have gained less than this share of the objective."""
LAST_FEW = 3
LEFT_TO_LEARN = 0.01
"""A rare label is little of the objective. So its gradient must also fall to this share of its rows' weight."""
FLAT_ENOUGH = 0.2
"""A step ends where the slope along it is this share of what it was at the start."""
MOST_TRIES = 20
LONGEST_STEP = 100
"""No step moves the logits of a typical row further."""
NEGLIGIBLE = 1e-7
"""A gain this small may be no more than rounding."""
BIAS_PACE = 0.05
"""A bias is the weight of a feature that is always 1. Ours vary far less, so it takes smaller steps than they do."""
TINY = 1e-20
COPIES_OF_THE_WEIGHTS = 7
"""Two of them are the head that a fit starts from, and the one that it gives."""
COPIES_OF_THE_LOGITS = 9


class Parabola(NamedTuple):
    slope: Any
    curvature: Any


@dataclass(frozen=True)
class Loss(ABC):
    truth: Any
    row_weights: Any
    """They include `c`."""

    @abstractmethod
    def probabilities(self, logits: Any) -> Any:
        """May overwrite the logits."""

    @abstractmethod
    def errors(self, probabilities: Any) -> Any:
        """Gives the gradient of the loss in the logits."""

    @abstractmethod
    def value(self, probabilities: Any) -> Any: ...

    @abstractmethod
    def label_weights(self) -> Any:
        """Adds up the weights of each label's rows."""

    @abstractmethod
    def along(self, change: Any, probabilities: Any) -> Parabola:
        """Gives the first two derivatives of the loss along a `change` in the logits."""

    @abstractmethod
    def dot(self, left: Any, right: Any) -> Any:
        """Takes two arrays with a column for each label. Like `value`, it gives a number for each separate problem."""


class OneOfTheLabels(Loss):
    """A softmax. The `truth` has the number of each row's label, and all the labels are one problem."""

    def probabilities(self, logits: Any) -> Any:
        logits -= logits.max(axis=1, keepdims=True)
        powers = np.exp(logits, out=logits)
        powers /= powers.sum(axis=1, keepdims=True)
        return powers

    def errors(self, probabilities: Any) -> Any:
        errors = probabilities * self.row_weights[:, None]
        errors[self._true_cells] -= self.row_weights
        return errors

    def value(self, probabilities: Any) -> Any:
        return -self.row_weights @ np.log(probabilities[self._true_cells] + TINY)

    def label_weights(self) -> Any:
        return np.bincount(self.truth, self.row_weights)

    def along(self, change: Any, probabilities: Any) -> Parabola:
        weighted = probabilities * change
        mean, mean_square = np.einsum("ij->i", weighted), np.einsum("ij,ij->i", weighted, change)
        slopes, curvatures = mean - change[self._true_cells], mean_square - mean**2
        return Parabola(self.row_weights @ slopes, self.row_weights @ curvatures)

    def dot(self, left: Any, right: Any) -> Any:
        return np.vdot(left, right)

    @cached_property
    def _true_cells(self) -> tuple[Any, Any]:
        return np.arange(len(self.truth)), self.truth


class EachLabelAlone(Loss):
    """A sigmoid for each label. The `truth` has a column of truth values for each, which is a problem of its own."""

    def probabilities(self, logits: Any) -> Any:
        with np.errstate(over="ignore"):  # infinity gives the right answer, which is 0
            return 1 / (1 + np.exp(-logits))

    def errors(self, probabilities: Any) -> Any:
        return (probabilities - self.truth) * self.row_weights[:, None]

    def value(self, probabilities: Any) -> Any:
        return -self.row_weights @ np.log(np.where(self.truth, probabilities, 1 - probabilities) + TINY)

    def label_weights(self) -> Any:
        return self.row_weights @ self.truth

    def along(self, change: Any, probabilities: Any) -> Parabola:
        slopes = (probabilities - self.truth) * change
        curvatures = probabilities * (1 - probabilities) * change**2
        return Parabola(self.row_weights @ slopes, self.row_weights @ curvatures)

    def dot(self, left: Any, right: Any) -> Any:
        return np.einsum("ij,ij->j", left, right)


class SquaredError(Loss):
    """Half the square of each error. The `truth` is one column of numbers, which the logits are to equal."""

    def probabilities(self, logits: Any) -> Any:
        return logits

    def errors(self, probabilities: Any) -> Any:
        return (probabilities - self.truth) * self.row_weights[:, None]

    def value(self, probabilities: Any) -> Any:
        return self.row_weights @ (probabilities - self.truth) ** 2 / 2

    def label_weights(self) -> Any:
        return self.row_weights.sum()

    def along(self, change: Any, probabilities: Any) -> Parabola:
        return Parabola(self.row_weights @ ((probabilities - self.truth) * change), self.row_weights @ change**2)

    def dot(self, left: Any, right: Any) -> Any:
        return np.einsum("ij,ij->j", left, right)


@dataclass
class Layer:
    """A linear layer, or a gradient or a direction of one."""

    weights: Any
    """There is a row for each feature, and a column for each label."""
    biases: Any
    """They are one row."""

    def zeros(self) -> "Layer":
        return Layer(np.zeros_like(self.weights), np.zeros_like(self.biases))


def bytes_to_fit(rows: int, features: int, labels: int) -> int:
    """The features themselves are not counted."""
    return 4 * labels * (COPIES_OF_THE_WEIGHTS * features + COPIES_OF_THE_LOGITS * rows)


def minimise(features: Any, loss: Loss, layer: Layer) -> int:
    """Changes the layer in place, and counts the iterations that this took. The `features` may be sparse."""
    logits = features @ layer.weights + layer.biases
    probabilities = loss.probabilities(logits.copy())
    # With centred features, the biases need not make up for each change in the weights, which saves many steps.
    # Sparse features would become dense, so we centre their products.
    row_shares = loss.row_weights / loss.row_weights.sum()
    centre = features.T @ row_shares

    def inner(left: Layer, right: Layer) -> Any:
        return loss.dot(left.weights, right.weights) + BIAS_PACE * loss.dot(left.biases, right.biases)

    direction, last_gradient, last_square = layer.zeros(), layer.zeros(), np.inf
    objectives = []
    for iteration in range(MOST_ITERATIONS):
        objectives.append(loss.value(probabilities) + loss.dot(layer.weights, layer.weights) / 2)
        if not np.isfinite(objectives[-1]).all():
            raise TrainerError("A linear layer cannot be fitted, since some features are not finite numbers.")
        errors = loss.errors(probabilities)
        error_sums = errors.sum(axis=0, keepdims=True)
        errors -= row_shares[:, None] * error_sums
        gradient = Layer(features.T @ errors, error_sums)
        gradient.weights += layer.weights
        if _has_settled(objectives) and (_lengths(gradient) <= LEFT_TO_LEARN * loss.label_weights()).all():
            return iteration

        # This is Polak and Ribiere's rule for how much of the last direction to keep.
        square = inner(gradient, gradient)
        kept = np.maximum(square - inner(gradient, last_gradient), 0) / (last_square + TINY)
        last_gradient, last_square = gradient, square
        direction.weights *= kept
        direction.weights -= gradient.weights
        direction.biases = kept * direction.biases - BIAS_PACE * gradient.biases

        bias_change = direction.biases - centre @ direction.weights
        change = features @ direction.weights + bias_change
        penalty = Parabola(loss.dot(layer.weights, direction.weights), loss.dot(direction.weights, direction.weights))
        step, probabilities = _best_step(loss, logits, probabilities, change, penalty)
        if not step.any():
            return iteration
        layer.weights += step * direction.weights
        layer.biases += step * bias_change
        logits += step * change
    return MOST_ITERATIONS


def _lengths(layer: Layer) -> Any:
    """Gives a length for each label."""
    return np.sqrt(np.einsum("ij,ij->j", layer.weights, layer.weights) + layer.biases[0] ** 2)


def _has_settled(objectives: list[Any]) -> bool:
    if len(objectives) <= LAST_FEW:
        return False
    return bool(np.all(objectives[-1 - LAST_FEW] - objectives[-1] <= SETTLED * objectives[-1]))


def _best_step(loss: Loss, logits: Any, probabilities: Any, change: Any, penalty: Parabola) -> tuple[Any, Any]:
    """Finds the objective's minimum along a direction by Newton's method, and also gives the probabilities there."""
    step = np.zeros_like(penalty.slope)
    # Where the probabilities are all near 0 or 1, the curvature says nothing of how far to go.
    longest = LONGEST_STEP / np.sqrt(loss.dot(change, change) / len(change) + TINY)
    too_short, too_long = -longest, longest
    for tries in range(MOST_TRIES):
        of_the_loss = loss.along(change, probabilities)
        slope = of_the_loss.slope + penalty.slope + step * penalty.curvature
        curvature = np.maximum(of_the_loss.curvature, 0) + penalty.curvature
        if tries == 0:
            flat_enough = FLAT_ENOUGH * abs(slope)
        is_found = (abs(slope) <= flat_enough) | (slope**2 <= NEGLIGIBLE * curvature)
        if is_found.all():
            break
        too_short, too_long = np.where(slope < 0, step, too_short), np.where(slope < 0, too_long, step)
        proposed = step - slope / (curvature + TINY)
        is_between = (too_short <= proposed) & (proposed <= too_long)
        step = np.where(is_found, step, np.where(is_between, proposed, (too_short + too_long) / 2))
        probabilities = loss.probabilities(logits + step * change)
    return step, probabilities
