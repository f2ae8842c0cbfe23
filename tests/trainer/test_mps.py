"""A Mac, made of a torch that says it has MPS, and of a CPU that poses as that device."""

import pytest
import torch

from rungway.models.serving import is_cpu_only
from rungway.trainer.checkpoint import Progress
from rungway.trainer.context import JobContext
from rungway.trainer.device import CPU, Device, device_for, find_device
from rungway.trainer.errors import is_out_of_memory
from rungway.trainer.fine_tuning import tokens_held
from rungway.trainer.rungs.table import RUNGS
from tests.support import read_lines
from tests.trainer.helpers import TrainingJob, loop_of
from tests.trainer.test_execution import footprint_of, memory_for

RECOMMENDED_BYTES = 5 << 30


@pytest.fixture
def no_cuda(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


@pytest.fixture
def mac(monkeypatch, no_cuda):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: RECOMMENDED_BYTES)


def test_a_mac_uses_its_cpu_unless_mps_is_asked_for(mac, monkeypatch):
    assert (find_device(), is_cpu_only()) == (CPU, True)
    monkeypatch.setenv("RUNGWAY_USE_MPS", "1")
    assert (find_device().kind, is_cpu_only()) == ("mps", False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert find_device() == CPU


def test_asking_for_mps_where_there_is_none_gives_a_warning(no_cuda, monkeypatch, tmp_path):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setenv("RUNGWAY_USE_MPS", "1")
    context = JobContext(*[tmp_path] * 3, tmp_path / "events")
    assert device_for(context) == CPU
    assert "RUNGWAY_USE_MPS" in read_lines(context.events)[0]["message"]


def test_micro_batches_fit_the_recommended_memory_and_the_cache_is_emptied(mac, monkeypatch):
    monkeypatch.setenv("RUNGWAY_USE_MPS", "1")
    device, footprint, emptied = find_device(), footprint_of("modernbert"), []
    tokens = tokens_held(footprint, RUNGS["lora"], device, "fp32")
    assert footprint.bytes_for(RUNGS["lora"], tokens, "fp32") <= RECOMMENDED_BYTES
    monkeypatch.setattr(torch.mps, "empty_cache", lambda: emptied.append(torch.mps.driver_allocated_memory()))
    for held in (1 << 30, 4 << 30):
        monkeypatch.setattr(torch.mps, "driver_allocated_memory", lambda held=held: held)
        device.trim_cache()
    device.release_memory()
    assert emptied == [4 << 30] * 2


def test_a_tensor_that_is_too_large_counts_as_running_out_of_memory():
    assert is_out_of_memory(RuntimeError("Invalid buffer size: 12.00 GiB"))


def test_activations_are_never_recomputed_where_dropout_would_not_be_replayed(tmp_path, tiny_model):
    loop = loop_of(TrainingJob(tmp_path, "lora", tiny_model), Device("cpu", "MPS", "fp32"), width=32)
    loop.execution.make_room_for(10**12)
    loop.execution.restore(loop.execution.state() | {"gradient_checkpointing": True})
    with memory_for(10), pytest.raises(torch.OutOfMemoryError):
        loop.step(Progress())
    assert not loop.execution.recomputes
