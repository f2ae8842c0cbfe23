"""What a model needs of memory. The plan and the trainer both go by this. Standard library only."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .gpus import BatchRow
from .rungs.table import Rung

TABLE_TOKENS = 8192
"""The length of the rows that BATCH_TABLE counts."""
BYTES_A_FEATURE = 3.7
"""What a step in half precision keeps of a token, for each input and each output of a projection."""
HEADROOM = 1.25
MOST_ON_A_GPU = 4
"""At most this many cells run side by side. Each keeps the GPU about a sixth busy, so more would only queue."""
CUDA_BYTES = 1 << 30
"""What CUDA and its libraries take in each process."""
PROCESS_BYTES = 3 << 30
"""What a process with CUDA's libraries takes of the host's memory."""


@dataclass(frozen=True)
class Footprint:
    parameters: int
    token_bytes: int

    @classmethod
    def of(cls, encoder: Any) -> "Footprint":
        """The encoder may be an outline without weights."""
        shapes = {name: parameter.shape for name, parameter in encoder.named_parameters()}
        in_blocks = (shape for name, shape in shapes.items() if any(map(str.isdigit, name.split("."))))
        features = sum(sum(shape) for shape in in_blocks if len(shape) == 2)
        if encoder.config.model_type == "albert":  # its layers share one block
            features *= encoder.config.num_hidden_layers
        return cls(sum(shape.numel() for shape in shapes.values()), round(BYTES_A_FEATURE * features))

    def bytes_for(self, rung: Rung, tokens: int, precision: str = "bf16") -> float:
        """Gives all the memory that one cell takes, with micro-batches of this many tokens."""
        kept = self.token_bytes * (2 if precision == "fp32" else 1)
        return CUDA_BYTES + 4 * rung.weight_copies * self.parameters + HEADROOM * kept * tokens

    def tokens_held(self, rung: Rung, memory_bytes: float, precision: str = "bf16") -> int:
        """Counts the tokens of the largest micro-batch whose activations fit. A larger one has them recomputed."""
        fixed_bytes = self.bytes_for(rung, 0, precision)
        bytes_a_token = max(self.bytes_for(rung, 1, precision) - fixed_bytes, 1)
        return max(int((memory_bytes - fixed_bytes) / bytes_a_token), 1)

    def cells_held(self, rung: Rung, host_bytes: int) -> int:
        """Counts the cells that fit in the host's memory, where each copies its weights and moments to save them."""
        checkpoint_bytes = 12 * self.parameters if rung.tunes_encoder else 0
        return (host_bytes - PROCESS_BYTES - 4 * self.parameters) // (PROCESS_BYTES + checkpoint_bytes)


def host_memory_bytes() -> int:
    """A container sees all of its host's memory, whatever its limit. Modal's sandbox does not show that limit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    stated_gb = os.environ.get("RUNGWAY_MEMORY_GB")
    if stated_gb:
        limits.append(int(stated_gb) << 30)
    return min(limits)


def token_budget(row: BatchRow, tokens_held: int) -> int:
    """The table's row is the starting point, whatever `max_length` is, and the model's own need may lower it."""
    return min(row.per_device * TABLE_TOKENS, tokens_held)
