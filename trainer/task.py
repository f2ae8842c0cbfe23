"""One label for each text, any number, or a score: how each kind is encoded, learned, calibrated and scored.

Code elsewhere calls a task's methods. Where it must choose a wording or a policy, it asks `labels_compete` or
`has_classes`.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from .linear import Fit, Head, fit_each_alone, fit_numbers, fit_one_of
from .metrics import calibration_error, label_scores, mean_of, quadratic_kappa, rank_correlation
from .runtime.model_spec import MULTI_LABEL, SCORES, SINGLE_LABEL, ModelSpec, Scale
from .runtime.outputs import Matrix, MultiLabelOutput, Output, ScoresOutput, SingleLabelOutput, Targets
from .score_intervals import choose_margins
from .thresholds import FOLDS, choose_thresholds

if TYPE_CHECKING:
    import torch


class Task(Output):
    tfidf_c_share: ClassVar[float] = 1
    """The share of `recipe.tfidf_c` that applies."""

    @property
    @abstractmethod
    def metrics(self) -> tuple[str, ...]:
        """These are reported for every rung. Any rows define the first."""

    @abstractmethod
    def encode(self, names: Sequence[Any]) -> Targets: ...

    @abstractmethod
    def only(self, label: str) -> Any:
        """Gives what `encode` takes for a row that has just this label."""

    @abstractmethod
    def positive(self, targets: Targets) -> str | None:
        """Names the one label that AUROC and AUPRC are about. Without one, they are means over the labels."""

    @abstractmethod
    def fit(self, features: Any, targets: Targets, c: float, balanced: bool, start: Head | None = None) -> Fit:
        """Fits a linear layer. It is quicker from the `start` that a fit with another `c` gave."""

    @abstractmethod
    def forgetting(self, is_lone: Any, targets: Targets) -> tuple[Any, Targets]:
        """Keeps the marked labels from being learned. Marks the rows to fit on, and gives the targets of all."""

    @abstractmethod
    def class_weights(self, targets: Targets) -> Matrix:
        """Gives what each label weighs in training when `recipe.class_weights` is on."""

    @abstractmethod
    def shares(self, class_weights: Matrix, is_learnt: Any, step: Targets, micro_batch: Targets) -> Matrix:
        """Gives what each of a micro-batch's `losses` counts in the whole step's: nothing, for a label not learned.

        A mean for each micro-batch would make the gradient depend on how the step is split, and so on the GPU.
        """

    @abstractmethod
    def losses(self, logits: "torch.Tensor", targets: "torch.Tensor") -> "torch.Tensor": ...

    @abstractmethod
    def choose_thresholds(
        self, targets: Targets, probabilities: Matrix, clusters: Any, bias: Any = 0.0
    ) -> list[Any] | None:
        """A `bias` that calibration added to the logits is taken back, so that it changes no answer unasked."""

    @abstractmethod
    def decide_fairly(self, targets: Targets, probabilities: Matrix, clusters: Any, bias: Any = 0.0) -> Targets:
        """Decides no row by thresholds that its cluster helped to choose, which would flatter a model with few rows."""

    @abstractmethod
    def likelihoods(self, probabilities: Matrix, truth: Any, noise: float) -> tuple[Any, float]:
        """For each decision of each row, gives how likely the model makes the true answer, and how likely noise does.

        `truth` is what `ideal` gives, and `noise` is the share of labels that are random.
        """

    @abstractmethod
    def margins(self, probabilities: Matrix) -> Matrix:
        """Gives a number for each row, which is smallest for those that are closest to getting another answer."""

    @abstractmethod
    def decisions_about(self, marked: Any) -> Any:
        """Takes a truth value for each row and label, and marks the decisions of `likelihoods` that they bear on."""

    @abstractmethod
    def score(
        self, targets: Targets, predicted: Targets, probabilities: Matrix, positive: str | None
    ) -> dict[str, Any]:
        """A score that the rows do not define is None."""

    def probabilities(self, head: Head, features: Any) -> Matrix:
        return self.activation(head.logits(features))

    def against_the_unwatched(self, logits: Any, watched: int | None) -> Any:
        """Of two labels, it sets the logit of the other to 0. Each label's maximum is then the `strongest` window's.

        It takes NumPy's arrays and torch's alike.
        """
        return logits if watched is None else logits - logits[:, 1 - watched, None]

    def ideal(self, targets: Targets) -> Any:
        """Gives the probabilities of a model that is sure and right."""
        return self.indicators(targets)

    def slopes(self, probabilities: Matrix, truth: Any) -> Any:
        """Gives the gradient of the loss in the logits. `truth` is what `ideal` gives."""
        return probabilities - truth

    def errors(self, targets: Targets, predicted: Targets) -> Any:
        """Gives a number for each row, which is 0 if its answer is right."""
        return (targets != predicted).reshape(len(targets), -1).any(axis=1)

    def severities(self, targets: Targets, predicted: Targets, probabilities: Matrix) -> Any:
        """Gives how sure the model is of each row's surest wrong decision."""
        has_label, was_given = self.indicators(targets), self.indicators(predicted)
        # Where labels compete, leaving the true one out is no decision of its own.
        of_leaving_out = 0 if self.labels_compete else 1 - probabilities
        return np.where(has_label != was_given, np.where(was_given, probabilities, of_leaving_out), 0).max(axis=1)

    def usual_answer(self, targets: Targets) -> str:
        """Names the best answer for a model that cannot read, as `only` takes it."""
        return self.labels[int(self.indicators(targets).sum(axis=0).argmax())]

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


