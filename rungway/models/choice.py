"""The candidates for shipping, which are the parts and their blends, and the rule that picks one."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from rungway.models.calibration import NOISE, fit_blend, fitted_biases, log_losses
from rungway.models.predictions import RANKING_METRICS, Predictions, Score
from rungway.trainer.corpus import Corpus
from rungway.trainer.data import Indices
from rungway.trainer.runtime.outputs import Matrix, Targets

SEVERAL_TIMES = 3
"""A candidate counts as cheaper than another if it is this many times as fast."""
SAME_SCORE = 0.005
"""A lead up to this in the metric is too small to pay for."""
SAME_LOSS = 0.02
"""A lead up to this share of the log loss is too small to pay for."""
RESAMPLES = 400
"""These intervals only steer the choice and are never shown, so they can be rougher than a reported one."""


@dataclass(frozen=True, eq=False)
class HeldOut:
    """What one part predicts for rows that it has not learnt from."""

    name: str
    rows: Indices
    """These are all of the pool's held-out rows; or for a rung that is not refitted, the validation rows among them."""
    probabilities: Matrix
    latency_ms: float | None = None
    """It is None if the part cannot be timed on this machine."""
    has_encoder: bool = False


class Candidate:
    def __init__(self, corpus: Corpus, parts: Sequence[HeldOut], bias: Any = 0.0, noise: float = NOISE) -> None:
        self.corpus = corpus
        self.parts = parts
        self.noise = noise
        self.rows = min((part.rows for part in parts), key=len)
        self.targets = corpus.targets[self.rows]
        self.blend = fit_blend(corpus.task, self._of_the_parts(), self.targets, bias, noise)
        # This is Akaike's correction: each value that was fitted on these rows flatters their sum by about one.
        flattery = (len(parts) + fitted_biases(corpus.task)) / len(self.rows)
        self.losses = log_losses(corpus.task, self.probabilities(), self.targets, noise) + flattery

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
        return self.blend.probabilities(self.corpus.task, self._of_the_parts())

    @cached_property
    def thresholds(self) -> list[float] | None:
        return self.corpus.task.choose_thresholds(self.targets, self.probabilities())

    @cached_property
    def predicted(self) -> Targets:
        return self.corpus.task.decide_fairly(self.targets, self.probabilities(), self.thresholds)

    def deciding_by(self, thresholds: list[float]) -> "Candidate":
        other = copy.copy(self)
        other.thresholds = thresholds
        other.predicted = self.corpus.task.decide(self.probabilities(), thresholds)
        return other

    def predictions(self, metric: str, rows: int | None = None) -> Predictions:
        """Takes the first `rows`, or all."""
        probabilities = self.probabilities() if metric in RANKING_METRICS else None
        task, positive = self.corpus.task, self.corpus.positive
        return Predictions(task, self.rows, self.targets, self.predicted, probabilities, positive).at(slice(rows))

    def score(self, metric: str, rows: int | None = None) -> float:
        return self.predictions(metric, rows).value(metric)

    def lead_over(self, other: "Candidate", metric: str) -> Score:
        """Compares the two on the rows that both have."""
        rows = min(len(self.rows), len(other.rows))
        return self.predictions(metric, rows).against(other.predictions(metric, rows), metric, RESAMPLES)

    def beats(self, other: "Candidate", metric: str) -> bool:
        """Says whether it is measurably better than the other. Log loss shows that on fewer rows than the metric."""
        rows = min(len(self.rows), len(other.rows))
        lead = self.score(metric, rows) - other.score(metric, rows)
        if lead > SAME_SCORE:
            return True
        # Where no row is decided better, as when both get all of them right, more confidence is worth nothing.
        decides_otherwise = lead != 0 or (self.predicted[:rows] != other.predicted[:rows]).any()
        loss_saved = other.losses[:rows] - self.losses[:rows]
        worth_saving = max(loss_saved.std() / math.sqrt(rows), SAME_LOSS * other.losses[:rows].mean())
        return bool(decides_otherwise and lead > -SAME_SCORE and loss_saved.mean() > worth_saving)

    def _of_the_parts(self) -> list[Matrix]:
        return [part.probabilities[: len(self.rows)] for part in self.parts]


def candidates_of(corpus: Corpus, parts: list[HeldOut]) -> list[Candidate]:
    """Gives each part, and each blend in which every part has a say."""
    candidates = []
    for size in range(1, len(parts) + 1):
        for subset in combinations(parts, size):
            candidate = Candidate(corpus, subset)
            if size == 1 or min(candidate.blend.weights) > 0:
                candidates.append(candidate)
    return candidates


def choose(candidates: list[Candidate], metric: str, max_latency_ms: float | None = None) -> Candidate:
    """Gives the best candidate, or a much cheaper one that is no worse. If all are too slow, gives the fastest."""
    allowed = [candidate for candidate in candidates if candidate.latency_ms <= (max_latency_ms or math.inf)]
    if not allowed:
        return min(candidates, key=lambda candidate: candidate.latency_ms)
    # The validation rows may be too few to show a cheap candidate's faults, so it is compared with both leaders.
    leaders = _leaders(allowed, metric)

    def holds_its_own(candidate: Candidate) -> bool:
        return not any(leader.beats(candidate, metric) for leader in leaders)

    chosen = leaders[-1]
    while True:
        cheaper = [candidate for candidate in allowed if _is_cheaper(candidate, chosen) and holds_its_own(candidate)]
        if not cheaper:
            return chosen
        chosen = _leaders(cheaper, metric)[-1]


def with_class_shares(chosen: Candidate, counts: Any, metric: str) -> Candidate:
    """Balanced training hides how rare a class is. This puts the classes' shares back, if that lowers the log loss.

    The decision may then favour the rare classes again, as far as that raises the metric.
    """
    shares = counts / counts.sum()
    tried = [Candidate(chosen.corpus, chosen.parts, strength * np.log(shares)) for strength in (0.5, 1)]
    calibrated = min(tried, key=lambda candidate: candidate.losses.mean())
    if calibrated.losses.mean() > chosen.losses.mean() * (1 - SAME_LOSS):
        return chosen
    favouring = [calibrated.deciding_by((shares**power).tolist()) for power in (0.25, 0.5, 1)]
    best = max(favouring, key=lambda candidate: candidate.score(metric))
    lead = best.lead_over(calibrated, metric)
    return best if lead.value > lead.resampled.std() else calibrated


def _is_cheaper(candidate: Candidate, than: Candidate) -> bool:
    if 0 < candidate.encoders < than.encoders:  # a second encoder has to earn its latency
        return candidate.latency_ms <= than.latency_ms
    return candidate.encoders <= than.encoders and candidate.latency_ms * SEVERAL_TIMES < than.latency_ms


def _leaders(candidates: list[Candidate], metric: str) -> list[Candidate]:
    """Gives the best of those that were cross-validated; and then the best of that one and the rest, on validation."""
    leaders: list[Candidate] = []
    for rows in sorted({len(candidate.rows) for candidate in candidates}, reverse=True):
        newcomers = [candidate for candidate in candidates if len(candidate.rows) == rows]
        leaders.append(_leader([*leaders[-1:], *newcomers], metric, rows))
    return leaders


def _leader(candidates: list[Candidate], metric: str, rows: int) -> Candidate:
    """The lowest log loss wins, unless another's score is reliably higher."""
    surest = min(candidates, key=lambda candidate: candidate.losses[:rows].mean())
    highest = max(candidates, key=lambda candidate: candidate.score(metric, rows))
    if highest is not surest and highest.lead_over(surest, metric).is_reliably_positive:
        return highest
    return surest
