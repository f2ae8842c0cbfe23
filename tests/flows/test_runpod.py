"""The real command against the RunPod stand-in."""

import json
import sys

import pytest

from tests.providers.rigs import LEAVES_SOON, QUICK_RUNPOD
from tests.standins.runpod import KEY, PLACES, serving_runpod
from tests.support import MINILM, labelled_rows, read_lines, wait_for
from tests.trainer.helpers import TrainingJob

A100 = "NVIDIA A100-SXM4-80GB"


@pytest.fixture
def standin(served):
    with serving_runpod() as standin:
        served.env.update(standin.environment)
        served.configure(compute=[QUICK_RUNPOD])
        yield standin


def booked(project):
    return project.json("ledger", "check")["total_usd"]


@pytest.mark.long
def test_lora_meets_two_stock_outs_and_a_lost_pod(served, standin, tiny_model, tmp_path, record_property):
    recipe = {"epochs": 25, "learning_rate": 1e-4, "checkpoint_seconds": 2}
    served.configure(compute=[QUICK_RUNPOD], model=MINILM, recipe=recipe)
    standin.next_creates += ["sold-out", "sold-out"]
    controller = served.start("run", "data.csv", "--rungs", "lora", "--provider", "runpod", "--yes", "--json")
    wait_for(lambda: list(served.root.glob("runs/*/checkpoints/lora/*")) or controller.poll(), "a checkpoint", 300)
    standin.unlisted = standin.sold_out = {(A100, place) for place in PLACES}
    standin.live_pods()[0].end()
    [rung] = json.loads(served.finish(controller).stdout)["rungs"]

    assert [
        (row["gpu"], row["datacenter"], row["outcome"]) for row in served.ledger_rows() if row["target"] == "lora"
    ] == [
        (A100, "US-WA-1", "no-capacity"),
        (A100, "US-CA-2", "no-capacity"),
        (A100, "US-MD-1", "lost"),
        ("NVIDIA A100 80GB PCIe", "US-WA-1", "completed"),
    ]
    assert (standin.live_pods(), standin.live_volumes(), served.processes()) == ([], [], [])
    record_property("ledger and bill", (booked(served), standin.charged()))
    assert booked(served) == pytest.approx(standin.charged(), rel=0.01)
    assert rung["metrics"]["accuracy"] > 0.9
    served.run("predict", rung["model_dir"], "data.csv", "--out", "out.csv")

    log = read_lines(served.run_folder() / "lora" / "cells" / "seed-42" / "log.jsonl")
    assert [line["step"] > 0 for line in log if line["event"] == "resumed"] == [True]
    unbroken = TrainingJob(tmp_path / "unbroken", "lora", tiny_model, labelled_rows(120), **recipe).train().steps()
    plans = [[(s["rows_crc32"], s["learning_rate"]) for s in each if s["event"] == "step"] for each in (log, unbroken)]
    assert plans[0] == plans[1]


def test_with_the_controller_killed_the_pod_goes_when_the_job_ends_and_resume_gets_the_model(
    served, standin, tiny_model
):
    served.configure(compute=[QUICK_RUNPOD | LEAVES_SOON], model=str(tiny_model))
    controller = served.start("run", "data.csv", "--rungs", "lora", "--yes")
    wait_for(lambda: list(served.root.glob("runs/*/leases/*/events.jsonl")), "the job")
    controller.kill()
    controller.communicate()
    wait_for(lambda: not standin.live_pods(), "the pod to remove itself")
    assert served.json("status")["leases"][0]["storage_daily_usd"] > 0

    [rung] = served.json("resume", "--yes")["rungs"]
    assert [(row["target"], row["outcome"]) for row in served.ledger_rows()] == [
        ("lora", "completed"),
        ("recovery", "completed"),
    ]
    assert (standin.live_pods(), standin.live_volumes()) == ([], [])
    assert standin.charged() <= booked(served) < standin.charged() + 0.002
    served.run("predict", rung["model_dir"], "data.csv", "--out", "out.csv")


