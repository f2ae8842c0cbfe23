"""The user's own command does not run on the CPU unannounced."""

import json
import secrets
import time
from datetime import UTC, datetime, timedelta

import pytest

from rungway.providers.job import GpuCheck, Job
from rungway.providers.machine import gpu_check, prologue
from rungway.providers.protocol import Launch
from tests.providers.nvidia_driver import install_driver
from tests.providers.rigs import local
from tests.providers.test_contract import Launched

TORCH = """
import types, warnings
__version__, version = "2.13.0", types.SimpleNamespace(cuda={cuda!r})
def is_available():
    warnings.warn("CUDA initialization: unknown error. And so on")
    return {available}
cuda = types.SimpleNamespace(is_available=is_available)
def ones(*_, device):
    {ones}
"""
WORKS = "return types.SimpleNamespace(add=lambda _: types.SimpleNamespace(item=int))"
CPU_BUILD = TORCH.format(cuda=None, available=False, ones=WORKS)
GOOD = TORCH.format(cuda="12.8", available=True, ones=WORKS)
RENTED = GpuCheck(1, rented=True)


@pytest.fixture
def rig(tmp_path, monkeypatch):
    driver = install_driver(tmp_path, monkeypatch, "L4", "L4")
    with local(tmp_path) as rig:
        rig.driver, rig.offer = driver, rig.provider.offers()[0]
        (driver / "calls").unlink()
        yield rig


class Checked(Launched):
    def __init__(self, rig, command, check, torch=GOOD, code="import torch; print('ran')", seconds=60, **job):
        self.provider, self.name = rig.provider, f"rungway-test-{secrets.token_hex(4)}"
        files = {"code/torch.py": torch.encode(), "code/train.py": code.encode()}
        job = Job(["one"], command, files=files, gpu_check=check, **job)
        self.provider.launch(Launch(self.name, rig.offer, job, datetime.now(UTC) + timedelta(seconds=seconds)))

    def warnings(self):
        self.manifest()
        events = map(json.loads, self.read("events.jsonl").splitlines())
        return [event["message"] for event in events if event["event"] == "warning"]


@pytest.mark.parametrize(
    ("torch", "reason"),
    [
        (CPU_BUILD, "it is built without CUDA"),
        (
            TORCH.format(cuda="13.0", available=False, ones=WORKS),
            "it is built for CUDA 13.0, and the driver supports only 12.8",
        ),
        (TORCH.format(cuda="12.9", available=False, ones=WORKS), "CUDA initialization: unknown error"),
        (
            TORCH.format(cuda="12.8", available=True, ones="raise RuntimeError('no kernel image\\nmore')"),
            "no kernel image",
        ),
        (GOOD, None),
        ("raise ImportError", None),
    ],
    ids=["cpu-build", "old-driver", "broken-host", "no-kernels", "good", "missing"],
)
def test_the_cause_is_named(rig, tmp_path, monkeypatch, torch, reason):
    (tmp_path / "torch.py").write_text(torch)
    monkeypatch.chdir(tmp_path)
    assert gpu_check.torch_fault("python") == (reason and f"The command's torch 2.13.0 cannot use the GPU: {reason}.")


def test_the_real_torch_is_understood(rig):
    import torch

    assert (gpu_check.torch_fault("python") is None) == torch.cuda.is_available()


@pytest.mark.parametrize(
    "command",
    [
        {"command": ["python", "train.py"]},
        {"command": ["-c", "print('ran')"], "in_python": True, "typed_command": ["python", "train.py", "{item}"]},
    ],
    ids=["alone", "batch"],
)
def test_a_torch_that_cannot_use_a_rented_gpu_fails_the_job_before_the_command(rig, command):
    job = Checked(rig, check=RENTED, torch=CPU_BUILD, **command)
    error = job.manifest()["error"]
    assert (error["kind"], job.read("job.log")) == ("not-started", b"")
    assert all(words in error["message"] for words in ("built without CUDA", "--allow-cpu"))


