"""The candidates for shipping, which are the parts and their blends, and the rule that picks one."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from rungway.models.calibration import NOISE, fit_blend, log_losses
from rungway.models.intervals import RANKING_METRICS, Predictions, Score, bootstrap
from rungway.trainer.corpus import Corpus
from rungway.trainer.data import Indices, Matrix
from rungway.trainer.objectives import Thresholds

SEVERAL_TIMES = 3
SAME_SCORE, SAME_LOSS = 0.005, 0.02
"""A lead up to this in the metric, or up to this share of the log loss, is too small to pay for."""
RESAMPLES = 400
THRESHOLD_FOLDS = 3


@dataclass(frozen=True, eq=False)
class Part:
    name: str
    rows: Indices
    """The first of the pool's held-out rows: all of them, or for a rung that is not refitted, the validation rows."""
    probabilities: Matrix
    latency_ms: float | None = None
    """None if it cannot be timed on this machine."""
    has_encoder: bool = False


class Candidate:
    def __init__(self, corpus: Corpus, parts: Sequence[Part], bias: Any = 0.0, noise: float = NOISE) -> None:
        self.corpus, self.parts, self.noise = corpus, parts, noise
        self.rows = min((part.rows for part in parts), key=len)
        self.targets, held = corpus.targets[self.rows], [part.probabilities[: len(self.rows)] for part in parts]
        self.blend = fit_blend(corpus.objective, held, self.targets, bias, noise)
        # Akaike's correction: each value that was fitted on these rows flatters their sum by about one.
        fitted = len(parts) + len(corpus.labels) * corpus.objective.multi_label
        self.losses = log_losses(corpus.objective, self.probabilities(), self.targets, noise) + fitted / len(self.rows)

    @property
    def name(self) -> str:
        return " + ".join(part.name for part in self.parts)

    @property
    def latency_ms(self) -> float:
        return sum(math.inf if part.latency_ms is None else part.latency_ms for part in self.parts)

    @property
    def encoders(self) -> int:
        return sum(part.has_encoder for part in self.parts)

    def probabilities(self) -> Matrix:
        held = [part.probabilities[: len(self.rows)] for part in self.parts]
        return self.blend.probabilities(self.corpus.objective, held)

    @cached_property
    def thresholds(self) -> Thresholds:
        return self.corpus.objective.choose_thresholds(self.targets, self.probabilities())

    @cached_property
    def _predicted(self) -> Any:
        """No row is decided by thresholds that it helped to choose, which would flatter a candidate with few rows."""
        objective, probabilities = self.corpus.objective, self.probabilities()
        if not objective.multi_label:
            return objective.decide(probabilities, self.thresholds)
        predicted, fold = np.zeros_like(self.targets), np.arange(len(self.rows)) % THRESHOLD_FOLDS
        for held in (fold == number for number in range(THRESHOLD_FOLDS)):
            thresholds = objective.choose_thresholds(self.targets[~held], probabilities[~held])
            predicted[held] = objective.decide(probabilities[held], thresholds)
        return predicted

    def deciding_by(self, thresholds: Thresholds) -> "Candidate":
        other = copy.copy(self)
        other.__dict__.pop("_predicted", None)
        other.thresholds = thresholds
        return other

    def predictions(self, metric: str, rows: int | None = None) -> Predictions:
        probabilities, label = self.probabilities()[:rows] if metric in RANKING_METRICS else None, self.corpus.positive
        positive = None if label is None else self.corpus.labels.index(label)
        return Predictions(self.rows[:rows], self.targets[:rows], self._predicted[:rows], probabilities, positive)

    def score(self, metric: str, rows: int | None = None) -> float:
        return bootstrap({"": self.predictions(metric, rows)}, len(self.corpus.labels), resamples=0)[""][metric].value

    def lead_over(self, other: "Candidate", metric: str) -> Score:
        """On the rows that both have."""
        rows = min(len(self.rows), len(other.rows))
        both = {"ours": self.predictions(metric, rows), "theirs": other.predictions(metric, rows)}
        scores = bootstrap(both, len(self.corpus.labels), RESAMPLES)
        return scores["ours"][metric] - scores["theirs"][metric]

    def beats(self, other: "Candidate", metric: str) -> bool:
        """Whether the two can be told apart, in its favour. Log loss does that on fewer rows than the metric."""
        rows = min(len(self.rows), len(other.rows))
        lead, saved = self.score(metric, rows) - other.score(metric, rows), other.losses[:rows] - self.losses[:rows]
        least = max(saved.std() / math.sqrt(rows), SAME_LOSS * other.losses[:rows].mean())
        # Where no row is decided better, as when both get all of them right, more confidence is worth nothing.
        differ = lead != 0 or (self._predicted[:rows] != other._predicted[:rows]).any()
        return lead > SAME_SCORE or bool(differ and lead > -SAME_SCORE and saved.mean() > least)


