"""Scores of one set of predictions. A score that these rows do not define is None, never 0."""

from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, precision_recall_fscore_support, roc_auc_score

from trainer.data import Indices, Matrix

CALIBRATION_BINS = 15


def score(targets: Indices, probabilities: Matrix, labels: list[str], positive: str | None) -> dict[str, Any]:
    """With two classes, AUROC and AUPRC score `positive`. With more, they are means over the classes."""
    predicted = probabilities.argmax(axis=1)
    precision, recall, f1, support = precision_recall_fscore_support(
        targets, predicted, labels=np.arange(len(labels)), zero_division=np.nan
    )
    per_class = {}
    for index, label in enumerate(labels):
        ranked = 0 < support[index] < len(targets)  # ranking needs a row of the class and a row of another
        is_class, confidence = targets == index, probabilities[:, index]
        per_class[label] = {
            "precision": _defined(precision[index]),
            "recall": _defined(recall[index]),
            "f1": _defined(f1[index]),
            "auroc": float(roc_auc_score(is_class, confidence)) if ranked else None,
            "auprc": float(average_precision_score(is_class, confidence)) if ranked else None,
            "support": int(support[index]),
        }
    averaged = list(per_class.values()) if positive is None else [per_class[positive]]
    return {
        "rows": len(targets),
        "accuracy": float((predicted == targets).mean()),
        "macro_f1": float(np.nanmean(f1)),
        "auroc": _mean([scores["auroc"] for scores in averaged]),
        "auprc": _mean([scores["auprc"] for scores in averaged]),
        "positive_label": positive,
        "calibration_error": _calibration_error(probabilities.max(axis=1), predicted == targets),
        "per_class": per_class,
    }


def _calibration_error(confidence: Any, correct: Any) -> float:
    """Expected calibration error of the top label, over bins of equal width."""
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, weights=confidence - correct)).sum() / len(correct))


def _defined(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def _mean(values: list[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return sum(defined) / len(defined) if defined else None