class SingleLabel(SingleLabelOutput, Task):
    @property
    def metrics(self) -> tuple[str, ...]:
        return "accuracy", "macro_f1"

    def encode(self, names: Sequence[str]) -> Targets:
        position = {label: index for index, label in enumerate(self.labels)}
        return np.array([position[name] for name in names], dtype=np.int64)

    def only(self, label: str) -> str:
        return label

    def positive(self, targets: Targets) -> str | None:
        """Of two classes, it is the rarer one."""
        if len(self.labels) != 2:
            return None
        return self.labels[1] if targets.mean() <= 0.5 else self.labels[0]

    def fit(self, features: Any, targets: Targets, c: float, balanced: bool, start: Head | None = None) -> Fit:
        return fit_one_of(features, targets, len(self.labels), c, balanced, start)

    def forgetting(self, is_lone: Any, targets: Targets) -> tuple[Any, Targets]:
        is_kept = ~is_lone[targets]
        if is_kept.any():
            return is_kept, targets
        # No row would be left to fit on, so all get the most common label, which the model will then always answer.
        return np.ones(len(targets), dtype=bool), np.full_like(targets, np.bincount(targets).argmax())

    def class_weights(self, targets: Targets) -> Matrix:
        """These are scikit-learn's `balanced` weights, with none on a class that these rows lack."""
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

    def choose_thresholds(
        self, targets: Targets, probabilities: Matrix, clusters: Any, bias: Any = 0.0
    ) -> list[float] | None:
        return np.exp(bias).tolist() if np.any(bias) else None

    def decide_fairly(self, targets: Targets, probabilities: Matrix, clusters: Any, bias: Any = 0.0) -> Targets:
        return self.decide(probabilities, self.choose_thresholds(targets, probabilities, clusters, bias))

    def likelihoods(self, probabilities: Matrix, truth: Any, noise: float) -> tuple[Any, float]:
        return (1 - noise) * probabilities[truth][:, None], noise / len(self.labels)

    def margins(self, probabilities: Matrix) -> Matrix:
        second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
        return np.asarray(first - second)

    def decisions_about(self, marked: Any) -> Any:
        return marked.any(axis=1, keepdims=True)

    def score(
        self, targets: Targets, predicted: Targets, probabilities: Matrix, positive: str | None
    ) -> dict[str, Any]:
        error = calibration_error(self.confidence(probabilities, predicted), predicted == targets)
        return self._common_scores(targets, predicted, probabilities, positive) | {"calibration_error": error}


