"""Chooses, refits and calibrates the model to ship, from trained rungs. The test rows play no part in that."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from rungway.events import Phase, announce
from rungway.models.choice import Candidate, candidates_of, choose, with_class_shares
from rungway.models.curve import gain_from_correcting, learning_curve
from rungway.models.encoders import are_english
from rungway.models.evidence import HELD_OUT_FILE, CandidateFacts, ChoiceEvidence, Outlook
from rungway.models.learners import Learner, predicted_in_folds
from rungway.models.pool import Pool
from rungway.models.rows import SplitRows
from rungway.models.settings import ChoiceSettings
from rungway.models.sources import Source, Sources, TrainedRung
from rungway.models.suspects import Audit, audit_of
from rungway.trainer.data import Indices
from rungway.trainer.part_model import PartModel
from rungway.trainer.rungs.table import RUNGS
from rungway.trainer.runtime.model_spec import MULTI_LABEL, SCORES, SHIP, ModelRef, ModelSpec, PartSpec
from rungway.trainer.runtime.outputs import Matrix
from rungway.trainer.score_intervals import wider_of

ENOUGH_TO_WIDEN_BY = 100


@dataclass(frozen=True)
class Probabilities:
    """What the chosen model predicts for rows that it has not learned from. Any decision rule is set on these."""

    held_out_rows: Indices
    held_out: Matrix
    test: Matrix

    @classmethod
    def load(cls, folder: Path) -> "Probabilities":
        stored = load_file(folder / HELD_OUT_FILE)
        return cls(stored["rows"], stored["probabilities"], stored["test"])

    def save(self, folder: Path) -> None:
        arrays = {"rows": self.held_out_rows, "probabilities": self.held_out, "test": self.test}
        save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, folder / HELD_OUT_FILE)


@dataclass(frozen=True)
class Chosen:
    """The model to ship, before it has a decision rule."""

    spec: ModelSpec
    parts: dict[str, PartModel]
    """The keys are the names of the parts' folders."""
    probabilities: Probabilities


@dataclass(frozen=True)
class Selection:
    chosen: Chosen
    evidence: ChoiceEvidence
    base_parameters: int
    """The size of the base models that the parts refer to, and do not hold."""
    pool: Pool
    candidates: list[Candidate]
    sources: list[Source]
    metric: str

    def outlook(self) -> Outlook:
        """This fits the linear rungs again, on fewer rows and perhaps on worse labels."""
        announce(Phase(phase="drawing the learning curve"), SHIP)
        learners = [source.learner for source in _sources_of(self._judge, self.sources) if source.learner]
        curve, forecast = learning_curve(learners, self.metric) if learners else ([], None)
        from_correcting = None
        if learners and self.audit.is_worth_checking:
            from_correcting = gain_from_correcting(learners, self.audit.wrong_share, self.metric)
        return {
            "curve": curve,
            "from_twice_the_rows": forecast,
            "likely_wrong": self.audit.likely_wrong,
            "checked_rows": len(self._judge.rows),
            "is_english": are_english(self.pool.corpus.texts_of(self.pool.rows)),
            "from_correcting": from_correcting,
        }

    @cached_property
    def audit(self) -> Audit:
        return audit_of(self.pool, self._judge.parts)

    @cached_property
    def _judge(self) -> Candidate:
        """This is the best blend of the rungs that are cheap to fit again, if there are any."""
        linear = [
            candidate
            for candidate in self.candidates
            if all(source.learner for source in _sources_of(candidate, self.sources))
        ]
        return min(linear or self.candidates, key=lambda candidate: candidate.losses.mean())


def select(
    rows: SplitRows,
    rungs: Sequence[TrainedRung],
    settings: ChoiceSettings,
    second_encoder: ModelRef | None = None,
    private_folder: Path | None = None,
) -> Selection:
    """A `second_encoder` gets a probe of its own, beside the probe among the `rungs`.

    The vectors of unlabelled texts are kept in the project's `private_folder`.
    """
    started = time.monotonic()
    metric, limit = settings.metric, settings.max_latency_ms
    pool_rows = rows.choosing.tolist()
    pool = Pool.of(rows.dataset, rows.task, pool_rows, rows.held_out_parts, label_names=settings.label_names)

    announce(Phase(phase="cross-validating"), SHIP)
    maker = Sources(rows, pool, settings.recipe)
    sources = _all_sources(maker, rungs, second_encoder, settings.auto_minutes, private_folder)
    candidates = candidates_of(pool.corpus, [source.held_out for source in sources])
    winner = choose(candidates, metric, limit)
    notes = maker.notes
    if limit and winner.latency_ms > limit:
        notes.append(f"No model was timed within max_latency_ms, which is {limit:g}, so the fastest is shipped.")
    label_counts = rows.task.indicators(pool.corpus.targets[pool.rows]).sum(axis=0)
    if settings.recipe.class_weights and rows.task.labels_compete:
        winner = with_class_shares(winner, label_counts + 1, metric)

    announce(Phase(phase="refitting"), SHIP)
    shipped = _sources_of(winner, sources)
    learners = [source.learner for source in shipped if source.learner]
    thresholds = winner.thresholds
    if rows.task.name == MULTI_LABEL and len(learners) == len(shipped) and _are_mostly_picked(pool):
        thresholds = _thresholds_from_every_row(winner, learners, pool)
    if rows.task.name == SCORES and rows.own_validation and len(rows.cell.validation) >= ENOUGH_TO_WIDEN_BY:
        thresholds = _margins_that_also_hold_on(len(rows.cell.validation), winner)
    chosen = _finish(winner, thresholds, shipped, rows)
    evidence: ChoiceEvidence = {
        **_facts_of(winner, metric),
        "basis": {
            "rungs": [trained.model.spec.rung for trained in rungs],
            "max_latency_ms": limit,
            "label_names": settings.label_names,
        },
        "rungs": list(dict.fromkeys(part.spec.rung for part in chosen.parts.values())),
        "candidates": [_facts_of(candidate, metric) for candidate in candidates],
        "regularisation": {source.held_out.name: source.c for source in shipped if source.c},
        "label_names": max((len(learner.pool.names) for learner in learners), default=0),
        "commonest_label": rows.task.usual_answer(pool.corpus.targets[pool.dataset.at_random(pool.rows)]),
        "rows": len(rows.learned),
        "seconds": time.monotonic() - started,
        "notes": notes,
    }
    return Selection(chosen, evidence, _base_parameters(chosen, shipped), pool, candidates, sources, metric)


