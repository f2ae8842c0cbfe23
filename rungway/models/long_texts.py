"""Which label a filter looks for in a long text, and what a model says of texts that are longer than its rows."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rungway.data.dataset import Dataset
from rungway.errors import ConfigError
from rungway.models.outcomes import on_one_line
from rungway.spelling import option
from rungway.trainer.runtime.inputs import Text
from rungway.trainer.runtime.model_spec import AUTO, MAX, MULTI_LABEL, PASSAGE_WORDS, ModelSpec, Windowing
from rungway.trainer.runtime.words import word_count

ORDINARY_NAMES = {
    "0", "false", "no", "none", "other", "ok", "ham", "safe", "benign", "clean", "normal", "legit", "legitimate",
    "harmless",
}  # fmt: skip
"""Of two classes, one with such a name is not the one that a filter looks for, however rare it is."""
MEASURED_TEXTS = 20_000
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


def with_its_lengths(spec: ModelSpec, parts: list[ModelSpec], texts: Sequence[Text], asked: Windowing) -> ModelSpec:
    """Adds to a shipped model how long its texts were, and for a filter that it judges longer ones by their windows."""
    sample = np.random.default_rng(0).permutation(len(texts))[:MEASURED_TEXTS]
    lengths = np.array([word_count(texts[place]) for place in sample])
    # A few stray rows of great length show nothing of how the model does at that length.
    known_words = max(int(min(lengths.max(), 2 * np.quantile(lengths, 0.99))), FEWEST_KNOWN_WORDS)
    spec = replace(spec, known_words=known_words, longer_texts=None)

    positive = spec.asked.get("positive")
    watched = asked.watched if positive is None else positive
    is_wanted = asked.combine == MAX or (asked.combine == AUTO and positive is not None)
    has_learnt_a_way = any(part.encoder and part.encoder.windowing.is_learnt for part in parts)
    if not is_wanted or has_learnt_a_way or spec.inputs.is_paired:
        return spec
    if watched is None and spec.task != MULTI_LABEL and any(part.encoder for part in parts):
        return spec  # with nothing to look for, each encoder takes its surest window
    words = max(math.ceil(np.median(lengths)), PASSAGE_WORDS)
    return replace(spec, longer_texts=Windowing(MAX, None if spec.task == MULTI_LABEL else watched, words))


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
