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
from rungway.ladder.summary import RungResults, summarise_in_memory
from rungway.ladder.training_data import check_metric, choose_base, note_on_cut_texts
from rungway.models.base_model import BaseEncoder
from rungway.models.distances import Distances
from rungway.models.evidence import BeforeTheRule
from rungway.models.predictions import RANKING_METRICS, Predictions
from rungway.models.rows import SplitRows, fingerprints
from rungway.models.rules import checked_rule
from rungway.models.ruling import Ruled, Ruling
from rungway.models.seen import write_seen
from rungway.models.selection import Chosen, select
from rungway.models.shipped import with_rule, write_chosen, write_ruled
from rungway.models.training import RungTrainer, TrainedCells
from rungway.settings.experiment import Rule
from rungway.settings.loading import Config
from rungway.trainer.corpus import Corpus
from rungway.trainer.data import CellRows, Indices
from rungway.trainer.rungs.table import PROBE, RUNGS
from rungway.trainer.runtime.decider import Decider
from rungway.trainer.runtime.model import Model
from rungway.trainer.runtime.outputs import Matrix, Targets
from rungway.trainer.spec import Cell
from rungway.trainer.task import task_for


@dataclass
class ShippedInMemory:
    """It holds what `runs/RUN/ship` would, and so none of the texts."""

    chosen: Chosen
    ruled: Ruled
    evidence: BeforeTheRule
    seen: Any
    """The `fingerprints` of the rows that it has seen, or None once it has been pickled."""

    @cached_property
    def model(self) -> Model:
        parts = {folder: part.load() for folder, part in self.chosen.parts.items()}
        return Model(self.ruled.spec, parts, self.ruled.neighbours)

    def write(self, folder: Path) -> None:
        write_chosen(folder, self.chosen)
        if self.seen is not None:
            write_seen(folder, self.seen)
        write_ruled(folder, self.chosen, self.ruled, self.evidence)

    def __getstate__(self) -> dict[str, Any]:
        """Plain fingerprints would let whoever has the pickle test a guessed text."""
        return {"chosen": self.chosen, "ruled": self.ruled, "evidence": self.evidence, "seen": None}


def needs_a_run(config: Config) -> bool:
    """Says whether the settings ask for a machine, for money, or for anything else that only a run does."""
    is_free_and_here = all(
        entry["provider"] == "local" and not float(entry["hourly_rate_usd"]) and entry.get("gpus", 1) == 1
        for entry in config.compute
    )
    stops_early = config.target_score or config.stop_without_gain or config.before_full_ft != "nothing"
    return bool(not is_free_and_here or stops_early or config.copy_to or not config.ship)


def fit_in_memory(dataset: Dataset, config: Config) -> tuple[ShippedInMemory, dict[str, Any]]:
    """Gives the model that a run would ship, and the document of `run --json`."""
    check_metric(config)
    task = task_for(dataset.labels, dataset.multi_label)
    unknown_label = config.data.unknown_label
    rule = checked_rule(Rule(**config.rule()), task, unknown_label)
    splits = make_splits(dataset, config.data, config.seeds)
    for note in [*dataset.notes, *split_notes(dataset, splits)]:
        warn(note)
    cells = [_cell_of(split) for split in splits]
    rows = SplitRows(dataset, task, cells[0], unknown_label=unknown_label)

    base, trial = None, None
    if any(RUNGS[name].has_encoder for name in config.rungs):
        address, trial = choose_base(config, config, dataset, splits)
        base = BaseEncoder(address, config.rungs)
        tokens = base.tokenise(list(rows.corpus.texts), base.own.pooling, config.recipe.max_length)
        for note in note_on_cut_texts(base, tokens, config.recipe.max_length):
            warn(note)
    trainer = RungTrainer(rows.corpus, cells, dataset.inputs, config.recipe, base, config.batch_table)
    trained = {name: trainer.train(RUNGS[name]) for name in config.rungs}

    started = time.monotonic()
    selection = select(rows, [rung.kept for rung in trained.values()], config, trial.second if trial else None)
    chosen, latency_ms = selection.chosen, selection.evidence["latency_ms"]
    distances = Distances(
        rows, chosen.parts, lambda: trained[PROBE.name].kept.embeddings, latency_ms, config.auto_minutes
    )
    ruled = Ruling(chosen, rows, distances).apply(rule)
    evidence: BeforeTheRule = {
        **selection.evidence,
        **selection.outlook(),
        "size_mb": _pickled_bytes(chosen.parts) / 1e6,
        "data_sha256": dataset.sha256(),
        "seconds": time.monotonic() - started,
    }
    for note in evidence["notes"]:
        warn(note)
    if ruled.shortfall:
        warn(f"{ruled.shortfall} The rule goes by the held-out rows' own rate.")

    scorer = _Scorer(rows.corpus, config.metric)
    on_test = chosen.probabilities.test
    summary = summarise_in_memory(
        task,
        config.metric,
        [cell.cell for cell in cells],
        {name: scorer.results(rung, cells) for name, rung in trained.items()},
        scorer.predictions(cells[0].test, Decider(ruled.spec).decide(on_test), on_test),
        with_rule(evidence, ruled),
        base.model if base else None,
        trial,
    )
    seen = fingerprints(rows.of_a_model(is_shipped=True).seen)
    return ShippedInMemory(chosen, ruled, evidence, seen), summary


def _cell_of(split: Split) -> CellRows:
    cell = Cell(split.name, split.seed, split.fold, split.group)
    return CellRows(cell, np.array(split.train), np.array(split.validation), np.array(split.test))


@dataclass(frozen=True)
class _Scorer:
    corpus: Corpus
    metric: str

    def results(self, rung: TrainedCells, cells: list[CellRows]) -> RungResults:
        """Each cell decides by thresholds from its own validation rows, as in a job."""
        task = self.corpus.task
        test, validation = [], []
        for cell, probabilities in zip(cells, rung.probabilities, strict=True):
            on_validation, on_test = np.split(probabilities, [len(cell.validation)])
            thresholds = task.choose_thresholds(self.corpus.targets[cell.validation], on_validation)
            validation.append(self.predictions(cell.validation, task.decide(on_validation, thresholds), on_validation))
            test.append(self.predictions(cell.test, task.decide(on_test, thresholds), on_test))
        return RungResults(test, validation, rung.rows_seen, rung.seconds)

    def predictions(self, rows: Indices, predicted: Targets, probabilities: Matrix) -> Predictions:
        corpus = self.corpus
        to_rank_by = probabilities if self.metric in RANKING_METRICS else None
        return Predictions(corpus.task, rows, corpus.targets[rows], predicted, to_rank_by, corpus.positive)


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
