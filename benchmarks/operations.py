"""Counts the operations that one training step dispatches on a GPU's branch. Exits 1 if `lora` is over its target.

On short texts a GPU waits for the host to launch each one. The count needs no GPU and does not depend on the model's
width, so this is ModernBERT-base's 22 layers, made narrow, in bf16 on the CPU. Views launch nothing and are left out.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils._python_dispatch import TorchDispatchMode

from rungway.trainer.checkpoint import Progress
from rungway.trainer.context import JobContext
from rungway.trainer.corpus import load_corpus
from rungway.trainer.data import load_cell_rows
from rungway.trainer.device import Device
from rungway.trainer.made_up import write_inputs, write_model
from rungway.trainer.neural import NeuralTrainer
from rungway.trainer.recipe import Recipe

TARGET = 2400


class OperationCounter(TorchDispatchMode):
    operations = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not func.is_view:
            self.operations += 1
        return func(*args, **(kwargs or {}))


def count(folder: Path, rung: str) -> int:
    """Counts with `sdpa`, which takes more operations than either flash attention."""
    model = write_model(
        folder / "model-files", "modernbert", hidden_size=64, intermediate_size=96, num_attention_heads=2
    )
    spec = write_inputs(folder, model, rung, np.random.default_rng(0).integers(6, 30, 104), Recipe(attention="sdpa"))
    context = JobContext(folder, folder, folder, folder / "events")
    neural = NeuralTrainer(spec, load_corpus(folder, spec), context, Device("cpu", "NVIDIA L4", "bf16"))
    loop = neural.loop(load_cell_rows(folder, spec.cells[0]), neural.random_head())
    progress = Progress()
    loop.step(progress)
    with OperationCounter() as counter:  # type: ignore[no-untyped-call]
        loop.step(progress)
    return int(counter.operations)


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        lora = count(Path(scratch, "lora"), "lora")
        full = count(Path(scratch, "full-ft"), "full-ft")
    print(f"Operations in a step: lora {lora:,} (target {TARGET:,} or less), full-ft {full:,}")
    return int(lora > TARGET)


if __name__ == "__main__":
    sys.exit(main())
