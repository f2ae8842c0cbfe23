"""The candidates for shipping, which are the parts and their blends, and the rule that picks one."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from rungway.models.calibration import LEAST_WEIGHT, NOISE, fit_blend, fitted_biases, log_losses
from rungway.models.predictions import RANKING_METRICS, Gain, Predictions
from rungway.trainer.corpus import Corpus
from rungway.trainer.data import Indices
from rungway.trainer.runtime.outputs import Matrix, Targets

SEVERAL_TIMES = 3
"""A candidate counts as cheaper than another if its encoders are this many times as small."""
SAME_SCORE = 0.005
"""A lead up to this in the metric is too small to pay for."""
HARM = 0.02
"""To ship a candidate that is this much worse than another would be a harm."""
SAME_LOSS = 0.02
"""A lead up to this share of the log loss is too small to pay for."""
RESAMPLES = 400
"""These intervals only steer the choice and are never shown, so they can be rougher than a reported one."""


@dataclass(frozen=True, eq=False)
class HeldOut:
    """What one part predicts for rows that it has not learned from."""

    name: str
    rows: Indices
    """These are all of the pool's held-out rows; or for a rung that is not refitted, the validation rows among them."""
    probabilities: Matrix
    latency_ms: float | None = None
    """It is None if the part cannot be timed on this machine."""
    encoder_size: int = 0
    """The parameters of its encoder, if it has one. Costs are compared by this, since a time varies with the load."""
    instead_of: str | None = None
    """It names another fit of the same part. No blend has both."""


class Candidate:
    def __init__(self, corpus: Corpus, parts: Sequence[HeldOut], bias: Any = 0.0, noise: float = NOISE) -> None:
        self.corpus = corpus
        self.parts = parts
        self.noise = noise
        self.rows = min((part.rows for part in parts), key=len)
        self.targets = corpus.targets[self.rows]
        self.clusters = corpus.clusters_of(self.rows)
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
        return sum(part.encoder_size > 0 for part in self.parts)

    @property
    def size(self) -> int:
        return sum(part.encoder_size for part in self.parts)

    def probabilities(self) -> Matrix:
        return self.blend.probabilities(self.corpus.task, self._of_the_parts())

    @cached_property
    def thresholds(self) -> list[Any] | None:
        return self.corpus.task.choose_thresholds(self.targets, self.probabilities(), self.clusters, self.blend.bias)

    @cached_property
    def predicted(self) -> Targets:
        return self.corpus.task.decide_fairly(self.targets, self.probabilities(), self.clusters, self.blend.bias)

    def deciding_by(self, thresholds: list[Any] | None) -> "Candidate":
        other = copy.copy(self)
        other.thresholds = thresholds
        other.predicted = self.corpus.task.decide(self.probabilities(), thresholds)
        return other

    def predictions(self, metric: str, rows: int | None = None) -> Predictions:
        """Takes the first `rows`, or all."""
        probabilities = self.probabilities() if metric in RANKING_METRICS else None
        task, positive = self.corpus.task, self.corpus.positive
        predictions = Predictions(task, self.rows, self.targets, self.predicted, probabilities, positive, self.clusters)
        return predictions.at(slice(rows))

    def score(self, metric: str, rows: int | None = None) -> float:
        return self.predictions(metric, rows).value(metric)

    def lead_over(self, other: "Candidate", metric: str) -> Gain:
        """Compares the two on the rows that both have."""
        rows = min(len(self.rows), len(other.rows))
        return self.predictions(metric, rows).against(other.predictions(metric, rows), metric, RESAMPLES)

    def loss_saved_over(self, other: "Candidate") -> tuple[float, float]:
        """Gives the log loss that it saves on the average row that both have, and the standard error of that."""
        rows = min(len(self.rows), len(other.rows))
        saved = other.losses[:rows] - self.losses[:rows]
        _, clusters = np.unique(self.clusters[:rows], return_inverse=True)
        by_cluster = np.bincount(clusters, saved - saved.mean())
        return float(saved.mean()), float(np.linalg.norm(by_cluster) / rows)

    def may_be_better_than(self, other: "Candidate", metric: str) -> bool:
        """Says whether taking the other could cost anything. Log loss shows that on fewer rows than the metric."""
        lead = self.lead_over(other, metric)
        if lead.value > SAME_SCORE or lead.value + 2 * lead.standard_error > HARM:
            return True
        return self._is_surer_than(other, lead)

    def earns_its_place_over(self, other: "Candidate", metric: str) -> bool:
        """The lead must be plain in the metric; or show in the log loss, where the metric says that it could matter.

        A thousand rows hide a lead of SAME_SCORE half of the time. So one that costs no more needs only to be surer.
        """
        lead = self.lead_over(other, metric)
        saved, error = self.loss_saved_over(other)
        could_matter = lead.value > SAME_SCORE or lead.value + lead.standard_error > HARM
        if lead.value > 2 * lead.standard_error or (could_matter and saved > error):
            return True
        return not _is_cheaper(other, self) and self._is_surer_than(other, lead)

    def _is_surer_than(self, other: "Candidate", lead: Gain) -> bool:
        """Says whether the log loss is clearly lower, while the `lead` in the metric does not speak against it."""
        # Where no row is decided better, as when both get all of them right, more confidence is worth nothing.
        decides_otherwise = lead.standard_error > 0
        saved, error = self.loss_saved_over(other)
        worth_saving = max(error, SAME_LOSS * other.losses.mean())
        return bool(decides_otherwise and lead.value > -SAME_SCORE and saved > worth_saving)

    def _of_the_parts(self) -> list[Matrix]:
        return [part.probabilities[: len(self.rows)] for part in self.parts]


