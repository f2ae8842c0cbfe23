"""Gives the chosen model its decision rule, and scores it as it then decides. Nothing is trained."""

import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rungway.data.dataset import families_in
from rungway.data.rows import Row
from rungway.events import Phase, announce
from rungway.models.calibration import log_losses
from rungway.models.distances import Distances
from rungway.models.evidence import ModelLabels, OfferedRule, RuleEvidence
from rungway.models.long_texts import LongTexts
from rungway.models.mistakes import with_moving_words
from rungway.models.outcomes import (
    Scored,
    bounds_in_words,
    curves,
    interval_outcome,
    is_contradicted,
    outcomes,
    sentence,
)
from rungway.models.rows import SplitRows
from rungway.models.rules import FittedRule, abstains, fit_abstention, fit_cutoffs, usual_rules, weighing
from rungway.models.selection import Chosen
from rungway.settings.experiment import Rule
from rungway.trainer.artifacts import predictions_table
from rungway.trainer.data import Indices
from rungway.trainer.runtime.decider import Decider
from rungway.trainer.runtime.model import Model
from rungway.trainer.runtime.model_spec import MULTI_LABEL, SHIP, Abstention, ModelSpec, Windowing
from rungway.trainer.runtime.neighbours import Neighbours
from rungway.trainer.runtime.outputs import Matrix, Targets

ENOUGH_OF_THEIR_OWN = 1000
"""If the user chose this many validation rows, those resemble new texts better than the training rows do."""
RECURS_FROM = 5
"""A family with this many rows is likely to come again."""
MOST_RECURRING_TEXTS = 2000
ON_MODEL_LABELS = (
    "The held-out rows are model-labelled, so nothing can be promised. Label some random rows with `rungway label`."
)


@dataclass(frozen=True)
class Ruled:
    """All of a shipped model that depends on its decision rule."""

    spec: ModelSpec
    neighbours: Neighbours | None
    predictions: Any
    """An Arrow table of the test rows; or if there are none, of the held-out rows."""
    probabilities: Matrix
    predicted: Targets
    """These two are of the same rows."""
    evidence: RuleEvidence
    shortfall: str | None
    """Why the rule that was asked for cannot be promised."""


class UnknownRows(NamedTuple):
    rows: list[Row]
    in_proportion: int
    """The first this many of `rows` join the held-out rows, which keeps the unknown ones at their true share."""


