"""How each kind of device splits the 32 rows of a step. The split changes memory use, never the gradient."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from trainer.errors import SetupError
from trainer.recipe import EFFECTIVE_BATCH

T = TypeVar("T")


@dataclass(frozen=True)
class BatchRow:
    per_device: int
    grad_accum: int

    def __post_init__(self) -> None:
        if self.per_device < 1 or self.per_device * self.grad_accum != EFFECTIVE_BATCH:
            raise ValueError(
                f"per_device x grad_accum must be {EFFECTIVE_BATCH}, so that every GPU takes the same steps"
            )


BATCH_TABLE = {
    "B300": BatchRow(32, 1),
    "B200": BatchRow(32, 1),
    "H200": BatchRow(16, 2),
    "H100": BatchRow(16, 2),
    "RTX PRO 6000": BatchRow(16, 2),
    "A100-80G": BatchRow(16, 2),
    "A100-40G": BatchRow(8, 4),
    "L40S": BatchRow(8, 4),
    "L40": BatchRow(4, 8),
    "A40": BatchRow(4, 8),
    "A6000": BatchRow(4, 8),
    "RTX 5090": BatchRow(4, 8),
    "RTX 4090": BatchRow(2, 16),
    "RTX 3090": BatchRow(2, 16),
    "A5000": BatchRow(2, 16),
    "A10": BatchRow(2, 16),
    "L4": BatchRow(2, 16),
    "T4": BatchRow(1, 32),
    "MPS": BatchRow(4, 8),
    "CPU": BatchRow(8, 4),
}
UNLISTED = BatchRow(2, 16)
SPELLINGS = {"80GB": "80G", "40GB": "40G", "A10G": "A10"}


def find_row(device: str, extra: Mapping[str, BatchRow]) -> BatchRow | None:
    return best_match(device, extra) or best_match(device, BATCH_TABLE)


def best_match(device: str, table: Mapping[str, T]) -> T | None:
    """Matches whole words, so that an L40S is not an L40 or an L4, and takes the most exact name."""
    matches = [name for name in table if _words(name) and _words(name) <= _words(device)]
    return table[max(matches, key=lambda name: len(_words(name)))] if matches else None


def row_for(device: str, extra: Mapping[str, BatchRow], *, rented: bool) -> tuple[BatchRow, str | None]:
    """The row, and a warning when it is a guess. Nobody should pay for a guess."""
    if row := find_row(device, extra):
        return row, None
    advice = f'Add one to rungway.yaml, as in batch_table: {{"{device}": {{per_device: 4, grad_accum: 8}}}}.'
    if rented:
        raise SetupError(f"BATCH_TABLE has no row for {device}. {advice}")
    return UNLISTED, f"BATCH_TABLE has no row for {device}, so it runs 2 x 16. {advice}"


def _words(name: str) -> set[str]:
    return {SPELLINGS.get(word, word) for word in re.findall(r"[A-Z0-9]+", name.upper())}
