"""Tries encoders as probes on a sample of the rows, to choose the one that the ladder's rungs will use."""

import hashlib
import json
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rungway.data.dataset import Dataset
from rungway.data.strata import carve
from rungway.errors import ConfigError
from rungway.events import inform, warn
from rungway.files import write_text
from rungway.models.base_model import BaseEncoder
from rungway.models.choice import Candidate, HeldOut, choose
from rungway.models.encoder_facts import Trial, Tried
from rungway.models.encoders import LISTED, cpu_seconds, tokens_read, unsuited
from rungway.models.learners import Learner
from rungway.models.pool import Pool
from rungway.models.serving import embed_rows, embedding_latency_ms, fits_here
from rungway.models.settings import ChoiceSettings
from rungway.settings.paths import AUTO
from rungway.spelling import option
from rungway.trainer import versions
from rungway.trainer.errors import SetupError
from rungway.trainer.known_vectors import VectorsByText
from rungway.trainer.rungs.table import PROBE
from rungway.trainer.runtime.model_spec import ModelRef
from rungway.trainer.runtime.outputs import Matrix
from rungway.trainer.runtime.pairs import single_texts
from rungway.wording import METRIC_NAMES, duration, short

if TYPE_CHECKING:
    from rungway.trainer.embedder import Embedder

FEWEST_ROWS = 100
MOST_ROWS = 2000
FEWEST_ROWS_A_CLASS = 5
PLANNED_SHARE = 0.6
"""The sample is sized for this share of the time. The rest is for the fits, and for a machine that is slow."""
WORTH_A_SECOND_ENCODER = 0.01
"""A second encoder must save this share of the log loss on the sample, or it embeds no more rows."""
NOT_DOWNLOADED = "it could not be downloaded or loaded"
NONE_DOWNLOADED = (
    "model: none of the encoders that `auto` tries could be downloaded. Check the connection to the Hugging Face Hub, "
    "or name a model's folder."
)


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Contender:
    model: ModelRef
    alone: Candidate
    seconds_a_row: float
    vectors: Matrix


@dataclass(frozen=True)
class TrialOutcome:
    trial: Trial
    winners_vectors: VectorsByText = field(default_factory=dict)
    """A trial that was remembered has none."""


def choose_encoder(
    settings: ChoiceSettings,
    dataset: Dataset,
    rows: Sequence[int],
    cpu_passes: float,
    private_folder: Path | None = None,
) -> TrialOutcome:
    """Only `rows` have a say. `cpu_passes` counts the forward passes over the data that will be made without a GPU.

    The outcome is kept in the project's `private_folder`, so that `plan`, `run` and a repeated sweep agree.
    """
    if settings.model == AUTO:
        skipped = unsuited([row.input for row in dataset.rows], cpu_passes, settings.long_texts)
        names = [f"{listed.name}@{listed.revision}" for listed in LISTED if listed not in skipped]
    else:
        skipped, names = {}, list(settings.model)
    encoders, passed_over = _open(names, settings)
    passed_over += [Tried(name=listed.name, passed_over=reason) for listed, reason in skipped.items()]
    if private_folder:
        outcome = _remembered_or_compared(private_folder / "trials", encoders, settings, dataset, rows)
    else:
        outcome = _compare(encoders, settings, dataset, rows)
    trial = outcome.trial.model_copy(update={"encoders": [*outcome.trial.encoders, *passed_over]})
    _describe(trial, settings.metric)
    return replace(outcome, trial=trial)


def _remembered_or_compared(
    memory: Path, encoders: list[BaseEncoder], settings: ChoiceSettings, dataset: Dataset, rows: Sequence[int]
) -> TrialOutcome:
    asked = {
        "recipe": asdict(settings.recipe),
        "metric": settings.metric,
        "auto_minutes": settings.auto_minutes,
        "max_latency_ms": settings.max_latency_ms,
        "label_names": settings.label_names,
        "long_texts": settings.long_texts,
    }
    key = json.dumps([dataset.sha256(), rows, [encoder.model for encoder in encoders], asked], default=str)
    path = memory / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
    with suppress(OSError, ValueError):
        return TrialOutcome(Trial.model_validate_json(path.read_bytes()))
    outcome = _compare(encoders, settings, dataset, rows)
    trial = outcome.trial
    if all(tried.revision for tried in trial.encoders):  # a download that failed may work next time
        write_text(path, json.dumps({versions.KEY: versions.RECORD, **trial.model_dump()}))
    return outcome


