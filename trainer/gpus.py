"""The one table of GPUs. A provider adds only its own names and prices for them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from .errors import SetupError
from .recipe import EFFECTIVE_BATCH

T = TypeVar("T")


@dataclass(frozen=True)
class BatchRow:
    """How a device splits the 32 rows of a step. The split changes memory use, never the gradient."""

    per_device: int
    grad_accum: int

    def __post_init__(self) -> None:
        if self.per_device < 1 or self.per_device * self.grad_accum != EFFECTIVE_BATCH:
            raise ValueError(
                f"per_device x grad_accum must be {EFFECTIVE_BATCH}, so that every GPU takes the same steps"
            )


class Gpu(NamedTuple):
    memory_gb: int
    peak_tflops: int
    """The maker's figure for dense half precision."""
    batch: BatchRow


GPUS = {
    "B300": Gpu(288, 2250, BatchRow(32, 1)),
    "B200": Gpu(180, 2250, BatchRow(32, 1)),
    "H200": Gpu(141, 989, BatchRow(16, 2)),
    "H100": Gpu(80, 989, BatchRow(16, 2)),
    "H100 NVL": Gpu(94, 989, BatchRow(16, 2)),
    "H100 PCIe": Gpu(80, 756, BatchRow(16, 2)),
    "RTX PRO 6000": Gpu(96, 500, BatchRow(16, 2)),
    "A100-80G": Gpu(80, 312, BatchRow(16, 2)),
    "A100-40G": Gpu(40, 312, BatchRow(8, 4)),
    "L40S": Gpu(48, 362, BatchRow(8, 4)),
    "L40": Gpu(48, 181, BatchRow(4, 8)),
    "A40": Gpu(48, 150, BatchRow(4, 8)),
    "A6000": Gpu(48, 155, BatchRow(4, 8)),
    "RTX 5090": Gpu(32, 210, BatchRow(4, 8)),
    "RTX 4090": Gpu(24, 165, BatchRow(2, 16)),
    "RTX 3090": Gpu(24, 71, BatchRow(2, 16)),
    "A5000": Gpu(24, 111, BatchRow(2, 16)),
    "A10": Gpu(24, 125, BatchRow(2, 16)),
    "L4": Gpu(24, 121, BatchRow(2, 16)),
    "T4": Gpu(16, 65, BatchRow(1, 32)),
}
BATCH_TABLE = {name: gpu.batch for name, gpu in GPUS.items()} | {"MPS": BatchRow(4, 8), "CPU": BatchRow(8, 4)}
"""The rows follow each device's memory, and have not been measured on GPUs. Only `batching: table` runs a row
literally. Otherwise it sets a budget of tokens for a micro-batch, in `memory.token_budget`."""
UNLISTED = BatchRow(2, 16)
SPELLINGS = {"80GB": "80G", "40GB": "40G", "A10G": "A10"}


def memory_gb(device: str) -> int | None:
    gpu = best_match(device, GPUS)
    return gpu.memory_gb if gpu else None


def find_row(device: str, extra: Mapping[str, BatchRow]) -> BatchRow | None:
    return best_match(device, extra) or best_match(device, BATCH_TABLE)


def best_match(device: str, table: Mapping[str, T]) -> T | None:
    """Matches whole words, so that an L40S is not an L40 or an L4, and takes the most exact name."""
    matches = [name for name in table if _words(name) and _words(name) <= _words(device)]
    if not matches:
        return None
    most_exact = max(matches, key=lambda name: len(_words(name)))
    return table[most_exact]


def row_for(device: str, extra: Mapping[str, BatchRow], *, rented: bool) -> tuple[BatchRow, str | None]:
    """Gives the row, and a warning if it is a guess. A rented machine gets no guess, since that could waste money."""
    row = find_row(device, extra)
    if row:
        return row, None
    advice = f'Add one to rungway.yaml, as in batch_table: {{"{device}": {{per_device: 4, grad_accum: 8}}}}.'
    if rented:
        raise SetupError(f"BATCH_TABLE has no row for {device}. {advice}")
    return UNLISTED, f"BATCH_TABLE has no row for {device}, so it runs 2 x 16. {advice}"


def _words(name: str) -> set[str]:
    return {SPELLINGS.get(word, word) for word in re.findall(r"[A-Z0-9]+", name.upper())}