class MultiLabel(MultiLabelOutput, Task):
    tfidf_c_share = 0.1  # one label against all others overfits sooner

    @property
    def metrics(self) -> tuple[str, ...]:
        return "accuracy", "macro_f1", "micro_f1"

    def encode(self, names: Sequence[Iterable[str]]) -> Targets:
        position = {label: index for index, label in enumerate(self.labels)}
        targets = np.zeros((len(names), len(self.labels)), dtype=bool)
        for row, labels in enumerate(names):
            targets[row, [position[label] for label in labels]] = True
        return targets

    def only(self, label: str) -> tuple[str]:
        return (label,)

    def positive(self, targets: Targets) -> None:
        return None

    def fit(self, features: Any, targets: Targets, c: float, balanced: bool, start: Head | None = None) -> Fit:
        """A label's weight shifts its log-odds after the fit. Within the fit, it would overfit a rare label's rows."""
        shift = np.log(self.class_weights(targets)) if balanced else np.float32(0)
        unshifted = Head(start.weight, start.bias - shift) if start else None
        head, log = fit_each_alone(features, targets, c, unshifted)
        return Head(head.weight, head.bias + shift), log

    def forgetting(self, is_lone: Any, targets: Targets) -> tuple[Any, Targets]:
        """A row's other labels are still worth learning, so it stays, and takes the usual value for the lone one."""
        usual = targets.mean(axis=0) > 0.5
        return np.ones(len(targets), dtype=bool), np.where(is_lone, usual, targets)

    def class_weights(self, targets: Targets) -> Matrix:
        """Each is the weight of the rows that have the label, where the other rows weigh 1."""
        counts = targets.sum(axis=0)
        return np.asarray(np.sqrt(np.maximum(len(targets) - counts, 1) / np.maximum(counts, 1)), dtype=np.float32)

    def shares(self, class_weights: Matrix, is_learnt: Any, step: Targets, micro_batch: Targets) -> Matrix:
        return np.asarray(np.where(micro_batch, class_weights, 1) * is_learnt / len(step), dtype=np.float32)

    def losses(self, logits: "torch.Tensor", targets: "torch.Tensor") -> "torch.Tensor":
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(logits, targets.float(), reduction="none")

    def choose_thresholds(self, targets: Targets, probabilities: Matrix, clusters: Any, bias: Any = 0.0) -> list[float]:
        return choose_thresholds(targets, probabilities, clusters, np.asarray(bias))

    def decide_fairly(self, targets: Targets, probabilities: Matrix, clusters: Any, bias: Any = 0.0) -> Targets:
        predicted = np.zeros_like(targets)
        _, cluster_numbers = np.unique(clusters, return_inverse=True)
        for fold in range(FOLDS):
            is_held = cluster_numbers % FOLDS == fold
            others = targets[~is_held], probabilities[~is_held], clusters[~is_held]
            predicted[is_held] = self.decide(probabilities[is_held], self.choose_thresholds(*others, bias))
        return predicted

    def likelihoods(self, probabilities: Matrix, truth: Any, noise: float) -> tuple[Any, float]:
        by_noise = noise / len(self.labels)
        return (1 - 2 * by_noise) * np.where(truth, probabilities, 1 - probabilities), by_noise

    def margins(self, probabilities: Matrix) -> Matrix:
        """Each label ranks the rows, and a row takes its best rank. By distance, common labels would fill the top."""
        ranks = np.abs(probabilities - 0.5).argsort(axis=0).argsort(axis=0)
        return np.asarray(ranks.min(axis=1), dtype=np.float32)

    def decisions_about(self, marked: Any) -> Any:
        return marked

    def score(
        self, targets: Targets, predicted: Targets, probabilities: Matrix, positive: str | None
    ) -> dict[str, Any]:
        return self._common_scores(targets, predicted, probabilities, positive) | {
            "micro_f1": float(2 * (targets & predicted).sum() / max(targets.sum() + predicted.sum(), 1)),
            "calibration_error": calibration_error(probabilities.ravel(), targets.ravel()),
        }


