"""How each kind of label turns logits into probabilities, and probabilities into answers.

A model of scores has one column in place of the probabilities, which holds the score that it expects.

This is the half of a task that a finished model needs. The trainer's `Task` adds how it is learned and scored.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from .model_spec import MULTI_LABEL, SCORES, SINGLE_LABEL, ModelSpec, Scale

Matrix = NDArray[np.float32]
Targets = NDArray[Any]
"""The labels of some rows, as their task encodes them."""
Thresholds = Sequence[Any] | None
Cutoffs = Mapping[int, float]
"""A decision rule's least probabilities, by the position of their label."""
FLOOR = 1e-7
"""In a blend, no probability counts as less than this, so that no one part can veto a label."""
ALLOWANCE = 0.5
"""Each window is one more chance of a false positive. So a label that any one window can give loses this many times
the logarithm of their number from its log-odds."""
DECIMALS = 8


def rounded(probabilities: Any) -> list[Any]:
    numbers: list[Any] = probabilities.astype(float).round(DECIMALS).tolist()
    return numbers


@dataclass(frozen=True)
class Output(ABC):
    labels: list[str]
    scale: Scale | None = None

    name: ClassVar[str]
    labels_compete: ClassVar[bool]
    """Whether a row's probabilities add up to one, so that a row is one decision and not one for each label."""
    has_classes: ClassVar[bool] = True
    """Whether an answer is right or wrong, and not just near or far. Decision rules need that."""
    detail_keys: ClassVar[tuple[str, ...]] = ("confidence",)

    @abstractmethod
    def activation(self, logits: Any) -> Matrix: ...

    @abstractmethod
    def logits(self, probabilities: Matrix) -> Matrix:
        """Undoes the activation."""

    @abstractmethod
    def decide(self, probabilities: Matrix, thresholds: Thresholds, cutoffs: Cutoffs | None = None) -> Targets: ...

    @abstractmethod
    def confidence(self, probabilities: Matrix, decided: Targets) -> Any: ...

    @abstractmethod
    def support(self, probabilities: Matrix, answers: Targets) -> Any:
        """Gives how strongly each row speaks for an answer, on a scale that does not level off when it is sure."""

    @abstractmethod
    def names(self, targets: Targets) -> list[Any]: ...

    @abstractmethod
    def indicators(self, targets: Targets) -> Any:
        """Gives a row of truth values for each text, with a column for each label."""

    @abstractmethod
    def neighbourhoods(self, targets: Targets) -> Any:
        """Numbers the group of training rows that each of these is compared with."""

    def details(self, probabilities: Matrix, decided: Targets, thresholds: Thresholds) -> list[list[Any]]:
        """Gives what an answer has beside its prediction, as a list for each of the `detail_keys`."""
        return [rounded(self.confidence(probabilities, decided))]

    def strongest(self, logits: Any, starts: Any, watched: int | None) -> Any:
        """Takes the logits of some texts' windows, and where each text's begin. Gives the logits of the texts."""
        if watched is None:
            strongest = np.maximum.reduceat(logits, starts[:-1])
        else:
            strengths = self.support(self.activation(logits), np.full(len(logits), watched))
            strongest = logits[[start + strengths[start:end].argmax() for start, end in pairwise(starts)]]
        return strongest - self.allowances(np.diff(starts), watched)

    def allowances(self, windows: Any, watched: int | None) -> Any:
        """Gives what each label's logit loses in texts of so many windows."""
        labels = np.arange(len(self.labels))
        is_looked_for = labels == watched if self.labels_compete else np.full(len(labels), self.has_classes)
        return (ALLOWANCE * np.log(windows)[:, None] * is_looked_for).astype(np.float32)

    def blend(self, parts: Sequence[Matrix], weights: Sequence[float], bias: Sequence[float]) -> Matrix:
        """Takes each part's probabilities, and adds up their logits."""
        weighted = [weight * self.logits(part) for weight, part in zip(weights, parts, strict=True)]
        return self.activation(sum(weighted) + np.array(bias, dtype=np.float32))


class SingleLabelOutput(Output):
    """A target is a position in `labels`."""

    name = SINGLE_LABEL
    labels_compete = True

    def activation(self, logits: Any) -> Matrix:
        powers = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=1, keepdims=True), dtype=np.float32)

    def logits(self, probabilities: Matrix) -> Matrix:
        return np.asarray(np.log(probabilities.clip(FLOOR)))

    def decide(self, probabilities: Matrix, thresholds: Thresholds, cutoffs: Cutoffs | None = None) -> Targets:
        """Gives the label that is most likely once each probability is divided by its threshold.

        A label with a cutoff wins whenever it reaches that, and otherwise never.
        """
        scores = probabilities / np.array(thresholds or [1.0])
        for label, cutoff in (cutoffs or {}).items():
            scores[:, label] = np.where(probabilities[:, label].astype(float) >= cutoff, np.inf, -np.inf)
        return np.asarray(scores.argmax(axis=1))

    def confidence(self, probabilities: Matrix, decided: Targets) -> Any:
        return probabilities[np.arange(len(decided)), decided]

    def support(self, probabilities: Matrix, answers: Targets) -> Any:
        of_the_others = np.where(self.indicators(answers), 0, probabilities).sum(axis=1, dtype=float)
        return np.log((self.confidence(probabilities, answers) + 1e-30) / (of_the_others + 1e-30))

    def names(self, targets: Targets) -> list[str]:
        return [self.labels[target] for target in targets.tolist()]

    def indicators(self, targets: Targets) -> Any:
        return targets[:, None] == np.arange(len(self.labels))

    def neighbourhoods(self, targets: Targets) -> Any:
        return targets


