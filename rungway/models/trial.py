"""Tries encoders as probes on a sample of the rows, to choose the one that the ladder climbs with."""

import hashlib
import json
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from rungway.data.dataset import Dataset
from rungway.data.strata import carve
from rungway.errors import ConfigError
from rungway.events import inform, warn
from rungway.files import write_text
from rungway.jobs.run import Run
from rungway.ledger.formats import Format
from rungway.models.base_model import Encoder
from rungway.models.choice import Candidate, Part, choose
from rungway.models.encoder_facts import Trial, Tried
from rungway.models.encoders import LISTED, cpu_seconds, token_counts, unsuited
from rungway.models.intervals import bootstrap
from rungway.models.learners import Learner
from rungway.models.pool import Pool
from rungway.models.serving import embed_rows, embedding_latency_ms, fits_here
from rungway.settings.loading import Config
from rungway.settings.paths import AUTO
from rungway.trainer.errors import SetupError
from rungway.trainer.rungs.table import PROBE
from rungway.trainer.spec import ModelRef
from rungway.wording import METRIC_NAMES, duration, short

if TYPE_CHECKING:
    from rungway.trainer.embedder import Embedder

FEWEST_ROWS, MOST_ROWS, FEWEST_ROWS_A_CLASS = 100, 2000, 5
PLANNED_SHARE = 0.6
"""Of the time. The rest is for the fits, and for a machine that is slower than its cores suggest."""
WORTH_A_SECOND = 0.01
"""The share of the log loss that a second encoder must save on the sample, to be embedded with at all."""
NOT_DOWNLOADED = "it could not be downloaded or loaded"
NONE_DOWNLOADED = (
    "model: none of the encoders that `auto` tries could be downloaded. Check the connection to the Hugging Face Hub, "
    "or name a model's folder."
)


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Entrant:
    model: ModelRef
    alone: Candidate
    seconds_a_row: float


def choose_encoder(run: Run, dataset: Dataset, rows: Sequence[int], cpu_passes: float) -> Trial:
    """Only `rows` have a say. The outcome is remembered, so that `plan`, `run` and a repeated sweep agree."""
    config, texts = run.config, [row.input for row in dataset.rows]
    skipped = unsuited(texts, config.recipe.max_length, cpu_passes) if config.model == AUTO else {}
    listed = [f"{each.name}@{each.revision}" for each in LISTED if each not in skipped]
    encoders, lost = _open(listed if config.model == AUTO else list(config.model), config)
    asked = config.model_dump(include={"recipe", "metric", "auto_minutes", "max_latency_ms", "label_names"})
    key = json.dumps([dataset.sha256(), rows, [each.model for each in encoders], asked], default=str)
    memory = run.books.private() / "trials" / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
    try:
        trial = Trial.model_validate_json(memory.read_bytes())
    except (OSError, ValueError):
        trial = _compare(encoders, config, dataset, rows)
        if all(each.revision for each in trial.encoders):  # a download that failed may work next time
            write_text(memory, json.dumps(Format().stamped(trial.model_dump())))
    others = [*lost, *(Tried(name=each.name, passed_over=reason) for each, reason in skipped.items())]
    _describe(trial := trial.model_copy(update={"encoders": [*trial.encoders, *others]}), config.metric)
    return trial


def _open(names: list[str], config: Config) -> tuple[list[Encoder], list[Tried]]:
    encoders, lost = [], []
    for name in names:
        try:
            encoders.append(Encoder(name, ()))
        except ConfigError as error:
            lost.append(_lost(name.partition("@")[0], error, config))
    return encoders, lost


def _lost(name: str, error: Exception, config: Config) -> Tried:
    if config.model != AUTO:
        raise error
    return Tried(name=name, passed_over=NOT_DOWNLOADED)


def _compare(encoders: list[Encoder], config: Config, dataset: Dataset, rows: Sequence[int]) -> Trial:
    if not encoders:
        raise ConfigError(NONE_DOWNLOADED)
    if len(encoders) == 1:
        [model] = (each.model for each in encoders)
        return Trial(rows=0, encoders=[Tried(name=model.name, revision=model.revision)], winner=model)
    if large := [each.model.name for each in encoders if not fits_here(each.parameters)]:
        raise ConfigError(f"model: {large[0]} is too large to be compared on this machine. Give it a run of its own.")
    left_s, pool = 60 * config.auto_minutes, _sample(encoders, config, dataset, rows)
    limit = f", for up to {duration(left_s)} once they are downloaded" * (config.model == AUTO)
    inform(f"Trying {len(encoders)} encoders on {len(pool.rows):,} rows{limit}")
    entrants, passed_over = list[Entrant](), list[Tried]()
    for encoder in encoders:
        name, revision = encoder.model.name, encoder.model.revision
        try:
            embed = encoder.load(config.recipe.max_length)
        except (ConfigError, SetupError) as error:
            passed_over.append(_lost(name, error, config))
            continue
        started = time.monotonic()
        try:  # the first always finishes, and so does each that the user named
            limit_s = left_s if entrants and config.model == AUTO else math.inf
            entrants.append(_enter(encoder.model, embed, pool, config, started + limit_s))
        except OutOfTime:
            passed_over.append(Tried(name=name, revision=revision, passed_over="`auto_minutes` ran out"))
        left_s -= time.monotonic() - started
    if not entrants:
        raise ConfigError(NONE_DOWNLOADED)
    chosen = choose([each.alone for each in entrants], config.metric, config.max_latency_ms)
    [winner] = (each for each in entrants if each.alone is chosen)
    tried = [*_compared(entrants, winner, config.metric), *passed_over]
    second = _second(entrants, winner, config, len(dataset.rows))
    return Trial(rows=len(pool.rows), encoders=tried, winner=winner.model, second=second)


