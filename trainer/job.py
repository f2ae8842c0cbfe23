"""Trains the cells of one job, and tells the controller how it ended."""

import re
import sys
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING

from trainer.artifacts import write_cell
from trainer.context import JobContext, Stopped
from trainer.data import Corpus, load_cell_rows, load_corpus
from trainer.errors import SetupError, TrainerError
from trainer.rungs.table import RUNGS
from trainer.spec import EMBEDDINGS_FILE, RECORD_FILE, SPEC_FILE, TrainSpec, cell_folder

if TYPE_CHECKING:
    from trainer.neural import NeuralTrainer

STOPPED_EXIT_CODE = 143
HARDWARE = re.compile(
    r"CUDA (error|driver|unknown error)|CUBLAS_STATUS|CUDNN_STATUS|cuDNN error|NCCL|ECC error|this machine's GPU"
)


def neural_trainer(spec: TrainSpec, corpus: Corpus, context: JobContext) -> "NeuralTrainer":
    from trainer.neural import NeuralTrainer  # torch, which neither a local rung nor scoring should wait for

    context.stop_on_sigterm()
    return NeuralTrainer(spec, corpus, context)


def train_cells(context: JobContext, spec_file: str = SPEC_FILE) -> None:
    spec = TrainSpec.load(context.inputs / spec_file)
    corpus = load_corpus(context.inputs, spec.labels)
    if spec.embed_only:
        neural = neural_trainer(spec, corpus, context)
        context.emit("unit_started", unit=EMBEDDINGS_FILE)
        neural.embeddings().save(context.outputs / EMBEDDINGS_FILE)
        return context.emit("unit_done", unit=EMBEDDINGS_FILE)
    rung = RUNGS[spec.rung].module.trainer(spec, corpus, context)
    for cell in spec.cells:
        context.raise_if_stopped()
        if not (cell_folder(context.outputs, cell.name) / RECORD_FILE).exists():
            context.emit("unit_started", unit=cell.name)
            rows = load_cell_rows(context.inputs, cell)
            write_cell(context.outputs, spec, corpus, rows, rung.train(rows))
            (context.checkpoints / f"{cell.name}.safetensors").unlink(missing_ok=True)
            context.emit("unit_done", unit=cell.name)
    return None


def run_job(context: JobContext, work: Callable[[JobContext], None] = train_cells) -> int:
    try:
        work(context)
    except Stopped:
        return STOPPED_EXIT_CODE
    except Exception as error:
        traceback.print_exc()
        kind, message = diagnose(error)
        print(message, file=sys.stderr)
        context.emit("error", kind=kind, message=message)
        return 1
    return 0


def diagnose(error: Exception) -> tuple[str, str]:
    """`setup` and `fatal` failures would recur, so only a `transient` one is worth the price of a retry."""
    if isinstance(error, TrainerError):
        return "setup" if isinstance(error, SetupError) else "fatal", str(error)
    text = f"{type(error).__name__}: {error}"
    if isinstance(error, MemoryError) or "out of memory" in text or "can't allocate memory" in text:
        advice = "Lower recipe.max_length, or give this device a batch_table row with a smaller per_device."
        return "fatal", f"Ran out of memory. {advice} ({text.splitlines()[0]})"
    from_network = type(error).__module__.startswith(("httpx", "httpcore", "huggingface_hub"))
    of_the_machine = isinstance(error, RuntimeError) and HARDWARE.search(text) and "device-side assert" not in text
    return "transient" if isinstance(error, OSError) or from_network or of_the_machine else "fatal", text