class MultiLabelOutput(Output):
    """A target is a row of truth values, and each label is a decision of its own."""

    name = MULTI_LABEL
    labels_compete = False

    def activation(self, logits: Any) -> Matrix:
        with np.errstate(over="ignore"):  # infinity gives the right answer, which is 0
            return np.asarray(1 / (1 + np.exp(-logits)), dtype=np.float32)

    def logits(self, probabilities: Matrix) -> Matrix:
        clipped = probabilities.clip(FLOOR, 1 - FLOOR)
        return np.asarray(np.log(clipped / (1 - clipped)))

    def decide(self, probabilities: Matrix, thresholds: Thresholds, cutoffs: Cutoffs | None = None) -> Targets:
        """Gives every label that reaches its threshold. A cutoff replaces its label's threshold."""
        least = np.array(thresholds or [0.5] * len(self.labels), dtype=float)
        for label, cutoff in (cutoffs or {}).items():
            least[label] = cutoff
        return probabilities >= least

    def confidence(self, probabilities: Matrix, decided: Targets) -> Any:
        """A row is as sure as its least sure decision."""
        return np.where(decided, probabilities, 1 - probabilities).min(axis=1)

    def support(self, probabilities: Matrix, answers: Targets) -> Any:
        """An answer without a label is as strong as the most likely label is weak."""
        logits = self.logits(probabilities)
        return np.where(answers.any(axis=1), (logits * answers).sum(axis=1), -logits.max(axis=1))

    def names(self, targets: Targets) -> list[list[str]]:
        return [[self.labels[index] for index in np.flatnonzero(row)] for row in targets]

    def indicators(self, targets: Targets) -> Any:
        return targets

    def neighbourhoods(self, targets: Targets) -> Any:
        return np.zeros(len(targets), dtype=int)


class ScoresOutput(Output):
    """A target is a number. Each threshold is a score, and how far the interval reaches on either side of it."""

    scale: Scale
    name = SCORES
    labels_compete = False
    has_classes = False
    detail_keys = ("low", "high")

    def activation(self, logits: Any) -> Matrix:
        return np.asarray(self.scale.centre + self.scale.spread * logits, dtype=np.float32)

    def logits(self, probabilities: Matrix) -> Matrix:
        return np.asarray((probabilities - self.scale.centre) / self.scale.spread, dtype=np.float32)

    def decide(self, probabilities: Matrix, thresholds: Thresholds, cutoffs: Cutoffs | None = None) -> Targets:
        return self._on_the_scale(probabilities[:, 0])

    def intervals(self, decided: Targets, thresholds: Thresholds) -> tuple[Targets, Targets]:
        margins = np.interp(decided, *np.transpose(thresholds)) if thresholds else np.inf
        low, high = decided - margins, decided + margins
        # One margin stands for few rows, whose lowest and highest label are not yet the ends of a continuous scale.
        if thresholds and len(thresholds) == 1 and not self.scale.is_whole:
            return low, high
        return self._on_the_scale(low), self._on_the_scale(high)

    def details(self, probabilities: Matrix, decided: Targets, thresholds: Thresholds) -> list[list[Any]]:
        """A model that has no margins gives no interval, since new scores may well lie outside its few labels."""
        if not thresholds:
            return [[None] * len(decided) for _ in self.detail_keys]
        return [self.names(end) for end in self.intervals(decided, thresholds)]

    def confidence(self, probabilities: Matrix, decided: Targets) -> Any:
        """The interval says how sure a score is, so no text counts as surer than another."""
        return np.ones(len(decided))

    def support(self, probabilities: Matrix, answers: Targets) -> Any:
        """A text speaks for a score as far as it leads away from the middle of the scale, to that score's side."""
        return np.where(answers >= self.scale.centre, 1, -1) * self.logits(probabilities)[:, 0]

    def names(self, targets: Targets) -> list[float]:
        """Going through their shortest spelling keeps 3.8 from becoming 3.799999952."""
        return list(map(float, targets.astype(np.float32).astype(str)))

    def indicators(self, targets: Targets) -> Any:
        """Every row has a score."""
        return np.ones((len(targets), 1), dtype=bool)

    def neighbourhoods(self, targets: Targets) -> Any:
        return np.zeros(len(targets), dtype=int)

    def _on_the_scale(self, scores: Any) -> Targets:
        return np.asarray(np.clip(scores, self.scale.lowest, self.scale.highest), dtype=np.float32)


def output_of(spec: ModelSpec) -> Output:
    outputs: list[type[Output]] = [SingleLabelOutput, MultiLabelOutput, ScoresOutput]
    by_name = {output.name: output for output in outputs}
    return by_name[spec.task](spec.labels, spec.scale)
