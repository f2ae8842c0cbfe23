"""Fits one world in memory, and sets what the result says beside what a large fresh sample shows."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
from scipy.stats import spearmanr
from sklearn.metrics import accuracy_score, f1_score

from rungway.data.errors import DataError
from rungway.events import listening
from rungway.models.selection import Selection
from rungway.settings.experiment import Rule
from rungway.trainer.runtime.model import Model
from tests.truth.labellers import AfterATeacher, AtRandom, BySheets
from tests.truth.worlds import KINDS, Repeats

FRESH_ROWS = 4000
_EMBEDDED = {}


@dataclass
class Promise:
    rule: dict
    is_made: bool
    is_kept: bool = True
    coverage: float = 0
    """The share of the texts that are answered, or of the label's texts that are found."""


@dataclass
class OfScores:
    mae_interval: list
    true_mae: float
    coverage: float | None
    """The share of the fresh scores that lie in their intervals, if the model gives any."""


@dataclass
class Outcome:
    kind: str
    seed: int
    rows: int
    has_wrong_labels: bool
    is_picked: bool
    has_recurring_texts: bool
    has_a_teacher: bool
    refused: str | None = None
    score: float = 0
    interval: list = field(default_factory=list)
    true_score: float = 0
    best_rung: float = 0
    labels_given: float = 1
    """How many times as many labels the model gives as the texts have."""
    promises: list = field(default_factory=list)
    of_scores: OfScores | None = None
    advice: dict = field(default_factory=dict)
    true_gain: float | None = None