def _open(names: list[str], settings: ChoiceSettings) -> tuple[list[BaseEncoder], list[Tried]]:
    encoders, lost = [], []
    for name in names:
        try:
            encoders.append(BaseEncoder(name, ()))
        except ConfigError as error:
            lost.append(_lost(name.partition("@")[0], error, settings))
    return encoders, lost


def _lost(name: str, error: Exception, settings: ChoiceSettings) -> Tried:
    """An encoder that the user named is never passed over in silence."""
    if settings.model != AUTO:
        raise error
    return Tried(name=name, passed_over=NOT_DOWNLOADED)


def _compare(
    encoders: list[BaseEncoder], settings: ChoiceSettings, dataset: Dataset, rows: Sequence[int]
) -> TrialOutcome:
    if not encoders:
        raise ConfigError(NONE_DOWNLOADED)
    if len(encoders) == 1:
        model = encoders[0].model
        return TrialOutcome(Trial(rows=0, encoders=[Tried(name=model.name, revision=model.revision)], winner=model))
    for encoder in encoders:
        if not fits_here(encoder.parameters):
            name = encoder.model.name
            raise ConfigError(f"model: {name} is too large to be compared on this machine. Give it a run of its own.")
    pool = _sample(encoders, settings, dataset, rows)
    contenders, passed_over = _try_in_turn(encoders, settings, pool)
    if not contenders:
        raise ConfigError(NONE_DOWNLOADED)
    chosen = choose([contender.alone for contender in contenders], settings.metric, settings.max_latency_ms)
    winner = next(contender for contender in contenders if contender.alone is chosen)
    trial = Trial(
        rows=len(pool.rows),
        encoders=[*_ranked(contenders, winner, settings.metric), *passed_over],
        winner=winner.model,
        second=_second(contenders, winner, settings, len(dataset.rows)),
    )
    return TrialOutcome(trial, dict(zip(single_texts(pool.corpus.texts), winner.vectors, strict=True)))


def _try_in_turn(
    encoders: list[BaseEncoder], settings: ChoiceSettings, pool: Pool
) -> tuple[list[Contender], list[Tried]]:
    seconds_left = 60 * settings.auto_minutes
    is_timed = settings.model == AUTO
    limit = f", for up to {duration(seconds_left)} once they are downloaded" if is_timed else ""
    inform(f"Trying {len(encoders)} encoders on {len(pool.rows):,} rows{limit}")
    contenders: list[Contender] = []
    passed_over: list[Tried] = []
    for encoder in encoders:
        model = encoder.model
        try:
            embedder = encoder.load(settings.recipe.max_length)
        except (ConfigError, SetupError) as error:
            passed_over.append(_lost(model.name, error, settings))
            continue
        started = time.monotonic()
        # The first encoder always finishes, and so does each that the user named.
        deadline = started + seconds_left if contenders and is_timed else math.inf
        try:
            contenders.append(_try(encoder, embedder, pool, settings, deadline))
        except OutOfTime:
            passed_over.append(Tried(name=model.name, revision=model.revision, passed_over="`auto_minutes` ran out"))
        seconds_left -= time.monotonic() - started
    return contenders, passed_over


def _sample(encoders: list[BaseEncoder], settings: ChoiceSettings, dataset: Dataset, rows: Sequence[int]) -> Pool:
    """The sample's size goes by an estimate and not by the clock, so that the same data gives the same sample."""
    lengths = tokens_read([dataset.rows[row].input for row in rows], settings.long_texts)
    seconds_for_all = sum(cpu_seconds(encoder.block_parameters, lengths) for encoder in encoders)
    affordable = len(rows) * PLANNED_SHARE * 60 * settings.auto_minutes / seconds_for_all
    count = min(max(affordable, FEWEST_ROWS), MOST_ROWS)
    rng = np.random.default_rng(0)
    if count < len(rows) and dataset.task.labels_compete:  # with too many classes, some of them stand for all
        kept = set(rng.permutation(dataset.labels)[: int(count / FEWEST_ROWS_A_CLASS)])
        rows = [row for row in rows if dataset.rows[row].label in kept]
    if count < len(rows):
        rows = _some_of(dataset, rows, count, rng)
    # The sample is a dataset of its own, so that no array has room for a million rows that are never embedded.
    sample = replace(dataset, train=[dataset.rows[row] for row in rows], validation=[], test=[], awaited_labels=[])
    pool = Pool.of(sample, sample.task, range(len(rows)), label_names=settings.label_names)
    if not pool.folds:
        raise ConfigError(f"model: there are too few rows to compare encoders on. Name one with {option('--model')}.")
    return pool


