"""The linear layer that ends every rung."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from .logistic import MOST_ITERATIONS, EachLabelAlone, Layer, Loss, OneOfTheLabels, SquaredError, minimise
from .runtime.outputs import Matrix, Targets

HEAD_FILE = "head.safetensors"
NEVER = -100.0
"""This is the bias of a class with no training rows. It is finite, so that fine-tuning can start from it."""


@dataclass(frozen=True)
class Head:
    weight: Matrix
    """There is one row for each label, even if there are only two."""
    bias: Matrix

    def logits(self, features: Any) -> Any:
        return features @ self.weight.T + self.bias

    def save(self, folder: Path) -> None:
        save_file({"weight": np.ascontiguousarray(self.weight), "bias": self.bias}, folder / HEAD_FILE)

    @classmethod
    def load(cls, folder: Path) -> "Head":
        return cls(**load_file(folder / HEAD_FILE))


Fit = tuple[Head, dict[str, Any]]
"""A head, and a line for the log that says whether its fit converged."""


def fit_one_of(features: Any, targets: Targets, classes: int, c: float, balanced: bool, start: Head | None) -> Fit:
    """Fits a logistic regression for one class in each row. A `start` that is near the solution saves time."""
    weight = np.zeros((classes, features.shape[1]), dtype=np.float32)
    bias = np.full(classes, NEVER, dtype=np.float32)
    present, positions, counts = np.unique(targets, return_inverse=True, return_counts=True)
    class_weights = len(targets) / (len(present) * counts) if balanced else np.ones(len(present))
    log_shares = np.log(class_weights * counts)
    bias[present] = log_shares - log_shares.mean()
    if len(present) == 2:  # a softmax splits the log-odds over two rows of weights, which halves their penalty
        c /= 2
    loss = OneOfTheLabels(positions, (c * class_weights[positions]).astype(np.float32))
    return _fit(features, loss, Head(weight, bias), present, start)


def fit_each_alone(features: Any, has_label: Targets, c: float, start: Head | None) -> Fit:
    """Fits a logistic regression for each column of `has_label`."""
    weight = np.zeros((has_label.shape[1], features.shape[1]), dtype=np.float32)
    bias = np.where(has_label.all(axis=0), -NEVER, NEVER).astype(np.float32)
    varying = np.flatnonzero(has_label.any(axis=0) & ~has_label.all(axis=0))
    shares = has_label[:, varying].mean(axis=0)
    bias[varying] = np.log(shares / (1 - shares))
    loss = EachLabelAlone(has_label[:, varying], np.full(len(has_label), c, dtype=np.float32))
    return _fit(features, loss, Head(weight, bias), varying, start)


def fit_numbers(features: Any, numbers: Matrix, c: float, start: Head | None) -> Fit:
    """Fits a ridge regression to one column of numbers."""
    head = Head(np.zeros((1, features.shape[1]), dtype=np.float32), numbers.mean(axis=0))
    loss = SquaredError(numbers, np.full(len(numbers), c, dtype=np.float32))
    return _fit(features, loss, head, np.arange(1), start)


def _fit(features: Any, loss: Loss, head: Head, labels: Any, start: Head | None) -> Fit:
    """Fills in the rows of the `head` for those labels."""
    iterations = 0
    if len(labels):
        start = start or head
        layer = Layer(np.ascontiguousarray(start.weight[labels].T), start.bias[None, labels])
        iterations = minimise(features.astype(np.float32, copy=False), loss, layer)
        head.weight[labels], head.bias[labels] = layer.weights.T, layer.biases[0]
    return head, {"iterations": iterations, "converged": iterations < MOST_ITERATIONS}
