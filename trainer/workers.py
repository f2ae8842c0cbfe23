"""Runs cells and trials in processes of their own, spread over the GPUs and side by side on each.

On short texts one process cannot keep a GPU busy. Each has its own random streams, and splits its steps as it would
alone, so its results are the same to the bit. The model is loaded once, here, and the workers are forked from this
process, which therefore never starts CUDA or a pool of threads.

The cores are divided by the number of cells that may run at once, so the last bits of what is computed on the CPU can
change with `cells_per_gpu`.
"""

import gc
import json
import multiprocessing
import os
import signal
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import joblib
import torch

from .context import JobContext
from .cores import keep_to_quota
from .device import CPU, Device, find_device
from .errors import Crowded, DeviceLost, Stopped
from .fine_tuning import tokens_held
from .gpus import row_for
from .job import run_job, train_cells
from .loading import load_encoder
from .memory import MOST_ON_A_GPU, Footprint, host_memory_bytes, token_budget
from .neural import source_of
from .recipe import EFFECTIVE_BATCH
from .rungs.table import RUNGS
from .spec import TrainSpec
from .tokens import Tokens, tokens_file

TICK_S = 0.2
CRASHES = (-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGILL, -signal.SIGFPE, -signal.SIGBUS)


@dataclass
class Assignment:
    """A cell or a trial, for one worker to train."""

    name: str
    spec: TrainSpec
    context: JobContext
    log: Path | None = None
    alone: bool = False
    """Whether it is to have a GPU to itself."""


@dataclass
class GpuSlot:
    index: int
    visible_as: str | None
    """A worker sets CUDA_VISIBLE_DEVICES to this. None leaves that variable as it is."""
    device: Device = CPU
    free_bytes: int | None = None
    most_at_once: int = 1
    running: dict[Any, Assignment] = field(default_factory=dict)
    """The keys are the workers' processes."""


