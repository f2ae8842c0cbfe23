"""A whole ladder in the caller's process: no server, no lease, and no file until the model is saved."""

import pickle
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rungway.data.dataset import Dataset
from rungway.data.split_notes import split_notes
from rungway.data.splits import Split, make_splits
from rungway.events import warn
from rungway.ladder.commands import InMemoryCommands
from rungway.ladder.summary import LadderResults, RowFacts, RungOutlay, RungResults, summary_of
from rungway.ladder.training_data import check_ranking, choose_base
from rungway.models.base_model import BaseEncoder
from rungway.models.distances import Distances
from rungway.models.drift.profile import Profile
from rungway.models.drift.profiling import profile_of
from rungway.models.encoder_facts import Trial
from rungway.models.evidence import BeforeTheRule
from rungway.models.fit_memory import check_memory
from rungway.models.long_texts import asked_windowing
from rungway.models.predictions import RANKING_METRICS, Predictions
from rungway.models.rows import SplitRows, cells_to_ship_by, fingerprints
from rungway.models.rules import checked_rule
from rungway.models.ruling import Ruled, Ruling
from rungway.models.seen import write_seen
from rungway.models.selection import Chosen, Selection, select
from rungway.models.shipped import with_rule, write_chosen, write_ruled
from rungway.models.training import RungTrainer, TrainedCells
from rungway.models.window_counts import notes_on_windows
from rungway.settings.experiment import Rule
from rungway.settings.loading import Config
from rungway.trainer.data import CellRows, Indices
from rungway.trainer.known_vectors import KnownVectors
from rungway.trainer.rungs.table import PROBE, RUNGS
from rungway.trainer.runtime.model import Model
from rungway.trainer.runtime.outputs import Matrix, Targets


@dataclass
class ShippedInMemory:
    """It holds what `runs/RUN/ship` would, and so none of the texts."""

    chosen: Chosen
    ruled: Ruled
    evidence: BeforeTheRule
    profile: Profile
    seen: Any
    """The `fingerprints` of the rows that it has seen, or None once it has been pickled."""

    @cached_property
    def model(self) -> Model:
        parts = {folder: part.load() for folder, part in self.chosen.parts.items()}
        return Model(self.ruled.spec, parts, self.ruled.neighbours)

    def write(self, folder: Path) -> None:
        write_chosen(folder, self.chosen, self.profile)
        if self.seen is not None:
            write_seen(folder, self.seen)
        write_ruled(folder, self.chosen, self.ruled, self.evidence)

    def __getstate__(self) -> dict[str, Any]:
        """Plain fingerprints would let whoever has the pickle test a guessed text."""
        return {name: value for name, value in vars(self).items() if name != "model"} | {"seen": None}


def needs_a_run(config: Config) -> bool:
    """Says whether the settings ask for a machine, for money, or for anything else that only a run does."""
    is_free_and_here = all(
        entry["provider"] == "local" and not float(entry["hourly_rate_usd"]) and entry.get("gpus", 1) == 1
        for entry in config.compute
    )
    stops_early = config.target_score or config.stop_without_gain or config.before_full_ft != "nothing"
    return bool(not is_free_and_here or stops_early or config.copy_to or not config.ship)


@dataclass(frozen=True)
class TrainedLadder:
    """The rungs, and the model that was chosen from them. It can be shipped under any rule."""

    config: Config
    cells: list[CellRows]
    rungs: dict[str, TrainedCells]
    base: BaseEncoder | None
    trial: Trial | None
    selection: Selection
    ruling: Ruling
    evidence: BeforeTheRule

    def ship(self, rule: Rule) -> tuple[ShippedInMemory, dict[str, Any]]:
        """Gives the model that a run would ship, and the document of `run --json`."""
        rows = self.ruling.rows
        ruled = self.ruling.apply(rule)
        scorer = _Scorer(rows, self.config.metric)
        scored_rows, _ = self.ruling.scored_rows
        dataset = rows.dataset
        groups = np.array([row.group for row in dataset.rows], dtype=object)
        results = LadderResults(
            metric=self.config.metric,
            cells=[cell.cell for cell in self.cells],
            rows=RowFacts(
                len(groups),
                rows.own_test,
                dataset.families,
                groups,
                dataset.overlay.unlabelled_rows,
                dataset.picked_rows,
            ),
            model=self.base.model if self.base else None,
            trial=self.trial,
            outlays={name: RungOutlay("completed", 0.0, 0.0, rung.seconds, None) for name, rung in self.rungs.items()},
            rungs={name: scorer.results(rung, self.cells) for name, rung in self.rungs.items()},
            shipped=scorer.predictions(scored_rows, ruled.predicted, ruled.probabilities),
            evidence=with_rule(self.evidence, ruled),
            teacher=dataset.teacher,
            teachers_labels=dataset.teachers_labels,
        )
        summary = summary_of(results, InMemoryCommands(list(self.rungs))) | {"report": None}
        seen = fingerprints(rows.of_a_model(is_shipped=True).seen)
        chosen = self.selection.chosen
        profile = profile_of(chosen, rows, self.ruling.distances)
        return ShippedInMemory(chosen, ruled, self.evidence, profile, seen), summary


