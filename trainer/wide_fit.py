"""scikit-learn's multinomial logistic regression, several times faster where the weights far outnumber the rows.

There L-BFGS spends nearly all its time on its own vectors, which have a value for each class and feature. But the
weights never leave the span of the rows, and L-BFGS takes the same steps in any orthonormal basis. So we fit in a basis
of that span, and stop at the step at which scikit-learn would.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf
from scipy.optimize import minimize
from scipy.sparse import issparse
from scipy.special import log_softmax

TOLERANCE = 1e-4
"""scikit-learn stops once no entry of the gradient is larger."""
IN_THE_SPAN_ALREADY = 1e-9
"""A row adds no direction if its squared distance from the span of the others is less."""


class Solution(NamedTuple):
    coefficients: Any
    intercepts: Any
    iterations: int


def is_wide(features: Any, classes: int) -> bool:
    """Finding the basis takes time with the square of the rows, which the smaller vectors have to win back."""
    rows, columns = features.shape
    return bool(issparse(features) and classes > 2 and 2 * rows < columns and rows**2 < 4 * classes * columns)


@dataclass(frozen=True)
class Span:
    coordinates: Any
    """Each row in the basis."""
    spanning_rows: Any
    triangle: Any
    """The `coordinates` of the `spanning_rows`."""

    @classmethod
    def of(cls, features: Any) -> Self:
        features = features.astype(np.float64)
        products = (features @ features.T).toarray()
        factor, pivots, rank, _ = dpstrf(products, tol=IN_THE_SPAN_ALREADY, lower=True)
        order = pivots - 1
        ordered = np.tril(factor)[:, :rank]
        return cls(ordered[np.argsort(order)], features[order[:rank]], ordered[:rank])

    def in_features(self, vectors: Any) -> Any:
        """Takes columns in the basis, and gives them with a row for each feature."""
        return self.spanning_rows.T @ solve_triangular(self.triangle, vectors, trans="T", lower=True)


def fit_in_the_span(features: Any, targets: Any, row_weights: Any, c: float, most_iterations: int) -> Solution:
    """The `targets` number the classes from 0, without a gap."""
    span = Span.of(features)
    rows, classes = np.arange(len(targets)), targets.max() + 1
    shares = row_weights / row_weights.sum()
    penalty = 1 / (c * row_weights.sum())
    # The last row of the parameters, and of their gradient, is that of the intercepts.
    gradient = np.zeros((span.coordinates.shape[1] + 1, classes))

    def loss_and_gradient(flat: Any) -> tuple[float, Any]:
        parameters = flat.reshape(gradient.shape)
        weights, intercepts = parameters[:-1], parameters[-1]
        log_probabilities = log_softmax(span.coordinates @ weights + intercepts, axis=1)
        errors = np.exp(log_probabilities)
        errors[rows, targets] -= 1
        errors *= shares[:, None]
        gradient[:-1] = span.coordinates.T @ errors + penalty * weights
        gradient[-1] = errors.sum(axis=0)
        loss = -shares @ log_probabilities[rows, targets] + penalty * (weights**2).sum() / 2
        return loss, gradient.flatten()

    def stop_if_converged(_: Any) -> None:
        if abs(gradient[-1]).max() <= TOLERANCE and abs(span.in_features(gradient[:-1])).max() <= TOLERANCE:
            raise StopIteration

    options = {"maxiter": most_iterations, "maxls": 50, "gtol": 0, "ftol": 64 * np.finfo(float).eps}
    start = np.zeros(gradient.size)
    found = minimize(loss_and_gradient, start, method="L-BFGS-B", jac=True, callback=stop_if_converged, options=options)
    parameters = found.x.reshape(gradient.shape)
    return Solution(span.in_features(parameters[:-1]).T, parameters[-1], found.nit)
