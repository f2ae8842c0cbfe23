"""The trainer on a CUDA GPU, for `make gpu-check`. It needs no network, and nothing of ours but `trainer`.

RUNGWAY_CHECK_DEVICE=cpu runs the same code on a stand-in, which checks these tests and not the GPU.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

from rungway.trainer.checkpoint import Progress, load_checkpoint, save_checkpoint
from rungway.trainer.context import JobContext
from rungway.trainer.corpus import load_corpus
from rungway.trainer.data import load_cell_rows
from rungway.trainer.device import find_device
from rungway.trainer.loading import load_encoder
from rungway.trainer.made_up import write_inputs, write_model
from rungway.trainer.neural import NeuralTrainer
from rungway.trainer.recipe import ATTENTION_PATHS, Recipe
from rungway.trainer.spec import SPEC_FILE
from rungway.trainer.speed.packing import packed_varlen
from tests.standins.gpu import L4, flash_kernel

ON_CPU = os.environ.get("RUNGWAY_CHECK_DEVICE") == "cpu"
NARROW = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "num_hidden_layers": 2}
SIZES = {"bert": {}, "modernbert": {}, "qwen3": {"num_hidden_layers": 4}}
LONGEST = 96 if ON_CPU else 512
MIXED = np.array([LONGEST, *np.random.default_rng(0).geometric(8 / LONGEST, 103).clip(3, LONGEST)])

pytestmark = pytest.mark.skipif(not (ON_CPU or torch.cuda.is_available()), reason="there is no CUDA GPU")
needs_cuda = pytest.mark.skipif(ON_CPU, reason="it asks CUDA itself")


@pytest.fixture(scope="module")
def device():
    with flash_kernel() if ON_CPU else nullcontext():
        yield L4 if ON_CPU else find_device()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    @cache
    def written(architecture):
        sizes = NARROW | {"num_key_value_heads": 1} if ON_CPU else SIZES[architecture]
        return write_model(tmp_path_factory.mktemp(architecture), architecture, **sizes)

    return written


@pytest.fixture
def make_loop(tmp_path, model, device):
    loaded = cache(lambda architecture: load_encoder(str(model(architecture)), None))

    def make(architecture, rung, precision=None, lengths=MIXED, dropout=True, **recipe):
        spec = write_inputs(tmp_path, model(architecture), rung, lengths, Recipe(**recipe))
        context = JobContext(tmp_path, tmp_path, tmp_path, tmp_path / "events", encoder=loaded(architecture))
        on = replace(device, precision=precision or device.precision)
        neural = NeuralTrainer(spec, load_corpus(tmp_path, spec), context, on)
        loop = neural.loop(load_cell_rows(tmp_path, spec.cells[0]), neural.random_head())
        for module in [] if dropout else loop.network.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0.0
        return loop

    return make


def gradient_of(loop):
    """After a whole step, so that a path which gives way does so. The loss scale is out of it by then."""
    loop.step(Progress())
    return torch.cat([each.grad.flatten() for each in loop.parameters.values() if each.grad is not None]).double()


def skip_unless_offered(loop, path):
    """The Hub's kernel needs a download, and both flash kernels need bf16."""
    unusable = path == ATTENTION_PATHS[0] or ("flash" in path and loop.execution.device.precision != "bf16")
    if unusable and (reason := loop.execution.passed_over.get(path)):
        pytest.skip(reason)


@pytest.mark.parametrize("path", ATTENTION_PATHS)
@pytest.mark.parametrize("architecture", SIZES)
def test_each_attention_path_gives_the_gradient_of_eager_attention_in_fp32(make_loop, architecture, path):
    skip_unless_offered(make_loop(architecture, "full-ft", attention=path), path)
    for rung in ("full-ft", "lora"):  # in this order, since LoRA freezes the weights that it shares
        exact = gradient_of(make_loop(architecture, rung, "fp32", dropout=False, attention="eager"))
        loop = make_loop(architecture, rung, dropout=False, attention=path)
        likeness = torch.cosine_similarity(gradient_of(loop), exact, dim=0)
        assert loop.execution.passed_over == {}
        assert likeness > 0.99


@pytest.mark.parametrize("rung", ["lora", "full-ft"])
def test_bert_trains_with_its_dropout_on_the_fastest_path_that_can(make_loop, rung):
    loop = make_loop("bert", rung)
    progress = loop.run({})
    print(f"\nBERT, {rung}: {loop.execution.state()}")
    assert progress.step == 6
    assert "flash" in loop.execution.feeder.path or loop.execution.device.precision != "bf16"