def play(kind_name, seed, data=None):
    kind = KINDS[kind_name]
    world, size = kind.world(kind_name, seed, data), kind.size(seed)
    outcome = Outcome(
        kind_name, seed, size, world.has_wrong_labels, kind.is_picked, isinstance(world, Repeats), world.has_a_teacher
    )
    rungs = ["classical-floor", "frozen-probe"] if kind.is_real else ["classical-floor"]
    # Each size meets both ways of scoring.
    test_fraction = 0.2 * (seed // (4 if kind.is_real else 1) % 2)
    with TemporaryDirectory() as folder, listening(lambda event, target: None):
        with _embedding_each_text_once(kind.is_real):
            if world.has_a_teacher:
                labeller = AfterATeacher(world, size, Path(folder), rungs, kind.is_real)
            elif kind.is_picked:
                labeller = BySheets(world, size, Path(folder), rungs, kind.is_real)
            else:
                labeller = AtRandom(world, size, Path(folder), test_fraction)
            fresh_rows = world.rows(FRESH_ROWS, is_fresh=True)
            fresh = FreshScores(fresh_rows) if world.has_scores else Fresh(fresh_rows, world, labeller.rows)
            try:
                ladder = labeller.fit(rungs)
            except DataError as error:
                outcome.refused = str(error)
                return outcome
            shipped, result = ladder.ship(Rule())
            model = _remembering(shipped.model, fresh.texts)
            _judge(outcome, ladder, model, result, fresh)
            if world.has_scores:
                outcome.of_scores = OfScores(result["ship"]["intervals"]["mae"], *fresh.error_and_coverage(model))
            else:
                outcome.labels_given = fresh.given(model).sum() / fresh.has_label.sum()
                rules = _rules(world, labeller.rows, seed)
                outcome.promises = [_try_promise(ladder, model, rule, fresh) for rule in rules]

        can_remember = kind.is_real and outcome.advice["next"] != "dearer_rung"
        with (
            _embedding_each_text_once(can_remember),
            mock.patch.object(Selection, "outlook", return_value=ladder.evidence),  # no more advice is needed
        ):
            if bought := _buy(outcome.advice, ladder, labeller):
                outcome.true_gain = fresh.score(_shipped_model(bought)) - outcome.true_score
    return outcome


def _judge(outcome, ladder, model, result, fresh):
    outcome.score, outcome.interval = (result["ship"][key][fresh.metric] for key in ("metrics", "intervals"))
    outcome.true_score = fresh.score(model)
    outcome.best_rung = max(fresh.score(_own_model(rung.kept)) for rung in ladder.rungs.values())
    outcome.advice = result["advice"]


def _remembering(model, texts):
    """Each rule reads the fresh texts again, with the same parts."""
    for part in model.parts.values():
        features = part.features(texts)
        part.features = lambda texts, features=features: features
    return model


def _buy(advice, ladder, labeller):
    rungs = list(ladder.rungs)
    if advice["next"] == "more_labels":
        labeller.double(rungs)
    elif advice["next"] == "dearer_rung":
        rungs.append(advice["dearer_rung"]["rung"])
    elif advice["next"] == "corrected_labels":  # a person looks at the rows that `audit` lists, and at no other
        labeller.correct({suspect.row for suspect in ladder.selection.audit.suspects})
    else:
        return None
    return labeller.fit(rungs)


def _rules(world, rows, seed):
    strictness = seed // 10 % 3
    precision, fpr = (0.9, 0.95, 0.97)[strictness], (0.1, 0.05, 0.02)[strictness]
    counts = Counter(label for row in rows for label in (row.label if world.multi_label else [row.label]))
    positive, _ = counts.most_common(2)[-1]
    return [
        Rule(min_precision=precision),
        Rule(min_precision=precision - 0.1, positive=positive),
        Rule(max_fpr=fpr, positive=positive),
    ]


def _try_promise(ladder, model, rule, fresh):
    ruled = ladder.ruling.apply(rule)
    if ruled.shortfall:
        return Promise(rule.rule(), is_made=False)
    with_the_rule = Model(ruled.spec, model.parts, ruled.neighbours)
    given, has_label = fresh.given(with_the_rule), fresh.has_label
    if ruled.spec.abstention:
        reading = with_the_rule.read(fresh.texts)
        is_answered = ~with_the_rule.decider.abstains(reading.probabilities, reading.similarity)
        is_right = (given == has_label).all(axis=1)[is_answered]
        return Promise(rule.rule(), True, is_right.sum() >= rule.min_precision * len(is_right), is_answered.mean())
    if rule.positive:
        given, has_label = (marks[:, fresh.labels.index(rule.positive)] for marks in (given, has_label))
    hits = (given & has_label).sum()
    is_kept = given[~has_label].mean() <= rule.max_fpr if rule.max_fpr else hits >= rule.min_precision * given.sum()
    return Promise(rule.rule(), True, is_kept, hits / has_label.sum())


def _own_model(trained):
    part = (trained.train_on_all() if trained.train_on_all else trained.model).load()
    return Model(part.spec, {part.spec.rung: part})


def _shipped_model(ladder):
    chosen = ladder.selection.chosen
    return Model(chosen.spec, {folder: part.load() for folder, part in chosen.parts.items()})


class Fresh:
    """It is scored by scikit-learn, and by none of our own code."""

    def __init__(self, rows, world, users_rows):
        self.texts = [row.text for row in rows]
        self.multi_label, self.metric = world.multi_label, world.metric
        self.label_sets = [set(row.label) if world.multi_label else {row.label} for row in rows]
        self.known = {label for row in users_rows for label in (row.label if world.multi_label else [row.label])}
        self.labels = sorted(set().union(*self.label_sets))
        self.has_label = self._marks(self.label_sets, self.labels)

    def given(self, model, labels=None):
        answers = model.decider.output.names(model.decider.decide(model.read(self.texts).probabilities))
        return self._marks([answer if self.multi_label else [answer] for answer in answers], labels or self.labels)

    def score(self, model):
        """No score can speak for a label that the user's rows lack, so a mean is over those that they have."""
        labels = [label for label in self.labels if label in self.known or self.metric != "macro_f1"]
        truth, given = self._marks(self.label_sets, labels), self.given(model, labels)
        if self.metric == "accuracy":
            return accuracy_score(truth, given)
        return f1_score(truth, given, average=self.metric.removesuffix("_f1"), zero_division=0)

    @staticmethod
    def _marks(label_sets, labels):
        return np.array([[label in names for label in labels] for names in label_sets])


class FreshScores:
    metric = "spearman"

    def __init__(self, rows):
        self.texts = [row.text for row in rows]
        self.scores = np.array([row.label for row in rows])

    def score(self, model):
        return spearmanr(self.scores, self._answers(model)["prediction"]).statistic

    def error_and_coverage(self, model):
        answers = self._answers(model)
        error = abs(self.scores - answers["prediction"]).mean()
        if answers["low"][0] is None:
            return error, None
        return error, ((answers["low"] <= self.scores) & (self.scores <= answers["high"])).mean()

    def _answers(self, model):
        return model.decider.columns(*model.read(self.texts))


@contextmanager
def _embedding_each_text_once(is_needed):
    """The frozen encoder gives a text the same vector in every world. Fine-tuning would make this wrong."""
    if not is_needed:
        yield
        return
    from rungway.trainer.encoder import Feeder

    embed = Feeder.embed

    def remembering(self, encoder, tokens, rows, on_progress=lambda *_: None):
        keys = [tokens.ids[tokens.offsets[text] : tokens.offsets[text + 1]].tobytes() for text in tokens.text_ids[rows]]
        new = [place for place, key in enumerate(keys) if key not in _EMBEDDED]
        if new:
            _EMBEDDED.update(zip([keys[place] for place in new], embed(self, encoder, tokens, rows[new]), strict=True))
        return np.stack([_EMBEDDED[key] for key in keys])

    with mock.patch.object(Feeder, "embed", remembering):
        yield
