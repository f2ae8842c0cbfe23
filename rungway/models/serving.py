"""Runs models on the controller: to embed rows, and to learn what they cost to serve."""

import timeit
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from typing import TYPE_CHECKING

import numpy as np

from rungway.trainer.corpus import Corpus
from rungway.trainer.data import Indices
from rungway.trainer.memory import host_memory_bytes
from rungway.trainer.runtime.inputs import Text
from rungway.trainer.runtime.outputs import Matrix
from rungway.trainer.runtime.pairs import apart

if TYPE_CHECKING:
    from rungway.trainer.embedder import Embed

TIMED_TEXTS = 11
REPEATS = 3
LONGEST_S = 2.0


def embed_rows(
    embed: "Embed",
    corpus: Corpus,
    rows: Indices,
    vectors: Matrix | None = None,
    on_progress: Callable[[int, int], None] = lambda *_: None,
) -> Matrix:
    """Fills in those rows of the `vectors` of a whole corpus, which are laid out as the probe's own."""
    texts, size = corpus.texts_of(rows), len(corpus.texts)
    found = embed(apart(texts) if corpus.paired else texts, on_progress)
    if vectors is None:
        vectors = np.zeros((2 * size if corpus.paired else size, found.shape[1]), dtype=np.float32)
    vectors[np.r_[rows, rows + size] if corpus.paired else rows] = found
    return vectors


def embedding_latency_ms(embed: "Embed", corpus: Corpus, rows: Indices) -> float:
    return latency_ms(lambda texts: embed(apart(texts) if corpus.paired else texts), corpus.texts_of(rows))


def latency_ms(predict: Callable[[list[Text]], object], texts: Sequence[Text]) -> float:
    """Gives the median time for one text at a time. Other work only adds to a time, so the best of a few counts."""
    seconds: list[float] = []
    predict([texts[0]])  # the first call is slower, so it is not timed
    stride = max(1, len(texts) // TIMED_TEXTS)
    for text in texts[::stride][:TIMED_TEXTS]:
        seconds.append(min(timeit.repeat(partial(predict, [text]), number=1, repeat=REPEATS)))
        if REPEATS * sum(seconds) > LONGEST_S and len(seconds) >= 3:
            break
    return 1000 * median(seconds)


def fits_here(parameters: int) -> bool:
    """A model that was trained on a rented machine may be too large for the controller's."""
    return 4 * parameters < host_memory_bytes() / 2


def is_cpu_only() -> bool:
    from rungway.trainer.device import find_device  # torch, which a ladder without an encoder never needs

    return find_device().is_cpu
