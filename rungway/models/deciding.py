"""Gives the shipped model its decision rule, and scores it as it then decides. Nothing is trained."""

import random
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from safetensors.numpy import load_file

from rungway.data.dataset import Dataset, text_key
from rungway.data.rows import Row
from rungway.errors import ConfigError
from rungway.events import Phase, announce, warn
from rungway.jobs.run import Run
from rungway.ladder.cells import EVIDENCE_FILE, HELD_OUT_FILE, PREDICTIONS_FILE
from rungway.models.card import ship_card
from rungway.models.distances import Distances
from rungway.models.outcomes import Scored, curves, outcomes, sentence
from rungway.models.rules import abstains, fit_abstention, fit_cutoffs, weighing
from rungway.settings.experiment import Rule
from rungway.trainer.artifacts import predictions_table, write_json
from rungway.trainer.corpus import Corpus
from rungway.trainer.data import CellRows, Indices, Matrix
from rungway.trainer.decision import NEIGHBOURS_FILE, Decider
from rungway.trainer.inference import Model, SavedModel
from rungway.trainer.model_files import CARD_FILE
from rungway.trainer.model_format import write_about
from rungway.trainer.spec import SHIP

ENOUGH_OF_THEIR_OWN = 1000
"""So many validation rows that the user chose speak for new texts better than the training rows do."""


