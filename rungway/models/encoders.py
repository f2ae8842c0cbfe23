"""The encoders that `model: auto` chooses from, and which of them suit the texts and the hardware."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rungway.trainer.cores import cpu_flops
from rungway.trainer.runtime.inputs import Text
from rungway.trainer.runtime.model_spec import FIRST, MEAN

USUAL_WINDOW = 256
"""MiniLM takes this many tokens at once."""
LONGEST_ON_A_CPU_S = 3600
CHARACTERS_A_TOKEN = 4
ENGLISH_FROM = 0.25
"""Texts count as English if this share of their words are among English's most common."""
FOREIGN_FROM = 0.5
"""Texts count as foreign if this share of their letters are in words that are not ASCII."""


@dataclass(frozen=True)
class ListedEncoder:
    name: str
    revision: str
    block_parameters: float
    multilingual: bool = False


# Smallest first. Each is under the Apache License 2.0, and needs no remote code.
LISTED = (
    ListedEncoder("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41", 11e6),
    ListedEncoder(
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
        21e6, multilingual=True,
    ),
    ListedEncoder("sentence-transformers/all-mpnet-base-v2", "e8c3b32edf5434bc2275fc9bab85f82640a19130", 85e6),
    ListedEncoder("nomic-ai/modernbert-embed-base", "d556a88e332558790b210f7bdbe87da2fa94a8d8", 110e6),
)  # fmt: skip


def token_counts(texts: Sequence[Text]) -> list[int]:
    """Guesses without a tokenizer, so that an encoder that does not suit is never downloaded."""
    return [2 + len("".join(text).encode()) // CHARACTERS_A_TOKEN for text in texts]


def cpu_seconds(block_parameters: float, lengths: Any) -> float:
    """Estimates the time that it takes to embed texts of these lengths, which are in tokens."""
    return float(2 * block_parameters * np.sum(lengths) / cpu_flops())


def are_english(texts: Sequence[Text]) -> bool:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS  # which a command's run never needs

    words = _some_words(texts)
    return sum(word in ENGLISH_STOP_WORDS for word in words) > ENGLISH_FROM * len(words)


def _some_words(texts: Sequence[Text]) -> list[str]:
    stride = max(1, len(texts) // 2000)
    sample = " ".join("".join(text)[:1000] for text in texts[::stride])
    return re.findall(r"[^\W\d_]+", sample.lower())


def tokens_read(texts: Sequence[Text], long_texts: str) -> Any:
    return np.minimum(token_counts(texts), USUAL_WINDOW if long_texts == FIRST else np.inf)


def unsuited(texts: Sequence[Text], cpu_passes: float, long_texts: str = MEAN) -> dict[ListedEncoder, str]:
    """Gives the encoders that do not suit, each with the reason. At least one encoder is always left.

    `cpu_passes` counts the run's forward passes on a CPU.
    """
    words, is_english = _some_words(texts), are_english(texts)
    is_foreign = sum(len(word) for word in words if not word.isascii()) > FOREIGN_FROM * sum(map(len, words))
    lengths = tokens_read(texts, long_texts)
    reasons: dict[ListedEncoder, str] = {}

    def rule_out(reason: str, applies: Callable[[ListedEncoder], bool]) -> None:
        """If the reason applies to all that are left, the smallest stays."""
        left = [encoder for encoder in LISTED if encoder not in reasons]
        ruled_out = [encoder for encoder in left if applies(encoder)]
        if ruled_out == left:
            ruled_out.remove(left[0])
        reasons.update(dict.fromkeys(ruled_out, reason))

    def is_too_slow(encoder: ListedEncoder) -> bool:
        one_pass_s = cpu_seconds(encoder.block_parameters, lengths)
        return one_pass_s * cpu_passes > LONGEST_ON_A_CPU_S

    rule_out("the texts are in English", lambda encoder: is_english and encoder.multilingual)
    rule_out("the texts are not in English", lambda encoder: is_foreign and not encoder.multilingual)
    rule_out("it would take too long without a GPU", is_too_slow)
    return reasons
