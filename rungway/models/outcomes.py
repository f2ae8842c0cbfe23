"""What a decision rule comes to on labelled rows: its rates, its curves, and one sentence."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rungway.models.evidence import IntervalOutcome
from rungway.models.margins import Estimate
from rungway.trainer.runtime.decider import Decider
from rungway.trainer.runtime.outputs import Matrix, ScoresOutput
from rungway.trainer.score_intervals import COVERAGE, FEWEST_CLUSTERS
from rungway.wording import percent, significant

CURVE_POINTS = 200


@dataclass(frozen=True)
class Scored:
    """Labelled rows that a model has read, before any rule has decided them."""

    truth: Any
    """A truth value for each row and each of the model's labels."""
    unknown: Any
    """Marks the rows that belong to no class."""
    probabilities: Matrix
    clusters: Any
    similarity: Any = None
    foreign: Any = False
    """Marks the rows with a label that the model lacks."""

    def at(self, places: Any) -> "Scored":
        """Takes the places of some rows, or a slice."""
        similarity = None if self.similarity is None else self.similarity[places]
        foreign = self.foreign[places] if np.ndim(self.foreign) else self.foreign
        return Scored(
            self.truth[places],
            self.unknown[places],
            self.probabilities[places],
            self.clusters[places],
            similarity,
            foreign,
        )

    def without(self, places: list[int]) -> "Scored":
        return self.at(np.delete(np.arange(len(self.truth)), places))

    def given(self, decider: Decider) -> Any:
        return decider.output.indicators(decider.decide(self.probabilities))

    def right(self, decider: Decider) -> Any:
        return (self.given(decider) == self.truth).all(axis=1) & np.logical_not(self.foreign)

    def sureness(self, decider: Decider) -> Any:
        return decider.sureness(self.probabilities, self.similarity)


def outcomes(decider: Decider, rows: Scored) -> dict[str, Any]:
    """Gives the rule's rates as `metrics`, with 95% `intervals`."""
    if decider.abstention:
        return rates_of(_answers(decider, rows), rows.clusters)
    columns = list(decider.cutoffs)
    return rates_of(label_cases(rows.given(decider)[:, columns], rows.truth[:, columns]), rows.clusters)


Cases = dict[str, tuple[Any, Any]]
"""For each rate, marks what counts for it, and among which cases it is a share. Each mark has a row for each row."""


def label_cases(was_given: Any, has_label: Any) -> Cases:
    return {"precision": (has_label, was_given), "recall": (was_given, has_label), "fpr": (was_given, ~has_label)}


def _answers(decider: Decider, rows: Scored) -> Cases:
    is_answered = ~decider.abstains(rows.probabilities, rows.similarity)
    is_right = rows.right(decider)
    cases = {"coverage": (is_answered, ~rows.unknown), "precision": (is_right, is_answered)}
    if rows.unknown.any():
        cases["in_scope_accuracy"] = is_right & is_answered, ~rows.unknown
        cases["unknown_turned_away"] = ~is_answered, rows.unknown
    return cases


def rates_of(cases: Cases, clusters: Any) -> dict[str, Any]:
    """Gives `metrics` and `intervals`. A rate that the rows do not define is left out."""
    estimates = {}
    for rate, (counts, among) in cases.items():
        if among.any():
            rows_of_the_cases = np.nonzero(among)[0]
            estimates[rate] = Estimate.of_cases(counts[among], clusters[rows_of_the_cases])
    return {
        "metrics": {rate: float(estimate.rate) for rate, estimate in estimates.items()},
        "intervals": {rate: estimate.interval for rate, estimate in estimates.items()},
    }


def interval_outcome(
    decider: Decider, scores: Any, predicted: Any, clusters: Any, *, are_new: bool = True
) -> IntervalOutcome | None:
    """Says how the intervals of a model of scores fare on these rows. Any other model has none."""
    if not (isinstance(decider.output, ScoresOutput) and len(scores)):
        return None
    if not decider.thresholds:
        return {"coverage": None, "interval": None, "width": None}
    low, high = decider.output.intervals(predicted, decider.thresholds)
    width = float(np.mean(high - low))
    if not are_new:
        return {"coverage": None, "interval": None, "width": width}
    covered = Estimate.of_cases((low <= scores) & (scores <= high), clusters)
    return {"coverage": float(covered.rate), "interval": covered.interval, "width": width}


def intervals_in_words(outcome: IntervalOutcome, rows: str) -> str:
    if outcome["width"] is None:
        return f"It gives no intervals, since those take {FEWEST_CLUSTERS} unrelated held-out rows."
    width = f"Its 90% intervals are {significant(outcome['width'], 3)} wide on average"
    if outcome["coverage"] is None or outcome["interval"] is None:
        return f"{width}. They were set on the {rows}, so only new rows can test them."
    low, high = outcome["interval"]
    words = f"{width}, and hold for {percent(outcome['coverage'])} ({percent(low)} to {percent(high)}) of the {rows}."
    return f"{words} So they are too narrow for such rows." if high < COVERAGE else words