def candidates_of(corpus: Corpus, parts: list[HeldOut]) -> list[Candidate]:
    """Gives each part, and each blend in which every part has a say."""
    candidates = []
    for size in range(1, len(parts) + 1):
        for subset in combinations(parts, size):
            if any(part.instead_of == other.name for part in subset for other in subset):
                continue
            candidate = Candidate(corpus, subset)
            if size == 1 or min(candidate.blend.weights) > LEAST_WEIGHT:
                candidates.append(candidate)
    return candidates


def choose(candidates: list[Candidate], metric: str, max_latency_ms: float | None = None) -> Candidate:
    """Gives the best candidate, or a much cheaper one that is no worse. If all are too slow, gives the fastest.

    What a rung cost to train plays no part, and a measured time plays none without `max_latency_ms`.
    """
    allowed = [candidate for candidate in candidates if candidate.latency_ms <= (max_latency_ms or math.inf)]
    if not allowed:
        return min(candidates, key=lambda candidate: candidate.latency_ms)
    # A fine-tuned rung may have held out only the validation rows, on which it can easily be lucky.
    most_rows = max(len(candidate.rows) for candidate in allowed)
    cross_validated = [candidate for candidate in allowed if len(candidate.rows) == most_rows]
    leader = _leader(cross_validated, metric)
    challengers = [
        candidate
        for candidate in allowed
        if len(candidate.rows) < most_rows and candidate.earns_its_place_over(leader, metric)
    ]
    contenders = challengers or cross_validated
    chosen = leader = _leader(contenders, metric)
    while True:
        cheaper = [
            candidate
            for candidate in contenders
            if _is_cheaper(candidate, chosen) and not leader.may_be_better_than(candidate, metric)
        ]
        if not cheaper:
            return chosen
        chosen = _leader(cheaper, metric)


def with_class_shares(chosen: Candidate, counts: Any, metric: str) -> Candidate:
    """Balanced training hides how rare a class is. This puts the classes' shares back, if that lowers the log loss.

    The answers stay those of balanced training, unless favouring the rare classes less earns its place.
    """
    shares = counts / counts.sum()
    tried = [Candidate(chosen.corpus, chosen.parts, strength * np.log(shares)) for strength in (0.5, 1)]
    calibrated = min(tried, key=lambda candidate: candidate.losses.mean())
    if calibrated.losses.mean() > chosen.losses.mean() * (1 - SAME_LOSS):
        return chosen
    divisors = [None, *((shares**power).tolist() for power in (0.25, 0.5))]
    best = max(map(calibrated.deciding_by, divisors), key=lambda candidate: candidate.score(metric))
    lead = best.lead_over(calibrated, metric)
    return best if lead.value > 2 * lead.standard_error else calibrated


def _is_cheaper(candidate: Candidate, than: Candidate) -> bool:
    return candidate.encoders < than.encoders or candidate.size * SEVERAL_TIMES < than.size


def _leader(candidates: list[Candidate], metric: str) -> Candidate:
    """The lowest log loss wins, unless another's score is reliably higher."""
    surest = min(candidates, key=lambda candidate: candidate.losses.mean())
    highest = max(candidates, key=lambda candidate: candidate.score(metric))
    if highest is surest:
        return surest
    lead = highest.lead_over(surest, metric)
    return highest if lead.value > 2 * lead.standard_error else surest