@pytest.mark.parametrize(
    ("command", "check", "code"),
    [
        (["python", "train.py"], GpuCheck(1, rented=False), "import torch"),
        (["python", "train.py"], GpuCheck(1, rented=True, allow_cpu=True), "import torch"),
        (["python", "train.py"], RENTED, "import torch\nif 0: import os, jax.numpy as jnp"),
        (["python", "train.py"], RENTED, "import os"),
        (["sh", "-c", "python train.py"], RENTED, "import torch"),
    ],
    ids=["own-machine", "allowed", "jax", "no-torch", "shell"],
)
def test_where_that_may_be_no_fault_it_is_a_warning(rig, command, check, code):
    job = Checked(rig, command, check, CPU_BUILD, f"{code}\nprint('ran')")
    assert "built without CUDA" in job.warnings()[0]
    assert job.read("job.log") == b"ran\n"


def test_a_scripts_first_line_names_its_python(tmp_path):
    for name, line in {"train.py": "#!/usr/bin/env python3 -u", "train.sh": "#!/bin/sh"}.items():
        (tmp_path / name).write_text(line)
        (tmp_path / name).chmod(0o755)
    assert prologue.python_of(f"{tmp_path}/train.py") == prologue.python_of("python3") is not None
    assert prologue.python_of(f"{tmp_path}/train.sh") is prologue.python_of("pytest") is None


def test_the_command_starts_as_it_would_unchecked(rig):
    script = ["sh", "-c", "yes | head -1; env | grep -v RUNGWAY_ | grep -v PWD= | sort; exit 7"]
    checked, plain = Checked(rig, script, RENTED), Checked(rig, script, None)
    assert checked.manifest()["exit_code"] == plain.manifest()["exit_code"] == 7
    assert checked.read("job.log") == plain.read("job.log")
    assert Checked(rig, ["absent"], RENTED).manifest()["error"]["message"].startswith("absent cannot be run: No such")


def test_a_machine_that_hides_its_gpus_is_not_looked_at(rig, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert Checked(rig, ["python", "train.py"], RENTED, CPU_BUILD).warnings() == []
    assert not (rig.driver / "calls").exists()


def test_a_broken_driver_on_the_users_own_machine_is_a_warning(rig):
    (rig.driver / "broken").touch()
    [warning] = Checked(rig, ["true"], GpuCheck(0, rented=False)).warnings()
    assert "Driver/library version mismatch" in warning


def using(*gpus):
    """It goes on until the GPUs have been looked at three times, which follows the one look before it started."""
    script = "".join(f'echo 400 > "$DRIVER/used-{gpu}"; ' for gpu in gpus)
    return ["sh", "-c", script + 'until [ "$(grep -c utilization "$DRIVER/calls")" -ge 3 ]; do sleep 0.1; done']


@pytest.mark.parametrize(
    ("command", "patience_s", "expected"),
    [
        (using(), 180, "The command ended without being seen to use any of its 2 GPUs"),
        (using(0), 0, " s without being seen to use 1 of its 2 GPUs"),
    ],
    ids=["at-its-end", "while-it-runs"],
)
def test_an_unused_rented_gpu_is_reported_once(rig, command, patience_s, expected):
    [warning] = Checked(rig, command, GpuCheck(2, rented=True, patience_s=patience_s)).warnings()
    assert expected in warning


def test_the_looking_ends_once_every_gpu_has_been_used(rig):
    script = 'echo 400 | tee "$DRIVER/used-0" > "$DRIVER/used-1"; sleep 2'
    assert Checked(rig, ["sh", "-c", script], GpuCheck(2, rented=True, patience_s=0)).warnings() == []
    assert (rig.driver / "calls").read_text().count("utilization") <= 2


@pytest.mark.parametrize("hanging", ["torch", "nvidia-smi"])
def test_a_check_that_hangs_does_not_delay_the_deadline(rig, hanging):
    torch, began = "import time; time.sleep(100)" if hanging == "torch" else GOOD, time.monotonic()
    job = Checked(rig, ["sh", "-c", 'touch "$DRIVER/hangs"; sleep 100'], RENTED, torch, seconds=3)
    assert job.manifest()["outcome"] == "expired"
    assert time.monotonic() - began < 15
    assert not rig.provider.machine(job.name).billing
