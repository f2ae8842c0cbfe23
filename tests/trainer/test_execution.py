"""A step that fails gives way: to the next attention path, or to smaller micro-batches."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModel

from benchmarks import operations
from rungway.trainer.checkpoint import Progress
from rungway.trainer.context import JobContext
from rungway.trainer.corpus import load_corpus
from rungway.trainer.data import load_cell_rows
from rungway.trainer.device import CPU, Device
from rungway.trainer.errors import Crowded
from rungway.trainer.fine_tuning import tokens_held
from rungway.trainer.job import run_job
from rungway.trainer.loop import Network
from rungway.trainer.made_up import ARCHITECTURES, write_inputs, write_model
from rungway.trainer.memory import Footprint, host_memory_bytes
from rungway.trainer.neural import NeuralTrainer
from rungway.trainer.recipe import Recipe
from rungway.trainer.rungs.table import RUNGS
from rungway.trainer.speed.attention import paths_for
from tests.standins.gpu import L4, flash_kernel
from tests.support import read_lines
from tests.trainer.helpers import TrainingJob, flat_gradient, loop_of, without_dropout
from tests.trainer.test_loop import assert_identical

NARROW = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "num_hidden_layers": 3}
EXTRA = {"modernbert": {"local_attention": 16}, "qwen3": {"num_key_value_heads": 1, "head_dim": 16}, "bert": {}}


def made_up_loop(folder, architecture, rung, device, lengths, **recipe):
    model = write_model(folder / "files", architecture, **NARROW, **EXTRA[architecture], initializer_range=0.1)
    spec = write_inputs(folder, model, rung, np.asarray(lengths), Recipe(**recipe))
    neural = NeuralTrainer(spec, load_corpus(folder, spec), JobContext(*[folder] * 3, folder / "events"), device)
    return neural.loop(load_cell_rows(folder, spec.cells[0]), neural.random_head())


def memory_for(tokens, when=lambda: True):
    """A device that runs out of memory in any micro-batch of more tokens, unless activations are recomputed."""

    def check(module, arguments):
        limited = isinstance(module, Network) and when() and not module.execution.recomputes
        if limited and arguments[0].inputs["input_ids"].numel() > tokens:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB.")

    return torch.nn.modules.module.register_module_forward_pre_hook(check)


@pytest.mark.parametrize(("fault", "step"), [("refuses-dropout", 0), ("raises", 2), ("nan", 2)])
def test_a_kernel_that_fails_in_training_gives_way_and_is_recorded(tmp_path, tiny_model, monkeypatch, fault, step):
    monkeypatch.setattr("rungway.trainer.device.find_device", lambda: L4)
    with flash_kernel(fault):
        job = TrainingJob(tmp_path, "lora", tiny_model).train()
    log = read_lines(job.cell / "log.jsonl")
    paths = [(line["event"], line["step"], line["attention"]) for line in log if line["event"] != "step"]
    assert paths == [("started", 0, "torch_flash"), ("adjusted", step, "sdpa")]
    assert [line["step"] for line in job.steps()] == [1, 2, 3, 4, 5, 6]
    assert job.record()["attention_fallback"]["torch_flash"] in job.events("flash_attn_fallback")[-1]["reason"]


def test_a_gpu_that_trains_on_the_first_path_raises_no_alert(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setattr("rungway.trainer.device.find_device", lambda: L4)
    with flash_kernel():
        job = TrainingJob(tmp_path, "lora", tiny_model).train()
    assert (job.record()["attention"], job.events("flash_attn_fallback")) == ("torch_flash", [])
    assert list(paths_for(L4, "flash_attention_2")) == ["flash_attention_2", "torch_flash", "sdpa", "eager"]


def test_weights_that_diverge_are_blamed_on_the_learning_rate_and_not_on_the_paths(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setattr("rungway.trainer.device.find_device", lambda: L4)
    job = TrainingJob(tmp_path, "full-ft", tiny_model, learning_rate=1e30)
    with flash_kernel():
        assert run_job(job.context()) == 1
    [error] = job.events("error")
    assert (error["kind"], "learning_rate" in error["message"]) == ("fatal", True)


@pytest.mark.parametrize(("crowded", "code"), [(True, Crowded.exit_code), (False, 1)])
def test_a_cell_waits_its_turn_on_a_gpu_that_takes_one_process(tmp_path, crowded, code):
    def refused(context):
        raise RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable")

    assert run_job(JobContext(*[tmp_path] * 3, tmp_path / "events", crowded=crowded), refused) == code


def test_the_hosts_memory_limits_the_cells_side_by_side(monkeypatch):
    assert [footprint_of("modernbert").cells_held(RUNGS[rung], 16 << 30) for rung in ("lora", "full-ft")] == [4, 2]
    monkeypatch.setenv("RUNGWAY_MEMORY_GB", "1")
    assert host_memory_bytes() == 1 << 30


def test_a_model_that_overflows_in_fp16_goes_on_in_fp32(tmp_path, tiny_model):
    model = AutoModel.from_pretrained(tiny_model)
    with torch.no_grad():
        model.encoder.layer[0].intermediate.dense.weight *= 1e7
    job = TrainingJob(tmp_path, "lora", tiny_model)
    model.save_pretrained(job.inputs / "model")
    loop = loop_of(job, Device("cpu", "Tesla T4", "fp16"), width=32)
    assert np.isfinite(loop.run({}).probabilities).all()
    assert (loop.execution.state()["attention"], loop.execution.state()["precision"]) == ("sdpa", "fp32")


@pytest.mark.parametrize("rung", ["lora", "full-ft"])
@pytest.mark.parametrize("architecture", ["bert", "modernbert", "qwen3"])
def test_each_branch_for_a_gpu_gives_the_gradient_of_eager_attention_in_fp32(tmp_path, architecture, rung):
    lengths, gradients = [40, 33, *np.arange(38) % 9 + 3], []
    ways = [(CPU, "eager"), (L4, "torch_flash"), (L4, "sdpa"), (L4, "sdpa"), (replace(L4, precision="fp32"), "sdpa")]
    with flash_kernel():
        for number, (device, path) in enumerate(ways):
            loop = without_dropout(made_up_loop(tmp_path, architecture, rung, device, lengths, attention=path))
            loop.execution.make_room_for(10**12 if number == 3 else 0)
            loop.accumulate(loop.prepare(loop.schedule.rows(0)))
            assert (loop.execution.feeder.path, loop.execution.recomputes) == (path, number == 3)
            gradients.append(flat_gradient(loop.parameters.values()))
    *in_bf16, in_fp32 = [float((each - gradients[0]).norm() / gradients[0].norm()) for each in gradients[1:]]
    assert max(in_bf16) < 0.05
    assert in_fp32 < 1e-5


def test_the_operations_of_a_lora_step_stay_within_their_target(tmp_path):
    assert 1000 < operations.count(tmp_path, "lora") <= operations.TARGET


def footprint_of(architecture):
    kind, sizes = ARCHITECTURES[architecture]
    with torch.device("meta"):
        return Footprint.of(AutoModel.from_config(AutoConfig.for_model(kind, **sizes)))


@pytest.mark.parametrize("max_length", [200, 512, 8192])
@pytest.mark.parametrize("architecture", ["bert", "modernbert"])
def test_32_texts_of_200_tokens_are_one_micro_batch_on_an_l4(tmp_path, architecture, max_length):
    loop = made_up_loop(tmp_path, architecture, "lora", L4, [200] * 40, max_length=max_length, attention="sdpa")
    assert [len(micro.targets) for micro in loop.prepare(loop.schedule.rows(0))] == [32]
    for rung in ("lora", "full-ft"):  # and so at the model's real size
        assert tokens_held(footprint_of(architecture), RUNGS[rung], L4, "bf16") >= 32 * 200


def test_a_larger_model_gets_smaller_micro_batches():
    assert tokens_held(footprint_of("qwen3"), RUNGS["full-ft"], L4, "bf16") < 32 * 200


@pytest.mark.parametrize("architecture", ["bert", "modernbert", "qwen3"])
def test_the_memory_of_a_token_is_near_what_autograd_keeps(tmp_path, architecture):
    model = write_model(
        tmp_path / "files", architecture, num_hidden_layers=2, **{"head_dim": 128} if architecture == "qwen3" else {}
    )
    spec, kept = write_inputs(tmp_path, model, "lora", np.full(40, 16), Recipe(attention="sdpa")), []
    neural = NeuralTrainer(spec, load_corpus(tmp_path, spec), JobContext(*[tmp_path] * 3, tmp_path / "e"), L4)
    loop = neural.loop(load_cell_rows(tmp_path, spec.cells[0]), neural.random_head())
    for rows in (1, 2):
        sizes = {}

        def keep(tensor, sizes=sizes):
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            output = loop.network.train()(loop.prepare(np.arange(rows))[0][0])
        kept.append(sum(sizes.values()))
        del output
    assert 0.6 < (kept[1] - kept[0]) / 16 / neural.footprint.token_bytes < 1.25


@pytest.mark.parametrize("rung", ["lora", "full-ft"])
@pytest.mark.parametrize("tokens", [150, 40, 10])
def test_running_out_of_memory_halves_the_micro_batches_and_keeps_the_gradient(tmp_path, tiny_model, rung, tokens):
    job, gradients = TrainingJob(tmp_path, rung, tiny_model), []
    for limit in (10**6, tokens):
        loop = without_dropout(loop_of(job, width=32))
        with memory_for(limit):
            loop.step(Progress())
        gradients.append(flat_gradient(loop.parameters.values()))
    assert (gradients[1] - gradients[0]).norm() / gradients[0].norm() < 1e-5
    assert loop.execution.recomputes == (tokens == 10)  # only when one row alone is too much
    assert tokens // 2 <= loop.execution.halved_to <= max(tokens, 2 * 17)
    assert "ran out of memory" in job.events("warning")[0]["message"]


def test_the_table_stays_literal_when_memory_runs_out(tmp_path, tiny_model):
    loop = loop_of(TrainingJob(tmp_path, "lora", tiny_model, batching="table"), width=32)
    with memory_for(40):
        loop.step(Progress())
    assert loop.execution.recomputes
    assert [len(micro.targets) for micro in loop.prepare(loop.schedule.rows(1))] == [8] * 4


def test_a_resume_after_running_out_of_memory_splits_its_steps_as_before(tmp_path, tiny_model):
    unbroken, resumed = (TrainingJob(tmp_path / name, "lora", tiny_model, learning_rate=1e-2) for name in "ab")
    with memory_for(100):
        unbroken.train()
        resumed.train_until(2)
    assert_identical(resumed.train(), unbroken)


def test_a_cell_that_runs_out_of_memory_beside_others_saves_and_keeps_its_split(tmp_path, tiny_model):
    alone, beside = (TrainingJob(tmp_path / name, "lora", tiny_model, checkpoint_seconds=0) for name in "ab")
    with memory_for(100, when=lambda: len(beside.events("checkpoint")) == 1):
        assert run_job(replace(beside.context(), crowded=True)) == Crowded.exit_code
    assert_identical(beside.train(), alone.train())
    assert [event["step"] for event in beside.events("resumed")] == [1]


def test_the_rehearsal_meets_the_largest_micro_batch_with_the_optimisers_state_and_changes_nothing(tmp_path):
    lengths = np.random.default_rng(0).integers(3, 60, 200)
    loop, seen = made_up_loop(tmp_path, "bert", "full-ft", CPU, lengths), []
    before = {name: parameter.clone() for name, parameter in loop.parameters.items()}
    loop.network.register_forward_pre_hook(
        lambda network, given: seen.append(
            (given[0].inputs["input_ids"].numel(), network.training, len(loop.optimizer.state))
        )
    )
    loop.rehearse()
    torch.testing.assert_close(loop.parameters, before, rtol=0, atol=0)
    assert not loop.optimizer.state
    rehearsed, progress = max(seen), Progress()
    while progress.step < loop.schedule.steps:
        loop.step(progress)
    assert rehearsed == (max(seen)[0], True, len(loop.parameters))
