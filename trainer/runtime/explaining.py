"""Finds the words that moved an answer most, by reading the text again without each of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .inputs import Text
from .outputs import Matrix, Output, Targets
from .windows import passages_of
from .words import bare_words, distinct_words

WORDS_NAMED = 3
MOST_WORDS_TRIED = 64
"""Each costs a reading of the whole text. In a text with more, the passages that speak for the answer propose a few."""
PASSAGES_SEARCHED = 4
WORDS_PROPOSED = 8


def without_word(text: Text, word: str) -> Text:
    """Takes the word out wherever it stands. `word` is in folded case."""
    if not isinstance(text, str):
        return str(without_word(text[0], word)), str(without_word(text[1], word))
    kept, kept_from = [], 0
    for start, end in bare_words(text):
        if text[start:end].casefold() == word:
            kept.append(text[kept_from:start])
            kept_from = end + text.startswith(" ", end)
    return "".join([*kept, text[kept_from:]]).strip()


@dataclass(frozen=True)
class Explainer:
    read: Callable[[Sequence[Text]], Matrix]
    """It gives the texts' probabilities."""
    output: Output

    def words(self, texts: Sequence[Text], answers: Targets) -> list[list[str]]:
        """Gives the words without which each text would speak least for its answer, the strongest first."""
        candidates = [self._candidates(text, answer) for text, answer in zip(texts, answers, strict=True)]
        named = []
        for text, losses in zip(texts, self._losses(texts, answers, candidates), strict=True):
            spellings = distinct_words(text)
            named.append([spellings[word] for word in _largest(losses, WORDS_NAMED) if losses[word] > 0])
        return named

    def _candidates(self, text: Text, answer: Any) -> list[str]:
        words = distinct_words(text)
        if len(words) <= MOST_WORDS_TRIED:
            return list(words)

        passages = passages_of(text)
        support = self._support(passages, np.array([answer] * len(passages)))
        strongest = [passages[place] for place in np.argsort(-support, kind="stable")[:PASSAGES_SEARCHED]]
        own_words = [list(distinct_words(passage))[:MOST_WORDS_TRIED] for passage in strongest]
        proposed: dict[str, float] = {}
        for losses in self._losses(strongest, np.array([answer] * len(strongest)), own_words):
            proposed |= {word: max(loss, proposed.get(word, loss)) for word, loss in losses.items() if word in words}
        return _largest(proposed, WORDS_PROPOSED)

    def _losses(self, texts: Sequence[Text], answers: Targets, words: list[list[str]]) -> list[dict[str, float]]:
        """Gives the support that each text's answer loses without each of its `words`."""
        variants = [[text, *(without_word(text, word) for word in own)] for text, own in zip(texts, words, strict=True)]
        counts = list(map(len, variants))
        support = self._support([variant for own in variants for variant in own], np.repeat(answers, counts, axis=0))
        return [
            dict(zip(own, (of_a_text[0] - of_a_text[1:]).tolist(), strict=True))
            for own, of_a_text in zip(words, np.split(support, np.cumsum(counts)[:-1]), strict=True)
        ]

    def _support(self, texts: Sequence[Text], answers: Targets) -> Any:
        return self.output.support(self.read(texts), answers)


def _largest(losses: dict[str, float], count: int) -> list[str]:
    return sorted(losses, key=lambda word: -losses[word])[:count]