class Workers:
    def __init__(self, context: JobContext, spec: TrainSpec, shared: Path) -> None:
        """`spec` is any of those to come, which all have the same model."""
        assert spec.model is not None
        self.context = context
        self.shared = shared
        self.threads = torch.get_num_threads()
        self.waiting: deque[Assignment] = deque()
        torch.set_num_threads(1)
        context.stop_on_sigterm()
        context.emit("phase", phase="loading the model")
        self.encoder = load_encoder(*source_of(spec.model, context))
        self.footprint = Footprint.of(self.encoder)
        _import_what_workers_need(spec)
        self.gpus = _gpus_of(context)
        self.processes: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        gc.freeze()  # a worker's collections would copy every page that holds an object
        if not self._look_at_gpus() and sys.platform == "linux":  # some library has started CUDA after all
            self.processes = multiprocessing.get_context("spawn")
            self._look_at_gpus()
        on_the_host = min(joblib.cpu_count(), self.footprint.cells_held(RUNGS[spec.rung], host_memory_bytes()))
        for gpu in self.gpus:
            most = min(on_the_host // len(self.gpus), MOST_ON_A_GPU) if gpu.free_bytes else 1
            gpu.most_at_once = spec.cells_per_gpu or max(most, 1)
        self.at_once = 1 if spec.embed_only else sum(gpu.most_at_once for gpu in self.gpus)
        """The cores are divided by this throughout, so that a cell has as many threads whatever runs beside it."""

    @property
    def busy(self) -> bool:
        has_more_to_start = bool(self.waiting) and not self.context.stop_requested
        return has_more_to_start or any(gpu.running for gpu in self.gpus)

    def start_what_fits(self) -> Iterator[tuple[Assignment, int]]:
        """Gives each assignment that it starts, with its process id."""
        while self.waiting and not self.context.stop_requested:
            assignment = self.waiting[0]
            with_room = [gpu for gpu in self.gpus if self._fits(assignment, gpu)]
            if not with_room:
                return
            gpu = min(with_room, key=lambda gpu: len(gpu.running))
            self.waiting.popleft()
            # If not even a second one of its size would fit, it gets the GPU to itself.
            beside_its_twin = replace(gpu, running={None: assignment})
            if not gpu.running and not self._fits(assignment, beside_its_twin):
                assignment.alone = True
            assignment.context = replace(
                assignment.context,
                shared=self.shared,
                gpu_index=gpu.index,
                crowded=not assignment.alone,
                path_note=self.shared / f"{assignment.name}.path",
            )
            encoder = self.encoder if self.processes.get_start_method() == "fork" else None
            arguments = assignment, gpu.visible_as, self.threads, self.at_once, encoder
            process = self.processes.Process(target=_work, args=arguments)
            process.start()
            gpu.running[process] = assignment
            yield assignment, process.pid

    def collect(self, *also: Connection) -> Iterator[tuple[Assignment, int]]:
        """Waits a moment, or until one of `also` can be read. Gives the assignments that ended, with exit codes."""
        wait([*also, *(process.sentinel for gpu in self.gpus for process in gpu.running)], TICK_S)
        for gpu in self.gpus:
            for process, assignment in list(gpu.running.items()):
                if process.exitcode is not None:
                    del gpu.running[process]
                    if not self._goes_again(assignment, gpu, process.exitcode):
                        yield assignment, process.exitcode
                elif self.context.stop_requested:  # we repeat this, since a new worker may not be listening yet
                    process.terminate()

    def _goes_again(self, assignment: Assignment, gpu: GpuSlot, code: int) -> bool:
        """Queues it again if that can help, and says whether it did. It then goes on from its last checkpoint."""
        note = assignment.context.path_note
        if assignment.log and assignment.log.with_name("stalled").exists():  # the unit pool has ended it
            return False
        found_no_room = code in (Crowded.exit_code, -signal.SIGKILL)  # it is killed if the host's memory runs out
        crashed = code in (DeviceLost.exit_code, *CRASHES)
        if assignment.context.crowded and found_no_room:
            assignment.alone = True
            gpu.most_at_once = max(gpu.most_at_once - 1, 1)
            print(f"{assignment.name} found no room beside others, and will run alone.", flush=True)
        elif crashed and note and note.exists():
            failed_path = _read_note(note)
            if not failed_path:  # no other attention path is left to try
                return False
            assignment.context.ruled_out = assignment.context.ruled_out | failed_path
        else:
            return False
        self.waiting.appendleft(assignment)
        return True

    def _fits(self, assignment: Assignment, gpu: GpuSlot) -> bool:
        assignments = [assignment, *gpu.running.values()]
        if len(assignments) == 1:
            return True
        if len(assignments) > gpu.most_at_once or any(other.alone for other in assignments):
            return False
        return gpu.free_bytes is None or sum(self._need(other, gpu.device) for other in assignments) <= gpu.free_bytes

    def _need(self, assignment: Assignment, device: Device) -> float:
        spec, rung = assignment.spec, RUNGS[assignment.spec.rung]
        longest = _longest_row(assignment.context.inputs / tokens_file(spec.recipe.max_length))
        row, _ = row_for(device.name, spec.batch_table, rented=False)
        budget = token_budget(row, tokens_held(self.footprint, rung, device, device.precision))
        by_length = min(EFFECTIVE_BATCH * longest, budget)
        tokens = row.per_device * longest if spec.recipe.batching == "table" else by_length
        return self.footprint.bytes_for(rung, max(tokens, longest), device.precision)

    def _look_at_gpus(self) -> bool:
        """Looks from processes of the kind that will use them. Says whether all could be seen that way."""
        if os.environ.get("CUDA_VISIBLE_DEVICES") == "" or not (self.context.gpus and torch.version.cuda):
            return True
        scouts = []
        for gpu in self.gpus:
            ours, theirs = self.processes.Pipe(duplex=False)
            process = self.processes.Process(target=_scout, args=(gpu.visible_as, theirs))
            process.start()
            scouts.append((gpu, ours, process))
            theirs.close()
        for gpu, ours, process in scouts:
            with suppress(EOFError):
                gpu.device, gpu.free_bytes = ours.recv()
            process.join()
        return not any(process.exitcode for *_, process in scouts)


def spread_cells(context: JobContext, spec: TrainSpec) -> int:
    """The first cell that fails stops the others, which keep their checkpoints."""
    with tempfile.TemporaryDirectory(dir=context.inputs.parent) as shared:
        workers = Workers(context, spec, Path(shared))
        codes = []
        cells = spec.cells[:1] if spec.embed_only else spec.cells
        alone = len(cells) <= len(workers.gpus)
        for cell in cells:
            workers.waiting.append(Assignment(cell.name, replace(spec, cells=[cell]), replace(context), alone=alone))
        while workers.busy:
            list(workers.start_what_fits())
            codes += [code for _, code in workers.collect() if code]
            if codes:
                context.stop_requested = True
    if not codes:
        return Stopped.exit_code if workers.waiting else 0
    return codes[0] if codes[0] > 0 else 128 - codes[0]  # a shell reports death by a signal in the same way


def serve_trials(context: JobContext, descriptor: int) -> int:
    """Takes trials from the unit pool until that sends None, and tells it when each one starts and how it ends."""
    with Connection(descriptor) as pool, tempfile.TemporaryDirectory(dir=context.inputs.parent) as shared:
        os.register_at_fork(after_in_child=pool.close)
        workers = None
        with suppress(EOFError, ConnectionError):
            while workers is None or workers.busy or not context.stop_requested:
                while pool.poll(0 if workers else None):
                    asked = pool.recv()
                    if asked is None:
                        return 0
                    name, spec_file, variables, log = asked
                    trial_context = replace(JobContext.from_environment(variables), job_events=context.events)
                    spec = TrainSpec.load(trial_context.inputs / spec_file)
                    assignment = Assignment(name, spec, trial_context, Path(log))
                    workers = workers or Workers(context, assignment.spec, Path(shared))
                    workers.waiting.append(assignment)
                assert workers is not None
                for assignment, pid in workers.start_what_fits():
                    pool.send((assignment.name, "started", pid))
                for assignment, code in workers.collect(pool):
                    pool.send((assignment.name, "ended", code))
    return 0


def _gpus_of(context: JobContext) -> list[GpuSlot]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if context.gpus <= 1 or visible == "":
        return [GpuSlot(index, None) for index in range(max(context.gpus, 1))]
    names = visible.split(",") if visible else map(str, range(context.gpus))
    return [GpuSlot(index, name) for index, name in enumerate(names)][: context.gpus]


def _import_what_workers_need(spec: TrainSpec) -> None:
    if RUNGS[spec.rung].passes:
        from .speed import adapters  # noqa: F401


@cache
def _longest_row(path: Path) -> int:
    return int(Tokens.load(path).lengths.max())


def _read_note(path: Path) -> dict[str, str]:
    """It is read once, so that a worker which dies before it writes another is not started for ever."""
    note: dict[str, str] = json.loads(path.read_bytes() or b"{}")
    path.unlink()
    return note


def _enter(visible_as: str | None) -> None:
    os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)  # it would not notice a driver that is too old
    if visible_as is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = visible_as


def _scout(visible_as: str | None, reply: Connection) -> None:
    _enter(visible_as)
    device = find_device()
    if device.kind == "cuda":
        free_bytes, _ = torch.cuda.mem_get_info()
        reply.send((device, free_bytes))
    else:
        sys.exit(1)


def _work(assignment: Assignment, visible_as: str | None, threads: int, at_once: int, encoder: Any) -> None:
    assignment.context.stop_on_sigterm()
    _enter(visible_as)
    torch.set_num_threads(threads)
    keep_to_quota(at_once)
    if assignment.log:
        os.setsid()  # the pool ends a stalled trial by its group
        with assignment.log.open("ab") as log:
            for stream in (1, 2):
                os.dup2(log.fileno(), stream)
    assignment.context.encoder = encoder
    sys.exit(run_job(assignment.context, partial(train_cells, spec=assignment.spec)))
