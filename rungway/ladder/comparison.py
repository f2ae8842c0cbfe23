"""The best model among the runs that share a test set. Held-out rows choose it, and the test rows only score it."""

import hashlib
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from rungway.jobs.run import Run
from rungway.ladder.cells import positive_label, prediction_tables
from rungway.ladder.entrants import UNREADABLE, ContentReader, Entrant, EntrantReader
from rungway.ladder.record import training_of
from rungway.models.predictions import RANKING_METRICS, RESAMPLES, Gain, Integers, Predictions, Score

MOST_TEST_SETS = 6
MOST_MODELS = 8
"""Intervals are slow to compute, so these limit the test sets, and the models of each, that get them."""
ENOUGH_SHARED = 0.5
"""Two models must have this share of the smaller held-out set in common to be compared on it."""


@dataclass(frozen=True, eq=False)
class TestedRun:
    run: Run
    result: dict[str, Any]
    rows: Integers
    """These are the test rows of the run's first cell, which its models come from."""


@dataclass(frozen=True)
class HeldOutScores:
    model: float | None
    rival: float | None
    rows: int | None
    is_paired: bool
    """Whether both scores are on the same rows. Otherwise each model is scored on all that it held out."""

    @property
    def lead(self) -> float:
        if self.model is None or self.rival is None:
            return 0
        return round(self.model - self.rival, 9)


@dataclass(frozen=True)
class Placed:
    """A row of a comparison's table. Its rival is the model in the first row."""

    model: Entrant
    held_out: HeldOutScores
    test: Score
    gain: Gain


@dataclass(frozen=True)
class Comparison:
    runs: list[Run]
    """The newest comes first."""
    metric: str
    models: int
    placed: list[Placed]
    """The best model comes first. It is chosen from those that are still on disk, if there are any."""

    @property
    def best(self) -> Placed | None:
        return self.placed[0] if self.placed[0].model.is_on_disk else None

    @property
    def data_name(self) -> str:
        return training_of(self.placed[0].model.run).data_name

    @property
    def data_sha256(self) -> str | None:
        """It is None if the runs differ in rows other than their test rows."""
        hashes = {training_of(run).data_sha256 for run in self.runs}
        return hashes.pop() if len(hashes) == 1 else None

    @property
    def is_agreement(self) -> bool:
        return any(training_of(run).scores_are_agreement for run in self.runs)

    @property
    def has_several_cells(self) -> bool:
        return any(len(training_of(run).cells) > 1 for run in self.runs)

    @property
    def better_on_test(self) -> Placed | None:
        """Gives a model that could be used, and that the test rows put reliably ahead of the one that was chosen."""
        ahead = [placed for placed in self.placed if placed.gain.is_reliably_positive and placed.model.is_on_disk]
        return max(ahead, key=lambda placed: placed.gain.value, default=None)


def compare(ladders: list[tuple[Run, dict[str, Any]]]) -> tuple[list[Comparison], int]:
    """Takes runs with their results, newest first. Also counts the runs that MOST_TEST_SETS leaves out."""
    contents = ContentReader([run for run, _ in ladders])
    remaining = []
    for run, result in ladders:
        rows = _test_rows(run, result)
        if rows is not None:
            remaining.append(TestedRun(run, result, rows))

    comparisons: list[Comparison] = []
    for first in _most_varied_first(remaining):
        if len(comparisons) == MOST_TEST_SETS:
            break
        if first not in remaining:
            continue
        alike = [tested for tested in remaining if _share_a_test_set(contents, first, tested)]
        remaining = [tested for tested in remaining if tested not in alike]
        comparison = _compare_on_one_test_set(contents, alike)
        if comparison:
            comparisons.append(comparison)
    return comparisons, len(remaining)


def _most_varied_first(runs: list[TestedRun]) -> list[TestedRun]:
    """A schedule on a growing file makes a new test set each time, and must not crowd out the other runs."""
    seen: Counter[tuple[str, ...]] = Counter()
    newer_of_its_kind = {}
    for tested in runs:
        training = training_of(tested.run)
        kind = (training.data_name, *training.experiment.rungs)
        newer_of_its_kind[tested] = seen[kind]
        seen[kind] += 1
    return sorted(runs, key=lambda tested: newer_of_its_kind[tested])


def _test_rows(run: Run, result: dict[str, Any]) -> Integers | None:
    for rung in result["rungs"]:
        if rung["metrics"]:
            with suppress(*UNREADABLE):
                cells = training_of(run).cells_for_the_kept_model("test")
                tables = prediction_tables(run, rung["rung"], "test", ["row"], cells)
                return np.concatenate([table["row"] for table in tables])
    return None


def _share_a_test_set(contents: ContentReader, first: TestedRun, second: TestedRun) -> bool:
    if len(first.rows) != len(second.rows):
        return False
    first_keys = contents.read(first.run, first.rows).keys
    second_keys = contents.read(second.run, second.rows).keys
    return np.array_equal(np.sort(first_keys), np.sort(second_keys))


