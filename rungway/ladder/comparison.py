"""The best model among the runs that share a test set. Held-out rows choose it, and the test rows only score it."""

import hashlib
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from rungway.jobs.run import Run
from rungway.ladder.cells import final_predictions, positive_of
from rungway.ladder.entrants import UNREADABLE, Answers, Contents, Entrant, Reader
from rungway.models.intervals import RANKING_METRICS, RESAMPLES, Integers, Predictions, Score, bootstrap

MOST_TEST_SETS, MOST_MODELS = 6, 8
"""Intervals are what takes the time, so only so many test sets, and models of each, get them."""
ENOUGH_SHARED = 0.5
"""The share of the smaller held-out set that two models must have in common to be compared on it."""


@dataclass(frozen=True, eq=False)
class Tested:
    run: Run
    result: dict[str, Any]
    rows: Integers
    """The test rows of its first cell, which its models come from."""


@dataclass(frozen=True)
class HeldOut:
    """The held-out scores of a model and of its rival."""

    own: float | None
    rival: float | None
    rows: int | None
    is_paired: bool
    """Whether both are on the same rows. Otherwise each is on its own."""

    @property
    def lead(self) -> float:
        return 0 if self.own is None or self.rival is None else round(self.own - self.rival, 9)


@dataclass(frozen=True)
class Placed:
    model: Entrant
    held_out: HeldOut
    test: Score
    gain: Score
    """Over the first of its comparison, on the same test rows."""


@dataclass(frozen=True)
class Comparison:
    runs: list[Run]
    metric: str
    models: int
    placed: list[Placed]
    """The best comes first. It is on disk if any is."""

    @property
    def best(self) -> Placed | None:
        return self.placed[0] if self.placed[0].model.is_on_disk else None

    @property
    def data_name(self) -> str:
        return self.placed[0].model.run.training.data_name

    @property
    def has_one_data_set(self) -> bool:
        return len({run.training.data_sha256 for run in self.runs}) == 1

    @property
    def better_on_test(self) -> Placed | None:
        """A model that could be used, and that the test rows put reliably ahead of the one that was chosen."""
        ahead = (each for each in self.placed if each.gain.interval[0] > 0 and each.model.is_on_disk)
        return max(ahead, key=lambda each: each.gain.value, default=None)


def compare(ladders: list[tuple[Run, dict[str, Any]]]) -> tuple[list[Comparison], int]:
    """Takes runs with their results, newest first. Also counts the runs whose test sets got no place."""
    contents, comparisons = Contents([run for run, _ in ladders]), list[Comparison]()
    left = [Tested(run, result, rows) for run, result in ladders if (rows := _test_rows(run, result)) is not None]
    for chosen in _most_varied_first(left):
        if len(comparisons) < MOST_TEST_SETS and chosen in left:
            alike = [each for each in left if _share_a_test_set(contents, chosen, each)]
            comparisons += filter(None, [_compared(contents, alike)])
            left = [each for each in left if each not in alike]
    return comparisons, len(left)


def _most_varied_first(tested: list[Tested]) -> list[Tested]:
    """A schedule on a growing file makes a new test set each time, and must not crowd out the other runs."""
    seen, repeats = Counter[tuple[str, ...]](), {}
    for each in tested:
        kind = each.run.training.data_name, *each.run.training.experiment.rungs
        repeats[each] = seen[kind]
        seen[kind] += 1
    return sorted(tested, key=repeats.__getitem__)


def _test_rows(run: Run, result: dict[str, Any]) -> Integers | None:
    for rung in (each["rung"] for each in result["rungs"] if each["metrics"]):
        with suppress(*UNREADABLE):
            return np.array(final_predictions(run, rung, "test", ["row"], cells=1)["row"])
    return None


def _share_a_test_set(contents: Contents, one: Tested, other: Tested) -> bool:
    if len(one.rows) != len(other.rows):
        return False
    ours, theirs = (np.sort(contents.keys(each.run, each.rows)) for each in (one, other))
    return np.array_equal(ours, theirs)


