"""Gives the chosen model its decision rule, and scores it as it then decides. Nothing is trained."""

import random
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rungway.data.dataset import text_key
from rungway.data.rows import Row
from rungway.events import Phase, announce
from rungway.models.distances import Distances
from rungway.models.evidence import RuleEvidence
from rungway.models.outcomes import Scored, curves, outcomes, sentence
from rungway.models.rows import SplitRows
from rungway.models.rules import FittedRule, abstains, fit_abstention, fit_cutoffs, weighing
from rungway.models.selection import Chosen
from rungway.settings.experiment import Rule
from rungway.trainer.artifacts import predictions_table
from rungway.trainer.data import Indices
from rungway.trainer.runtime.decider import Decider
from rungway.trainer.runtime.model import Model
from rungway.trainer.runtime.model_spec import SHIP, ModelSpec
from rungway.trainer.runtime.neighbours import Neighbours
from rungway.trainer.runtime.outputs import Matrix

ENOUGH_OF_THEIR_OWN = 1000
"""If the user chose this many validation rows, those resemble new texts better than the training rows do."""


@dataclass(frozen=True)
class Ruled:
    """All of a shipped model that depends on its decision rule."""

    spec: ModelSpec
    neighbours: Neighbours | None
    predictions: Any
    """An Arrow table of the test rows."""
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

    def apply(self, rule: Rule) -> Ruled:
        fitted = self._fit(rule)
        corpus, test_rows = self.rows.corpus, self.rows.cell.test
        spec = replace(
            self.chosen.spec,
            rule=fitted.rule,
            asked=rule.rule(),
            unknown_label=self.rows.unknown_label,
            positive_label=corpus.positive,
            holds_single_rows=any(part.spec.holds_single_rows for part in self.chosen.parts.values()),
        )
        decider = Decider(spec)
        probabilities = self.chosen.probabilities.test
        predicted = decider.decide(probabilities)
        unknown = self.rows.dataset.unknown.get("test", []) if fitted.rule else []
        test = self._scored(test_rows, probabilities, unknown, with_distances=bool(spec.abstention))

        only_the_test = replace(self.rows.cell, validation=test_rows[:0])
        predictions = predictions_table(corpus, only_the_test, probabilities, predicted)
        neighbours = None
        if spec.abstention:
            neighbours = self.distances.neighbours
            abstained = decider.abstains(test.probabilities, test.similarity)[: len(test_rows)]
            predictions = predictions.append_column("abstained", [abstained])
        evidence: RuleEvidence = {
            "asked": rule.rule(),
            "rule": self._facts(rule, fitted, decider, test) if fitted.rule else None,
            "has_cutoffs": bool(decider.cutoffs),
            "curves": curves(decider, test, corpus.positive),
            "test": corpus.task.score(corpus.targets[test_rows], predicted, probabilities, corpus.positive),
            "neighbours_mb": neighbours.stored_bytes / 1e6 if neighbours else 0,
        }
        return Ruled(spec, neighbours, predictions, evidence, fitted.shortfall)

    def _fit(self, rule: Rule) -> FittedRule:
        is_abstention = abstains(rule, self.rows.task)
        if not (is_abstention or rule.min_precision or rule.max_fpr):
            return FittedRule(None, None)
        announce(Phase(phase="setting the decision rule"), SHIP)
        stored = self.chosen.probabilities
        rows, probabilities = stored.held_out_rows[self._vouching], stored.held_out[self._vouching]
        unknown = self._unknown
        with_all_unknown = self._scored(rows, probabilities, unknown.rows, with_distances=is_abstention, held_out=True)
        held_out = with_all_unknown.first(len(rows) + unknown.in_proportion)
        if not is_abstention:
            return fit_cutoffs(rule, self._without_a_rule, held_out)
        abstention = weighing(self._without_a_rule, with_all_unknown, self.distances.part, self.distances.by_terms)
        return fit_abstention(rule, self._without_a_rule, held_out, abstention)

    def _facts(self, rule: Rule, fitted: FittedRule, decider: Decider, test: Scored) -> dict[str, Any]:
        measured = outcomes(decider, test)
        return {
            **rule.model_dump(),
            **measured,
            "shortfall": fitted.shortfall,
            "text": sentence(decider, measured["metrics"]),
            "held_out_rows": len(self._vouching),
            "held_out_unknown": self._unknown.in_proportion if self.rows.unknown_label else None,
        }

    def _scored(
        self, rows: Indices, probabilities: Matrix, unknown: list[Row], *, with_distances: bool, held_out: bool = False
    ) -> Scored:
        """Gives the rows, and after them the unknown ones."""
        corpus, neighbourhoods = self.rows.corpus, self._without_a_rule.neighbourhoods
        truth = corpus.task.indicators(corpus.targets[rows])
        similarity = None
        if with_distances:
            measure = self.distances.of_held_out_rows if held_out else self.distances.of_rows
            similarity = measure(rows, neighbourhoods(probabilities))
        if unknown:
            texts = [row.input for row in unknown]
            of_the_unknown = self._model.read(texts).probabilities
            probabilities = np.vstack([probabilities, of_the_unknown])
            truth = np.vstack([truth, np.zeros(of_the_unknown.shape, dtype=bool)])
            if with_distances:
                similarity = np.r_[similarity, self.distances.of_texts(texts, neighbourhoods(of_the_unknown))]
        return Scored(truth, np.arange(len(truth)) >= len(rows), probabilities, similarity)

    @cached_property
    def _without_a_rule(self) -> Decider:
        return Decider(replace(self.chosen.spec, rule=None))

    @cached_property
    def _model(self) -> Model:
        parts = {folder: part.load() for folder, part in self.chosen.parts.items()}
        return Model(replace(self.chosen.spec, rule=None), parts)

    @cached_property
    def _vouching(self) -> Indices:
        """These are places among the held-out rows. A text counts once, since its copies are no further evidence."""
        rows, validation = self.chosen.probabilities.held_out_rows, self.rows.cell.validation
        if self.rows.own_validation and len(validation) >= ENOUGH_OF_THEIR_OWN:
            rows = rows[: len(validation)]
        _, first_of_each_text = np.unique(self.rows.text_ids[rows], return_index=True)
        return np.sort(first_of_each_text)

    @cached_property
    def _unknown(self) -> UnknownRows:
        """Gives the distinct unknown rows that the rule may be fitted on.

        If only a part of the training file is held out, all of its unknown rows would make them seem too common.
        """
        unknown, cell, text_ids = self.rows.dataset.unknown, self.rows.cell, self.rows.text_ids
        in_validation = {text_key(row.text, row.pair): row for row in unknown.get("validation", [])}
        in_training = {text_key(row.text, row.pair): row for row in unknown.get("train", [])}
        others = [row for key, row in in_training.items() if key not in in_validation]
        random.Random(0).shuffle(others)
        training_file = cell.train if self.rows.own_validation else np.r_[cell.train, cell.validation]
        vouching_texts = text_ids[self.chosen.probabilities.held_out_rows[self._vouching]]
        share_held_out = np.isin(np.unique(text_ids[training_file]), vouching_texts).mean()
        in_proportion = len(in_validation) + round(share_held_out * len(others))
        return UnknownRows([*in_validation.values(), *others], in_proportion)
