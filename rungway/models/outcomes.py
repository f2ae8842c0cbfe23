"""What a decision rule comes to on labelled rows: its rates, its curves, and one sentence."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaincinv

from rungway.trainer.runtime.decider import Decider
from rungway.trainer.runtime.outputs import Matrix
from rungway.wording import percent

CURVE_POINTS = 200


@dataclass(frozen=True)
class Scored:
    """Labelled rows that a model has read."""

    truth: Any
    """A truth value for each row and each of the model's labels."""
    unknown: Any
    """Marks the rows that belong to no class."""
    probabilities: Matrix
    similarity: Any = None
    foreign: Any = False
    """Marks the rows with a label that the model lacks."""

    def first(self, count: int) -> "Scored":
        similarity = None if self.similarity is None else self.similarity[:count]
        return Scored(self.truth[:count], self.unknown[:count], self.probabilities[:count], similarity)

    def given(self, decider: Decider) -> Any:
        return decider.output.indicators(decider.decide(self.probabilities))

    def right(self, decider: Decider) -> Any:
        return (self.given(decider) == self.truth).all(axis=1) & np.logical_not(self.foreign)

    def sureness(self, decider: Decider) -> Any:
        return decider.sureness(self.probabilities, self.similarity)


def outcomes(decider: Decider, rows: Scored) -> dict[str, Any]:
    """Gives `metrics` and their exact 95% `intervals`. A rate that the rows do not define is left out."""
    among: dict[str, Any] = {}
    if decider.abstention:
        answered, right = ~decider.abstains(rows.probabilities, rows.similarity), rows.right(decider)
        among = {"coverage": answered[~rows.unknown], "precision": right[answered]}
        if rows.unknown.any():
            among["in_scope_accuracy"] = (right & answered)[~rows.unknown]
            among["unknown_turned_away"] = ~answered[rows.unknown]
    elif labels := list(decider.cutoffs):
        given, truth = rows.given(decider)[:, labels], rows.truth[:, labels]
        among = {"precision": truth[given], "recall": given[truth], "fpr": given[~truth]}
    among = {name: hits for name, hits in among.items() if len(hits)}
    return {
        "metrics": {name: float(hits.mean()) for name, hits in among.items()},
        "intervals": {name: _interval(int(hits.sum()), len(hits)) for name, hits in among.items()},
    }


def sentence(decider: Decider, metrics: dict[str, float]) -> str:
    """What the model does, as in "answers 87% of texts at 98% precision"."""
    rates = {name: percent(value) for name, value in metrics.items()}
    precision = f" at {rates['precision']} precision" if "precision" in rates else ""
    if decider.abstention:
        if not decider.output.labels_compete and precision:
            precision = f", with every label right in {rates['precision']} of its answers"
        if "unknown_turned_away" not in rates:
            return f"answers {rates.get('coverage', 'none')} of texts{precision}"
        return (
            f"answers {rates.get('coverage', 'none')} of the texts that have a class and turns away "
            f"{rates['unknown_turned_away']} of those that have none{',' * bool(precision)}{precision}"
        )
    if len(decider.cutoffs) > 1:
        return f"finds {rates.get('recall', 'none')} of the labels{precision}"
    label = " ".join(decider.labels[next(iter(decider.cutoffs))].split())[:60]
    wrongly = f", and takes {rates['fpr']} of the others for it" if "fpr" in rates else ""
    return f'finds {rates.get("recall", "none")} of the "{label}" texts{precision}{wrongly}'


def bounds_in_words(rule: dict[str, Any]) -> str:
    """It is empty for a rule that promises nothing."""
    kinds = {"min_precision": "a precision of at least", "max_fpr": "false positives of at most"}
    return " and ".join(f"{words} {percent(rule[key])}" for key, words in kinds.items() if rule.get(key))


def is_contradicted(rule: dict[str, Any]) -> bool:
    """Whether the whole interval of a rate is on the wrong side of its bound."""
    precision, fpr = (rule["intervals"].get(name, (0, 1)) for name in ("precision", "fpr"))
    return bool(precision[1] < (rule.get("min_precision") or 0) or fpr[0] > (rule.get("max_fpr") or 1))


def curves(decider: Decider, rows: Scored, positive: str | None) -> dict[str, list[list[float]]]:
    """Each is its x values and its y values: `coverage` against accuracy, or `roc` and `precision_recall`."""
    labels = list(decider.cutoffs) or ([] if positive is None else [decider.labels.index(positive)])
    found = {}
    if decider.abstention or not labels:
        _, said, right = by_cutoff(rows.sureness(decider), rows.right(decider))
        known = by_cutoff(rows.sureness(decider), ~rows.unknown)[2]
        found["coverage"] = [known / max(known[-1], 1), right / said]
    if labels and 0 < (truth := rows.truth[:, labels].ravel()).sum() < len(truth):
        _, said, right = by_cutoff(rows.probabilities[:, labels].ravel(), truth)
        found["roc"] = [np.r_[0, said - right] / (~truth).sum(), np.r_[0, right] / truth.sum()]
        found["precision_recall"] = [right / truth.sum(), right / said]
    return {name: _thinned(np.array(points)) for name, points in found.items()}


def by_cutoff(scores: Any, marked: Any) -> tuple[Any, Any, Any]:
    """For each distinct score, highest first: the score, the rows that reach it, and the marked ones among those."""
    values, places = np.unique(-scores.astype(float), return_inverse=True)
    return -values, np.bincount(places).cumsum(), np.bincount(places, marked).cumsum()


def _interval(hits: int, rows: int) -> list[float]:
    low = betaincinv(hits, rows - hits + 1, 0.025) if hits else 0
    return [float(low), float(betaincinv(hits + 1, rows - hits, 0.975) if hits < rows else 1)]


def _thinned(points: Any) -> list[list[float]]:
    """The points that are kept are evenly spread along the line, so that its bends stay."""
    along = np.r_[0, np.hypot(*np.diff(points)).cumsum()]
    kept = np.unique(np.searchsorted(along, np.linspace(0, along[-1], CURVE_POINTS)))
    return list(points[:, kept].round(5).tolist())
