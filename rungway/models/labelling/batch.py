"""One round of labelling: from a dataset with its sheets to the questions of the next sheet."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer

from rungway.data.dataset import Dataset
from rungway.data.rows import Row
from rungway.data.sheets.classes import Classes
from rungway.data.sheets.overlay import ROWS_FOR_EACH_OFFERED, unrelated_rows
from rungway.data.sheets.writing import Question
from rungway.events import Phase, announce
from rungway.models.base_model import resolve_model
from rungway.models.encoders import LISTED, token_counts, unsuited
from rungway.models.labelling.model_so_far import Embed, ModelSoFar
from rungway.models.labelling.picking import Knowledge, Picker
from rungway.models.labelling.standing import Standing, standing_of
from rungway.models.learners import linear_rungs
from rungway.models.pool import names_as_texts
from rungway.models.settings import ChoiceSettings
from rungway.models.vector_store import VectorStore
from rungway.settings.paths import AUTO
from rungway.trainer.probing import features_from
from rungway.trainer.runtime.inputs import Text
from rungway.trainer.runtime.neighbours import WIDEST, unit_rows
from rungway.trainer.runtime.outputs import Matrix
from rungway.trainer.runtime.pairs import single_texts

MOST_TOKENS = 1_000_000
"""Of long texts, fewer are candidates, so that a CPU embeds them in minutes."""
TOKENS_OF_A_LONG_TEXT = 256


@dataclass(frozen=True)
class Round:
    questions: list[Question]
    classes: list[str]
    """These are the listed classes, and any others that the answers name."""
    standing: Standing | None
    """It is None before the first label."""


def next_batch(
    dataset: Dataset,
    settings: ChoiceSettings,
    rung_names: list[str],
    count: int,
    seed: int,
    private_folder: Path | None,
) -> Round:
    """The texts' vectors are kept in the `private_folder`. The user's own test rows play no part in the model."""
    rungs, overlay = linear_rungs(rung_names), dataset.overlay
    labelled = replace(dataset, train=dataset.validation + dataset.train, validation=[], test=[], awaited_labels=[])
    classes = overlay.classes | {label: "" for label in labelled.labels if label not in overlay.classes}
    announce(Phase(phase="looking for near copies"))
    sample = _within_the_limit(overlay.sample, ROWS_FOR_EACH_OFFERED * (overlay.answered_rows + count))
    candidates = unrelated_rows(sample, overlay.taken)
    texts = [row.input for row in candidates]

    embed: Embed = _hashed_terms
    if any(rung.has_encoder for rung in rungs):
        embed = _store_for(settings, [row.input for row in (*overlay.taken, *sample)], private_folder).embed
        if candidates:  # another of a family's texts may be its candidate next time, which must not load the encoder
            embed([row.input for row in sample])
    model = ModelSoFar.of(labelled, rungs, settings.recipe, texts, embed)
    standing = Standing(settings.metric, count) if labelled.rows else None
    if model:
        announce(Phase(phase="scoring"))
        standing = standing_of(model, settings.metric, count)
    if not candidates:
        return Round([], list(classes), standing)

    def vectors_of(texts: Sequence[Text]) -> Matrix:
        return features_from(embed(texts), dataset.inputs.is_paired)

    vectors = vectors_of(texts)
    announce(Phase(phase="picking"))
    ignored = {row.input for row in dataset.test}
    if model:
        ignored.update(model.pool.corpus.texts_of(np.setdiff1d(model.pool.rows, model.rows_to_pick_by)))
    taken = [row.input for row in overlay.taken if row.input not in ignored]
    unmet = {name: description for name, description in classes.items() if name not in labelled.label_counts}
    likeness = {} if dataset.inputs.is_paired else _likeness_to(unmet, vectors, embed)
    picker = Picker(vectors, vectors_of(taken) if taken else vectors[:0], seed)
    reasons = picker.pick(count, _knowledge(model, likeness) if model else None)

    # Any part of a shuffled sheet has its share of random rows, so a half-done one is of use.
    places = np.random.default_rng(seed).permutation(list(reasons)).tolist()
    can_go_by_names = bool(likeness) and len(likeness) == len(classes)
    suggestions = _suggestions(places, model, likeness if can_go_by_names else {})
    questions = [Question(candidates[place], reasons[place], suggestions[place]) for place in places]
    return Round(questions, list(classes), standing)


def _within_the_limit(sample: list[Row], fewest: int) -> list[Row]:
    tokens = np.minimum(token_counts([row.input for row in sample]), TOKENS_OF_A_LONG_TEXT)
    return sample[: max(int(np.searchsorted(tokens.cumsum(), MOST_TOKENS)), fewest)]


def _store_for(settings: ChoiceSettings, texts: list[Text], private_folder: Path | None) -> VectorStore:
    """No trial can be held without labels, so `auto` is the smallest encoder that suits the texts."""
    name = settings.model if isinstance(settings.model, str) else settings.model[0]
    if name == AUTO:
        passed_over = unsuited(texts, TOKENS_OF_A_LONG_TEXT // 2, cpu_passes=0)
        listed = next(encoder for encoder in LISTED if encoder not in passed_over)
        name = f"{listed.name}@{listed.revision}"
    model, _ = resolve_model(name)
    return VectorStore(private_folder, model, settings.recipe.max_length)


def _hashed_terms(texts: Sequence[Text]) -> Matrix:
    """These stand in for an encoder's vectors, where the rungs have none."""
    vectorizer = HashingVectorizer(n_features=WIDEST, analyzer="char_wb", ngram_range=(4, 4), dtype=np.float32)
    vectors: Matrix = vectorizer.transform(single_texts(texts)).toarray()
    return vectors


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
    if model:
        probabilities = model.probabilities(model.pool.rows, [model.unlabelled[place] for place in places])
        names = model.pool.corpus.task.names(model.decide(probabilities))
    elif likeness:
        nearest = np.argmax([cosines[places] for cosines in likeness.values()], axis=0)
        names = [list(likeness)[column] for column in nearest]
    return dict(zip(places, names, strict=True))
