"""The memory that a linear rung's fit takes. Every such fit is made on the controller, wherever the rung trains."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from rungway.data.dataset import Dataset
from rungway.data.limits import spell
from rungway.errors import ConfigError
from rungway.events import warn
from rungway.spelling import option
from rungway.trainer.corpus import Corpus
from rungway.trainer.logistic import bytes_to_fit
from rungway.trainer.memory import host_memory_bytes
from rungway.trainer.recipe import AskedRecipe
from rungway.trainer.rungs.table import RUNGS, Rung
from rungway.trainer.runtime.model_spec import MAX, MEAN

NARROW_ENCODER = 384
"""A run is checked before its encoder is known, and is refused only if even this one would be too much."""
FEATURES_OF_A_PAIR = 4
"""A pair has so many for each of a single text's."""
ANALYSERS = 2
BYTES_A_FEATURE = 12
"""A fit holds three copies of a vector."""
BYTES_A_CHARACTER = 35
"""A character begins up to three terms, and a fit holds a few copies of their counts."""
MOST_BYTES_SIDE_BY_SIDE = 2 << 30
FEWER_TERMS = (10_000, 5000, 2000, 1000)
"""These values of `tfidf_features` may be advised."""


def bytes_of_a_fit(rung: Rung, corpus: Corpus, rows: int, recipe: AskedRecipe, width: int = NARROW_ENCODER) -> int:
    """`width` is that of the encoder's vectors."""
    times = FEATURES_OF_A_PAIR if corpus.paired else 1
    if rung.has_encoder:
        features = times * width
        of_the_texts = BYTES_A_FEATURE * features * rows
    else:
        features = times * min(ANALYSERS * recipe.tfidf_features, corpus.characters)
        of_the_texts = BYTES_A_CHARACTER * corpus.characters
    return of_the_texts + bytes_to_fit(rows, features, len(corpus.labels))


def fits_at_once(fit_bytes: int) -> int:
    return max(min(MOST_BYTES_SIDE_BY_SIDE, host_memory_bytes() // 4) // fit_bytes, 1)


def has_room_for_passages(passages: int, width: int, long_texts: str) -> bool:
    """Refuses the run if the user asked for them. Otherwise another way of reading will do."""
    needed, room = BYTES_A_FEATURE * width * passages, host_memory_bytes()
    if needed <= room:
        return True
    problem = f"The vectors of {passages:,} passages need about {spell(needed)}, and this machine has {spell(room)}."
    if long_texts == MAX:
        raise ConfigError(f"{problem} Train on a sample of the rows, or use {option('--long-texts', MEAN)}.")
    warn(f"{problem} So long texts cannot be judged by their strongest window.")
    return False


def check_memory(dataset: Dataset, rungs: Iterable[str], recipe: AskedRecipe) -> None:
    """Refuses a rung whose fit this machine would run out of memory for."""
    corpus = Corpus([row.input for row in dataset.rows], np.empty(0), dataset.task)
    rows, room = len(dataset.train) + len(dataset.validation), host_memory_bytes()
    for rung in (RUNGS[name] for name in rungs if RUNGS[name].regulariser):
        needed = bytes_of_a_fit(rung, corpus, rows, recipe)
        if needed <= room:
            continue
        advice = "Train on a sample of the rows, merge rare labels, or use a machine with more memory."
        for terms in FEWER_TERMS:
            if bytes_of_a_fit(rung, corpus, rows, replace(recipe, tfidf_features=terms)) <= room:
                advice = f"It fits if you set recipe.tfidf_features to {terms}."
                break
        raise ConfigError(
            f"{rung.name} needs about {spell(needed)} of memory for {len(dataset.labels):,} labels and {rows:,} rows, "
            f"and this machine has {spell(room)}. {advice}"
        )