def _some_of(dataset: Dataset, rows: Sequence[int], count: float, rng: np.random.Generator) -> list[int]:
    """Only random rows can compare the encoders, so they may fill half of the sample however few they are."""
    at_random = dataset.at_random(rows)
    picked = sorted(set(rows) - set(at_random))
    random_count = min(len(at_random), max(count / 2, count - len(picked)))
    sample = (
        at_random if random_count == len(at_random) else carve(dataset, at_random, random_count / len(at_random), rng)
    )
    if picked:
        sample += carve(dataset, picked, (count - random_count) / len(picked), rng)
    return sample


def _try(
    encoder: BaseEncoder, embedder: "Embedder", pool: Pool, settings: ChoiceSettings, deadline: float
) -> Contender:
    def watch_the_time(*_: int) -> None:
        if time.monotonic() > deadline:
            raise OutOfTime

    corpus, embed = pool.corpus, embedder.reading(settings.long_texts)
    started = time.monotonic()
    vectors = embed_rows(embed, corpus, np.arange(len(corpus.texts)), on_progress=watch_the_time)
    seconds_a_row = (time.monotonic() - started) / len(corpus.texts)
    latency = embedding_latency_ms(embed, corpus, pool.rows)
    probabilities = Learner(PROBE, pool, settings.recipe, vectors).held_out()
    held_out = HeldOut(encoder.model.name, pool.held_out, probabilities, latency, encoder.block_parameters)
    return Contender(encoder.model, Candidate(corpus, [held_out]), seconds_a_row, vectors)


def _ranked(contenders: list[Contender], winner: Contender, metric: str) -> list[Tried]:
    """Gives the winner, and then the others by their scores."""
    scores = {contender.model: contender.alone.predictions(metric).score(metric) for contender in contenders}
    others = [contender for contender in contenders if contender is not winner]
    others.sort(key=lambda contender: scores[contender.model].value, reverse=True)
    ranked = []
    for contender in (winner, *others):
        model, score = contender.model, scores[contender.model]
        tried = Tried(
            name=model.name, revision=model.revision, score=score.value, latency_ms=contender.alone.latency_ms
        )
        if contender is not winner:
            gain = score - scores[winner.model]
            tried.gain, tried.interval = gain.value, gain.interval
        ranked.append(tried)
    return ranked


def _second(contenders: list[Contender], winner: Contender, settings: ChoiceSettings, rows: int) -> ModelRef | None:
    """Gives the encoder that adds most to the winner, of those that can embed all rows here in `auto_minutes`."""
    second = None
    loss_to_beat = winner.alone.losses.mean() * (1 - WORTH_A_SECOND_ENCODER)
    for contender in contenders:
        if contender is winner or contender.seconds_a_row * rows > 60 * settings.auto_minutes:
            continue
        both = Candidate(contender.alone.corpus, [*winner.alone.parts, *contender.alone.parts])
        if both.latency_ms <= (settings.max_latency_ms or math.inf) and both.losses.mean() < loss_to_beat:
            second, loss_to_beat = contender.model, both.losses.mean()
    return second


def _describe(trial: Trial, metric: str) -> None:
    for tried in trial.encoders:
        name = short(tried.name)
        if tried.passed_over == NOT_DOWNLOADED:
            warn(f"{name} is skipped: {NOT_DOWNLOADED}.")
        elif tried.passed_over:
            inform(f"Passed {name} over: {tried.passed_over}")
        elif tried.score is not None:
            gain = "the winner"
            if tried.interval and tried.gain is not None:
                low, high = tried.interval
                gain = f"{tried.gain:+.3f} ({low:+.3f} to {high:+.3f})"
            inform(f"Tried  {name}: {METRIC_NAMES[metric]} {tried.score:.3f}, {gain}, {tried.latency_ms:.0f} ms a text")