@needs_cuda
def test_torchs_flash_kernel_drops_the_same_weights_forwards_and_backwards(device):
    """The output is linear in the values, so the two sums agree only if both passes have one mask."""
    if device.precision != "bf16":
        pytest.skip("it needs bf16")
    q, k, v = (torch.randn(1, 4, 48, 32, device="cuda", dtype=device.dtype, requires_grad=True) for _ in range(3))
    rows = {"cu_seq_lens_q": torch.tensor([0, 40, 48], device="cuda", dtype=torch.int32), "max_length_q": 40}
    plain, dropped = (packed_varlen(torch.nn.Module(), q, k, v, None, **rows, dropout=p)[0] for p in (0.0, 0.5))
    dropped.backward(dropped.detach())
    assert (dropped - plain).norm() > 0.2 * plain.norm()
    assert (v.float() * v.grad).sum().item() == pytest.approx(dropped.float().square().sum().item(), rel=0.02)


@needs_cuda
@pytest.mark.parametrize("path", ATTENTION_PATHS[:3])
def test_micro_batches_never_wait_for_the_gpu(make_loop, path):
    skip_unless_offered(loop := make_loop("modernbert", "lora", attention=path, batching="table"), path)
    loop.step(Progress())
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = loop.accumulate(loop.prepare(loop.schedule.rows(1)))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.parametrize(
    ("architecture", "rung", "precision", "path"),
    [
        ("bert", "lora", None, "torch_flash"),
        ("bert", "full-ft", None, "sdpa"),
        ("bert", "lora", "fp16", "sdpa"),
        ("modernbert", "full-ft", None, "flash_attention_2"),
    ],
)
def test_a_resume_is_bit_identical(tmp_path, make_loop, architecture, rung, precision, path):
    unbroken, progress = make_loop(architecture, rung, precision, attention=path), Progress()
    skip_unless_offered(unbroken, path)
    unbroken.step(progress)
    save_checkpoint(tmp_path / "saved", unbroken.parameters, unbroken.optimizer, progress)
    unbroken.step(progress)
    resumed = make_loop(architecture, rung, precision, attention=path)
    resumed.step(load_checkpoint(tmp_path / "saved", resumed.parameters, resumed.optimizer))
    torch.testing.assert_close(resumed.parameters, unbroken.parameters, rtol=0, atol=0)


@needs_cuda
def test_running_out_of_memory_halves_the_micro_batches_and_keeps_the_gradient(make_loop, device):
    roomy, tight = (make_loop("bert", "lora", "fp32", np.full(40, 128), dropout=False) for _ in range(2))
    expected = gradient_of(roomy)
    device.release_memory()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 1e9) / device.memory_bytes)
    try:
        found = gradient_of(tight)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert tight.execution.halved_to
    assert (found - expected).norm() / expected.norm() < 1e-5


@needs_cuda
@pytest.mark.parametrize("batching", ["length", "table"])
@pytest.mark.parametrize("rung", ["lora", "full-ft"])
def test_rows_of_full_length_fit_as_the_model_of_memory_says(make_loop, device, rung, batching):
    torch.cuda.reset_peak_memory_stats()
    loop = make_loop("modernbert", rung, lengths=np.full(40, 8192), batching=batching)
    loop.rehearse()
    print(f"\n{rung}, {batching}: {device.peak_memory_mb():,} MB, {loop.execution.state()}")
    assert loop.execution.halved_to is None


def test_cells_side_by_side_give_the_bits_of_one_at_a_time(tmp_path, model, device):
    device.release_memory()
    lengths, found = np.random.default_rng(0).integers(6, 30, 72 if ON_CPU else 1600), []
    spec = write_inputs(tmp_path / "inputs", model("bert"), "lora", lengths, Recipe(), cells=4)
    for most in (1, 4):
        (tmp_path / "inputs" / SPEC_FILE).write_text(replace(spec, cells_per_gpu=most).dumps())
        outputs, events = tmp_path / f"outputs-{most}", tmp_path / f"events-{most}"
        folders = {
            "INPUT_DIR": tmp_path / "inputs",
            "OUTPUT_DIR": outputs,
            "CHECKPOINT_DIR": tmp_path,
            "EVENTS": events,
        }
        variables = {f"RUNGWAY_{name}": str(value) for name, value in (folders | {"GPU_COUNT": 1}).items()}
        began, root = time.perf_counter(), Path(__file__).parents[2]
        subprocess.run([sys.executable, "-m", "trainer"], cwd=root, env=os.environ | variables, check=True, timeout=200)
        seconds = time.perf_counter() - began
        records = [json.loads(path.read_text()) for path in outputs.glob("cells/*/record.json")]
        pace = np.mean([record["train_rows_seen"] / record["train_seconds"] for record in records]) * most
        print(f"\nFour cells, {most} at a time: {seconds:.0f} s in all, and {pace:,.0f} rows/s while training")
        said = [json.loads(line) for line in events.read_text().splitlines()]
        assert [event.get("phase") for event in said].count("loading the model") == 1  # so the workers were forked
        assert {record["device"] for record in records} == {"CPU" if ON_CPU else device.name}
        found.append({path.relative_to(outputs): path.read_bytes() for path in outputs.glob("cells/*/*.parquet")})
    assert len(found[0]) == 8
    assert found[0] == found[1]