def candidates_of(corpus: Corpus, parts: list[Part]) -> list[Candidate]:
    """Each part, and each blend in which every part has a say."""
    subsets = (subset for count in range(len(parts)) for subset in combinations(parts, count + 1))
    return [each for subset in subsets if min((each := Candidate(corpus, subset)).blend.weights) > 0 or not subset[1:]]


def choose(candidates: list[Candidate], metric: str, max_latency_ms: float | None = None) -> Candidate:
    """If none is within the limit, it gives the fastest."""
    if not (allowed := [each for each in candidates if each.latency_ms <= (max_latency_ms or math.inf)]):
        return min(candidates, key=lambda each: each.latency_ms)
    # The validation rows alone may be too few to show what is wrong with a cheap one, so it meets both leaders.
    leaders = _leaders(allowed, metric)
    chosen = leaders[-1]
    while cheaper := [
        each for each in allowed if _is_cheaper(each, chosen) and not any(one.beats(each, metric) for one in leaders)
    ]:
        chosen = _leaders(cheaper, metric)[-1]
    return chosen


def with_class_shares(chosen: Candidate, counts: Any, metric: str) -> Candidate:
    """Balanced training hides how rare a class is. That is put back, if it matters to the probabilities.

    The decision may then favour the rare classes again, as far as that raises the metric.
    """
    shares = counts / counts.sum()
    tried = [Candidate(chosen.corpus, chosen.parts, strength * np.log(shares)) for strength in (0.5, 1)]
    calibrated = min(tried, key=lambda each: each.losses.mean())
    if calibrated.losses.mean() > chosen.losses.mean() * (1 - SAME_LOSS):
        return chosen
    rules = [calibrated.deciding_by((shares**power).tolist()) for power in (0.25, 0.5, 1)]
    ruled = max(rules, key=lambda each: each.score(metric))
    lead = ruled.lead_over(calibrated, metric)
    return ruled if lead.value > lead.resampled.std() else calibrated


def _is_cheaper(one: Candidate, than: Candidate) -> bool:
    if 0 < one.encoders < than.encoders:  # a second encoder has to earn its latency
        return one.latency_ms <= than.latency_ms
    return one.encoders <= than.encoders and one.latency_ms * SEVERAL_TIMES < than.latency_ms


def _leaders(candidates: list[Candidate], metric: str) -> list[Candidate]:
    """The best of those that were cross-validated; and then the best of that one and the rest, on validation."""
    leaders: list[Candidate] = []
    for rows in sorted({len(each.rows) for each in candidates}, reverse=True):
        entrants = [*leaders[-1:], *(each for each in candidates if len(each.rows) == rows)]
        surest = min(entrants, key=lambda each: each.losses[:rows].mean())
        highest = max(entrants, key=lambda each: each.score(metric, rows))
        reliably = highest is not surest and highest.lead_over(surest, metric).interval[0] > 0
        leaders.append(highest if reliably else surest)
    return leaders
