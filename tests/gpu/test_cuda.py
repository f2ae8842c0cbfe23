"""The trainer on a CUDA GPU, for `make gpu-check`. It imports nothing of ours but `trainer`.

RUNGWAY_CHECK_DEVICE=cpu runs the same code on a CPU, which checks these tests and not the GPU.
"""

import os
from dataclasses import replace

import numpy as np
import pytest
import torch

from trainer.checkpoint import Progress, load_checkpoint, save_checkpoint
from trainer.context import JobContext
from trainer.data import CellRows, Corpus
from trainer.device import CPU, find_device
from trainer.neural import NeuralTrainer
from trainer.recipe import ATTENTION_PATHS, Recipe
from trainer.spec import Cell, ModelRef, TrainSpec
from trainer.tokens import Tokens, tokens_file

MODEL = os.environ.get("RUNGWAY_CHECK_MODEL", "answerdotai/ModernBERT-base")
ON_CPU = os.environ.get("RUNGWAY_CHECK_DEVICE") == "cpu"
LONGEST, ROWS = 24 if ON_CPU else 512, 70

pytestmark = pytest.mark.skipif(not (ON_CPU or torch.cuda.is_available()), reason="there is no CUDA GPU")


def make_loop(folder, rung="lora", device=None, longest=LONGEST, lengths=None, **recipe):
    rng = np.random.default_rng(0)
    lengths = np.append(rng.geometric(8 / longest, ROWS - 1).clip(3, longest), longest) if lengths is None else lengths
    ids, recipe = rng.integers(1000, 9000, lengths.sum(), dtype=np.int32), Recipe(max_length=longest, **recipe)
    Tokens(ids, np.cumsum([0, *lengths]), np.arange(ROWS), 0, longest).save(folder / tokens_file(longest))
    corpus = Corpus([""] * ROWS, rng.choice(3, ROWS, p=[0.6, 0.3, 0.1]), ["a", "b", "c"])
    spec = TrainSpec(rung, [], "", corpus.labels, "text", ModelRef(MODEL, "main"), recipe, {}, {})
    neural = NeuralTrainer(spec, corpus, JobContext(folder, folder, folder, folder / "events"), device)
    head, rows = neural.blank_head(), np.arange(ROWS)
    head = replace(head, weight=rng.normal(0, 0.05, head.weight.shape).astype(np.float32))
    return neural.loop(CellRows(Cell("cell", 0), rows, rows[:0], rows[:0]), head), neural


def gradient_of(loop):
    for module in loop.network.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    loop.accumulate(loop.prepare(loop.schedule.rows(0)))
    return torch.cat([each.grad.flatten().cpu() for each in loop.parameters.values() if each.grad is not None]).double()


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    return gradient_of(make_loop(tmp_path_factory.mktemp("exact"), "full-ft", CPU, attention="eager")[0])


@pytest.mark.parametrize("batching", ["length", "table"])
@pytest.mark.parametrize("path", ATTENTION_PATHS)
def test_each_attention_path_gives_the_gradient_of_fp32_on_a_cpu(tmp_path, exact, path, batching):
    loop, neural = make_loop(tmp_path, "full-ft", attention=path, batching=batching)
    if path == ATTENTION_PATHS[0] and neural.device.precision != "bf16":
        pytest.skip(neural.passed_over[path])
    assert neural.passed_over == {}
    assert neural.feeder.packed == (path != "eager")
    assert torch.cosine_similarity(gradient_of(loop), exact, dim=0) > 0.99


@pytest.mark.skipif(ON_CPU, reason="it asks CUDA itself")
@pytest.mark.parametrize("path", ATTENTION_PATHS[:2])
def test_micro_batches_never_wait_for_the_gpu(tmp_path, path):
    loop, _ = make_loop(tmp_path, attention=path, batching="table")
    loop.step(Progress())
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = loop.accumulate(loop.prepare(loop.schedule.rows(1)))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.parametrize("precision", ["native", "fp16"])
@pytest.mark.parametrize("rung", ["lora", "full-ft"])
def test_a_resume_is_bit_identical(tmp_path, rung, precision):
    device = find_device() if precision == "native" else replace(find_device(), precision="fp16")
    (unbroken, _), progress = make_loop(tmp_path, rung, device), Progress()
    unbroken.step(progress)
    save_checkpoint(tmp_path / "saved", unbroken.parameters, unbroken.optimizer, progress)
    unbroken.step(progress)
    resumed, _ = make_loop(tmp_path, rung, device)
    resumed.step(load_checkpoint(tmp_path / "saved", resumed.parameters, resumed.optimizer))
    torch.testing.assert_close(resumed.parameters, unbroken.parameters, rtol=0, atol=0)


@pytest.mark.skipif(ON_CPU, reason="it measures a GPU's memory")
@pytest.mark.parametrize("batching", ["length", "table"])
@pytest.mark.parametrize("rung", ["lora", "full-ft"])
def test_this_gpus_batch_table_row_holds_rows_of_full_length(tmp_path, rung, batching):
    loop, neural = make_loop(tmp_path, rung, longest=8192, lengths=np.full(ROWS, 8192), batching=batching)
    loop.step(progress := Progress())
    print(f"{neural.device.name}: {neural.device.peak_memory_mb():,} MB at {neural.batch_row}, {neural.feeder.path}")
    assert np.isfinite(progress.log[-1]["grad_norm"])
