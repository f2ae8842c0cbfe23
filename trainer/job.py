"""Trains the cells of one job, and tells the controller how it ended."""

import sys
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING

from .artifacts import write_cell
from .context import JobContext
from .corpus import Corpus, load_corpus
from .data import load_cell_rows
from .errors import TAKEN, Crowded, Stopped, diagnose, is_out_of_memory
from .rungs.table import RUNGS
from .spec import EMBEDDINGS_FILE, RECORD_FILE, SPEC_FILE, TrainSpec, cell_folder

if TYPE_CHECKING:
    from .neural import NeuralTrainer


def neural_trainer(spec: TrainSpec, corpus: Corpus, context: JobContext) -> "NeuralTrainer":
    from .neural import NeuralTrainer  # torch, which neither a local rung nor scoring should wait for

    context.stop_on_sigterm()
    return NeuralTrainer(spec, corpus, context)


def train_cells(context: JobContext, spec: TrainSpec | None = None) -> None:
    """Trains them one after another, in this process."""
    spec = spec or TrainSpec.load(context.inputs / SPEC_FILE)
    corpus = load_corpus(context.inputs, spec)
    if spec.embed_only:
        neural = neural_trainer(spec, corpus, context)
        context.emit("unit_started", unit=EMBEDDINGS_FILE)
        neural.embeddings().save(context.outputs / EMBEDDINGS_FILE)
        context.emit("unit_done", unit=EMBEDDINGS_FILE)
        return
    rung = RUNGS[spec.rung].module.trainer(spec, corpus, context)
    for cell in spec.cells:
        context.raise_if_stopped()
        if not (cell_folder(context.outputs, cell.name) / RECORD_FILE).exists():
            context.emit("unit_started", unit=cell.name)
            rows = load_cell_rows(context.inputs, cell)
            write_cell(context.inputs, context.outputs, spec, corpus, rows, rung.train(rows))
            (context.checkpoints / f"{cell.name}.safetensors").unlink(missing_ok=True)
            context.emit("unit_done", unit=cell.name)


def run_job(context: JobContext, work: Callable[[JobContext], int | None] = train_cells) -> int:
    """Does the work, reports any failure as an event, and gives the exit code."""
    try:
        return work(context) or 0
    except Stopped as stop:
        return stop.exit_code
    except Exception as error:
        if context.crowded and (is_out_of_memory(error) or TAKEN in str(error)):
            return Crowded.exit_code
        traceback.print_exc()
        kind, message = diagnose(error)
        print(message, file=sys.stderr)
        context.emit("error", kind=kind, message=message)
        return 1
