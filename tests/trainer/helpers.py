"""Builds a job's folder as the controller does, and trains it in this process or a new one."""

import json
import os
import subprocess
import sys

import numpy as np
import torch

from rungway.ladder.work import LadderWork
from rungway.providers.protocol import Offer
from rungway.trainer.context import JobContext
from rungway.trainer.corpus import load_corpus
from rungway.trainer.data import load_cell_rows
from rungway.trainer.examples import Start
from rungway.trainer.job import run_job
from rungway.trainer.linear import Head
from rungway.trainer.neural import NeuralTrainer
from rungway.trainer.scoring import score_cells
from rungway.trainer.spec import SPEC_FILE, TrainSpec
from tests.support import labelled_rows, new_run, read_lines, write_csv


class TrainingJob:
    def __init__(self, root, rung, model, rows=None, header=("text", "label"), data=None, seeds=(42,), **recipe):
        root.mkdir(exist_ok=True)
        path = write_csv(root / "data.csv", rows or labelled_rows(110), header)
        settings = {"train": str(path), **(data or {})}
        recipe = {"epochs": 2, "learning_rate": 1e-4} | recipe
        run = new_run(root, data=settings, model=str(model), rungs=[rung], recipe=recipe, seeds=list(seeds))
        [work] = LadderWork.draft(run).demands()
        run.save()
        self.folder = root / "job"
        for name, source in work.job(Offer(0, rented=False, remote=False), []).contents().items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(source if isinstance(source, bytes) else source.read_bytes())
        self.inputs, self.outputs, self.checkpoints = (self.folder / n for n in ("inputs", "outputs", "checkpoints"))
        self.checkpoints.mkdir()
        self.events_file = self.folder / "events.jsonl"
        self.events_file.touch()
        self.cell = self.outputs / "cells" / "seed-42"

    @property
    def spec(self):
        return TrainSpec.load(self.inputs / SPEC_FILE)

    def context(self, kind=JobContext):
        return kind(self.inputs, self.outputs, self.checkpoints, self.events_file)

    def change_spec(self, **changes):
        (self.inputs / SPEC_FILE).write_text(json.dumps(json.loads((self.inputs / SPEC_FILE).read_text()) | changes))
        return self

    def use_row(self, per_device):
        return self.change_spec(batch_table={"CPU": {"per_device": per_device, "grad_accum": 32 // per_device}})

    def train(self):
        assert run_job(self.context()) == 0, self.events("error")
        score_cells(self.spec, self.inputs, self.outputs)
        return self

    def train_until(self, step):
        """Asks to stop, as SIGTERM does, once `step` is done."""

        class Stopping(JobContext):
            def progress(self, phase, done, total, **details):
                self.stop_requested |= phase == "training" and done >= step

        assert run_job(self.context(Stopping)) == 143
        return self

    def start(self, **variables):
        folders = {"INPUT_DIR": self.inputs, "OUTPUT_DIR": self.outputs, "CHECKPOINT_DIR": self.checkpoints}
        env = {f"RUNGWAY_{name}": str(path) for name, path in {**folders, "EVENTS": self.events_file}.items()}
        return subprocess.Popen(
            [sys.executable, "-m", "trainer"], cwd=self.folder / "code", env=os.environ | env | variables
        )

    def events(self, kind):
        return [event for event in read_lines(self.events_file) if event["event"] == kind]

    def steps(self):
        return [line for line in read_lines(self.cell / "log.jsonl") if line["event"] == "step"]

    def record(self):
        return json.loads((self.cell / "record.json").read_text())


def loop_of(job, device=None, width=None, windowing=None):
    """With a `width`, it starts from a random head."""
    spec = job.spec
    corpus, rows = load_corpus(job.inputs, spec), load_cell_rows(job.inputs, spec.cells[0])
    neural = NeuralTrainer(spec, corpus, job.context(), device)
    head = None
    if width:
        weight = np.random.default_rng(0).normal(0, 0.2, (len(corpus.labels), width)).astype("float32")
        head = Head(weight, np.zeros(len(weight), "float32"))
    if windowing:
        return neural.new_loop(rows, Start(head, windowing), job.checkpoints / "loop.safetensors", is_kept=False)
    return neural.loop(rows, head)


def without_dropout(loop):
    """Also sets the adapters' B matrices, since at zero half of their gradient would be zero too."""
    for module in loop.network.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    torch.manual_seed(0)
    for name, parameter in loop.parameters.items():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.02)
    return loop


def flat_gradient(parameters):
    return torch.cat([each.grad.flatten() for each in parameters if each.grad is not None]).double()