def sentence(decider: Decider, metrics: dict[str, float]) -> str:
    """Says what the model does, as in "answers 87% of texts at 98% precision"."""
    rates = {name: percent(value) for name, value in metrics.items()}
    return _on_abstaining(decider, rates) if decider.abstention else _on_cutoffs(decider, rates)


def _on_abstaining(decider: Decider, rates: dict[str, str]) -> str:
    coverage = rates.get("coverage", "none")
    has_unknown_rows = "unknown_turned_away" in rates
    if has_unknown_rows:
        answers = (
            f"answers {coverage} of the texts that have a class and rejects "
            f"{rates['unknown_turned_away']} of those that have none"
        )
    else:
        answers = f"answers {coverage} of texts"
    if "precision" not in rates:
        return answers
    if not decider.output.labels_compete:
        return f"{answers}, with every label right in {rates['precision']} of its answers"
    comma = "," if has_unknown_rows else ""
    return f"{answers}{comma} at {rates['precision']} precision"


def _on_cutoffs(decider: Decider, rates: dict[str, str]) -> str:
    recall = rates.get("recall", "none")
    precision = f" at {rates['precision']} precision" if "precision" in rates else ""
    if len(decider.cutoffs) > 1:
        return f"finds {recall} of the labels{precision}"
    [column] = decider.cutoffs
    wrongly = f", and takes {rates['fpr']} of the others for it" if "fpr" in rates else ""
    return f'finds {recall} of the "{on_one_line(decider.labels[column])}" texts{precision}{wrongly}'


def on_one_line(name: str) -> str:
    """Makes a label or a group fit into a sentence."""
    return " ".join(name.split())[:60]


def bounds_in_words(rule: dict[str, Any]) -> str:
    """It is empty for a rule that promises nothing."""
    bounds = []
    if rule.get("min_precision"):
        bounds.append(f"a precision of at least {percent(rule['min_precision'])}")
    if rule.get("max_fpr"):
        bounds.append(f"false positives of at most {percent(rule['max_fpr'])}")
    return " and ".join(bounds)


def is_contradicted(rule: dict[str, Any]) -> bool:
    """Says whether the whole interval of a rate is on the wrong side of its bound."""
    _, highest_precision = rule["intervals"].get("precision", (0, 1))
    lowest_fpr, _ = rule["intervals"].get("fpr", (0, 1))
    min_precision = rule.get("min_precision") or 0
    max_fpr = rule.get("max_fpr") or 1
    return bool(highest_precision < min_precision or lowest_fpr > max_fpr)


def curves(decider: Decider, rows: Scored, positive: str | None) -> dict[str, list[list[float]]]:
    """Gives the x and y values of each curve that applies: `coverage` against accuracy, `roc`, `precision_recall`."""
    if not decider.output.has_classes:
        return {}
    columns = list(decider.cutoffs)
    if not columns and positive is not None:
        columns = [decider.labels.index(positive)]
    lines = {}
    if decider.abstention or not columns:
        lines["coverage"] = _coverage_curve(decider, rows)
    has_label = rows.truth[:, columns].ravel()
    if has_label.any() and not has_label.all():
        lines |= _ranking_curves(has_label, rows.probabilities[:, columns].ravel())
    return {name: _thinned(np.array(points)) for name, points in lines.items()}


def _coverage_curve(decider: Decider, rows: Scored) -> list[Any]:
    sureness = rows.sureness(decider)
    _, answered, right = by_cutoff(sureness, rows.right(decider))
    _, _, with_a_class = by_cutoff(sureness, ~rows.unknown)
    return [with_a_class / max(with_a_class[-1], 1), right / answered]


def _ranking_curves(has_label: Any, probabilities: Any) -> dict[str, list[Any]]:
    from sklearn.metrics import precision_recall_curve, roc_curve  # slow to import, as SciPy is

    fpr, tpr, _ = roc_curve(has_label, probabilities, drop_intermediate=False)
    precision, recall, _ = precision_recall_curve(has_label, probabilities)
    # scikit-learn starts from the lowest cutoff, and ends on a point that no cutoff gives.
    return {"roc": [fpr, tpr], "precision_recall": [recall[:-1][::-1], precision[:-1][::-1]]}


def by_cutoff(scores: Any, marked: Any) -> tuple[Any, Any, Any]:
    """Gives the distinct scores from the highest down, how many rows reach each, and how many marked rows do."""
    negated, places = np.unique(-scores.astype(float), return_inverse=True)
    return -negated, np.bincount(places).cumsum(), np.bincount(places, marked).cumsum()


def _thinned(points: Any) -> list[list[float]]:
    """The points that are kept are evenly spread along the line, so that its bends stay."""
    distance_along = np.r_[0, np.hypot(*np.diff(points)).cumsum()]
    kept = np.unique(np.searchsorted(distance_along, np.linspace(0, distance_along[-1], CURVE_POINTS)))
    return list(points[:, kept].round(5).tolist())
