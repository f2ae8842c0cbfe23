"""One round of labelling: from a dataset with its sheets to the questions of the next sheet."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rungway.data.dataset import Dataset
from rungway.data.rows import Row
from rungway.data.sheets.classes import Classes
from rungway.data.sheets.draw import ROWS_FOR_EACH_OFFERED, unrelated_rows
from rungway.data.sheets.layout import RANDOM
from rungway.data.sheets.writing import Question
from rungway.events import Phase, announce
from rungway.models.encoders import token_counts
from rungway.models.labelling.likeness import Embed, embedder_for
from rungway.models.labelling.model_so_far import ModelSoFar
from rungway.models.labelling.picking import Knowledge, Picker
from rungway.models.labelling.standing import Standing, standing_of
from rungway.models.learners import linear_rungs
from rungway.models.pool import names_as_texts
from rungway.models.settings import ChoiceSettings
from rungway.trainer.probing import features_from
from rungway.trainer.runtime.inputs import Text
from rungway.trainer.runtime.neighbours import unit_rows
from rungway.trainer.runtime.outputs import Matrix

MOST_TOKENS = 1_000_000
"""Of long texts, fewer are candidates, so that a CPU embeds them in minutes."""
ENOUGH_TO_JUDGE_A_TEACHER = 200
"""Until a person has been given so many random rows, their sheets beside a teacher's have no other rows."""


@dataclass(frozen=True)
class Round:
    questions: list[Question]
    classes: list[str]
    standing: Standing | None
    """It is None before the first label."""


def next_batch(
    dataset: Dataset,
    settings: ChoiceSettings,
    rung_names: list[str],
    count: int,
    seed: int,
    private_folder: Path | None,
    *,
    at_random: bool = False,
) -> Round:
    """Gives a person's next sheet. The texts' vectors are kept in the `private_folder`."""
    if at_random:
        return Round(_random_rows(dataset, count), list(dataset.classes), None)

    labelling = Labelling(dataset, settings, rung_names, count, seed, private_folder)
    standing = labelling.standing()
    questions = _random_rows(dataset, count) if _needs_random_rows(dataset) else labelling.questions()
    return Round(questions, list(dataset.classes), standing)


def _needs_random_rows(dataset: Dataset) -> bool:
    overlay = dataset.overlay
    has_few = len(overlay.drawn_for_a_person) < ENOUGH_TO_JUDGE_A_TEACHER
    return bool(overlay.teachers_answers) and (has_few or not overlay.sample)


def _random_rows(dataset: Dataset, count: int) -> list[Question]:
    """The draw takes no notice of any label that a row has. Nothing is suggested, since that would sway the answer."""
    overlay = dataset.overlay
    drawn = unrelated_rows(overlay.whole_draw, overlay.drawn_for_a_person)
    return [Question(row, RANDOM) for row in drawn[:count]]


