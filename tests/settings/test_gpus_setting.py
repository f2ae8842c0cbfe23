"""The `gpus` key and `--gpus`, from the configuration to the plan."""

import pytest

from rungway.errors import ConfigError
from rungway.jobs.command import CommandWork
from rungway.jobs.plan import Plan
from rungway.jobs.series.batch import LAUNCHER
from rungway.leasing.controller import Controller
from rungway.providers.errors import AccountError
from rungway.providers.registry import build_provider
from rungway.providers.runpod.settings import RunPodSettings
from tests.providers.nvidia_driver import install_driver
from tests.settings.test_config import load
from tests.standins.cloud import Cloud, FakeClock
from tests.support import new_run

COMPUTE = "compute: [{provider: local, gpus: 2}, {provider: modal}]\n"


@pytest.mark.parametrize(
    ("text", "flags", "counts"),
    [
        (COMPUTE, {}, [2, 1]),
        (COMPUTE + "gpus: null", {"gpus": None}, [2, 1]),
        (COMPUTE + "gpus: 4", {}, [4, 4]),
        (COMPUTE + "gpus: 4", {"gpus": 1}, [1, 1]),
        (COMPUTE, {"gpus": 3, "provider": "runpod"}, [3]),
        ("", {"gpus": 2}, [2]),
    ],
)
def test_the_count_lies_over_each_entrys_own_except_for_work_that_is_always_local(project, text, flags, counts):
    config = load(project, text, **flags)
    assert [entry.get("gpus", 1) for entry in config.compute_for(local=False, gpus=["L4"])] == counts
    assert [entry.get("gpus", 1) for entry in config.compute_for(local=True)] == [1]


def test_stock_is_asked_for_with_the_cuda_of_the_commands_image(project):
    run = new_run(project.root, budget={"run_cap_usd": 1}, compute=[{"provider": "runpod"}])
    work = CommandWork.draft(run, {"argv": ["true"], "include": [], "image": "mine:cuda12.8"})
    assert [RunPodSettings(**entry).cuda_for() for entry in work.compute] == ["12.8"]


@pytest.mark.parametrize(
    ("command", "takes_all"),
    [
        ("/opt/bin/torchrun train.py", True),
        ("sh -c cd x;torchrun train.py", True),
        ("python -m torch.distributed.run train.py", True),
        ("python train.py --deepspeed deepspeed/zero.json", False),
        ("python torchrun.py", False),
    ],
)
def test_a_launcher_is_known_wherever_the_command_names_it(command, takes_all):
    assert bool(LAUNCHER.search(command)) == takes_all


@pytest.mark.parametrize("count", [0, 17, "L4"])
def test_a_count_that_makes_no_sense_is_refused(project, count):
    with pytest.raises(ConfigError, match="gpus: should be"):
        load(project, "", gpus=count)


def test_a_schedule_passes_its_count_on(project):
    [schedule] = load(project, "schedules: [{name: a, every_minutes: 5, parameters: {gpus: 2}}]").schedules
    assert schedule.flow_parameters()["gpus"] == 2


def test_a_plan_says_when_a_machine_has_fewer_gpus_than_are_asked_for(project):
    cloud = Cloud(FakeClock())
    cloud.catalog = []

    def build(entry, context):
        return build_provider(entry, context) if entry["provider"] == "local" else cloud

    def notes(**settings):
        run = new_run(project.root, budget={"run_cap_usd": 1}, **settings)
        work = CommandWork.draft(run, {"argv": ["true"], "include": []})
        return Plan(Controller(project.books, cloud.clock, build), work.demands()).notes

    assert notes() == []
    assert notes(gpus=1) == ["A GPU is asked for, and local shows none: command runs on its CPU."]
    with pytest.raises(AccountError, match=r"this machine shows none\. Lower `gpus`"):
        notes(gpus=2)
    both = [{"provider": "local"}, {"provider": "modal"}]
    assert notes(gpus=2, compute=both) == ["local: 2 GPUs are asked for, and this machine shows none."]


@pytest.mark.long
def test_the_flag_reaches_the_plan(project, tiny_model, tmp_path, monkeypatch):
    install_driver(tmp_path, monkeypatch, "L4", "L4")
    project.env |= {"PATH": f"{tmp_path / 'driver'}:{project.env['PATH']}", "CUDA_VISIBLE_DEVICES": "0,1"}
    project.configure(model=str(tiny_model), rungs="classical-floor,lora")
    planned = project.json("plan", "data.csv", "--gpus", "2")
    assert [rung["offers"][0]["gpu_count"] for rung in planned["rungs"]] == [1, 2]
    refused = project.json("plan", "data.csv", "--gpus", "3", expect=2)
    assert "3 GPUs are asked for, and this machine shows 2 (L4). Lower `gpus`" in refused["error"]
