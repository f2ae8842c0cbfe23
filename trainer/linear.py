"""The linear layer that ends every rung."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from .data import Indices
from .runtime.outputs import Matrix

HEAD_FILE = "head.safetensors"
MAX_ITERATIONS = 5000
NEVER = -100.0
"""The bias of a class with no training rows: finite, so that fine-tuning can start from it."""
NOTHING_TO_FIT = {"iterations": 0, "converged": True}


@dataclass(frozen=True)
class Head:
    weight: Matrix
    """One row for each label, also with two labels."""
    bias: Matrix

    def logits(self, features: Any) -> Any:
        return features @ self.weight.T + self.bias

    def save(self, folder: Path, name: str = HEAD_FILE) -> None:
        save_file({"weight": np.ascontiguousarray(self.weight), "bias": self.bias}, folder / name)

    @classmethod
    def load(cls, folder: Path, name: str = HEAD_FILE) -> "Head":
        return cls(**load_file(folder / name))


def fit_head(features: Any, targets: Indices, classes: int, c: float, balanced: bool) -> tuple[Head, dict[str, Any]]:
    """Logistic regression, and a line for the log that says whether it converged."""
    from sklearn.exceptions import ConvergenceWarning  # a job that is given its heads never needs these
    from sklearn.linear_model import LogisticRegression

    weight = np.zeros((classes, features.shape[1]), dtype=np.float32)
    bias = np.full(classes, NEVER, dtype=np.float32)
    if len(np.unique(targets)) < 2:
        bias[targets] = 0
        return Head(weight, bias), dict(NOTHING_TO_FIT)
    model = LogisticRegression(C=c, class_weight="balanced" if balanced else None, max_iter=MAX_ITERATIONS)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")  # few rows a class are no regression
        model.fit(features, targets)
    coefficients, intercepts = model.coef_, model.intercept_
    if len(model.classes_) == 2:  # one row of log-odds, which a softmax needs as two
        coefficients = np.vstack([-coefficients, coefficients]) / 2
        intercepts = np.concatenate([-intercepts, intercepts]) / 2
    weight[model.classes_], bias[model.classes_] = coefficients, intercepts
    iterations = int(model.n_iter_.max())
    return Head(weight, bias), {"iterations": iterations, "converged": iterations < MAX_ITERATIONS}
