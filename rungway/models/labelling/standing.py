"""Where the labelling stands: the score so far, what another batch should add, and whether to stop."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rungway.models.curve import WORTH_HAVING, gain_from_twice_the_rows, learning_curve
from rungway.models.labelling.model_so_far import ModelSoFar
from rungway.models.pool import FEWEST_CLUSTERS
from rungway.models.predictions import MANY_UNTESTED, RANKING_METRICS, Predictions, Scores, with_intervals
from rungway.settings.experiment import METRICS_OF_SCORES
from rungway.wording import METRIC_NAMES, counted, percent, span

COMPARED_TEXTS = 2000
FEWEST_COMPARED = 200
LEAST_SHARE_OF_NEW_LABELS = 0.2
"""A smaller share of the labels changes few answers however much is left to learn."""
SETTLED = 0.98
"""Labels that leave the answers this much as they were have added little, since some changes are for the worse."""
FEWEST_ROWS_A_CLASS = 10
"""A model may never answer a class of fewer rows, and its answers then seem settled."""

GO_ON, STOP, CANNOT_TELL = "go_on", "stop", "cannot_tell"


@dataclass(frozen=True)
class Change:
    """What the newest labels did to the model's answers for unlabelled texts. Measuring that needs no random rows."""

    labels: int
    share_of_answers: float
    has_settled: bool


@dataclass(frozen=True)
class Standing:
    metric: str
    batch: int
    random_rows: int = 0
    scores: Scores | None = None
    gain: float | None = None
    """What another batch should add. It is None where the rows cannot tell."""
    is_worth_doubling: bool = False
    change: Change | None = None
    is_agreement: bool = False
    """Whether the random rows are model-labelled."""

    @property
    def advice(self) -> str:
        if self.is_worth_doubling:
            return GO_ON
        if self.gain is not None or (self.scores and self.change and self.change.has_settled):
            return STOP
        return CANNOT_TELL

    def as_json(self) -> dict[str, Any]:
        scores = with_intervals(self.scores) if self.scores else {"metrics": None, "intervals": None}
        return scores | {
            "metric": self.metric,
            "random_rows": self.random_rows,
            "agreement": self.is_agreement,
            "gain": self.gain,
            "gain_metric": _metric_to_go_by(self.metric, self.scores),
            "changed_answers": self.change.share_of_answers if self.change else None,
            "advice": self.advice,
        }

    def score_in_words(self) -> str:
        if self.scores is None:
            return f"There is no score yet. It needs two classes in {FEWEST_CLUSTERS} unrelated random rows, or groups."
        scores = [
            f"{METRIC_NAMES[metric]} {self.scores[metric].value:.3f} ({span(self.scores[metric].interval, ' to ')})"
            for metric in dict.fromkeys([self.metric, "accuracy", "mae"])
            if metric in self.scores
        ]
        words = f"The linear rungs score {' and '.join(scores)}, cross-validated on {self.random_rows:,} random rows."
        if self.is_agreement:
            words += " Those are model-labelled, so this is agreement with the teacher."
        if untested := self.scores[self.metric].untested_share:
            words += f" Those lack {percent(untested)} of the classes, which only the interval allows for."
        return words

    def outlook_in_words(self) -> list[str]:
        batch = f"Another {counted(self.batch, 'label')}"
        if self.gain is None:
            lines = [f"The random rows cannot tell yet what {batch.lower()} would add."]
        elif self.is_worth_doubling:
            metric = METRIC_NAMES[_metric_to_go_by(self.metric, self.scores)]
            lines = [f"{batch} should add about {max(self.gain, 0.001):.3f} to the {metric}."]
        else:
            lines = [f"Even twice the labels would probably add under {WORTH_HAVING}."]
        if self.change:
            labels, share = counted(self.change.labels, "label"), percent(self.change.share_of_answers)
            lines.append(f"The last {labels} changed the model's answer for {share} of the unlabelled texts.")
        if self.advice == STOP:
            return [*lines, "You can stop here."]
        if self.metric in METRICS_OF_SCORES:
            return [*lines, "Stop when the score is good enough."]
        settled = f"a batch changes under {percent(1 - SETTLED)} of the answers, for rare classes too"
        return [*lines, f"Stop when the score is good enough, or {settled}."]


def standing_of(model: ModelSoFar, metric: str, batch: int) -> Standing:
    change, blend = _change_by_the_newest_labels(model, batch), model.blend
    if blend is None or len(np.unique(blend.clusters)) < FEWEST_CLUSTERS or not model.pool.can_fit(blend.rows):
        return Standing(metric, batch, change=change)
    scores = blend.predictions(metric).in_clusters(model.pool.dataset.clusters, is_a_sample=True).scores()
    gain_metric = _metric_to_go_by(metric, scores)
    _, forecast = learning_curve(model.learners, gain_metric)
    from_twice = gain_from_twice_the_rows(forecast, 1 - scores[gain_metric].value, len(blend.rows))
    gain = None if from_twice is None else from_twice * min(math.log2(1 + batch / len(model.pool.rows)), 1)
    is_agreement = any(model.pool.dataset.rows[row].teacher for row in blend.rows)
    is_worth_doubling = (from_twice or 0) >= WORTH_HAVING
    return Standing(metric, batch, len(blend.rows), scores, gain, is_worth_doubling, change, is_agreement)


def _metric_to_go_by(metric: str, scores: Scores | None) -> str:
    return "accuracy" if scores and scores[metric].untested_share >= MANY_UNTESTED else metric


def _change_by_the_newest_labels(model: ModelSoFar, batch: int) -> Change | None:
    pool, dataset = model.pool, model.pool.dataset
    count = min(max(batch, math.ceil(LEAST_SHARE_OF_NEW_LABELS * len(pool.rows))), len(pool.rows) // 2)
    compared = min(len(model.unlabelled), COMPARED_TEXTS)
    if not 0 < count <= dataset.overlay.answered_rows or compared < FEWEST_COMPARED:
        return None
    earlier_rows = pool.rows[:-count]
    if not (pool.can_fit(earlier_rows) and pool.corpus.task.has_classes):
        return None
    task = pool.corpus.task
    now, before = (model.probabilities(rows, model.unlabelled[:compared]) for rows in (pool.rows, earlier_rows))
    agreement = Predictions(task, np.arange(compared), model.decide(now), model.decide(before)).scores(resamples=0)
    # Macro F1 is among these, so a rare class that is still moving keeps the labelling going.
    lowest = min(score.value for metric, score in agreement.items() if metric not in RANKING_METRICS)
    rarest_class = task.indicators(pool.corpus.targets[earlier_rows]).sum(axis=0).min()
    gives_each_class = task.indicators(model.decide(now)).any(axis=0).all()
    has_settled = lowest >= SETTLED and rarest_class >= FEWEST_ROWS_A_CLASS and gives_each_class
    return Change(count, 1 - agreement["accuracy"].value, bool(has_settled))
