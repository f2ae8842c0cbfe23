"""The linear layer that ends every rung."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors.numpy import load_file, save_file

from .runtime.outputs import Matrix, Targets

if TYPE_CHECKING:
    from .wide_fit import Solution

HEAD_FILE = "head.safetensors"
MAX_ITERATIONS = 5000
NEVER = -100.0
"""This is the bias of a class with no training rows. It is finite, so that fine-tuning can start from it."""
NOTHING_TO_FIT = {"iterations": 0, "converged": True}


@dataclass(frozen=True)
class Head:
    weight: Matrix
    """There is one row for each label, even if there are only two."""
    bias: Matrix

    def logits(self, features: Any) -> Any:
        return features @ self.weight.T + self.bias

    def save(self, folder: Path, name: str = HEAD_FILE) -> None:
        save_file({"weight": np.ascontiguousarray(self.weight), "bias": self.bias}, folder / name)

    @classmethod
    def load(cls, folder: Path, name: str = HEAD_FILE) -> "Head":
        return cls(**load_file(folder / name))


def fit_head(features: Any, targets: Targets, classes: int, c: float, balanced: bool) -> tuple[Head, dict[str, Any]]:
    """Fits a logistic regression, and gives a line for the log that says whether it converged."""
    from .wide_fit import fit_in_the_span, is_wide  # SciPy's optimisers, which predicting should not wait for

    weight = np.zeros((classes, features.shape[1]), dtype=np.float32)
    bias = np.full(classes, NEVER, dtype=np.float32)
    present, positions, counts = np.unique(targets, return_inverse=True, return_counts=True)
    if len(present) < 2:
        bias[present] = 0
        return Head(weight, bias), dict(NOTHING_TO_FIT)
    if is_wide(features, len(present)):
        class_weights = len(targets) / (len(present) * counts) if balanced else np.ones(len(present))
        solution = fit_in_the_span(features, positions, class_weights[positions], c, MAX_ITERATIONS)
    else:
        solution = fit_with_scikit_learn(features, targets, c, balanced)
    weight[present], bias[present] = solution.coefficients, solution.intercepts
    return Head(weight, bias), {"iterations": solution.iterations, "converged": solution.iterations < MAX_ITERATIONS}


def fit_with_scikit_learn(features: Any, targets: Targets, c: float, balanced: bool) -> "Solution":
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    from .wide_fit import Solution

    if 2 * len(np.unique(targets)) > len(targets):
        # With so few rows a class, scikit-learn warns that the task may be a regression. Fits run in threads, which
        # undo each other's warning filters. So it gets each row twice at half the weight, which has the same solution.
        twice = np.tile(np.arange(len(targets)), 2)
        features, targets, c = features[twice], targets[twice], c / 2
    model = LogisticRegression(C=c, class_weight="balanced" if balanced else None, max_iter=MAX_ITERATIONS)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model.fit(features, targets)
    coefficients, intercepts = model.coef_, model.intercept_
    if len(model.classes_) == 2:  # it has one row of log-odds, which a softmax needs as two
        coefficients = np.vstack([-coefficients, coefficients]) / 2
        intercepts = np.concatenate([-intercepts, intercepts]) / 2
    return Solution(coefficients, intercepts, int(model.n_iter_.max()))