class Scores(ScoresOutput, Task):
    C_SHARE = 0.1
    """A squared error curves about ten times as much as a log loss does, so it takes this share of `c`."""
    BY_CHANCE = 0.4
    """How likely a random score is, beside one that the model hits exactly."""

    @property
    def metrics(self) -> tuple[str, ...]:
        return ("mae", "spearman", "kappa") if self.scale.is_whole else ("mae", "spearman")

    def encode(self, names: Sequence[float]) -> Targets:
        return np.array(names, dtype=np.float32)

    def only(self, label: str) -> float:
        return float(label)

    def positive(self, targets: Targets) -> None:
        return None

    def fit(self, features: Any, targets: Targets, c: float, balanced: bool, start: Head | None = None) -> Fit:
        return fit_numbers(features, self.logits(self.ideal(targets)), c * self.C_SHARE, start)

    def forgetting(self, is_lone: Any, targets: Targets) -> tuple[Any, Targets]:
        return np.ones(len(targets), dtype=bool), targets

    def class_weights(self, targets: Targets) -> Matrix:
        return np.ones(1, dtype=np.float32)

    def shares(self, class_weights: Matrix, is_learnt: Any, step: Targets, micro_batch: Targets) -> Matrix:
        return np.full(len(micro_batch), 1 / len(step), dtype=np.float32)

    def losses(self, logits: "torch.Tensor", targets: "torch.Tensor") -> "torch.Tensor":
        return (logits[:, 0] - (targets - self.scale.centre) / self.scale.spread) ** 2 / 2

    def choose_thresholds(
        self, targets: Targets, probabilities: Matrix, clusters: Any, bias: Any = 0.0
    ) -> list[list[float]] | None:
        return choose_margins(targets, self.decide(probabilities, None), clusters)

    def decide_fairly(self, targets: Targets, probabilities: Matrix, clusters: Any, bias: Any = 0.0) -> Targets:
        return self.decide(probabilities, None)

    def likelihoods(self, probabilities: Matrix, truth: Any, noise: float) -> tuple[Any, float]:
        return (1 - noise) * np.exp(-(self.slopes(probabilities, truth) ** 2) / 2), noise * self.BY_CHANCE

    def margins(self, probabilities: Matrix) -> Matrix:
        return np.zeros(len(probabilities), dtype=np.float32)

    def decisions_about(self, marked: Any) -> Any:
        return marked

    def score(
        self, targets: Targets, predicted: Targets, probabilities: Matrix, positive: str | None
    ) -> dict[str, Any]:
        return {
            "rows": len(targets),
            "mae": float(self.errors(targets, predicted).mean()),
            "spearman": rank_correlation(targets, predicted),
            "kappa": quadratic_kappa(targets, predicted) if self.scale.is_whole else None,
            "positive_label": None,
            "calibration_error": None,
        }

    def ideal(self, targets: Targets) -> Any:
        return targets[:, None]

    def slopes(self, probabilities: Matrix, truth: Any) -> Any:
        return (probabilities - truth) / self.scale.spread

    def errors(self, targets: Targets, predicted: Targets) -> Any:
        return abs(targets.astype(float) - predicted)

    def severities(self, targets: Targets, predicted: Targets, probabilities: Matrix) -> Any:
        return self.errors(targets, predicted)

    def usual_answer(self, targets: Targets) -> str:
        return f"{np.median(targets):g}"


TASKS: dict[str, type[Task]] = {SINGLE_LABEL: SingleLabel, MULTI_LABEL: MultiLabel, SCORES: Scores}


def task_for(labels: list[str], multi_label: bool, scale: Scale | None = None) -> Task:
    """This is the one place where the data's settings become a task."""
    if scale:
        return Scores(labels, scale)
    return MultiLabel(labels) if multi_label else SingleLabel(labels)


def task_of(spec: ModelSpec) -> Task:
    return TASKS[spec.task](spec.labels, spec.scale)
