"""What a model makes of every row, and its figures on any part of them."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from rungway.data.rows import Row
from rungway.data.scores import outside_notes
from rungway.events import warn
from rungway.models.evaluation.sample import Sample
from rungway.models.outcomes import Scored, interval_outcome, outcomes, sentence
from rungway.models.predictions import RANKING_METRICS, RESAMPLES, Predictions, widened
from rungway.models.slices import scores_on
from rungway.trainer.runtime.decider import Decider
from rungway.trainer.runtime.model import Model
from rungway.trainer.runtime.model_spec import ModelSpec
from rungway.trainer.runtime.outputs import Matrix
from rungway.trainer.task import MultiLabel, task_of
from rungway.wording import counted, percent


@dataclass(frozen=True)
class Examined:
    """A method's `among` marks some of the sample's rows."""

    decider: Decider
    scored: Scored
    """These include the unknown rows, and are in terms of the model's labels."""
    predictions: Predictions
    """These are for the rows that have a class, in terms of all labels."""
    probabilities: Matrix
    """They go with the `predictions`, which carry them only where they are to be ranked."""
    is_covered: Any
    """It marks the rows of a length that the model's promise is about."""

    @property
    def is_answered(self) -> Any:
        return ~self.decider.abstains(self.scored.probabilities, self.scored.similarity)

    @property
    def errors(self) -> Any:
        """Gives a number for each row, which is 0 unless the model answers it wrongly."""
        task = self.predictions.task
        if not task.has_classes:
            return task.errors(self.predictions.truth, self.predictions.predicted)
        return self.is_answered & ~self.scored.right(self.decider)

    def predictions_of(self, among: Any) -> Predictions:
        return self.predictions.at(among[~self.scored.unknown])

    def figures(self, among: Any, is_unseen: Any, resamples: int = RESAMPLES) -> dict[str, Any]:
        """Gives the figures of the unseen ones among these rows, with those of them all as `all_rows`."""
        of_all = self._figures(among, resamples)
        if is_unseen[among].all():
            return of_all | {"all_rows": of_all}
        return self._figures(among & is_unseen, resamples) | {"all_rows": of_all}

    def table(self, among: Any) -> pa.Table:
        """Lays the predictions out like a cell's."""
        has_class = ~self.scored.unknown
        predictions, probabilities = self.predictions_of(among), self.probabilities[among[has_class]]
        task = predictions.task
        columns: dict[str, Any] = {
            "row": range(len(predictions.rows)),
            "label": task.names(predictions.truth),
            "prediction": task.names(predictions.predicted),
        }
        for place, label in enumerate(task.labels):
            columns[f"prob_{label}"] = probabilities[:, place]
        if self.decider.abstention:
            columns["abstained"] = ~self.is_answered[among & has_class]
        return pa.table(columns)

    def _figures(self, among: Any, resamples: int) -> dict[str, Any]:
        rule = None
        if self.decider.abstention or self.decider.cutoffs:
            measured = outcomes(self.decider, self.scored.at(among))
            rule = measured | {"text": self._rule_in_words(measured["metrics"])}
            if not self.is_covered[among].all():
                rule["on_covered_lengths"] = outcomes(self.decider, self.scored.at(among & self.is_covered))
        predictions = self.predictions_of(among)
        intervals = interval_outcome(self.decider, predictions.truth, predictions.predicted, predictions.clusters)
        unknown_rows = int(self.scored.unknown[among].sum())
        scores = scores_on(predictions, resamples=resamples)
        return scores | {"unknown_rows": unknown_rows, "rule": rule, "score_intervals": intervals}

    def _rule_in_words(self, rates: dict[str, float]) -> str | None:
        """The usual sentence begins with the coverage or the recall, which some rows do not define."""
        if "coverage" in rates or "recall" in rates:
            return sentence(self.decider, rates)
        if "unknown_turned_away" in rates:
            return f"rejects {percent(rates['unknown_turned_away'])} of the texts that have no class"
        if "fpr" in rates:
            return f"has a false-positive rate of {percent(rates['fpr'])}, on rows that give it nothing to find"
        return None


def examine(models: list[Model], sample: Sample, metric: str) -> list[Examined]:
    """All the models are scored on the same labels, and are ranked by the first one's positive label."""
    rows = sample.with_a_class()
    task = replace(task_of(models[0].spec), labels=sample.labels)
    truth = task.encode([row.label for row in rows])
    positive = _positive_label(models[0].spec, rows)
    is_ranked = positive is not None or metric in RANKING_METRICS
    has_class = ~sample.is_unknown

    examined = []
    for model, as_it_reads_them in zip(models, sample.as_read_by, strict=True):
        decider = model.decider
        scored = _read(model, as_it_reads_them, sample)
        for_its_labels = scored.probabilities[has_class]
        probabilities = widened(for_its_labels, model.spec.labels, task.labels)
        predictions = Predictions(
            task,
            rows=np.arange(len(rows)),
            truth=truth,
            predicted=task.encode(decider.output.names(decider.decide(for_its_labels))),
            probabilities=probabilities if is_ranked else None,
            positive=positive,
            clusters=sample.families[has_class],
        )
        texts = [row.input for row in as_it_reads_them]
        for note, rows_with_it in Counter(model.notes(texts).values()).items():
            warn(f"{counted(rows_with_it, 'long text')}: {note}")
        if model.spec.scale:
            for note in outside_notes(model.spec.scale, truth.tolist(), "Rows"):
                warn(note)
        is_covered = ~np.array(list(map(model.spec.is_overlong, texts)))
        examined.append(Examined(decider, scored, predictions, probabilities, is_covered))
    return examined


def _positive_label(spec: ModelSpec, rows: list[Row]) -> str | None:
    """A shipped model has stored the positive label of its training data. For a rung's model, these rows decide."""
    if spec.is_shipped:
        return spec.positive_label
    task, known = task_of(spec), set(spec.labels)
    return task.positive(task.encode([row.label for row in rows if known.issuperset(row.labels)]))


def _read(model: Model, rows: list[Row], sample: Sample) -> Scored:
    reading = model.read([row.input for row in rows])
    known = set(model.spec.labels)
    # Whatever the model's task, a row may have none of its labels, which only this encoding can say.
    has_label = MultiLabel(model.spec.labels).encode([known.intersection(row.labels) for row in rows])
    return Scored(
        truth=has_label & ~sample.is_unknown[:, None],
        unknown=sample.is_unknown,
        probabilities=reading.probabilities,
        clusters=sample.families,
        similarity=reading.similarity,
        foreign=np.array([not known.issuperset(row.labels) for row in rows]),
    )
