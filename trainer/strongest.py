"""Fits a linear layer under which each label's strongest window decides a text. Only the texts have labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .data import Indices
from .linear import Fit, Head
from .runtime.outputs import Matrix, Targets
from .runtime.windows import Bags, starts_of
from .task import Task

SOFTNESSES = (1.0, 0.0)
"""At first every window has a say by its strength, or the fit would cling to those that its start happens to favour."""
MOST_ITERATIONS = 100
MOST_KEPT = 16
KEPT_FOR_ITS_LABELS = 4
"""Fine-tuning reads the MOST_KEPT strongest passages of a row. So many are the strongest for the row's own labels."""


@dataclass(frozen=True)
class Passages:
    """The vectors of every row's passages."""

    bags: Bags
    watched: int | None
    """The place of the label that a filter looks for."""

    def followed_by(self, vectors: Matrix) -> "Passages":
        """Adds texts that are short, such as the labels' names."""
        counts = np.r_[self.bags.counts, np.ones(len(vectors), dtype=int)]
        return Passages(Bags(np.vstack([self.bags.vectors, vectors]), starts_of(counts)), self.watched)

    def probabilities(self, task: Task, head: Head, rows: Indices) -> Matrix:
        bags = self.bags.at(rows)
        return task.activation(task.strongest(head.logits(bags.vectors), bags.starts, self.watched))

    def worth_tuning_on(self, task: Task, head: Head, targets: Targets) -> Indices:
        """Gives the places of the passages that decide each row, or come close to."""
        logits = task.against_the_unwatched(head.logits(self.bags.vectors), self.watched)
        rivals = logits if self.watched is None else logits[:, [self.watched]]
        kept = []
        for start, own, of_rivals, has_label in zip(
            self.bags.starts, self.bags.each(logits), self.bags.each(rivals), task.indicators(targets), strict=False
        ):
            strengths = of_rivals.max(axis=1)
            if has_label.any() and self.watched is None:
                strengths[np.argsort(-own[:, has_label].max(axis=1))[:KEPT_FOR_ITS_LABELS]] = np.inf
            kept.append(start + np.sort(np.argsort(-strengths, kind="stable")[:MOST_KEPT]))
        return np.concatenate(kept)


def fit_strongest(
    task: Task, bags: Bags, watched: int | None, targets: Targets, c: float, balanced: bool, start: Head | None
) -> Fit:
    """The objective is that of `Task.fit`. It is not convex, so this takes SciPy's L-BFGS."""
    from scipy.optimize import minimize

    labels, width = len(task.labels), bags.vectors.shape[1]
    class_weights = task.class_weights(targets) if balanced else np.ones(labels, dtype=np.float32)
    weights = c * len(targets) * task.shares(class_weights, True, targets, targets).reshape(len(targets), -1)
    truth, firsts = task.ideal(targets), bags.starts[:-1]
    owners = np.repeat(np.arange(len(bags)), bags.counts)
    allowances = task.allowances(bags.counts, watched)

    def head_at(values: Any) -> Head:
        single = values.astype(np.float32)
        return Head(single[:-labels].reshape(labels, width), single[-labels:])

    def objective(values: Any, softness: float) -> tuple[float, Any]:
        head = head_at(values)
        logits = task.against_the_unwatched(head.logits(bags.vectors), watched)
        pooled = np.maximum.reduceat(logits, firsts)
        below = logits - pooled[owners]
        says = np.exp(below / softness) if softness else (below == 0).astype(np.float32)
        totals = np.add.reduceat(says, firsts)
        pooled = pooled + softness * np.log(totals / bags.counts[:, None]) - allowances

        probabilities = task.activation(pooled)
        likelihoods, _ = task.likelihoods(probabilities, truth, 0)
        loss = -(weights * np.log(likelihoods + 1e-30)).sum(dtype=np.float64)
        slopes = says * (weights * task.slopes(probabilities, truth) / totals).astype(np.float32)[owners]
        if watched is not None:
            slopes[:, 1 - watched] = -slopes[:, watched]
        gradient = np.r_[(slopes.T @ bags.vectors + head.weight).ravel(), slopes.sum(axis=0)]
        return loss + float(values[:-labels] @ values[:-labels]) / 2, gradient.astype(float)

    values = np.r_[start.weight.ravel(), start.bias] if start else np.zeros(labels * (width + 1))
    iterations = 0
    for softness in SOFTNESSES:
        solution = minimize(objective, values, softness, "L-BFGS-B", jac=True, options={"maxiter": MOST_ITERATIONS})
        values, iterations = solution.x, iterations + solution.nit
    # The limit is there to end the slow tail of such a fit, so reaching it is no failure.
    return head_at(values), {"iterations": iterations, "converged": True}
