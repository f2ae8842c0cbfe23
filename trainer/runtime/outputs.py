"""How each kind of label turns logits into probabilities, and probabilities into answers.

This is the half of a task that a finished model needs. The trainer's `Task` adds how it is learnt and scored.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from .model_spec import MULTI_LABEL, SINGLE_LABEL

Matrix = NDArray[np.float32]
Targets = NDArray[Any]
"""The labels of some rows, as their task encodes them."""
Thresholds = Sequence[float] | None
Cutoffs = Mapping[int, float]
"""A decision rule's least probabilities, by the position of their label."""
FLOOR = 1e-7
"""In a blend, no probability counts as less than this, so that no one part can veto a label."""


@dataclass(frozen=True)
class Output(ABC):
    labels: list[str]

    name: ClassVar[str]
    labels_compete: ClassVar[bool]
    """Whether a row's probabilities add up to one, so that a row is one decision and not one for each label."""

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
    def names(self, targets: Targets) -> list[Any]: ...

    @abstractmethod
    def indicators(self, targets: Targets) -> Any:
        """Gives a row of truth values for each text, with a column for each label."""

    @abstractmethod
    def neighbourhoods(self, targets: Targets) -> Any:
        """Numbers the group of training rows that each of these is compared with."""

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
        """Gives the label that is likeliest once each probability is divided by its threshold.

        A label with a cutoff wins whenever it reaches that, and otherwise never.
        """
        scores = probabilities / np.array(thresholds or [1.0])
        for label, cutoff in (cutoffs or {}).items():
            scores[:, label] = np.where(probabilities[:, label].astype(float) >= cutoff, np.inf, -np.inf)
        return np.asarray(scores.argmax(axis=1))

    def confidence(self, probabilities: Matrix, decided: Targets) -> Any:
        return probabilities[np.arange(len(decided)), decided]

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

    def names(self, targets: Targets) -> list[list[str]]:
        return [[self.labels[index] for index in np.flatnonzero(row)] for row in targets]

    def indicators(self, targets: Targets) -> Any:
        return targets

    def neighbourhoods(self, targets: Targets) -> Any:
        return np.zeros(len(targets), dtype=int)


OUTPUTS: dict[str, type[Output]] = {output.name: output for output in (SingleLabelOutput, MultiLabelOutput)}
