import signal

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from rungway.trainer.errors import diagnose
from rungway.trainer.job import run_job
from rungway.trainer.loop import Network, Schedule
from rungway.trainer.recipe import Recipe
from tests.support import wait_for
from tests.trainer.helpers import TrainingJob


def test_the_schedule_warms_up_decays_and_sees_each_row_once_an_epoch():
    schedule = Schedule(np.arange(630), 1, Recipe())
    rates = [schedule.learning_rate(step) for step in range(schedule.steps)]
    assert len(rates) == 40
    assert rates[:4] == pytest.approx([2.5e-5, 5e-5, 7.5e-5, 1e-4])
    assert rates[22] == pytest.approx(5e-5)
    assert 0 < rates[-1] < 1e-6
    epochs = [np.concatenate([schedule.rows(step) for step in steps]) for steps in (range(20), range(20, 40))]
    assert all(sorted(epoch) == list(range(630)) for epoch in epochs)
    assert list(epochs[0]) != list(epochs[1])


def weights_of(job):
    return {
        f"{path.name}/{name}": tensor
        for path in (job.outputs / "model").rglob("*.safetensors")
        for name, tensor in load_file(path).items()
    }


def assert_identical(resumed, unbroken):
    assert resumed.steps() == unbroken.steps()
    torch.testing.assert_close(weights_of(resumed), weights_of(unbroken), rtol=0, atol=0)
    for path in unbroken.cell.glob("predictions-*"):
        assert (resumed.cell / path.name).read_bytes() == path.read_bytes()


@pytest.mark.parametrize("rung", ["lora", "full-ft"])
@pytest.mark.parametrize("stop_at", [2, 3, 4, 6], ids=["mid-epoch", "epoch-end", "second-epoch", "last-step"])
def test_a_resume_with_dropout_on_is_bit_identical(tmp_path, tiny_model, rung, stop_at):
    unbroken = TrainingJob(tmp_path / "a", rung, tiny_model, learning_rate=1e-2).train()
    resumed = TrainingJob(tmp_path / "b", rung, tiny_model, learning_rate=1e-2).train_until(stop_at).train()
    assert [event["step"] for event in resumed.events("resumed")] == [stop_at]
    assert_identical(resumed, unbroken)
    assert not list(resumed.checkpoints.iterdir())


def test_a_resume_at_another_row_keeps_the_rows_and_learning_rate_of_each_step(tmp_path, tiny_model):
    unbroken = TrainingJob(tmp_path / "a", "lora", tiny_model).use_row(16).train()
    resumed = TrainingJob(tmp_path / "b", "lora", tiny_model).use_row(16).train_until(2).use_row(4).train()
    plans = [[(s["step"], s["rows_crc32"], s["learning_rate"]) for s in job.steps()] for job in (unbroken, resumed)]
    assert plans[0] == plans[1]
    assert len(plans[0]) == 6
    assert resumed.record()["batch"] == {"per_device": 4, "grad_accum": 8}


@pytest.mark.slow
def test_sigterm_in_another_process_leaves_a_checkpoint_that_resumes_exactly(tmp_path, tiny_model):
    job = TrainingJob(tmp_path / "b", "full-ft", tiny_model, epochs=25)
    process = job.start()
    wait_for(lambda: any(event["phase"] == "training" for event in job.events("progress")), "training")
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 143
    [checkpoint] = job.events("checkpoint")
    assert 0 < checkpoint["step"] < 75
    assert_identical(job.train(), TrainingJob(tmp_path / "a", "full-ft", tiny_model, epochs=25).train())


def test_a_damaged_checkpoint_is_named_and_not_retried(tmp_path, tiny_model):
    job = TrainingJob(tmp_path, "lora", tiny_model).train_until(1)
    [path] = job.checkpoints.iterdir()
    path.write_bytes(path.read_bytes()[:-100])
    assert run_job(job.context()) == 1
    [error] = job.events("error")
    assert error["kind"] == "fatal"
    assert "seed-42.safetensors is damaged" in error["message"]


def test_a_non_finite_gradient_stops_the_cell_at_once(tmp_path, tiny_model):
    job = TrainingJob(tmp_path, "full-ft", tiny_model, checkpoint_seconds=0)

    def poison_step_three(module, _, output):
        if isinstance(module, Network) and len(job.events("checkpoint")) == 2 and output.requires_grad:
            output.register_hook(lambda gradient: gradient * float("nan"))

    with torch.nn.modules.module.register_module_forward_hook(poison_step_three):
        assert run_job(job.context()) == 1
    [error] = job.events("error")
    assert error["kind"] == "fatal"
    assert "not finite at step 3" in error["message"]
    assert not (job.outputs / "model").exists()
    assert not job.cell.exists()


def test_running_out_of_memory_is_not_worth_a_retry():
    with pytest.raises(RuntimeError) as raised:
        torch.empty(2**60, dtype=torch.uint8)
    assert diagnose(raised.value)[0] == "fatal"
    assert diagnose(ConnectionResetError())[0] == "transient"


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("CUDA error: no kernel image is available for execution on the device", "setup"),
        ("CUDA error: device-side assert triggered", "fatal"),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "fatal"),
        ("CUDA error: uncorrectable ECC error encountered", "transient"),
    ],
)
def test_only_a_fault_of_the_machine_is_worth_another(message, kind):
    assert diagnose(RuntimeError(message))[0] == kind


@pytest.mark.parametrize("rung", ["lora", "full-ft"])
def test_gradient_checkpointing_changes_no_step(tmp_path, tiny_model, monkeypatch, rung):
    plain = TrainingJob(tmp_path / "a", rung, tiny_model, learning_rate=1e-2, batching="table").train()
    monkeypatch.setattr("rungway.trainer.fine_tuning.TABLE_TOKENS", 10)
    recomputed = TrainingJob(tmp_path / "b", rung, tiny_model, learning_rate=1e-2, batching="table").train()
    assert not plain.record()["gradient_checkpointing"]
    assert recomputed.record()["gradient_checkpointing"]
    norms = [[step["grad_norm"] for step in job.steps()] for job in (plain, recomputed)]
    assert norms[1] == pytest.approx(norms[0], rel=1e-4)
