"""Cuts many texts into batches, which are fast to work on and bounded in memory."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from .inputs import Text, characters_in

Item = TypeVar("Item", bound=Text)

MOST_TEXTS = 4096
MOST_CHARACTERS = 400_000
MOST_TOKENS = 384
"""A larger batch falls out of a CPU's cache."""


def batches_of(texts: Sequence[Item]) -> Iterator[Sequence[Item]]:
    start = characters = 0
    for end, text in enumerate(texts, 1):
        characters += characters_in(text)
        if end == len(texts) or end - start == MOST_TEXTS or characters >= MOST_CHARACTERS:
            yield texts[start:end]
            start, characters = end, 0


def of_equal_length(lengths: Sequence[int]) -> list[list[int]]:
    """Gives the places of each batch's texts. None of them is padded, so none changes the vector of another."""
    places_by_length = defaultdict(list)
    for place, length in enumerate(lengths):
        places_by_length[length].append(place)
    batches = []
    for length, places in places_by_length.items():
        at_once = max(MOST_TOKENS // length, 1)
        batches += [places[start : start + at_once] for start in range(0, len(places), at_once)]
    return batches


def in_their_places(vectors_of_each: Sequence[Any], batches: list[list[int]]) -> Any:
    return np.concatenate(vectors_of_each)[np.concatenate(batches).argsort()]
