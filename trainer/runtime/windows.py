"""Cuts a long text into overlapping windows, in the same way for training and for predicting.

Windows that are averaged are as long as the encoder takes. Those of which the strongest decides are passages of about a
sentence, since one sentence is lost among twenty others.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .inputs import Text, characters_in
from .model_spec import FIRST, MAX, PASSAGE_WORDS, Windowing
from .words import SPACED_WORD, halves_of, word_count

MOST_WINDOWS = 512
"""A text that needs more is read in this many, which are spread evenly over it."""
FILLED = 0.9
"""A window is cut for this share of the encoder's tokens, since a text's tokens are not spread evenly."""
OVERLAP = 0.15
MOST_RECUTS = 4
ROOM_FOR_A_PROMPT = 8
SENTENCE_ENDS = tuple(".!?\N{HORIZONTAL ELLIPSIS}\N{IDEOGRAPHIC FULL STOP}\uff01\uff1f\u061f\u0964")
CLOSING_MARKS = "\"')]\u201d\u2019\u300d"

CountTokens = Callable[[Sequence[Text]], list[int]]
"""Counts the tokens of whole texts, with any prompt and special tokens."""


@dataclass(frozen=True)
class Bags:
    """A vector for each window of some texts. A text that fits the encoder is its own one window."""

    vectors: Any
    starts: Any
    """Where each text's windows begin, and then where the last one's end."""

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def counts(self) -> Any:
        return np.diff(self.starts)

    def means(self) -> Any:
        if len(self.vectors) == len(self):
            return self.vectors
        return np.add.reduceat(self.vectors, self.starts[:-1]) / self.counts[:, None].astype(np.float32)

    def at(self, texts: Any) -> "Bags":
        return Bags(self.vectors[windows_at(self.starts, texts)], starts_of(self.counts[texts]))

    def each(self, values: Any) -> list[Any]:
        """Takes a value for each window, and gives those of each text."""
        return [values[start:end] for start, end in pairwise(self.starts)]


def starts_of(counts: Any) -> Any:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def windows_at(starts: Any, texts: Any) -> Any:
    """Gives the places of these texts' windows, one text after the other."""
    counts = starts[texts + 1] - starts[texts]
    return np.arange(counts.sum()) + np.repeat(starts[texts] - starts_of(counts)[:-1], counts)


class Cut(NamedTuple):
    windows: list[Text]
    has_gaps: bool
    """Whether some of the text is in no window."""


