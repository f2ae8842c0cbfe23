"""Finds the families among texts: each text with its copies and near copies. The time grows with the number of texts.

Texts are near copies if they share many of their shingles, which are runs of characters. All numbers count as one.
MinHash estimates that share, and only texts whose signatures agree in a whole band are compared.

Paraphrases, translations and a short text within a much longer one are not found. Short texts that differ in one word,
such as many queries of one intent, often count as near copies, which lowers a score a little.
"""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]
Words = list[str]

SHINGLE = 4
MOST_CHARACTERS = 2000
"""Texts that are much longer than this share many shingles by their language alone."""
SIMILARITY = 0.68
"""Texts of a few words need this Jaccard similarity."""
SHARED_BY_CHANCE = 25
LESS_FOR_EACH_MORE = 0.012
MOST_LESS = 0.33
"""Unrelated texts seldom share more shingles than SHARED_BY_CHANCE, so each further one lowers the similarity that is
asked for. That finds a text which a reply quotes, or which has another greeting at each end."""
STRICTER_BY = 0.15
HASHES = 128
LARGE = 20
"""A family with more different texts than this may be held together by a signature or a prompt, and not by copying."""
SLIPS = 3
"""So many of a family's labels may differ by mistake, however rare those labels are."""
OWN_WORDS = 10
"""Texts that have this many words beside those that they share are no copies, whatever their labels."""
FEWEST_WORDS = 3
"""In a text with fewer words than this beside its numbers, the numbers are the message."""

# Each character counts as a word in Thai, Chinese, Japanese and their like, which put no spaces between words.
UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
SIGNS = "\u0300-\u036f\u0900-\u0963\u0981-\u0dff"
WORD = re.compile(f"[{UNSPACED}]|(?:[^\\W{UNSPACED}]|[{SIGNS}])+")
DIGIT = re.compile(r"\d")
NUMBER = "0"


def families_of(keys: Sequence[str], labels: Sequence[Hashable] | None) -> Numbers:
    """Takes the `text_key` and any label of each row, and gives the rows of one family the same number."""
    label_of_key = dict.fromkeys(keys) if labels is None else dict(zip(keys, labels, strict=True))
    texts = [WORD.findall(key) or [key] for key in label_of_key]
    finder = _Finder(list(label_of_key.values()), has_labels=labels is not None)
    families = finder.families(np.arange(len(texts)), texts, SIMILARITY)
    family_of_key = dict(zip(label_of_key, families.tolist(), strict=True))
    return np.array([family_of_key[key] for key in keys], dtype=np.int64)


class _Finder:
    def __init__(self, labels: list[Hashable], *, has_labels: bool) -> None:
        self.labels = labels
        self.has_labels = has_labels
        self.label_counts = Counter(labels)

    def families(self, members: Numbers, texts: list[Words], similarity: float) -> Numbers:
        """`members` are the numbers of the `texts`. A family takes the number of its first member."""
        components = _linked(texts, similarity)
        _, firsts, sizes = np.unique(components, return_index=True, return_counts=True)
        families = members[firsts][components]
        for component in np.flatnonzero(sizes > LARGE):
            places = np.flatnonzero(components == component)
            alike = [texts[place] for place in places]
            own_words = _without_common_words(alike)
            if self._are_no_copies(members[places], own_words):
                is_a_chain = own_words == alike  # each text is like the next, and yet they have nothing in common
                stricter = similarity + STRICTER_BY if is_a_chain else similarity
                families[places] = self.families(members[places], own_words, stricter)
        return families

    def _are_no_copies(self, members: Numbers, own_words: list[Words]) -> bool:
        """Without labels to go by, a few words of their own must do. Otherwise a signature would join a whole pool."""
        if self.has_labels:
            return self._says_little_of_the_label(members) or bool(np.median(list(map(len, own_words))) >= OWN_WORDS)
        beside_numbers = [sum(not DIGIT.search(word) for word in words) for words in own_words]
        return bool(np.median(beside_numbers) >= FEWEST_WORDS)

    def _says_little_of_the_label(self, members: Numbers) -> bool:
        """Copies have one label, or nearly. Texts that only share a signature have the labels of any other texts."""
        [(commonest, count)] = Counter(self.labels[member] for member in members).most_common(1)
        other_labels_here = 1 - count / len(members)
        other_labels_anywhere = 1 - self.label_counts[commonest] / len(self.labels)
        return len(members) - count > SLIPS and other_labels_here >= other_labels_anywhere / 2


def _without_common_words(texts: list[Words]) -> list[Words]:
    texts_with = Counter(word for words in texts for word in set(words))
    return [[word for word in words if 2 * texts_with[word] <= len(texts)] for words in texts]


def _linked(texts: list[Words], similarity: float) -> Numbers:
    """Numbers the sets of texts that are joined by links of at least this similarity."""
    from scipy.sparse import coo_array  # SciPy, which a command's run never needs
    from scipy.sparse.csgraph import connected_components

    signatures, sizes = _signatures(texts)
    links = []
    for band in signatures.view(np.uint32).T:
        # Each text is compared only with the next in its bucket, so that a crowded bucket takes no longer.
        order = np.argsort(band, kind="stable")
        in_one_bucket = np.flatnonzero(band[order[:-1]] == band[order[1:]])
        neighbours = np.stack([order[in_one_bucket], order[in_one_bucket + 1]])
        agreement = (signatures[neighbours[0]] == signatures[neighbours[1]]).mean(axis=1)
        shared = agreement / (1 + agreement) * sizes[neighbours].sum(axis=0)
        allowance = np.clip(LESS_FOR_EACH_MORE * (shared - SHARED_BY_CHANCE), 0, MOST_LESS)
        links.append(neighbours[:, agreement >= similarity - allowance])
    first, second = np.hstack(links)
    graph = coo_array((np.ones(len(first), dtype=bool), (first, second)), shape=(len(texts), len(texts)))
    _, components = connected_components(graph, directed=False)
    return np.asarray(components, dtype=np.int64)


def _signatures(texts: list[Words]) -> tuple[NDArray[np.uint16], Numbers]:
    """Also counts each text's shingles. Sixteen bits of each hash are plenty, and two of those make a band."""
    from datasketch import MinHash

    sizes: list[int] = []

    def counted_shingles(words: Words) -> set[bytes]:
        shingles = _shingles(words)
        sizes.append(len(shingles))
        return shingles

    sketches = MinHash.generator(map(counted_shingles, texts), num_perm=HASHES, hashfunc=crc32)
    signatures = np.fromiter((sketch.hashvalues.astype(np.uint16) for sketch in sketches), (np.uint16, HASHES))
    return signatures, np.array(sizes, dtype=np.int64)


def _shingles(words: Words) -> set[bytes]:
    masked = [NUMBER if DIGIT.search(word) else word for word in words]
    if len(masked) - masked.count(NUMBER) >= FEWEST_WORDS:
        words = masked
    text = f" {' '.join(words)[:MOST_CHARACTERS]} "
    starts = range(max(len(text) - SHINGLE, 0) + 1)
    return {text[start : start + SHINGLE].encode(errors="replace") for start in starts}
