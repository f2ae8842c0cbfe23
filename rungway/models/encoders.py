"""The encoders that `model: auto` chooses from, and which of them suit the texts and the hardware."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from rungway.ladder.estimates import speed_of
from rungway.trainer.data import Text

LONGEST_ON_A_CPU_S = 3600
CHARACTERS_A_TOKEN = 4
MOST_CUT = 0.25
"""The share of texts that an encoder may cut short, if another takes them whole."""
ENGLISH_FROM, FOREIGN_FROM = 0.25, 0.5
"""The share of words that are among English's commonest; and the share of letters that are not ASCII."""


@dataclass(frozen=True)
class Listed:
    name: str
    revision: str
    block_parameters: float
    max_length: int
    multilingual: bool = False


# Smallest first. Each is under the Apache License 2.0, and needs no remote code.
LISTED = (
    Listed("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41", 11e6, 256),
    Listed(
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
        21e6, 128, multilingual=True,
    ),
    Listed("sentence-transformers/all-mpnet-base-v2", "e8c3b32edf5434bc2275fc9bab85f82640a19130", 85e6, 384),
    Listed("nomic-ai/modernbert-embed-base", "d556a88e332558790b210f7bdbe87da2fa94a8d8", 110e6, 8192),
)  # fmt: skip


def token_counts(texts: Sequence[Text]) -> list[int]:
    """A guess that needs no tokenizer, so that an encoder that does not suit is never downloaded."""
    return [2 + len("".join(text).encode()) // CHARACTERS_A_TOKEN for text in texts]


def cpu_seconds(block_parameters: float, lengths: Any) -> float:
    """To embed texts of so many tokens."""
    return float(2 * block_parameters * np.sum(lengths) / speed_of(None).flops)


def unsuited(texts: Sequence[Text], max_length: int, cpu_passes: float) -> dict[Listed, str]:
    """Gives each with its reason, and always leaves one. `cpu_passes` counts the run's forward passes on a CPU."""
    some = " ".join("".join(text)[:1000] for text in texts[:: max(1, len(texts) // 2000)]).lower()
    words, lengths = re.findall(r"[^\W\d_]+", some), np.minimum(token_counts(texts), max_length)
    english = sum(word in ENGLISH_STOP_WORDS for word in words) > ENGLISH_FROM * len(words)
    foreign = sum(len(word) for word in words if not word.isascii()) > FOREIGN_FROM * sum(map(len, words))
    reasons: dict[Listed, str] = {}

    def rule_out(reason: str, applies: Callable[[Listed], Any], spare: Callable[[list[Listed]], Listed]) -> None:
        left = [each for each in LISTED if each not in reasons]
        out = list(filter(applies, left))
        reasons.update({each: reason for each in out if out != left or each is not spare(left)})

    def too_slow(each: Listed) -> bool:
        return cpu_seconds(each.block_parameters, lengths.clip(max=each.max_length)) * cpu_passes > LONGEST_ON_A_CPU_S

    def cuts(each: Listed) -> bool:
        return bool(english and (lengths > each.max_length).mean() > MOST_CUT)

    rule_out("the texts are in English", lambda each: english and each.multilingual, _smallest)
    rule_out("the texts are not in English", lambda each: foreign and not each.multilingual, _smallest)
    rule_out("it would take too long without a GPU", too_slow, _smallest)
    rule_out("it would cut too many texts short", cuts, lambda left: max(left, key=lambda each: each.max_length))
    return reasons


def _smallest(encoders: list[Listed]) -> Listed:
    return min(encoders, key=lambda each: each.block_parameters)
