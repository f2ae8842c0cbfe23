"""What is measured of each text, in the same way for the held-out rows and for new texts."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rungway.data.near_copies import DIGIT, NUMBER, WORD
from rungway.trainer.runtime.decider import Decider
from rungway.trainer.runtime.inputs import NFC, Text, characters_in, in_form
from rungway.trainer.runtime.outputs import Matrix
from rungway.trainer.runtime.words import halves_of

DOUBT, RARITY, DISTANCE, LENGTH, BREVITY = "doubt", "rarity", "distance", "length", "brevity"

Measures = dict[str, Any]
"""Each has a number for each text, which is higher for a text that is further out."""


def words_in(text: Text) -> set[str]:
    """All numbers count as one word, since nobody would call new order numbers a change."""
    words = WORD.findall(in_form(" ".join(halves_of(text)), NFC).casefold())
    return {NUMBER if DIGIT.search(word) else word for word in words}


def measures_of(
    texts: Sequence[Text], probabilities: Matrix, similarity: Any, decider: Decider, share_of: Callable[[str], float]
) -> Measures:
    """`share_of` gives the share of the training texts that have a word. TF-IDF gives no `similarity`."""
    lengths = np.array(list(map(characters_in, texts)), dtype=float)
    surprises = [[-math.log(share_of(word)) for word in words_in(text) or {""}] for text in texts]
    measures = {RARITY: np.array([sum(own) / len(own) for own in surprises]), LENGTH: lengths, BREVITY: -lengths}
    if decider.output.has_classes:
        measures[DOUBT] = doubts_of(probabilities, decider)
    if similarity is not None:
        measures[DISTANCE] = 1 - similarity
    return measures


def doubts_of(probabilities: Matrix, decider: Decider) -> Any:
    return 1 - decider.confidence(probabilities).astype(float)


def answers_given(probabilities: Matrix, decider: Decider, band_edges: list[float]) -> Any:
    """Gives a row of truth values for each text, with a column for each label or each band of scores."""
    decided = decider.decide(probabilities)
    if decider.output.has_classes:
        return decider.output.indicators(decided)
    return np.searchsorted(band_edges, decided)[:, None] == np.arange(len(band_edges) + 1)