def _compare_on_one_test_set(contents: ContentReader, newest_first: list[TestedRun]) -> Comparison | None:
    oldest_first = newest_first[::-1]
    reader = _reader_for(contents, oldest_first)
    models = [model for tested in oldest_first for model in reader.read(tested.run, tested.result)]
    if not models:
        return None

    judge = Judge(reader.metric)
    usable = [model for model in models if model.is_on_disk]
    best = reduce(judge.winner, usable or models)
    held_out = {model: judge.held_out(model, best) for model in models}
    ranked = sorted(models, key=lambda model: (model is not best, -held_out[model].lead, not model.is_shipped))
    shown = ranked[:MOST_MODELS]
    # Whoever opens the page wants to see how the newest run did, however badly that was.
    best_of_the_newest = next(model for model in ranked if model.run is models[-1].run)
    if best_of_the_newest not in shown:
        shown[-1] = best_of_the_newest

    scores = judge.on_test(shown)
    placed = [
        Placed(model, held_out[model], test=score, gain=score - scores[0])
        for model, score in zip(shown, scores, strict=True)
    ]
    return Comparison([tested.run for tested in newest_first], reader.metric, len(models), placed)


def _reader_for(contents: ContentReader, oldest_first: list[TestedRun]) -> EntrantReader:
    """The comparison goes by the metric that most of the runs have, and knows all their labels."""
    [(metric, _)] = Counter(tested.result["metric"] for tested in oldest_first).most_common(1)
    labels = sorted({label for tested in oldest_first for label in training_of(tested.run).labels})
    positive = None
    if metric in RANKING_METRICS:
        first_to_ask = next(tested.run for tested in oldest_first if tested.result["metric"] == metric)
        with suppress(*UNREADABLE):
            positive = positive_label(first_to_ask)
    return EntrantReader(contents, labels, metric, positive)


class Judge:
    def __init__(self, metric: str) -> None:
        self.metric = metric
        self._known: dict[tuple[int, bytes], Score] = {}

    def winner(self, holder: Entrant, challenger: Entrant) -> Entrant:
        """A shipped model was chosen on more than one score, so a lead that could be chance does not unseat it."""
        held_out = self.held_out(challenger, holder)
        have_same_data = training_of(holder.run).data_sha256 == training_of(challenger.run).data_sha256
        if held_out.is_paired or have_same_data:
            for chosen, other in ((holder, challenger), (challenger, holder)):
                if chosen.was_chosen_over(other) and not other.was_chosen_over(chosen):
                    return other if self._is_reliably_ahead(other, chosen) else chosen
        if held_out.lead != 0:
            return challenger if held_out.lead > 0 else holder
        return max(holder, challenger, key=lambda model: (model.is_shipped, training_of(model.run).rows))

    def held_out(self, model: Entrant, rival: Entrant) -> HeldOutScores:
        shared = _on_shared_rows(model, rival)
        if shared:
            ours, theirs = shared
            return HeldOutScores(self._value(ours), self._value(theirs), len(ours.rows), is_paired=True)
        rows = len(model.held_out.rows) if model.held_out else None
        return HeldOutScores(self._on_all_held_out(model), self._on_all_held_out(rival), rows, is_paired=False)

    def on_test(self, models: list[Entrant]) -> list[Score]:
        """The rows are numbered as the first model's are, so its interval is the one on its own run's page."""
        first = models[0].test
        alike = [
            replace(model.test, rows=first.rows, clusters=first.clusters, population=first.population)
            for model in models
        ]
        return list(map(self._score, alike))

    def _is_reliably_ahead(self, model: Entrant, rival: Entrant) -> bool:
        shared = _on_shared_rows(model, rival)
        if shared is None or self.held_out(model, rival).lead <= 0:
            return False
        ours, theirs = shared
        return (self._score(ours) - self._score(theirs)).is_reliably_positive

    def _on_all_held_out(self, model: Entrant) -> float | None:
        return self._value(model.held_out) if model.held_out else model.stored_score

    def _value(self, predictions: Predictions) -> float:
        return self._score(predictions, resamples=0).value

    def _score(self, predictions: Predictions, resamples: int = RESAMPLES) -> Score:
        """A model meets many rivals on the same rows, and a repeated run predicts the same, so scores are cached."""
        arrays = (predictions.rows, predictions.truth, predictions.predicted, predictions.probabilities)
        content = b"".join(array.tobytes() for array in arrays if array is not None)
        key = resamples, hashlib.sha256(content).digest()
        if key not in self._known:
            self._known[key] = predictions.score(self.metric, resamples)
        return self._known[key]


def _on_shared_rows(model: Entrant, rival: Entrant) -> tuple[Predictions, Predictions] | None:
    """Gives the predictions of each for the held-out rows that both have, if those are enough."""
    ours, theirs = model.held_out, rival.held_out
    if ours is None or theirs is None:
        return None
    shared, our_places, their_places = np.intersect1d(ours.rows, theirs.rows, return_indices=True)
    smaller_set = min(len(np.unique(ours.rows)), len(np.unique(theirs.rows)))
    if len(shared) < ENOUGH_SHARED * smaller_set:
        return None
    return ours.at(our_places), theirs.at(their_places)