def test_exec_takes_its_gpu_and_image_and_a_key_from_a_secret_block(served, standin, server):
    save = f"from prefect.blocks.system import Secret; Secret(value={KEY!r}).save('runpod-key', overwrite=True)"
    served.run("-c", save, program=[sys.executable])
    del served.env["RUNPOD_API_KEY"]
    served.configure(compute=[QUICK_RUNPOD | {"key_block": "runpod-key"}])
    options = "--gpu", "L40S", "--image", "runpod/pytorch:1.1"
    done = served.run(
        "exec", "-y", "--cap", "1", *options, "--", "sh", "-c", "echo $RUNGWAY_GPU $RUNGWAY_PER_DEVICE_BATCH"
    )
    assert "NVIDIA L40S 8" in done.stderr
    assert [pod.body["image"] for pod in standin.pods.values()] == ["runpod/pytorch:1.1"]
    [flow_run] = server.flow_runs(served, "run-command")
    assert KEY not in json.dumps([flow_run, server.read("logs", logs={"flow_run_id": {"any_": [flow_run["id"]]}})])


@pytest.mark.parametrize(
    ("entry", "key", "message"),
    [
        ({}, "wrong", "does not accept the key"),
        ({"gpu_order": ["RTX A4000"]}, KEY, "BATCH_TABLE has no row for NVIDIA RTX A4000"),
        ({"spot": True}, KEY, "withdrew spot"),
    ],
)
def test_preflight_spends_nothing(served, standin, entry, key, message):
    served.configure(compute=[QUICK_RUNPOD | entry]).env["RUNPOD_API_KEY"] = key
    assert message in served.run("exec", "-y", "--cap", "1", "--", "true", expect=2).stderr
    assert (standin.pods, standin.volumes) == ({}, {})


@pytest.mark.parametrize("scope", ["pods:read", "pods:write", "volumes:read"])
def test_a_key_without_a_scope_is_told_which(served, standin, scope):
    standin.key_lacks = {scope, "graphql"}
    assert f"does not grant {scope}" in served.json("exec", "-y", "--cap", "1", "--", "true", expect=2)["error"]
    assert (standin.pods, standin.live_volumes()) == ({}, [])


def test_an_empty_account_is_not_retried(served, standin, server):
    standin.balance = 0
    assert "balance is too low" in served.json("exec", "-y", "--cap", "1", "--", "true", expect=2)["error"]
    assert (standin.requests.count(("POST", "/v2/pods")), standin.live_volumes()) == (1, [])


def test_the_plan_says_by_when_results_without_a_volume_must_be_collected(served, standin):
    served.configure(compute=[QUICK_RUNPOD | {"datacenters": ["EU-RO-1"], "gpu_order": [A100]}])
    assert "under 2.0 hours" in served.run("exec", "--cap", "3.6", "--", "true", expect=2).stderr


def test_gpus_shows_stock_and_price(served, standin):
    standin.unlisted = {(A100, place) for place in PLACES}
    first = served.json("gpus")["providers"][0]["gpus"][0]
    assert (first["gpu"], first["hourly_usd"], first["stock"]["US-MD-1"]) == (A100, 1.795556, "NONE")
    assert "Try gpu_order: [NVIDIA L40S, " in served.run("gpus").stdout


@pytest.mark.parametrize(
    ("allowed", "result", "code"),
    [
        ({"delete"}, "ok", 0),
        pytest.param({"stop"}, "note", 0, marks=pytest.mark.long),
        pytest.param(set(), "failed", 1, marks=pytest.mark.long),
    ],
)
def test_doctor_finds_out_whether_a_pod_can_remove_itself(served, standin, allowed, result, code):
    standin.pod_key_may = allowed
    checks = {check["name"]: check["result"] for check in served.json("doctor", "--live", "-y", expect=code)["checks"]}
    assert [checks[name] for name in ("boot", "volume", "job", "training", "clean-up")] == ["ok"] * 5
    assert checks["self-removal"] == result
    assert (standin.live_pods(), standin.live_volumes()) == ([], [])
    assert standin.charged() <= booked(served) < min(standin.charged() + 0.01, 0.1)
