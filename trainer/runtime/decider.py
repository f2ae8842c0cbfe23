"""From a model's probabilities to its answers, by its thresholds and its decision rule."""

from typing import Any

import numpy as np

from .model_spec import Abstention, ModelSpec
from .outputs import Matrix, Targets, output_of, rounded

Answer = dict[str, Any]
"""It has `prediction` and `confidence`, and `abstained` if the model can abstain. A score has `low` and `high`."""


def sureness(abstention: Abstention, confidence: Any, similarity: Any) -> Any:
    """Lowers the confidence of the texts that are unlike the training rows."""
    return confidence * np.minimum(similarity / abstention.near, 1) ** abstention.power


class Decider:
    def __init__(self, spec: ModelSpec) -> None:
        self.output = output_of(spec)
        self.labels = spec.labels
        self.thresholds = spec.thresholds
        self.abstention = spec.abstention
        cutoffs = spec.rule.cutoffs if spec.rule else {}
        self.cutoffs = {spec.labels.index(label): cutoff for label, cutoff in cutoffs.items()}

    def decide(self, probabilities: Matrix) -> Targets:
        return self.output.decide(probabilities, self.thresholds, self.cutoffs)

    def confidence(self, probabilities: Matrix) -> Any:
        return self.output.confidence(probabilities, self.decide(probabilities))

    def neighbourhoods(self, probabilities: Matrix) -> Any:
        return self.output.neighbourhoods(self.decide(probabilities))

    def sureness(self, probabilities: Matrix, similarity: Any) -> Any:
        confidence = self.confidence(probabilities)
        return sureness(self.abstention, confidence, similarity) if self.abstention else confidence

    def abstains(self, probabilities: Matrix, similarity: Any) -> Any:
        if not self.abstention:
            return np.zeros(len(probabilities), dtype=bool)
        return self.sureness(probabilities, similarity) < self.abstention.least

    def answers(self, probabilities: Matrix, similarity: Any = None) -> list[Answer]:
        """A row on which the model abstains still has its best guess."""
        columns = self.columns(probabilities, similarity)
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def columns(self, probabilities: Matrix, similarity: Any) -> dict[str, list[Any]]:
        """Gives the `answers` as a list for each of their keys."""
        decided = self.decide(probabilities)
        details = self.output.details(probabilities, decided, self.thresholds)
        columns = {"prediction": self.output.names(decided), **dict(zip(self.output.detail_keys, details, strict=True))}
        if self.abstention:
            columns["abstained"] = self.abstains(probabilities, similarity).tolist()
        return columns

    def likeliest(self, probabilities: Matrix, count: int) -> tuple[list[list[str]], list[list[float]]]:
        """Gives each row's most likely labels in their order, and the probabilities of those."""
        order = np.argsort(-probabilities, axis=1, kind="stable")[:, :count]
        labels = np.array(self.labels, dtype=object)[order]
        return labels.tolist(), rounded(np.take_along_axis(probabilities, order, axis=1))

    def no_answer(self) -> Answer:
        """A row without text gets this."""
        answer = dict.fromkeys(["prediction", *self.output.detail_keys])
        return answer | {"abstained": None} if self.abstention else answer
