"""The metrics that the tasks are built from. One that the rows do not define is None."""

from typing import Any

import numpy as np

CALIBRATION_BINS = 15


def label_scores(truth: Any, guessed: Any, probabilities: Any = None) -> list[dict[str, Any]]:
    """Each argument has a row for each text and a column for each label. The probabilities add AUROC and AUPRC."""
    hits = (truth & guessed).sum(axis=0).tolist()
    supports = truth.sum(axis=0).tolist()
    guesses = guessed.sum(axis=0).tolist()
    scores: list[dict[str, Any]] = [
        {
            "precision": _ratio(right, given),
            "recall": _ratio(right, support),
            "f1": _ratio(2 * right, support + given),
            "support": support,
        }
        for right, support, given in zip(hits, supports, guesses, strict=True)
    ]
    if probabilities is not None:
        for of_label, has_label, probability in zip(scores, truth.T, probabilities.T, strict=True):
            of_label.update(_ranking_scores(has_label, probability))
    return scores


def _ranking_scores(has_label: Any, probability: Any) -> dict[str, float | None]:
    """These are scikit-learn's scores. Its own functions take milliseconds, which many labels make seconds."""
    if has_label.all() or not has_label.any():
        return {"auroc": None, "auprc": None}
    positives, negatives = np.sort(probability[has_label]), np.sort(probability[~has_label])
    negatives_under, negatives_up_to = negatives.searchsorted(positives), negatives.searchsorted(positives, "right")
    true_positives = len(positives) - positives.searchsorted(positives)
    false_positives = len(negatives) - negatives_under
    return {
        "auroc": float(np.mean(negatives_under + negatives_up_to) / 2 / len(negatives)),
        "auprc": float(np.mean(true_positives / (true_positives + false_positives))),
    }


def worst_labels(labels: list[str], scores: list[dict[str, Any]], most: int = 10) -> list[dict[str, Any]]:
    """Of two labels with the same F1, the more common one is worse."""
    named = [{"label": label, **of_label} for label, of_label in zip(labels, scores, strict=True)]
    imperfect = [label for label in named if label["support"] and label["f1"] != 1]
    return sorted(imperfect, key=lambda label: (label["f1"], -label["support"]))[:most]


def calibration_error(confidence: Any, correct: Any) -> float:
    """Gives the expected calibration error, over bins of equal width."""
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, weights=confidence - correct)).sum() / len(correct))


def rank_correlation(truth: Any, predicted: Any) -> float | None:
    """This is Spearman's. A model that gives every row the same score has put nothing in order, and gets 0."""
    if np.ptp(truth) == 0:
        return None
    if np.ptp(predicted) == 0:
        return 0.0
    return float(np.corrcoef(_ranks(truth), _ranks(predicted))[0, 1])


def _ranks(values: Any) -> Any:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[places]


def quadratic_kappa(truth: Any, predicted: Any) -> float | None:
    """Each prediction counts as the grade that it is nearest to."""
    if np.ptp(truth) == 0:
        return None
    truth, grades = truth.astype(float), predicted.astype(float).round()
    by_chance = truth.var() + grades.var() + (truth.mean() - grades.mean()) ** 2
    return float(1 - ((truth - grades) ** 2).mean() / by_chance)


def mean_of(values: list[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return float(np.mean(defined)) if defined else None


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