@dataclass(frozen=True)
class Deciding:
    run: Run
    saved: SavedModel
    dataset: Dataset
    cell: CellRows
    evidence: dict[str, Any]

    def apply(self, rule: Rule, *, only_if_promised: bool) -> None:
        """The model's folder must not be in its place yet, or a failure would leave it without its rule."""
        stored, shortfall = self._fit(rule)
        if shortfall and only_if_promised:
            raise ConfigError(f"{shortfall} The model is unchanged.")
        if shortfall:
            warn(f"{shortfall} The rule goes by the held-out rows' own rate.")
        self._write(self.saved.folder, rule, stored, shortfall)

    def _write(self, folder: Path, rule: Rule, stored: dict[str, Any], shortfall: str | None) -> None:
        """Writes every file that depends on the rule."""
        corpus, unknown_label = self._corpus, self.run.training.experiment.data.unknown_label
        about = self.saved.about | {
            "rule": stored or None,
            "asked": rule.rule(),
            "unknown_label": unknown_label,
            "positive_label": corpus.positive,
            "holds_single_rows": any(part.holds_single_rows for part in self.saved.parts.values()),
        }
        decider, rows, probabilities = Decider(about), self.cell.test, self._stored["test"]
        predicted = decider.decide(probabilities)
        table = predictions_table(corpus, replace(self.cell, validation=rows[:0]), probabilities, predicted)
        unknown = self.dataset.unknown.get("test", []) if stored else []
        test = self._scored(rows, probabilities, unknown, far=bool(decider.abstention))
        if decider.abstention:
            self._distances.neighbours.save(folder / NEIGHBOURS_FILE)
            abstained = decider.abstains(test.probabilities, test.similarity)[: len(rows)]
            table = table.append_column("abstained", [abstained])
        facts = None
        if stored:
            facts = {**rule.model_dump(), **outcomes(decider, test), "shortfall": shortfall}
            facts |= {"text": sentence(decider, facts["metrics"]), "held_out_rows": len(self._held_out)}
            facts["held_out_unknown"] = self._unknown[1] if unknown_label else None
        evidence = self.evidence | {
            "asked": rule.rule(),
            "rule": facts,
            "has_cutoffs": bool(decider.cutoffs),
            "curves": curves(decider, test, corpus.positive),
            "test": corpus.objective.score(corpus.targets[rows], predicted, probabilities, corpus.positive),
            "neighbours_mb": (folder / NEIGHBOURS_FILE).stat().st_size / 1e6 if decider.abstention else 0,
        }
        pq.write_table(table, folder / PREDICTIONS_FILE)
        write_about(folder, about)
        write_json(folder / EVIDENCE_FILE, evidence)
        (folder / CARD_FILE).write_text(ship_card(SavedModel(folder, about), evidence), encoding="utf-8")

    def _fit(self, rule: Rule) -> tuple[dict[str, Any], str | None]:
        decider = Decider(self.saved.about | {"rule": None})
        far = abstains(rule, decider.multi_label)
        if not (far or rule.min_precision or rule.max_fpr):
            return {}, None
        announce(Phase(phase="setting the decision rule"), SHIP)
        rows, probabilities = (self._stored[name][self._held_out] for name in ("rows", "probabilities"))
        unknown, in_proportion = self._unknown
        every = self._scored(rows, probabilities, unknown, far=far, held_out=True)
        held = every.first(len(rows) + in_proportion)
        if not far:
            return fit_cutoffs(rule, decider, held)
        abstention = weighing(decider, every, self._distances.part, self._distances.by_terms)
        return fit_abstention(rule, decider, held, abstention)

    def _scored(
        self, rows: Indices, probabilities: Matrix, unknown: list[Row], *, far: bool, held_out: bool = False
    ) -> Scored:
        """The rows, and after them the unknown ones. `far` asks for their distances too."""
        classes = Decider(self.saved.about | {"rule": None}).classes
        truth = self._corpus.objective.indicators(self._corpus.targets[rows])
        similarity = self._distances.of_rows(rows, classes(probabilities), held_out=held_out) if far else None
        if texts := [row.input for row in unknown]:
            probabilities = np.vstack([probabilities, theirs := self._model(texts)])
            truth = np.vstack([truth, np.zeros(theirs.shape, dtype=bool)])
            similarity = np.r_[similarity, self._distances.of_texts(texts, classes(theirs))] if far else None
        return Scored(truth, np.arange(len(truth)) >= len(rows), probabilities, similarity)

    @cached_property
    def _stored(self) -> dict[str, Any]:
        return load_file(self.saved.folder / HELD_OUT_FILE)

    @cached_property
    def _held_out(self) -> Indices:
        """Places among the stored rows. A text counts once, since its copies are no further evidence."""
        rows, text_ids = self._stored["rows"], np.array(self.dataset.text_ids)
        if self.run.training.own_validation and len(self.cell.validation) >= ENOUGH_OF_THEIR_OWN:
            rows = rows[: len(self.cell.validation)]
        return np.sort(np.unique(text_ids[rows], return_index=True)[1])

    @cached_property
    def _unknown(self) -> tuple[list[Row], int]:
        """The distinct unknown rows that may choose, and how many of the first belong among the held-out rows.

        If only a part of the training file is held out, all of its unknown rows would make them seem too common.
        """
        unknown, own = self.dataset.unknown, self.run.training.own_validation
        theirs = {text_key(row.text, row.pair): row for row in unknown.get("validation", [])}
        others = {text_key(row.text, row.pair): row for row in unknown.get("train", [])}
        rest, text_ids = [row for key, row in others.items() if key not in theirs], np.array(self.dataset.text_ids)
        from_the_file = self.cell.train if own else np.r_[self.cell.train, self.cell.validation]
        share = np.isin(np.unique(text_ids[from_the_file]), text_ids[self._stored["rows"][self._held_out]]).mean()
        random.Random(0).shuffle(rest)
        return [*theirs.values(), *rest], len(theirs) + round(share * len(rest))

    @cached_property
    def _corpus(self) -> Corpus:
        objective, rows = self.saved.objective, self.dataset.rows
        return Corpus([row.input for row in rows], objective.encode([row.label for row in rows]), objective.labels)

    @cached_property
    def _model(self) -> Model:
        return Model(self.saved, {name: part.load_part() for name, part in self.saved.parts.items()}, neighbours=None)

    @cached_property
    def _distances(self) -> Distances:
        train = learnt_rows(self.dataset, self.cell)
        return Distances(self.run, self.saved, self.dataset, self._corpus, train, self.evidence["latency_ms"])


def learnt_rows(dataset: Dataset, cell: CellRows) -> Indices:
    """The user's own validation file may repeat a text of their test file."""
    text_ids = np.array(dataset.text_ids)
    repeated = np.isin(text_ids[cell.validation], text_ids[cell.test])
    return np.concatenate([cell.train, cell.validation[~repeated]])
