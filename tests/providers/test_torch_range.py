"""A machine's own torch is never replaced by the trainer's install."""

import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from rungway.jobs.command import CommandWork
from rungway.jobs.plan import Plan
from rungway.ladder.trainer_job import judge_trainer, trainer_packages
from rungway.ladder.work import LadderWork
from rungway.leasing.download import collect
from rungway.leasing.failover import rent
from rungway.leasing.manifest import parse_manifest
from rungway.leasing.teardown import tear_down
from rungway.leasing.watch import watch
from rungway.providers.errors import AccountError
from rungway.providers.job import Job
from rungway.providers.runpod.settings import DEFAULT_IMAGE
from rungway.providers.torch_range import check_tag
from rungway.trainer.errors import SetupError
from tests.providers.account import on
from tests.providers.test_requirements import contents, wheel
from tests.support import new_run


def python_with_torch(folder, version):
    """Gives the variables under which any Python has that torch, and pip can get another."""
    for path, text in contents("torch", version).items():
        (folder / "site" / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / "site" / path).write_text(text)
    wheel(folder, "torch", "2.13.0")
    pip = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder), "PIP_DRY_RUN": "1"}
    return {"PYTHONPATH": str(folder / "site"), **pip}


@on("ssh", "runpod", "modal")
def test_a_machine_with_an_old_torch_is_refused_before_pip_runs(account, tmp_path):
    env = python_with_torch(tmp_path / "old", "2.8.0+cu128")
    image = None if account.rig.provider.name == "ssh" else "example/mine:1"
    job = Job(["one"], ["-c", "pass"], in_python=True, packages=trainer_packages()[-1:], env=env, image=image)
    provider = account.controller.provider(account.rig.provider.settings.model_dump(mode="json"))
    watch(rental := rent(account.controller, account.request(), [provider], lambda _: job))
    said_by_pip = rental.read("job.log")
    collect(rental)
    tear_down(rental)
    manifest, place = parse_manifest((rental.logs / "manifest.json").read_bytes()), image or "gpu-box"
    with pytest.raises(SetupError, match=rf"{place} has torch 2\.8\.0\+cu128, and the trainer needs 2\.9 to 2\.14"):
        judge_trainer("lora", manifest, "")
    assert not said_by_pip

    if provider.name == "modal":  # the stand-in builds nothing, so the layer is run here
        [layer] = (line for lines in account.standin.images for line in lines if "pip install" in line)
        assert run_with(env, layer.removeprefix("RUN ")) == ""
        assert "already satisfied" in run_with(python_with_torch(tmp_path / "new", "2.9.1"), layer.removeprefix("RUN "))


def run_with(env, script):
    variables = os.environ | env | {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    return subprocess.run(["sh", "-c", script], env=variables, capture_output=True, text=True, check=True).stdout


def test_a_torch_in_range_is_kept_even_if_it_is_a_vendors_prerelease(tmp_path):
    env = python_with_torch(tmp_path, "2.9.0a0+145a3a7")
    said = run_with(env, f"python3 -m pip install '{trainer_packages()[-1]}'")
    assert "already satisfied" in said
    assert "Would install" not in said


@on("runpod", "modal")
def test_a_tag_with_an_old_torch_is_refused_in_the_plan_of_training_only(project, account, tiny_model, monkeypatch):
    monkeypatch.chdir(project.root)
    image = "runpod/pytorch:1.0.2-cu1281-torch280-ubuntu2404"
    project.configure(compute=[{"provider": account.rig.provider.name, "image": image}])
    controller, data = account.controller, {"train": str(project.root / "data.csv")}
    ladder = LadderWork.draft(new_run(project.root, data=data, model=str(tiny_model), rungs="lora"))
    with pytest.raises(AccountError, match=r"torch280-ubuntu2404 has torch 2\.8, and the trainer needs 2\.9"):
        Plan(controller, ladder.demands())
    command = CommandWork.draft(new_run(project.root, budget={"run_cap_usd": 1}), {"argv": ["true"], "include": []})
    assert Plan(controller, command.demands()).taken


@pytest.mark.parametrize(
    ("image", "found"),
    [
        ("runpod/pytorch:0.7.0-cu1263-torch271-ubuntu2404", "2.7"),
        ("runpod/pytorch:1.5.0-cu1300-torch2150-ubuntu2404", "2.15"),
        ("runpod/pytorch:2.4.0-py3.11-cuda12.4.1-devel-ubuntu22.04", "2.4"),
        ("docker.io/pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime", "2.5"),
        ("ghcr.io/me/mine:cu124-torch2.6", "2.6"),
        (DEFAULT_IMAGE, None),
        ("runpod/pytorch:1.0.3-cu1281-torch291-ubuntu2404", None),
        ("runpod/pytorch:1.4-cu1300-ubuntu2204", None),
        ("pytorch/pytorch:2.10.0-cuda12.8-cudnn9-runtime", None),
        ("nvcr.io/nvidia/pytorch:25.09-py3", None),
        ("me/pytorch:1.2.0", None),
        ("me/mine:torch210", None),
    ],
)
def test_a_tag_is_refused_only_if_it_is_clear(image, found):
    with pytest.raises(AccountError, match=f"has torch {found},") if found else nullcontext():
        check_tag(image)