@dataclass(frozen=True)
class Ruling:
    chosen: Chosen
    rows: SplitRows
    distances: Distances
    windowing: Windowing
    """How the user asked for long texts to be read."""

    def apply(self, rule: Rule) -> Ruled:
        fitted = self._fit(rule)
        corpus = self.rows.corpus
        spec = replace(
            self._long_texts.spec_under(rule),
            rule=fitted.rule,
            unknown_label=self.rows.unknown_label,
            positive_label=corpus.positive,
            holds_single_rows=any(part.spec.holds_single_rows for part in self.chosen.parts.values()),
        )
        decider = Decider(spec)
        rows, probabilities = self.scored_rows
        predicted = self.decide(decider)
        test = self._test_with_distances if spec.abstention else self._test
        overlong = self._long_texts.overlong(spec, rows[: self._checking] if self.rows.is_cross_validated else rows)
        if overlong and spec.longer_texts and self.distances.latency_ms is not None:
            by_passages = self._by_passages(spec, rows[overlong], probabilities[overlong])
            test, probabilities = replace(test, probabilities=test.probabilities.copy()), probabilities.copy()
            test.probabilities[overlong] = probabilities[overlong] = by_passages
            predicted[overlong] = decider.decide(by_passages)

        only_these = replace(self.rows.cell, validation=rows[:0], test=rows)
        predictions = predictions_table(corpus, only_these, probabilities, predicted)
        neighbours = None
        if spec.abstention:
            neighbours = self.distances.neighbours
            abstained = decider.abstains(test.probabilities, test.similarity)[: len(rows)]
            predictions = predictions.append_column("abstained", [abstained])
        facts = self._facts(rule, fitted, decider, test, overlong) if fitted.rule else None
        evidence: RuleEvidence = {
            "asked": rule.rule(),
            "rule": facts,
            "has_cutoffs": bool(decider.cutoffs),
            "is_cross_validated": self.rows.is_cross_validated,
            "model_labels": self._model_labels(),
            "offered": list(self._offered(corpus.positive if rule.positive is None else rule.positive)),
            "curves": curves(decider, test, corpus.positive),
            "test": corpus.task.score(corpus.targets[rows], predicted, probabilities, corpus.positive),
            "score_intervals": interval_outcome(
                decider,
                corpus.targets[rows],
                predicted,
                corpus.clusters_of(rows),
                are_new=not self.rows.is_cross_validated,
            ),
            "long_texts": self._long_texts.in_words(rule),
            "neighbours_mb": neighbours.stored_bytes / 1e6 if neighbours else 0,
        }
        shortfall = facts["shortfall"] if facts else None
        return Ruled(spec, neighbours, predictions, probabilities, predicted, evidence, shortfall)

    @property
    def scored_rows(self) -> tuple[Indices, Matrix]:
        """Gives the rows that the model is scored on, with their probabilities."""
        stored = self.chosen.probabilities
        if self.rows.is_cross_validated:
            return stored.held_out_rows, stored.held_out
        return self.rows.cell.test, stored.test

    def decide(self, decider: Decider) -> Targets:
        """Decides the `scored_rows`. A label's own threshold would flatter the rows that it was chosen on."""
        rows, probabilities = self.scored_rows
        corpus = self.rows.corpus
        decided = decider.decide(probabilities)
        if corpus.task.name != MULTI_LABEL or not self.rows.is_cross_validated:
            return decided
        bias = self.chosen.spec.bias
        fairly = corpus.task.decide_fairly(corpus.targets[rows], probabilities, corpus.clusters_of(rows), bias)
        with_cutoffs = list(decider.cutoffs)
        fairly[:, with_cutoffs] = decided[:, with_cutoffs]
        return fairly

    @cached_property
    def _long_texts(self) -> LongTexts:
        return LongTexts(
            self.chosen.spec, [part.spec for part in self.chosen.parts.values()], self.rows, self.windowing
        )

    def _by_passages(self, spec: ModelSpec, rows: Indices, as_whole_texts: Matrix) -> Matrix:
        """Reads overlong rows as the finished model will. If it has learned them, that can only count against it."""
        corpus = self.rows.corpus
        read = Model(replace(spec, rule=None), self._model.parts).read(corpus.texts_of(rows)).probabilities
        if not self.rows.is_cross_validated:
            return read
        targets = corpus.targets[rows]
        is_worse = log_losses(corpus.task, read, targets) > log_losses(corpus.task, as_whole_texts, targets)
        return np.where(is_worse[:, None], read, as_whole_texts)

    def _covered(self, held_out: Scored, rule: Rule) -> Scored:
        """Leaves out the rows that were held out whole, and that the finished model will cut into passages."""
        spec = self._long_texts.spec_under(rule)
        if not spec.longer_texts:
            return held_out
        rows = self.chosen.probabilities.held_out_rows[: self._checking]
        return held_out.without(self._long_texts.overlong(spec, rows))

    def with_moving_words(self, predictions: Any) -> Any:
        """Marks the words of the worst mistakes, for the report, if the model can be loaded here."""
        if self.distances.latency_ms is None:
            return predictions
        return with_moving_words(predictions, self.rows.task, self._model, self.rows.corpus.texts.__getitem__)

    def _model_labels(self) -> ModelLabels | None:
        dataset = self.rows.dataset
        if dataset.teacher is None or not dataset.teacher.rows:
            return None
        return {
            "teacher": dataset.teacher.name,
            "rows": dataset.teacher.rows,
            "scores_are_agreement": self._is_scored_by_a_teacher,
            "are_held_out": self._is_held_out_by_a_teacher,
        }

    @cached_property
    def _is_scored_by_a_teacher(self) -> bool:
        return any(self.rows.dataset.rows[row].teacher for row in self.scored_rows[0])

    @cached_property
    def _is_held_out_by_a_teacher(self) -> bool:
        return any(self.rows.dataset.rows[row].teacher for row in self.chosen.probabilities.held_out_rows)

    def _fit(self, rule: Rule) -> FittedRule:
        is_abstention = abstains(rule, self.rows.task)
        if not (is_abstention or rule.min_precision or rule.max_fpr):
            return FittedRule(None, None)
        announce(Phase(phase="setting the decision rule"), SHIP)
        if not is_abstention:
            return self._fit_without_distances(rule)
        held_out = self._held_out_with_distances
        abstention = weighing(self._without_a_rule, held_out, self.distances.part, self.distances.by_terms)
        fitted = fit_abstention(rule, self._without_a_rule, self._scenarios(held_out), abstention)
        if fitted.shortfall and not (by_confidence := self._fit_without_distances(rule)).shortfall:
            return by_confidence
        return fitted

    def _fit_without_distances(self, rule: Rule) -> FittedRule:
        scenarios = [self._covered(scenario, rule) for scenario in self._scenarios(self._held_out)]
        if not abstains(rule, self.rows.task):
            return fit_cutoffs(rule, self._without_a_rule, scenarios)
        return fit_abstention(rule, self._without_a_rule, scenarios, Abstention(self.distances.part, near=1, power=0))

    def _facts(
        self, rule: Rule, fitted: FittedRule, decider: Decider, test: Scored, overlong: list[int]
    ) -> dict[str, Any]:
        measured = rule.model_dump() | outcomes(decider, test)
        shortfall = fitted.shortfall
        text = sentence(decider, measured["metrics"])
        if self._is_scored_by_a_teacher:
            text += ", going by the teacher's labels"
        if self._is_held_out_by_a_teacher and (rule.min_precision or rule.max_fpr):
            shortfall = ON_MODEL_LABELS
        elif not shortfall and is_contradicted(measured | outcomes(decider, test.without(overlong))):
            shortfall = (
                f"The held-out rows allow {bounds_in_words(measured)}, but the test rows contradict that, so it "
                "cannot be promised. Add rows that are like the test rows."
            )
        checking = self._covered(self._held_out.at(slice(self._checking + self._unknown.in_proportion)), rule)
        if rule.max_fpr:
            column = decider.labels.index(str(rule.positive))
            checking = checking.at(~checking.truth[:, column])
        return {
            **measured,
            "shortfall": shortfall,
            "text": text,
            "held_out_rows": int((~checking.unknown).sum()),
            "held_out_unknown": self._unknown.in_proportion if self.rows.unknown_label else None,
            "cutoff": max(decider.cutoffs.values(), default=0) if decider.output.labels_compete else 0,
        }

    def _offered(self, positive: str | None) -> Iterator[OfferedRule]:
        """Distances would take too long here. They change a result little, and never whether it can be promised."""
        if self._is_held_out_by_a_teacher:
            return
        for rule in usual_rules(self.rows.task, positive):
            fitted = self._fit_without_distances(rule)
            if fitted.shortfall:
                continue
            decider = Decider(replace(self.chosen.spec, rule=fitted.rule))
            measured = outcomes(decider, self._test)
            if not is_contradicted(rule.rule() | measured):
                yield {
                    "asked": rule.rule(),
                    "text": sentence(decider, measured["metrics"]),
                    "metrics": measured["metrics"],
                }

    def _scenarios(self, held_out: Scored) -> list[Scored]:
        """A text that repeats was held out as a new one. It may instead come again, to a model that has learned it."""
        as_new = held_out.at(slice(self._checking + self._unknown.in_proportion))
        if self._recurring is None:
            return [as_new]
        places, own_probabilities = self._recurring
        probabilities, similarity = as_new.probabilities.copy(), as_new.similarity.copy()
        probabilities[places], similarity[places] = own_probabilities, 1
        return [as_new, replace(as_new, probabilities=probabilities, similarity=similarity)]

    @cached_property
    def _recurring(self) -> tuple[Indices, Matrix] | None:
        """Gives places among the held-out rows, and what the finished model makes of them.

        Only a family whose labels differ matters, since a model that has learned any other gets it right.
        """
        dataset = self.rows.dataset
        rows = self.chosen.probabilities.held_out_rows[: self._checking].tolist()
        places_of_family = defaultdict(list)
        for place, row in enumerate(rows):
            places_of_family[dataset.families[row]].append(place)
        texts: dict[Any, int] = {}
        places = []
        for family in sorted(places_of_family.values(), key=len, reverse=True):
            if len(family) < RECURS_FROM or len(texts) >= MOST_RECURRING_TEXTS:
                break
            if len({dataset.rows[rows[place]].label for place in family}) > 1:
                places += family
                for place in family:
                    texts.setdefault(dataset.rows[rows[place]].input, len(texts))
        can_be_loaded_here = self.distances.latency_ms is not None
        if not (places and can_be_loaded_here):
            return None
        probabilities = self._model.read(list(texts)).probabilities
        return np.array(places), probabilities[[texts[dataset.rows[rows[place]].input] for place in places]]

    @cached_property
    def _held_out(self) -> Scored:
        """These are the rows that a rule is fitted on, and after them all the unknown ones."""
        stored = self.chosen.probabilities
        return self._scored(
            stored.held_out_rows[: self._checking], stored.held_out[: self._checking], self._unknown.rows
        )

    @cached_property
    def _held_out_with_distances(self) -> Scored:
        rows = self.chosen.probabilities.held_out_rows[: self._checking]
        return self._with_distances(self._held_out, rows, self._unknown.rows, were_learnt=True)

    @cached_property
    def _test(self) -> Scored:
        if self.rows.is_cross_validated:
            return self._held_out.at(slice(self._checking + self._unknown.in_proportion))
        return self._scored(*self.scored_rows, self.rows.dataset.unknown.get("test", []))

    @cached_property
    def _test_with_distances(self) -> Scored:
        if self.rows.is_cross_validated:
            return self._held_out_with_distances.at(slice(len(self._test.truth)))
        unknown = self.rows.dataset.unknown.get("test", [])
        return self._with_distances(self._test, self.rows.cell.test, unknown, were_learnt=False)

    def _scored(self, rows: Indices, probabilities: Matrix, unknown: list[Row]) -> Scored:
        """Gives the rows, and after them the unknown ones. Each counts as like the training rows."""
        corpus = self.rows.corpus
        truth, clusters = corpus.task.indicators(corpus.targets[rows]), corpus.clusters_of(rows)
        if unknown:
            of_the_unknown = self._model.read([row.input for row in unknown]).probabilities
            probabilities = np.vstack([probabilities, of_the_unknown])
            truth = np.vstack([truth, np.zeros(of_the_unknown.shape, dtype=bool)])
            clusters = np.r_[clusters, clusters.max() + 1 + families_in(unknown)]
        return Scored(truth, np.arange(len(truth)) >= len(rows), probabilities, clusters, np.ones(len(truth)))

    def _with_distances(self, scored: Scored, rows: Indices, unknown: list[Row], *, were_learnt: bool) -> Scored:
        of_rows, of_the_unknown = np.split(self._without_a_rule.neighbourhoods(scored.probabilities), [len(rows)])
        measure = self.distances.of_held_out_rows if were_learnt else self.distances.of_rows
        similarity = measure(rows, of_rows)
        if unknown:
            similarity = np.r_[similarity, self.distances.of_texts([row.input for row in unknown], of_the_unknown)]
        return replace(scored, similarity=similarity)

    @cached_property
    def _without_a_rule(self) -> Decider:
        return Decider(replace(self.chosen.spec, rule=None))

    @cached_property
    def _model(self) -> Model:
        parts = {folder: part.load() for folder, part in self.chosen.parts.items()}
        return Model(replace(self.chosen.spec, rule=None), parts)

    @cached_property
    def _checking(self) -> int:
        """A rule is fitted on the first this many held-out rows."""
        validation = len(self.rows.cell.validation)
        if self.rows.own_validation and validation >= ENOUGH_OF_THEIR_OWN:
            return validation
        return len(self.chosen.probabilities.held_out_rows)

    @cached_property
    def _unknown(self) -> UnknownRows:
        """Gives the unknown rows that the rule may be fitted on.

        If only a part of the training file is held out, all of its unknown rows would make them seem too common.
        """
        unknown, cell = self.rows.dataset.unknown, self.rows.cell
        in_validation, others = unknown.get("validation", []), list(unknown.get("train", []))
        random.Random(0).shuffle(others)
        training_file = cell.train if self.rows.own_validation else np.r_[cell.train, cell.validation]
        at_random = self.rows.dataset.at_random(training_file)
        checking = self.chosen.probabilities.held_out_rows[: self._checking]
        share_held_out = np.isin(at_random or training_file, checking).mean()
        return UnknownRows([*in_validation, *others], len(in_validation) + round(share_held_out * len(others)))
