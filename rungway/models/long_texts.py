"""Which label a filter looks for in a long text, and what a model says of texts that are longer than its rows.

A text of up to `known_words` is read whole, so a sentence that is padded to just under that length is found less often.
Where one sentence decides among more than two classes, a model does far better if it is trained on long texts.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from rungway.data.dataset import Dataset
from rungway.errors import ConfigError
from rungway.models.outcomes import on_one_line
from rungway.models.rows import SplitRows
from rungway.settings.experiment import Rule
from rungway.spelling import option
from rungway.trainer.corpus import Corpus
from rungway.trainer.data import Indices
from rungway.trainer.runtime.model_spec import AUTO, MAX, MULTI_LABEL, PASSAGE_WORDS, ModelSpec, Windowing
from rungway.trainer.runtime.words import word_count

ORDINARY_NAMES = {
    "0", "false", "no", "none", "other", "ok", "ham", "safe", "benign", "clean", "normal", "legit", "legitimate",
    "harmless",
}  # fmt: skip
"""Of two classes, one with such a name is not the one that a filter looks for, however rare it is."""
MEASURED_TEXTS = 20_000
USUAL_SHARE = 0.95
TOKENS_A_WORD = 1.3
FEWEST_KNOWN_WORDS = 2 * PASSAGE_WORDS


def asked_windowing(long_texts: str, dataset: Dataset, positive: str | None) -> Windowing:
    if long_texts == MAX and dataset.inputs.is_paired:
        raise ConfigError(f"{option('--long-texts', MAX)} is for single texts. For pairs, use auto, first or mean.")
    if len(dataset.labels) != 2 or dataset.multi_label:
        return Windowing(long_texts)
    if positive in dataset.labels:
        return Windowing(long_texts, positive)

    def ordinariness(label: str) -> tuple[bool, int]:
        name = label.casefold()
        return name in ORDINARY_NAMES or name.startswith(("not ", "not_", "non")), dataset.label_counts[label]

    return Windowing(long_texts, min(dataset.labels, key=ordinariness))


@dataclass(frozen=True)
class Lengths:
    """The words in each of a sample of the training rows, and in those that have the label which is looked for."""

    of_all: Any
    of_the_watched: Any
    watched: str | None

    @classmethod
    def of(cls, corpus: Corpus, rows: Indices, watched: str | None) -> Self:
        def counts(among: Indices) -> Any:
            sample = np.random.default_rng(0).permutation(among)[:MEASURED_TEXTS]
            return np.array(list(map(word_count, corpus.texts_of(sample))))

        with_it = rows
        if watched is not None:
            with_it = rows[corpus.task.indicators(corpus.targets[rows])[:, corpus.labels.index(watched)]]
        return cls(counts(rows), counts(with_it if len(with_it) else rows), watched)

    def added_to(self, spec: ModelSpec, parts: list[ModelSpec], asked: str) -> ModelSpec:
        """Adds how long the model's texts were, and for a filter that it judges longer ones by their windows."""
        known_words = _usual_limit(self.of_all)
        if not self._judges_by_passages(spec, parts, asked):
            return replace(spec, known_words=known_words, longer_texts=None)
        # Long texts that all lack the label have not taught the model to find it in one. But if they are a good part
        # of the traffic, the promise has to cover them, unless the user says otherwise.
        of_most_rows = 0 if asked == MAX else int(np.quantile(self.of_all, USUAL_SHARE))
        words = max(math.ceil(np.median(self.of_the_watched)), PASSAGE_WORDS)
        return replace(
            spec,
            known_words=min(known_words, max(self._watched_limit, of_most_rows)),
            longer_texts=Windowing(MAX, None if spec.task == MULTI_LABEL else self.watched, words),
        )

    def caution(self, spec: ModelSpec) -> str | None:
        if not spec.longer_texts or (spec.known_words or 0) <= self._watched_limit:
            return None
        return (
            f"Hardly any of that label's rows have over {self._watched_limit:,} words, so the model may miss it in a "
            f"text between the two lengths. Add such rows, or train with {option('--long-texts', MAX)}."
        )

    @property
    def _watched_limit(self) -> int:
        return max(int(2 * np.quantile(self.of_the_watched, USUAL_SHARE)), FEWEST_KNOWN_WORDS)

    def _judges_by_passages(self, spec: ModelSpec, parts: list[ModelSpec], asked: str) -> bool:
        is_wanted = asked == MAX or (asked == AUTO and "positive" in spec.asked)
        if not is_wanted or spec.inputs.is_paired:
            return False
        encoders = [part.encoder for part in parts if part.encoder]
        if self.watched is None and spec.task != MULTI_LABEL and encoders:
            return False  # with nothing to look for, each encoder takes its surest window
        return not any(
            encoder.windowing.is_learnt and self._watched_limit * TOKENS_A_WORD > encoder.max_length
            for encoder in encoders
        )


@dataclass(frozen=True)
class LongTexts:
    """How the chosen model meets long texts, which depends on the label that its rule is about."""

    chosen: ModelSpec
    parts: list[ModelSpec]
    rows: SplitRows
    asked: Windowing
    _lengths_by_label: dict[str | None, Lengths] = field(default_factory=dict, init=False)

    def spec_under(self, rule: Rule) -> ModelSpec:
        return self._lengths(rule).added_to(replace(self.chosen, asked=rule.rule()), self.parts, self.asked.combine)

    def in_words(self, rule: Rule) -> str | None:
        spec = self.spec_under(rule)
        return " ".join(filter(None, [lengths_in_words(spec, self.parts), self._lengths(rule).caution(spec)])) or None

    def overlong(self, spec: ModelSpec, rows: Indices) -> list[int]:
        """Gives the places of the rows that are past the model's known length, which its promise does not cover."""
        return [place for place, text in enumerate(self.rows.corpus.texts_of(rows)) if spec.is_overlong(text)]

    def _lengths(self, rule: Rule) -> Lengths:
        watched = self.asked.watched if rule.positive is None else rule.positive
        if watched not in self._lengths_by_label:
            self._lengths_by_label[watched] = Lengths.of(self.rows.corpus, self.rows.learned, watched)
        return self._lengths_by_label[watched]


def _usual_limit(lengths: Any) -> int:
    """A few stray rows of great length show nothing of how the model does at that length."""
    return max(int(min(lengths.max(), 2 * np.quantile(lengths, 0.99))), FEWEST_KNOWN_WORDS)


def lengths_in_words(spec: ModelSpec, parts: list[ModelSpec]) -> str | None:
    """Says how a shipped model reads long texts, unless it has met none and has nothing to warn of."""
    if spec.longer_texts:
        label = spec.longer_texts.watched
        looked_for = "" if label is None else f' for "{on_one_line(label)}"'
        return (
            f"A text of over {spec.known_words:,} words is judged by its strongest window{looked_for}. "
            f"{spec.not_covering('such lengths')}, where each window is one more chance of a false positive."
        )
    for encoder in filter(None, (part.encoder for part in parts)):
        if encoder.windowing.is_learnt:
            return encoder.in_words()
    return None