def _all_sources(
    maker: Sources, rungs: Sequence[TrainedRung], second_encoder: ModelRef | None, minutes: float, private: Path | None
) -> list[Source]:
    sources: list[Source | None] = []
    for trained in rungs:
        own = maker.of_rung(trained)
        sources.append(own)
        if RUNGS[trained.model.spec.rung].only_embeds:
            sources.append(maker.of_spreading(own, trained, minutes, private))
            if second_encoder:
                sources.append(maker.of_second_encoder(second_encoder, trained.model.spec))
    return [source for source in sources if source]


def _sources_of(candidate: Candidate, sources: list[Source]) -> list[Source]:
    by_part = {source.held_out: source for source in sources}
    return [by_part[part] for part in candidate.parts]


def _are_mostly_picked(pool: Pool) -> bool:
    return 2 * len(pool.dataset.at_random(pool.rows)) < len(pool.rows)


def _thresholds_from_every_row(winner: Candidate, learners: list[Learner], pool: Pool) -> list[float] | None:
    """The random rows have too few of each label to learn its threshold from, so the picked ones train that too.

    The cross-validated score lacks that help, so it is a little low.
    """
    corpus = pool.corpus
    every_row = Pool.of(pool.dataset, corpus.task, pool.rows.tolist(), hold_out_all=True)
    probabilities = winner.blend.probabilities(corpus.task, predicted_in_folds(learners, every_row.folds))
    rows = every_row.held_out
    return corpus.task.choose_thresholds(
        corpus.targets[rows], probabilities, corpus.clusters_of(rows), winner.blend.bias
    )


def _margins_that_also_hold_on(own_rows: int, winner: Candidate) -> list[Any] | None:
    """The user's own validation rows come first among those held out. They may be harder than the training rows."""
    probabilities = winner.probabilities()[:own_rows]
    theirs = winner.corpus.task.choose_thresholds(winner.targets[:own_rows], probabilities, winner.clusters[:own_rows])
    return wider_of(winner.thresholds, theirs, probabilities[:, 0])


def _finish(winner: Candidate, thresholds: list[Any] | None, sources: list[Source], rows: SplitRows) -> Chosen:
    finished = {source.folder: source.finish() for source in sources}
    parts = {folder: part.model for folder, part in finished.items()}
    spec = ModelSpec(
        rung=SHIP,
        task=rows.task.name,
        labels=rows.task.labels,
        inputs=parts[sources[0].folder].spec.inputs,
        thresholds=thresholds,
        scale=rows.task.scale,
        parts=[
            PartSpec(source.held_out.name, source.folder, weight)
            for source, weight in zip(sources, winner.blend.weights, strict=True)
        ],
        bias=winner.blend.bias,
    )
    test = winner.blend.probabilities(rows.task, [part.test_probabilities for part in finished.values()])
    return Chosen(spec, parts, Probabilities(winner.rows, winner.probabilities(), test))


def _base_parameters(chosen: Chosen, sources: list[Source]) -> int:
    """A base model that two parts share counts once."""
    sizes = {}
    for source in sources:
        encoder = chosen.parts[source.folder].spec.encoder
        if encoder and source.base_parameters:
            sizes[encoder.model] = source.base_parameters
    return sum(sizes.values())


def _facts_of(candidate: Candidate, metric: str) -> CandidateFacts:
    return {
        "name": candidate.name,
        "held_out_rows": len(candidate.rows),
        "held_out_score": candidate.score(metric),
        "log_loss": float(candidate.losses.mean()),
        "latency_ms": candidate.latency_ms if math.isfinite(candidate.latency_ms) else None,
    }
