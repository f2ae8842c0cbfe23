"""Finds the words that moved an answer most, by reading the text again without each of them.

Two words that mean the same can hide each other, since either is enough for the answer.
"""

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
        spellings = list(map(distinct_words, texts))
        proposals = [
            self._proposed(text, answer) if len(words) > MOST_WORDS_TRIED else []
            for text, answer, words in zip(texts, answers, spellings, strict=True)
        ]
        tried = [
            proposed or list(words)[:MOST_WORDS_TRIED] for proposed, words in zip(proposals, spellings, strict=True)
        ]
        named = []
        for losses, proposed, spelling in zip(self._losses(texts, answers, tried), proposals, spellings, strict=True):
            # A long text's answer may be too sure for any one word to move it. Its passages' words then fill the list.
            strongest = dict.fromkeys([*_most_missed(losses), *proposed])
            named.append([spelling[word] for word in strongest][:WORDS_NAMED])
        return named

    def _proposed(self, text: Text, answer: Any) -> list[str]:
        words, passages = distinct_words(text), passages_of(text)
        support = self._support(passages, np.array([answer] * len(passages)))
        strongest = [passages[place] for place in np.argsort(-support, kind="stable")[:PASSAGES_SEARCHED]]
        own_words = [list(distinct_words(passage))[:MOST_WORDS_TRIED] for passage in strongest]
        proposed: dict[str, float] = {}
        for losses in self._losses(strongest, np.array([answer] * len(strongest)), own_words):
            proposed |= {word: max(loss, proposed.get(word, loss)) for word, loss in losses.items() if word in words}
        return _most_missed(proposed)[:WORDS_PROPOSED]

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


def _most_missed(losses: dict[str, float]) -> list[str]:
    return sorted((word for word, loss in losses.items() if loss > 0), key=lambda word: -losses[word])