def _compared(contents: Contents, tested: list[Tested]) -> Comparison | None:
    runs, oldest_first = [each.run for each in tested], tested[::-1]
    [(metric, _)] = Counter(each.result["metric"] for each in oldest_first).most_common(1)
    labels, positive = sorted({label for run in runs for label in run.training.labels}), None
    if metric in RANKING_METRICS:
        asking = next(each.run for each in oldest_first if each.result["metric"] == metric)
        with suppress(*UNREADABLE):
            positive = None if (place := positive_of(asking)) is None else asking.training.labels[place]
    reader, judge = Reader(contents, labels, metric, positive), Judge(metric, len(labels))
    if not (models := [model for each in oldest_first for model in reader.entrants(each.run, each.result)]):
        return None

    first = reduce(judge.winner, [model for model in models if model.is_on_disk] or models)
    held_out = {model: judge.held_out(model, first) for model in models}
    ranked = sorted(models, key=lambda model: (model is not first, -held_out[model].lead, not model.is_shipped))
    # Whoever opens the page wants to see how the newest run did, however badly that was.
    newest = next(model for model in ranked if model.run is models[-1].run)
    shown = ranked[:MOST_MODELS] if newest in ranked[:MOST_MODELS] else [*ranked[: MOST_MODELS - 1], newest]
    scores = judge.on_test(shown)
    placed = [
        Placed(model, held_out[model], score, score - scores[0]) for model, score in zip(shown, scores, strict=True)
    ]
    return Comparison(runs, metric, len(models), placed)


@dataclass(frozen=True)
class Judge:
    metric: str
    classes: int
    _known: dict[tuple[int, bytes], Score] = field(default_factory=dict)

    def winner(self, holder: Entrant, challenger: Entrant) -> Entrant:
        """A shipped model was chosen on more than one score, so a lead that could be chance does not unseat it."""
        held_out = self.held_out(challenger, holder)
        if held_out.is_paired or holder.run.training.data_sha256 == challenger.run.training.data_sha256:
            for chosen, other in ((holder, challenger), (challenger, holder)):
                if chosen.was_chosen_over(other) and not other.was_chosen_over(chosen):
                    return other if self._is_reliably_ahead(other, chosen) else chosen
        if held_out.lead:
            return challenger if held_out.lead > 0 else holder
        return max(holder, challenger, key=lambda model: (model.is_shipped, model.run.training.rows))

    def held_out(self, model: Entrant, rival: Entrant) -> HeldOut:
        if scores := self._on_shared_rows(model, rival, resamples=0):
            return HeldOut(scores[0].value, scores[1].value, scores[0].rows, is_paired=True)
        rows = len(model.held_out.keys) if model.held_out else None
        return HeldOut(self._on_own_rows(model), self._on_own_rows(rival), rows, is_paired=False)

    def on_test(self, models: list[Entrant]) -> list[Score]:
        """The rows are numbered as the first model's are, so its interval is the one on its own run's page."""
        rows = models[0].test.predictions.rows[np.argsort(models[0].test.keys, kind="stable")]
        return self._scores(
            [(each.test, np.argsort(each.test.keys, kind="stable")) for each in models], rows, RESAMPLES
        )

    def _is_reliably_ahead(self, model: Entrant, rival: Entrant) -> bool:
        scores = self.held_out(model, rival).lead > 0 and self._on_shared_rows(model, rival, RESAMPLES)
        return bool(scores and (scores[0] - scores[1]).interval[0] > 0)

    def _on_shared_rows(self, model: Entrant, rival: Entrant, resamples: int) -> list[Score] | None:
        if not (model.held_out and rival.held_out):
            return None
        both = model.held_out, rival.held_out
        shared, *places = np.intersect1d(both[0].keys, both[1].keys, return_indices=True)
        if len(shared) < ENOUGH_SHARED * min(len(np.unique(each.keys)) for each in both):
            return None
        return self._scores(list(zip(both, places, strict=True)), np.arange(len(shared)), resamples)

    def _on_own_rows(self, model: Entrant) -> float | None:
        if model.held_out is None:
            return model.stored_score
        rows = np.arange(len(model.held_out.keys))
        return self._scores([(model.held_out, rows)], rows, resamples=0)[0].value

    def _scores(self, answers: list[tuple[Answers, Any]], rows: Integers, resamples: int) -> list[Score]:
        return [self._score(own.at(places, rows), resamples) for own, places in answers]

    def _score(self, own: Predictions, resamples: int) -> Score:
        """The same rows are resampled alike each time, so scores stay paired, and one that repeats is looked up."""
        arrays = (each for each in (own.rows, own.truth, own.predicted, own.probabilities) if each is not None)
        key = resamples, hashlib.sha256(b"".join(each.tobytes() for each in arrays)).digest()
        if key not in self._known:
            self._known[key] = bootstrap({"": own}, self.classes, resamples)[""][self.metric]
        return self._known[key]
