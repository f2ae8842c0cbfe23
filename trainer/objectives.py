"""One label for each text, or any number: how labels are encoded, learnt, decided and scored."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy.special import expit, logit, softmax

from .data import Matrix, Targets
from .linear import NEVER, NOTHING_TO_FIT, Head, fit_head
from .metrics import calibration_error, label_scores, mean_of
from .thresholds import best_threshold

if TYPE_CHECKING:
    import torch

Thresholds = Sequence[float] | None
FLOOR = 1e-7
"""In a blend, no probability counts as less than this, so that no one part can veto a label."""


@dataclass(frozen=True)
class Objective(ABC):
    labels: list[str]

    multi_label: ClassVar[bool]
    metrics: ClassVar[tuple[str, ...]]
    """Those that rungs are compared by."""

    @abstractmethod
    def encode(self, names: Sequence[Any]) -> Targets: ...

    @abstractmethod
    def names(self, targets: Targets) -> list[Any]: ...

    @abstractmethod
    def indicators(self, targets: Targets) -> Any:
        """A row of truth values for each text, with a column for each label."""

    @abstractmethod
    def fit(self, features: Any, targets: Targets, c: float, balanced: bool) -> tuple[Head, dict[str, Any]]:
        """Logistic regression, and a line for the log that says whether it converged."""

    @abstractmethod
    def class_weights(self, targets: Targets) -> Matrix:
        """What each label weighs in training when `recipe.class_weights` is on."""

    @abstractmethod
    def shares(self, class_weights: Matrix, is_learnt: Any, step: Targets, micro_batch: Targets) -> Matrix:
        """What each of a micro-batch's `losses` counts in the loss of the whole step: nothing, for a label not learnt.

        A mean for each micro-batch would make the gradient depend on how the step is split, and so on the GPU.
        """

    @abstractmethod
    def losses(self, logits: "torch.Tensor", targets: "torch.Tensor") -> "torch.Tensor": ...

    @abstractmethod
    def activation(self, logits: Any) -> Matrix: ...

    @abstractmethod
    def logits(self, probabilities: Matrix) -> Matrix:
        """Undoes the activation."""

    def probabilities(self, head: Head, features: Any) -> Matrix:
        return self.activation(head.logits(features))

    @abstractmethod
    def choose_thresholds(self, targets: Targets, probabilities: Matrix) -> Thresholds: ...

    @abstractmethod
    def decide(self, probabilities: Matrix, thresholds: Thresholds) -> Targets: ...

    @abstractmethod
    def score(
        self, targets: Targets, predicted: Targets, probabilities: Matrix, positive: str | None
    ) -> dict[str, Any]:
        """AUROC and AUPRC score `positive`, or without one are means. A score that the rows do not define is None."""

    def _common_scores(
        self, targets: Targets, predicted: Targets, probabilities: Matrix, positive: str | None
    ) -> dict[str, Any]:
        truth, guessed = self.indicators(targets), self.indicators(predicted)
        per_class = dict(zip(self.labels, label_scores(truth, guessed, probabilities), strict=True))
        averaged = list(per_class.values()) if positive is None else [per_class[positive]]
        return {
            "rows": len(targets),
            "accuracy": float((truth == guessed).all(axis=1).mean()),
            "macro_f1": mean_of([scores["f1"] for scores in per_class.values()]) or 0.0,
            "auroc": mean_of([scores["auroc"] for scores in averaged]),
            "auprc": mean_of([scores["auprc"] for scores in averaged]),
            "positive_label": positive,
            "per_class": per_class,
        }


class SingleLabel(Objective):
    """A target is a position in `labels`."""

    multi_label, metrics = False, ("accuracy", "macro_f1")

    def encode(self, names: Sequence[str]) -> Targets:
        position = {label: index for index, label in enumerate(self.labels)}
        return np.array([position[name] for name in names], dtype=np.int64)

    def names(self, targets: Targets) -> list[str]:
        return [self.labels[target] for target in targets]

    def indicators(self, targets: Targets) -> Any:
        return targets[:, None] == np.arange(len(self.labels))

    def fit(self, features: Any, targets: Targets, c: float, balanced: bool) -> tuple[Head, dict[str, Any]]:
        return fit_head(features, targets, len(self.labels), c, balanced)

    def class_weights(self, targets: Targets) -> Matrix:
        """scikit-learn's `balanced`, with no weight on a class that these rows lack."""
        counts = np.bincount(targets, minlength=len(self.labels))
        weights = len(targets) / (np.count_nonzero(counts) * np.maximum(counts, 1))
        return np.where(counts > 0, weights, 0).astype(np.float32)

    def shares(self, class_weights: Matrix, is_learnt: Any, step: Targets, micro_batch: Targets) -> Matrix:
        weights = class_weights * is_learnt
        whole_step = weights[step].sum(dtype=np.float64) or 1.0
        return np.asarray(weights[micro_batch] / np.float64(whole_step), dtype=np.float32)

    def losses(self, logits: "torch.Tensor", targets: "torch.Tensor") -> "torch.Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits, targets, reduction="none")

    def activation(self, logits: Any) -> Matrix:
        return np.asarray(softmax(logits, axis=1), dtype=np.float32)

    def logits(self, probabilities: Matrix) -> Matrix:
        return np.asarray(np.log(probabilities.clip(FLOOR)))

    def choose_thresholds(self, targets: Targets, probabilities: Matrix) -> None:
        return None

    def decide(self, probabilities: Matrix, thresholds: Thresholds) -> Targets:
        """The likeliest label; or with thresholds, the one that is likeliest for its threshold."""
        return np.asarray((probabilities / np.array(thresholds) if thresholds else probabilities).argmax(axis=1))

    def score(
        self, targets: Targets, predicted: Targets, probabilities: Matrix, positive: str | None
    ) -> dict[str, Any]:
        error = calibration_error(probabilities[self.indicators(predicted)], predicted == targets)
        return self._common_scores(targets, predicted, probabilities, positive) | {"calibration_error": error}


