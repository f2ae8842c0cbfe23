"""The vectors by which labelling tells how alike two texts are."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer

from rungway.models.base_model import resolve_model
from rungway.models.encoders import LISTED, unsuited
from rungway.models.learners import linear_rungs
from rungway.models.settings import ChoiceSettings
from rungway.models.vector_store import VectorStore
from rungway.settings.paths import AUTO
from rungway.trainer.runtime.inputs import Text
from rungway.trainer.runtime.neighbours import WIDEST
from rungway.trainer.runtime.outputs import Matrix
from rungway.trainer.runtime.pairs import single_texts

Embed = Callable[[Sequence[Text]], Matrix]
"""Gives a vector for each of the `single_texts`."""


def embedder_for(settings: ChoiceSettings, rung_names: list[str], texts: list[Text], private: Path | None) -> Embed:
    """No trial can be held without labels, so `auto` is the smallest encoder that suits the texts."""
    if not any(rung.has_encoder for rung in linear_rungs(rung_names)):
        return _hashed_terms
    name = settings.model if isinstance(settings.model, str) else settings.model[0]
    if name == AUTO:
        passed_over = unsuited(texts, cpu_passes=0)
        listed = next(encoder for encoder in LISTED if encoder not in passed_over)
        name = f"{listed.name}@{listed.revision}"
    model, _ = resolve_model(name)
    return VectorStore(private, model, settings.recipe.max_length).embed


def _hashed_terms(texts: Sequence[Text]) -> Matrix:
    """These stand in for an encoder's vectors, where the rungs have none."""
    vectorizer = HashingVectorizer(n_features=WIDEST, analyzer="char_wb", ngram_range=(4, 4), dtype=np.float32)
    vectors: Matrix = vectorizer.transform(single_texts(texts)).toarray()
    return vectors
