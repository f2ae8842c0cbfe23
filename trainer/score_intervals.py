"""How far a score's interval reaches, measured on held-out rows by split conformal prediction.

A model errs more at some scores than at others. So we first find its usual error along the scale, and then the
multiple of that which covers enough of the rows.
"""

import math
from typing import Any

import numpy as np

COVERAGE = 0.9
"""This is an average over texts like the held-out rows. It does not hold for each kind of text, or another source."""
LEAST_COVERAGE = 0.85
"""Few rows can mislead. The share that is covered on them must be so many standard errors above this."""
STANDARD_ERRORS = 2
FEWEST_CLUSTERS = 19
"""With fewer, even the largest error leaves one model in twenty under LEAST_COVERAGE."""
CLUSTERS_IN_A_BAND = 200
MOST_BANDS = 8
NARROWEST = 0.25
"""No band's usual error counts as less than this share of the mean, or its rare misses would widen all the others."""

Margins = list[list[float]]
"""Some predictions from the lowest up, each with its margin. Between those, the margin runs straight."""


def choose_margins(scores: Any, predicted: Any, clusters: Any) -> Margins | None:
    _, sizes = np.unique(clusters, return_counts=True)
    independent = int(sizes.sum() ** 2 // max(sizes @ sizes, 1))  # clusters of unequal size are worth fewer
    if len(sizes) < FEWEST_CLUSTERS:
        return None

    errors = abs(scores.astype(float) - predicted)
    band_count = min(max(independent // CLUSTERS_IN_A_BAND, 1), MOST_BANDS)
    bands = np.array_split(np.argsort(predicted, kind="stable"), band_count)
    centres, distinct = np.unique([predicted[band].mean(dtype=float) for band in bands], return_index=True)
    usual_errors = np.array([errors[band].mean() for band in bands])[distinct]
    usual_errors = np.maximum(usual_errors, NARROWEST * errors.mean() + 1e-12)

    multiples = errors / np.interp(predicted, centres, usual_errors)
    multiple = np.quantile(multiples, _share_to_cover(independent), method="inverted_cdf")
    return [[float(centre), float(multiple * usual)] for centre, usual in zip(centres, usual_errors, strict=True)]


def _share_to_cover(independent: int) -> float:
    on_average = math.ceil(COVERAGE * (independent + 1)) / independent
    standard_error = math.sqrt(LEAST_COVERAGE * (1 - LEAST_COVERAGE) / independent)
    return min(max(on_average, LEAST_COVERAGE + STANDARD_ERRORS * standard_error), 1)


def wider_of(first: Margins | None, second: Margins | None, predicted: Any) -> Margins | None:
    if first is None or second is None:
        return first or second
    return max(first, second, key=lambda margins: np.interp(predicted, *np.transpose(margins)).mean())