def _sample(encoders: list[Encoder], config: Config, dataset: Dataset, rows: Sequence[int]) -> Pool:
    """Its size goes by an estimate and not by the clock, so that the same data gives the same sample."""
    lengths, asked = np.array(token_counts([dataset.rows[row].input for row in rows])), config.recipe.max_length
    all_s = sum(cpu_seconds(each.block_parameters, lengths.clip(max=each.longest(asked))) for each in encoders)
    affordable = len(rows) * PLANNED_SHARE * 60 * config.auto_minutes / all_s
    rng, count, labels = np.random.default_rng(0), min(max(affordable, FEWEST_ROWS), MOST_ROWS), dataset.labels
    if count < len(rows) and not dataset.multi_label:  # with too many classes, some of them stand for all
        kept = set(rng.permutation(labels)[: int(count / FEWEST_ROWS_A_CLASS)])
        rows = [row for row in rows if dataset.rows[row].label in kept]
    if count < len(rows):
        rows = carve(dataset, list(rows), count / len(rows), rng)
    # A dataset of the sample alone, so that no array has room for a million rows that are never embedded.
    sample = replace(dataset, train=[dataset.rows[row] for row in rows], validation=[], test=[])
    pool = Pool.of(sample, sample.labels, range(len(rows)), label_names=config.label_names)
    if not pool.folds:
        raise ConfigError("model: there are too few rows to compare encoders on. Name one with --model.")
    return pool


def _enter(model: ModelRef, embed: "Embedder", pool: Pool, config: Config, deadline: float) -> Entrant:
    def watch_the_time(*_: int) -> None:
        if time.monotonic() > deadline:
            raise OutOfTime

    corpus, started = pool.corpus, time.monotonic()
    vectors = embed_rows(embed, corpus, np.arange(len(corpus.texts)), on_progress=watch_the_time)
    seconds_a_row = (time.monotonic() - started) / len(corpus.texts)
    latency = embedding_latency_ms(embed, corpus, pool.rows)
    part = Part(model.name, pool.held_out, Learner(PROBE, pool, config.recipe, vectors).held_out(), latency, True)
    return Entrant(model, Candidate(corpus, [part]), seconds_a_row)


def _compared(entrants: list[Entrant], winner: Entrant, metric: str) -> list[Tried]:
    predictions = {str(each.model): each.alone.predictions(metric) for each in entrants}
    scores = {name: own[metric] for name, own in bootstrap(predictions, len(winner.alone.corpus.labels)).items()}
    tried = []
    for each in sorted(entrants, key=lambda each: (each is not winner, -scores[str(each.model)].value)):
        own, facts = scores[str(each.model)], {"revision": each.model.revision, "latency_ms": each.alone.latency_ms}
        if each is not winner:
            gain = own - scores[str(winner.model)]
            facts |= {"gain": gain.value, "interval": gain.interval}
        tried.append(Tried.model_validate({"name": each.model.name, "score": own.value, **facts}))
    return tried


def _second(entrants: list[Entrant], winner: Entrant, config: Config, rows: int) -> ModelRef | None:
    """The one that adds most to the winner, of those that this machine can embed all rows with in the time."""
    losses: dict[ModelRef | None, float] = {None: winner.alone.losses.mean() * (1 - WORTH_A_SECOND)}
    for each in entrants:
        if each is not winner and each.seconds_a_row * rows <= 60 * config.auto_minutes:
            both = Candidate(each.alone.corpus, [*winner.alone.parts, *each.alone.parts])
            if both.latency_ms <= (config.max_latency_ms or math.inf):
                losses[each.model] = both.losses.mean()
    return min(losses, key=losses.__getitem__)


def _describe(trial: Trial, metric: str) -> None:
    for each in trial.encoders:
        name = short(each.name)
        if each.passed_over == NOT_DOWNLOADED:
            warn(f"{name} is passed over: {NOT_DOWNLOADED}.")
        elif each.passed_over:
            inform(f"Passed {name} over: {each.passed_over}")
        elif each.score is not None:
            gain = "the winner"
            if each.interval and each.gain is not None:
                gain = "{:+.3f} ({:+.3f} to {:+.3f})".format(each.gain, *each.interval)
            inform(f"Tried  {name}: {METRIC_NAMES[metric]} {each.score:.3f}, {gain}, {each.latency_ms:.0f} ms a text")
