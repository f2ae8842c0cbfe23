"""The real command against the Modal stand-in, alone and behind RunPod's."""

import json
import sys

import pytest

from tests.providers.rigs import QUICK_MODAL, QUICK_RUNPOD
from tests.standins.modal import TOKEN_ID, TOKEN_SECRET, serving_modal
from tests.standins.runpod import PLACES, serving_runpod
from tests.support import MINILM, labelled_rows, read_lines, wait_for
from tests.trainer.helpers import TrainingJob

A100 = "NVIDIA A100-SXM4-80GB"


@pytest.fixture
def standin(served):
    with serving_modal() as standin:
        served.env.update(standin.environment)
        served.configure(compute=[QUICK_MODAL])
        yield standin


def test_lora_loses_its_pod_finds_runpod_sold_out_and_finishes_on_modal(served, standin, tiny_model, tmp_path):
    recipe = {"epochs": 10, "learning_rate": 1e-4, "checkpoint_seconds": 2}
    served.configure(compute=[QUICK_RUNPOD | {"gpu_order": [A100]}, QUICK_MODAL], model=MINILM, recipe=recipe)
    with serving_runpod() as runpod:
        served.env.update(runpod.environment)
        controller = served.start("run", "data.csv", "--rungs", "lora", "--cap", "3", "--yes", "--json")
        wait_for(lambda: list(served.root.glob("runs/*/checkpoints/lora/*")) or controller.poll(), "a checkpoint", 300)
        runpod.sold_out = {(A100, place) for place in PLACES}
        runpod.live_pods()[0].end()
        [rung] = json.loads(served.finish(controller).stdout)["rungs"]
        assert (runpod.live_pods(), runpod.live_volumes()) == ([], [])
        charged = runpod.charged() + standin.charged()

    assert [(row["provider"], row["outcome"] or row["target"]) for row in served.ledger_rows()] == [
        ("modal", "model-cache"),
        ("runpod", "lost"),
        *[("runpod", "no-capacity")] * 3,
        ("modal", "completed"),
    ]
    assert (standin.live_sandboxes(), standin.stored("jobs/"), served.processes()) == ([], [], [])
    assert any("MiniLM" in path for path in standin.stored("cache/"))
    assert charged <= served.json("ledger", "check")["total_usd"] < 1.1 * charged
    assert rung["metrics"]["accuracy"] > 0.9

    log = read_lines(served.run_folder() / "lora" / "cells" / "seed-42" / "log.jsonl")
    assert [line["step"] > 0 for line in log if line["event"] == "resumed"] == [True]
    unbroken = TrainingJob(tmp_path / "unbroken", "lora", tiny_model, labelled_rows(120), **recipe).train().steps()
    plans = [[(s["rows_crc32"], s["learning_rate"]) for s in each if s["event"] == "step"] for each in (log, unbroken)]
    assert plans[0] == plans[1]


def test_a_preempted_command_finds_modal_full_and_ends_at_home_from_its_checkpoint(served, standin, server):
    served.configure(compute=[QUICK_MODAL | {"gpu_order": ["L4"]}, {"provider": "local"}])
    standin.grace_s = 10
    script = """cd "$RUNGWAY_CHECKPOINT_DIR"; [ -e step ] && exec cp step "$RUNGWAY_OUTPUT_DIR"
        trap 'echo 7 > step; exit' TERM; echo up; sleep 100 & wait"""
    controller = served.start("exec", "-y", "--cap", "1", "--resumable", "--", "sh", "-c", script)
    wait_for(lambda: list(served.root.glob("runs/*/leases/*/job.log")), "the job")
    standin.sold_out = {"L4"}
    standin.preempt(*standin.live_sandboxes())
    served.finish(controller)
    endings = [(row["provider"], row["outcome"]) for row in served.ledger_rows()]
    assert endings == [("modal", "lost"), ("modal", "no-capacity"), ("local", "completed")]
    assert (served.run_folder() / "command" / "step").read_text() == "7\n"
    [flow_run] = server.flow_runs(served, "run-command")
    artifacts = server.read("artifacts", artifacts={"flow_run_id": {"any_": [flow_run["id"]]}})
    assert "| modal L4 | still in the queue" in {each["key"]: each["data"] for each in artifacts}["failover-command"]
    wanted = {"resource": {"id": [f"rungway.run.{served.run_folder().name}"]}}
    [event] = wait_for(lambda: server.read("events", filter=wanted)["events"], "the event")
    assert (event["event"], event["payload"]["place"]) == ("rungway.failover", "modal L4")


@pytest.mark.parametrize("source", ["file", "block"])
def test_the_login_comes_from_modals_own_file_or_a_block(served, standin, tmp_path, source):
    del served.env["MODAL_TOKEN_ID"], served.env["MODAL_TOKEN_SECRET"]
    assert "modal setup" in served.run("gpus", expect=2).stderr
    if source == "file":
        served.env["MODAL_CONFIG_PATH"] = str(path := tmp_path / "modal.toml")
        path.write_text(f'[me]\ntoken_id = "{TOKEN_ID}"\ntoken_secret = "{TOKEN_SECRET}"\nactive = true\n')
    else:
        block = f"Secret(value='{TOKEN_ID}:{TOKEN_SECRET}').save('modal', overwrite=True)"
        served.run("-c", f"from prefect.blocks.system import Secret; {block}", program=[sys.executable])
        served.configure(compute=[QUICK_MODAL | {"token_block": "modal"}])
    [report] = served.json("gpus")["providers"]
    assert (report["gpus"][0]["gpu"], report["gpus"][0]["hourly_usd"]) == ("L4", pytest.approx(1.467, abs=0.001))


def test_doctor_tries_a_real_sandbox(served, standin):
    checks = {check["name"]: check["result"] for check in served.json("doctor", "--live", "-y")["checks"]}
    assert [checks[name] for name in ("modal", "boot", "logs", "stop", "job", "training", "clean-up")] == ["ok"] * 7
    assert (standin.live_sandboxes(), standin.stored("jobs/")) == ([], [])
    assert standin.charged() <= served.json("ledger", "check")["total_usd"] < min(standin.charged() + 0.01, 0.1)
