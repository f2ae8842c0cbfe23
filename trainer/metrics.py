"""The scores that both tasks are built from. A score that the rows do not define is None."""

from typing import Any

import numpy as np

CALIBRATION_BINS = 15


def label_scores(truth: Any, guessed: Any, probabilities: Any = None) -> list[dict[str, Any]]:
    """Each argument has a row for each text and a column for each label. The probabilities add AUROC and AUPRC."""
    hits, support, guesses = ((each.sum(axis=0).tolist()) for each in (truth & guessed, truth, guessed))
    scores: list[dict[str, Any]] = [
        {
            "precision": _ratio(right, said),
            "recall": _ratio(right, due),
            "f1": _ratio(2 * right, due + said),
            "support": due,
        }
        for right, due, said in zip(hits, support, guesses, strict=True)
    ]
    if probabilities is not None:
        from sklearn.metrics import average_precision_score, roc_auc_score  # which a rented machine never needs

        for own, has_label, confidence in zip(scores, truth.T, probabilities.T, strict=True):
            ranked = 0 < own["support"] < len(truth)  # ranking needs a row with the label and a row without
            own["auroc"] = float(roc_auc_score(has_label, confidence)) if ranked else None
            own["auprc"] = float(average_precision_score(has_label, confidence)) if ranked else None
    return scores


def worst_labels(labels: list[str], scores: list[dict[str, Any]], most: int = 10) -> list[dict[str, Any]]:
    named = ({"label": label, **own} for label, own in zip(labels, scores, strict=True))
    imperfect = (each for each in named if each["support"] and each["f1"] != 1)
    return sorted(imperfect, key=lambda each: (each["f1"], -each["support"]))[:most]


def calibration_error(confidence: Any, correct: Any) -> float:
    """Expected calibration error, over bins of equal width."""
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, weights=confidence - correct)).sum() / len(correct))


def mean_of(values: list[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return float(np.mean(defined)) if defined else None


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