@dataclass(frozen=True)
class Cutter:
    count_tokens: CountTokens
    max_length: int
    prompt: str = ""

    def too_long(self, texts: Sequence[Text]) -> dict[int, int]:
        """Gives the places of the texts that the encoder cannot take whole, with their numbers of tokens."""
        # A token has at least one byte, so most texts need no count.
        room = self.max_length - ROOM_FOR_A_PROMPT - len(self.prompt.encode())
        places = [place for place, text in enumerate(texts) if _bytes_in(text) > room]
        counts = self.count_tokens([texts[place] for place in places]) if places else []
        return {place: count for place, count in zip(places, counts, strict=True) if count > self.max_length}

    def cut(self, texts: Sequence[Text], windowing: Windowing) -> list[list[Text]]:
        """Gives the windows of each text. The encoder itself cuts a text that is read by its first window."""
        windows = [[text] for text in texts]
        if windowing.combine != FIRST:
            for place, tokens in self.too_long(texts).items():
                windows[place] = self.windows_of(texts[place], tokens, windowing).windows
        return windows

    def windows_of(self, text: Text, tokens: int, windowing: Windowing) -> Cut:
        """A text whose passages are too many is read in long windows."""
        if windowing.combine == MAX:
            in_passages = self._fitted(passages_of(text, windowing.words))
            if not in_passages.has_gaps:
                return in_passages
        return self._fitted(self._spans_of(text, tokens))

    def _fitted(self, windows: list[Text]) -> Cut:
        """Cuts again those windows that have more tokens than their length suggested."""
        has_gaps = False
        for _ in range(MOST_RECUTS):
            has_gaps |= len(windows) > MOST_WINDOWS
            windows = thinned_out(windows)
            too_long = self.too_long(windows)
            if not too_long:
                return Cut(windows, has_gaps)
            for place in reversed(too_long):
                windows[place : place + 1] = self._spans_of(windows[place], too_long[place])
        return Cut(thinned_out(windows), has_gaps or len(windows) > MOST_WINDOWS or bool(self.too_long(windows)))

    def _spans_of(self, text: Text, tokens: int) -> list[Text]:
        characters = max(int(characters_in(text) * FILLED * self.max_length / tokens), 2)
        if isinstance(text, str):
            return list(_spans(text, characters))
        # The shorter half of a pair stays whole if it leaves the other half as much room.
        for_the_shorter = min(*map(len, text), characters // 2)
        first, second = (
            _spans(half, for_the_shorter if is_shorter else characters - for_the_shorter)
            for half, is_shorter in zip(text, (len(text[0]) < len(text[1]), len(text[0]) >= len(text[1])), strict=True)
        )
        count = max(len(first), len(second))
        return [(first[at * len(first) // count], second[at * len(second) // count]) for at in range(count)]


def _bytes_in(text: Text) -> int:
    return sum(len(half.encode(errors="replace")) for half in halves_of(text))


def _spans(text: str, characters: int) -> list[str]:
    """They are of one length, and begin and end between words where the text has spaces."""
    if len(text) <= characters:
        return [text]
    count = math.ceil((len(text) - characters) / (characters * (1 - OVERLAP))) + 1
    slack = int(characters * OVERLAP / 2)
    spans = []
    for place in np.linspace(0, len(text) - characters, count).round().astype(int).tolist():
        start, end = place, place + characters
        if start > 0:
            start = max(text.find(" ", start, start + slack) + 1, start)
        if end < len(text) and (space := text.rfind(" ", end - slack, end)) >= 0:
            end = space
        spans.append(text[start:end])
    return spans


def thinned_out(windows: list[Text]) -> list[Text]:
    if len(windows) <= MOST_WINDOWS:
        return windows
    return [windows[place] for place in np.linspace(0, len(windows) - 1, MOST_WINDOWS).round().astype(int)]


def passages_of(text: Text, words: int = PASSAGE_WORDS, most: float = MOST_WINDOWS) -> list[Text]:
    """Gives at `most` so many, which grow for a text that would need more. Of a pair, the longer half is cut."""
    if not isinstance(text, str):
        first, second = halves_of(text)
        if len(first) >= len(second):
            return [(str(passage), second) for passage in passages_of(first, words, most)]
        return [(first, str(passage)) for passage in passages_of(second, words, most)]

    spans = [word.span() for word in SPACED_WORD.finditer(text)]
    breaks = [place for place in range(1, len(spans)) if _ends_a_sentence(text, spans[place - 1], spans[place][0])]
    while len(places := _passage_places([*breaks, len(spans)], words)) > most:
        words = words * 3 // 2
    return [text[spans[start][0] : spans[end - 1][1]] for start, end in places] or [text]


def has_too_many_passages(text: Text, words: int) -> bool:
    return word_count(text) > MOST_WINDOWS and len(passages_of(text, words, math.inf)) > MOST_WINDOWS


def _ends_a_sentence(text: str, word: tuple[int, int], next_start: int) -> bool:
    """One line break may only wrap a sentence, and two never do."""
    start, end = word
    return text[start:end].rstrip(CLOSING_MARKS).endswith(SENTENCE_ENDS) or text.count("\n", end, next_start) > 1


def _passage_places(breaks: list[int], words: int) -> list[tuple[int, int]]:
    """Takes the words before which a sentence ends, and gives the first word of each passage and the one after it.

    A passage begins with a sentence, and takes in the next while it is very short. A sentence of more than `words` is
    read in overlapping parts, and also whole unless it is far longer.
    """
    total, fewest, least_step = breaks[-1], words * 3 // 8, (words - PASSAGE_WORDS) // 3 + 1

    def break_from(word: int) -> int:
        return breaks[bisect_left(breaks, min(word, total))]

    places, start, is_at_a_break = [], 0, True
    while start < total:
        places.append((start, min(break_from(start + fewest), start + words)))
        following = break_from(start + least_step)
        if is_at_a_break and start + words < following <= start + 3 * words:
            places.append((start, following))
        is_at_a_break = following <= start + words
        start = following if is_at_a_break else start + words // 2
    return places


def bags_of(vectorise: Callable[[list[Text]], Any], windows: list[list[Text]]) -> Bags:
    return Bags(vectorise([window for own in windows for window in own]), starts_of(list(map(len, windows))))