def fit_in_memory(dataset: Dataset, config: Config) -> tuple[ShippedInMemory, dict[str, Any]]:
    rule = checked_rule(Rule(**config.rule()), dataset.task, config.data.unknown_label, config.long_texts)
    return train_in_memory(dataset, config).ship(rule)


def train_in_memory(dataset: Dataset, config: Config) -> TrainedLadder:
    config.check_metric()
    splits = make_splits(dataset, config.data, config.seeds)
    check_ranking(config, dataset, splits)
    check_memory(dataset, config.rungs, config.recipe)
    for note in [*dataset.notes, *split_notes(dataset, config.data, splits)]:
        warn(note)
    cells = [_cell_of(split) for split in splits]
    rows = SplitRows(
        dataset,
        dataset.task_without(splits[0].test),
        cells[0],
        own_validation=bool(dataset.validation) and splits[0].validation == dataset.positions("validation"),
        unknown_label=config.data.unknown_label,
        own_test=bool(dataset.test),
        other_cells=cells[1 : len(cells_to_ship_by([split.cell for split in splits]))],
    )

    windowing = asked_windowing(config.long_texts, dataset, config.positive)
    base, trial, known = None, None, None
    if any(RUNGS[name].has_encoder for name in config.rungs):
        address, trial, from_the_trial = choose_base(config, config, dataset, splits)
        known = KnownVectors.among(rows.corpus.texts, from_the_trial)
        base = BaseEncoder(address, config.rungs)
        tokens = base.tokenise(list(rows.corpus.texts), base.own.pooling, config.recipe.max_length, config.long_texts)
        for note in notes_on_windows(tokens, config.long_texts):
            warn(note)
    trainer = RungTrainer(rows.corpus, cells, dataset.inputs, config.recipe, base, config.batch_table, windowing, known)
    trained = {name: trainer.train(RUNGS[name]) for name in config.rungs}

    started = time.monotonic()
    selection = select(rows, [rung.kept for rung in trained.values()], config, trial.second if trial else None)
    chosen, latency_ms = selection.chosen, selection.evidence["latency_ms"]
    distances = Distances(
        rows, chosen.parts, lambda: trained[PROBE.name].kept.embeddings, latency_ms, config.auto_minutes
    )
    evidence: BeforeTheRule = {
        **selection.evidence,
        **selection.outlook(),
        "earlier": None,
        "size_mb": _pickled_bytes(chosen.parts) / 1e6,
        "data_sha256": dataset.sha256(),
        "seconds": time.monotonic() - started,
    }
    for note in evidence["notes"]:
        warn(note)
    return TrainedLadder(
        config, cells, trained, base, trial, selection, Ruling(chosen, rows, distances, windowing), evidence
    )


def _cell_of(split: Split) -> CellRows:
    return CellRows(
        split.cell, *(np.array(rows, dtype=np.int64) for rows in (split.train, split.validation, split.test))
    )


@dataclass(frozen=True)
class _Scorer:
    rows: SplitRows
    metric: str

    def results(self, rung: TrainedCells, cells: list[CellRows]) -> RungResults:
        """Each cell decides by thresholds from its own validation rows, as in a job."""
        corpus = self.rows.corpus
        test, validation = [], []
        for cell, probabilities in zip(cells, rung.probabilities, strict=True):
            predicted = corpus.task.decide(probabilities, corpus.thresholds_from(cell.validation, probabilities))
            scored = self.predictions(cell.scored, predicted, probabilities)
            if len(cell.validation):
                validation.append(scored.at(slice(len(cell.validation))))
            if len(cell.test):
                test.append(scored.at(slice(len(cell.validation), None)))
        return RungResults(test, validation or test, rung.rows_seen, rung.seconds)

    def predictions(self, rows: Indices, predicted: Targets, probabilities: Matrix) -> Predictions:
        corpus = self.rows.corpus
        to_rank_by = probabilities if self.metric in RANKING_METRICS else None
        predictions = Predictions(corpus.task, rows, corpus.targets[rows], predicted, to_rank_by, corpus.positive)
        return predictions.in_clusters(self.rows.dataset.clusters, is_a_sample=not self.rows.own_test)


class _ByteCounter:
    def __init__(self) -> None:
        self.count = 0

    def write(self, data: Any) -> None:
        self.count += memoryview(data).nbytes


def _pickled_bytes(value: object) -> int:
    """A pickle's size stands in for that of the model's folder and its base model, since it has the same weights."""
    counter = _ByteCounter()
    pickle.dump(value, counter)
    return counter.count
