"""A few real steps, timed, of the user's recipe or of a causal language model."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from .artifacts import describe_host, write_json
from .checkpoint import Progress
from .context import JobContext
from .corpus import load_corpus
from .data import load_cell_rows
from .device import device_for
from .errors import Stopped, TrainerError
from .loading import loading
from .neural import NeuralTrainer, source_of
from .recipe import EFFECTIVE_BATCH, Recipe
from .rungs.table import STEPPED
from .runtime.model_spec import ModelRef
from .spec import SMOKE_FILE, SPEC_FILE, TrainSpec

CHECK_STEPS = 5
Step = Callable[[], tuple[float, int]]
"""Takes one optimiser step, and gives its loss and its number of tokens."""
Details = Callable[[], dict[str, Any]]
"""Says how the steps were taken. It is called after them, since a failure on the way may change that."""


def check(context: JobContext, began: float) -> None:
    """A smoke run that needs no data and no model. BERT's dropout is what some kernels refuse."""
    from .made_up import write_inputs, write_model

    model = write_model(context.inputs / "made-up", "minilm", num_hidden_layers=2)
    lengths = np.arange(EFFECTIVE_BATCH + 8) % 16 + 8
    write_inputs(context.inputs, model, STEPPED[0], lengths, Recipe())
    (context.inputs / SMOKE_FILE).write_text(json.dumps({"causal": False, "steps": CHECK_STEPS}))
    context.rented = False  # the cheapest GPU may have no row in BATCH_TABLE; `wants_gpu` still insists on it
    smoke(context, began)


def smoke(context: JobContext, began: float) -> None:
    """`began` is before torch was imported, which is part of what a job pays for."""
    asked = json.loads((context.inputs / SMOKE_FILE).read_bytes())
    device = device_for(context)
    if asked["causal"]:
        step, details = _language_model(context, asked)
    else:
        step, details = _recipe(context, asked["steps"])
    device.synchronise()
    load_s = time.perf_counter() - began
    context.stop_on_sigterm()
    context.emit("unit_started", unit="smoke")
    seconds: list[float] = []
    losses: list[float] = []
    tokens: list[int] = []
    for number in range(asked["steps"]):
        started = time.perf_counter()
        try:
            context.raise_if_stopped()
            loss, count = step()
        except Stopped:  # the steps so far are a measurement too
            if not seconds:
                raise
            break
        device.synchronise()
        seconds.append(time.perf_counter() - started)
        losses.append(loss)
        tokens.append(count)
        context.progress("training", number + 1, asked["steps"], loss=loss)
    measured = {
        "load_s": load_s,
        "steps": len(seconds),
        "step_mean_s": float(np.mean(seconds)),
        "step_median_s": float(np.median(seconds)),
        "step_p95_s": float(np.percentile(seconds, 95)),
        "tokens_per_s": sum(tokens) / sum(seconds),
        "peak_memory_mb": device.peak_memory_mb(),
        "first_loss": losses[0],
        "last_loss": losses[-1],
    }
    write_json(Path(context.outputs, SMOKE_FILE), {**measured, **details(), **describe_host()})


def _recipe(context: JobContext, steps: int) -> tuple[Step, Details]:
    """The head starts from noise, since the probe would take a pass over all the data and change no timing."""
    spec = TrainSpec.load(context.inputs / SPEC_FILE)
    rows = load_cell_rows(context.inputs, spec.cells[0])
    epochs = max(spec.recipe.epochs, steps * EFFECTIVE_BATCH // len(rows.train) + 1)
    spec = replace(spec, recipe=replace(spec.recipe, epochs=epochs))
    trainer = NeuralTrainer(spec, load_corpus(context.inputs, spec), context)
    loop = trainer.loop(rows, trainer.random_head())
    progress = Progress()
    loop.rehearse()

    def step() -> tuple[float, int]:
        tokens = int(loop.examples.lengths[loop.examples.of_rows(loop.schedule.rows(progress.step))].sum())
        loop.step(progress)
        return progress.log[-1]["loss"], tokens

    return step, lambda: {"rung": spec.rung, **loop.execution.state()}


def _language_model(context: JobContext, asked: dict[str, Any]) -> tuple[Step, Details]:
    """Trains all its weights on one batch of random tokens, which takes as long as any text."""
    device = device_for(context)
    name, revision = source_of(ModelRef(**asked["model"]), context)
    context.emit("phase", phase="loading the model")
    with loading(name, "a causal language model"):
        model: Any = AutoModelForCausalLM.from_pretrained(
            name, revision=revision, dtype=torch.float32, trust_remote_code=False
        )
    model.to(device.kind).train()
    torch.manual_seed(0)
    ids = torch.randint(model.config.vocab_size, (asked["batch"], asked["sequence_length"]), device=device.kind)
    optimizer = torch.optim.AdamW(model.parameters(), asked["learning_rate"], fused=True)
    scaler = torch.GradScaler(device.kind, enabled=device.precision == "fp16")

    def step() -> tuple[float, int]:
        optimizer.zero_grad()
        with device.autocast():
            loss = model(input_ids=ids, labels=ids, use_cache=False).loss
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        value = loss.item()
        if not math.isfinite(value):
            raise TrainerError(f"The loss is not finite ({value}). Lower recipe.learning_rate.")
        return value, ids.numel()

    return step, lambda: {
        "device": device.name,
        "attention": model.config._attn_implementation,
        "precision": device.precision,
    }