@dataclass(frozen=True)
class Labelling:
    """What the labels so far make of the pool. The user's own test rows play no part in the model."""

    dataset: Dataset
    settings: ChoiceSettings
    rung_names: list[str]
    count: int
    seed: int
    private_folder: Path | None

    def standing(self) -> Standing | None:
        metric = self.settings.metric
        if self._model is None:
            return Standing(metric, self.count) if self._labelled.rows else None
        announce(Phase(phase="scoring"))
        return standing_of(self._model, metric, self.count)

    def questions(self) -> list[Question]:
        if not self._candidates:
            return []
        dataset, model = self.dataset, self._model
        vectors = self._vectors_of([row.input for row in self._candidates])
        announce(Phase(phase="picking"))
        ignored = {row.input for row in dataset.test}
        if model:
            ignored.update(model.pool.corpus.texts_of(np.setdiff1d(model.pool.rows, model.rows_to_pick_by)))
        taken = [row.input for row in dataset.overlay.taken if row.input not in ignored]
        unmet = {name: about for name, about in dataset.classes.items() if name not in self._labelled.label_counts}
        likeness = {} if dataset.inputs.is_paired else _likeness_to(unmet, vectors, self._embed)
        picker = Picker(vectors, self._vectors_of(taken) if taken else vectors[:0], self.seed)
        reasons = picker.pick(self.count, _knowledge(model, likeness) if model and not dataset.scale else None)

        # Any part of a shuffled sheet has its share of random rows, so a half-done one is of use.
        places = np.random.default_rng(self.seed).permutation(list(reasons)).tolist()
        can_go_by_names = bool(likeness) and len(likeness) == len(dataset.classes)
        suggestions = _suggestions(places, model, likeness if can_go_by_names else {})
        return [Question(self._candidates[place], reasons[place], suggestions[place]) for place in places]

    @cached_property
    def _labelled(self) -> Dataset:
        dataset = self.dataset
        return replace(dataset, train=dataset.validation + dataset.train, validation=[], test=[], awaited_labels=[])

    @cached_property
    def _sample(self) -> list[Row]:
        overlay = self.dataset.overlay
        tokens = np.array(token_counts([row.input for row in overlay.sample]))
        fewest = ROWS_FOR_EACH_OFFERED * (overlay.answered_rows + self.count)
        return overlay.sample[: max(int(np.searchsorted(tokens.cumsum(), MOST_TOKENS)), fewest)]

    @cached_property
    def _candidates(self) -> list[Row]:
        announce(Phase(phase="looking for near copies"))
        return unrelated_rows(self._sample, self.dataset.overlay.taken)

    @cached_property
    def _embed(self) -> Embed:
        texts = [row.input for row in (*self.dataset.overlay.taken, *self._sample)]
        embed = embedder_for(self.settings, self.rung_names, texts, self.private_folder)
        if self._candidates:  # another of a family's texts may be its candidate next time, with no encoder loaded
            embed([row.input for row in self._sample])
        return embed

    @cached_property
    def _model(self) -> ModelSoFar | None:
        texts = [row.input for row in self._candidates]
        return ModelSoFar.of(self._labelled, linear_rungs(self.rung_names), self.settings.recipe, texts, self._embed)

    def _vectors_of(self, texts: Sequence[Text]) -> Matrix:
        return features_from(self._embed(texts), self.dataset.inputs.is_paired)


def _likeness_to(classes: Classes, vectors: Matrix, embed: Embed) -> dict[str, Matrix]:
    """Gives the cosine of each candidate to each class that has a description, or a name that is words."""
    names = names_as_texts(list(classes)) if classes else {}
    in_words = {name: f"{names.get(name, '')} {description}".strip() for name, description in classes.items()}
    in_words = {name: words for name, words in in_words.items() if words}
    if not in_words:
        return {}
    cosines = unit_rows(embed(list(in_words.values()))) @ unit_rows(vectors).T
    return dict(zip(in_words, cosines, strict=True))


def _knowledge(model: ModelSoFar, likeness: dict[str, Matrix]) -> Knowledge:
    corpus, rows = model.pool.corpus, model.rows_to_pick_by
    class_rows = corpus.task.indicators(corpus.targets[rows]).sum(axis=0)
    probabilities = model.probabilities(rows, model.unlabelled)
    return Knowledge(
        margins=corpus.task.margins(probabilities),
        affinities=np.column_stack([probabilities, *likeness.values()]),
        class_rows=np.r_[class_rows, np.zeros(len(likeness), dtype=int)],
    )


def _suggestions(places: list[int], model: ModelSoFar | None, likeness: dict[str, Matrix]) -> dict[int, Any]:
    names: list[Any] = [None] * len(places)
    if model and model.pool.corpus.task.has_classes:  # a suggested score would anchor the answer
        probabilities = model.probabilities(model.pool.rows, [model.unlabelled[place] for place in places])
        names = model.pool.corpus.task.names(model.decide(probabilities))
    elif likeness:
        nearest = np.argmax([cosines[places] for cosines in likeness.values()], axis=0)
        names = [list(likeness)[column] for column in nearest]
    return dict(zip(places, names, strict=True))