class MultiLabel(Objective):
    """A target is a row of truth values, and each label is a decision of its own."""

    multi_label, metrics = True, ("accuracy", "macro_f1", "micro_f1")

    def encode(self, names: Sequence[Iterable[str]]) -> Targets:
        position = {label: index for index, label in enumerate(self.labels)}
        targets = np.zeros((len(names), len(self.labels)), dtype=bool)
        for row, own in enumerate(names):
            targets[row, [position[name] for name in own]] = True
        return targets

    def names(self, targets: Targets) -> list[list[str]]:
        return [[self.labels[index] for index in np.flatnonzero(row)] for row in targets]

    def indicators(self, targets: Targets) -> Any:
        return targets

    def fit(self, features: Any, targets: Targets, c: float, balanced: bool) -> tuple[Head, dict[str, Any]]:
        """A label's weight shifts its log-odds after the fit. Within the fit, it would overfit a rare label's rows."""
        weight = np.zeros((len(self.labels), features.shape[1]), dtype=np.float32)
        bias, logs = np.where(targets.all(axis=0), -NEVER, NEVER).astype(np.float32), []
        for index in np.flatnonzero(targets.any(axis=0) & ~targets.all(axis=0)):
            head, log = fit_head(features, targets[:, index].astype(int), 2, c, balanced=False)
            weight[index], bias[index] = head.weight[1] - head.weight[0], head.bias[1] - head.bias[0]
            logs.append(log)
        bias += np.log(self.class_weights(targets)) * balanced
        return Head(weight, bias), max(logs, key=lambda log: log["iterations"], default=dict(NOTHING_TO_FIT))

    def class_weights(self, targets: Targets) -> Matrix:
        """Of a label's rows, against 1 for the others."""
        counts = targets.sum(axis=0)
        return np.asarray(np.sqrt(np.maximum(len(targets) - counts, 1) / np.maximum(counts, 1)), dtype=np.float32)

    def shares(self, class_weights: Matrix, is_learnt: Any, step: Targets, micro_batch: Targets) -> Matrix:
        return np.asarray(np.where(micro_batch, class_weights, 1) * is_learnt / len(step), dtype=np.float32)

    def losses(self, logits: "torch.Tensor", targets: "torch.Tensor") -> "torch.Tensor":
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(logits, targets.float(), reduction="none")

    def activation(self, logits: Any) -> Matrix:
        return np.asarray(expit(logits), dtype=np.float32)

    def logits(self, probabilities: Matrix) -> Matrix:
        return np.asarray(logit(probabilities.clip(FLOOR, 1 - FLOOR)))

    def choose_thresholds(self, targets: Targets, probabilities: Matrix) -> list[float]:
        return list(map(best_threshold, targets.T, probabilities.T))

    def decide(self, probabilities: Matrix, thresholds: Thresholds) -> Targets:
        return probabilities >= np.array(thresholds)

    def score(
        self, targets: Targets, predicted: Targets, probabilities: Matrix, positive: str | None
    ) -> dict[str, Any]:
        return self._common_scores(targets, predicted, probabilities, positive) | {
            "micro_f1": float(2 * (targets & predicted).sum() / max(targets.sum() + predicted.sum(), 1)),
            "calibration_error": calibration_error(probabilities.ravel(), targets.ravel()),
        }


def objective_for(labels: list[str], multi_label: bool) -> Objective:
    return (MultiLabel if multi_label else SingleLabel)(labels)


def objective_of(about: Mapping[str, Any]) -> Objective:
    """`about` is a model's classifier.json."""
    return objective_for(list(about["labels"]), bool(about.get("thresholds")))
