"""What counts as a word, where a text is measured, cut into windows or explained."""

import re
import unicodedata
from typing import NamedTuple

from .inputs import Text

# These are the letters of Thai, Lao, Tibetan, Burmese and Khmer, and the kana and Chinese characters.
UNSPACED_LETTERS = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003134f"
LONGEST_WORD = 40
"""A longer run without a space, such as encoded data, counts as several words."""
SPACED_WORD = re.compile(f"[{UNSPACED_LETTERS}]{{1,2}}|[^\\s{UNSPACED_LETTERS}]{{1,{LONGEST_WORD}}}")
"""It has its punctuation with it. In the scripts that put no spaces between words, two letters count as one."""


class Span(NamedTuple):
    start: int
    end: int


def halves_of(text: Text) -> tuple[str, ...]:
    return (text,) if isinstance(text, str) else text


def word_count(text: Text) -> int:
    """A pair counts as its longer half."""
    return max(len(SPACED_WORD.findall(half)) for half in halves_of(text))


def bare_words(text: str) -> list[Span]:
    """Finds the words without the punctuation around them. Several marks together, such as `:)`, are a word."""
    spans = []
    for word in SPACED_WORD.finditer(text):
        places = [place for place in range(*word.span()) if not unicodedata.category(text[place]).startswith("P")]
        if places:
            spans.append(Span(places[0], places[-1] + 1))
        elif len(word[0]) > 1:
            spans.append(Span(*word.span()))
    return spans


def distinct_words(text: Text) -> dict[str, str]:
    """Gives each word in folded case, with its first spelling, in the order of the text."""
    spellings: dict[str, str] = {}
    for half in halves_of(text):
        for start, end in bare_words(half):
            spellings.setdefault(half[start:end].casefold(), half[start:end])
    return spellings
