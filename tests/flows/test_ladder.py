"""The real command, a real Prefect server and real training."""

import json
import signal
import sys

import pytest

from tests.standins.openssh import serving_openssh
from tests.support import DOLLAR_A_SECOND, free_port, read_csv, read_lines, wait_for, write_csv

STEPS = ["preflight", "provision", "train", "persist", "teardown", "rollup", "score", "validate-ledger", "gate"]
CLASSICAL = ("run", "data.csv", "--rungs", "classical-floor")


def test_a_ladder_trains_books_recommends_and_predicts(served, server, tiny_model):
    result = served.json("run", "data.csv", "--model", tiny_model, "--seeds", "1,2", "--rungs", "lora,classical-floor")
    assert [(rung["rung"], rung["status"], rung["cost_usd"]) for rung in result["rungs"]] == [
        ("classical-floor", "completed", 0),
        ("lora", "completed", 0),
    ]
    floor, lora = result["rungs"]
    assert floor["metrics"]["accuracy"] > 0.9
    assert lora["gain"]["value"] == pytest.approx(lora["metrics"]["macro_f1"] - floor["metrics"]["macro_f1"])
    assert result["recommended"] == "classical-floor"
    assert lora["train_rows_per_s"] > 0
    assert "Ship classical-floor" in (served.root / result["report"]).read_text()
    assert [row["target"] for row in served.ledger_rows()] == ["classical-floor", "lora"]
    assert not served.processes()
    assert not list(served.books.home.path.glob("machines/*"))
    ours = [path for path in served.root.rglob("*.json") if path.parent.name != "adapter"]
    versions = {(path.name, json.loads(path.read_text())["format_version"]) for path in ours}
    assert {(name, version) for name, version in versions if version != 1} == {("classifier.json", 2), ("run.json", 2)}

    flow_run = server.flow_runs(served, "train-rung")[1]
    steps = server.steps(flow_run, 9)
    assert [step["name"] for step in steps] == STEPS
    assert [step["task_inputs"]["wait_for"][0]["id"] for step in steps[1:]] == [step["id"] for step in steps[:-1]]
    assert not any(step["tags"] or step["cache_key"] for step in steps)
    logs = server.read("logs", logs={"flow_run_id": {"any_": [flow_run["id"]]}})
    assert any("CPU uses sdpa attention" in log["message"] for log in logs)

    write_csv(
        served.root / "new.csv", [("007", "rain storm wind"), ("008", "=soup bread tea"), ("009", "")], ("id", "Text")
    )
    served.run("predict", lora["model_dir"], "new.csv", "--out", "out.csv")
    rows = read_csv(served.root / "out.csv")
    assert list(rows[0]) == ["id", "Text", "prediction", "prob_01", "prob_1.0", "prob_NA"]
    assert [(row["id"], row["Text"]) for row in rows] == [
        ("007", "rain storm wind"),
        ("008", "'=soup bread tea"),
        ("009", ""),
    ]
    assert sum(float(value) for value in list(rows[0].values())[3:]) == pytest.approx(1, abs=1e-5)
    served.run("predict", result["ship"]["model_dir"], "new.csv", "--out", "out.csv")
    first, _, empty = read_csv(served.root / "out.csv")
    assert (first["prediction"], first["confidence"], empty["confidence"]) == ("NA", first["prob_NA"], "")
    served.run("predict", floor["model_dir"], "new.csv", "--out", "out.jsonl")
    assert [(row["Text"], row["prediction"]) for row in read_lines(served.root / "out.jsonl")] == [
        ("rain storm wind", "NA"),
        ("=soup bread tea", "01"),
        ("", None),
    ]


def test_over_the_hard_cap_the_gate_fails_once_and_nothing_is_lost(served, server):
    served.spend(200.01)
    result = served.json(*CLASSICAL, expect=3)
    assert "over the hard cap" in result["error"]
    assert (served.root / result["rungs"][0]["model_dir"] / "head.safetensors").exists()
    assert [row["target"] for row in served.ledger_rows()] == ["earlier", "classical-floor"]
    [flow_run] = server.flow_runs(served, "train-rung")
    assert (flow_run["state_type"], flow_run["run_count"]) == ("FAILED", 1)
    assert [step["name"] for step in server.steps(flow_run, 9) if step["state_type"] == "FAILED"] == ["gate"]


def test_a_fault_in_scoring_fails_that_step_and_not_the_ledgers(served, server):
    served.run(*CLASSICAL)
    [cell] = served.run_folder().glob("classical-floor/cells/*")
    (cell / "metrics.json").unlink()
    (cell / "predictions-epoch-1.parquet").write_text("damaged")
    controller = served.start("resume")
    flow_run = wait_for(lambda: server.flow_runs(served, "train-rung")[1:], "the second run")[0]
    steps = {step["name"]: step["state_type"] for step in server.steps(flow_run, 5)}
    controller.kill()  # it would go on to its retries
    assert [name for name, state in steps.items() if state == "FAILED"] == ["score"]
    assert (steps["rollup"], steps["gate"]) == ("COMPLETED", "COMPLETED")


def test_a_damaged_ledger_exits_2_before_anything_is_rented(served, server):
    served.spend("about 90")
    before = served.books.csv.read_bytes()
    assert served.run(*CLASSICAL, expect=2).stderr.count("line 2, column est_cost_usd") == 1
    assert (served.books.csv.read_bytes(), served.books.leases()) == (before, [])
    assert server.flow_runs(served, "train-rung")[0]["run_count"] == 1


def start_long_lora(project, model, *arguments, **settings):
    project.configure(model=str(model), recipe={"epochs": 100, "checkpoint_seconds": 1}, **settings)
    return project.start("run", "data.csv", "--rungs", "lora", "--yes", *arguments)


def assert_resumed_without_repeating_a_step(project):
    log = read_lines(project.run_folder() / "lora" / "cells" / "seed-42" / "log.jsonl")
    assert [line["step"] > 0 for line in log if line["event"] == "resumed"] == [True]
    assert [line["step"] for line in log if line["event"] == "step"] == list(range(1, 301))


@pytest.mark.parametrize(
    ("victim", "outcome", "attempts"),
    [("trainer", "failed", 2), pytest.param("runner.py", "lost", 1, marks=pytest.mark.long)],
)
def test_a_job_killed_in_mid_training_resumes_from_its_checkpoint(
    served, server, tiny_model, victim, outcome, attempts
):
    controller = start_long_lora(served, tiny_model)
    wait_for(lambda: list(served.root.glob("runs/*/checkpoints/lora/*")), "a downloaded checkpoint")
    served.job_process(victim).kill()
    served.finish(controller)
    assert_resumed_without_repeating_a_step(served)
    assert [row["outcome"] for row in served.ledger_rows()] == [outcome, "completed"]
    # A lost machine loops within the attempt; any other transient failure is a flow retry.
    assert server.flow_runs(served, "train-rung")[0]["run_count"] == attempts


def test_ctrl_c_checkpoints_and_resume_goes_on_at_another_batch_row(served, tiny_model):
    controller = start_long_lora(served, tiny_model, compute=DOLLAR_A_SECOND)
    wait_for(lambda: list(served.root.glob("runs/*/checkpoints/lora/*")), "a downloaded checkpoint")
    controller.send_signal(signal.SIGINT)
    assert "rungway resume" in served.finish(controller, expect=130).stderr
    assert not served.processes()
    served.configure(batch_table={"CPU": {"per_device": 32, "grad_accum": 1}}, recipe={"epochs": 1})
    assert served.json("resume")["cost_usd"] == pytest.approx(float(served.ledger_rows()[0]["est_cost_usd"]))
    assert_resumed_without_repeating_a_step(served)
    assert (
        json.loads(next(served.root.glob("runs/*/lora/cells/*/record.json")).read_text())["batch"]["per_device"] == 32
    )


def test_a_non_finite_gradient_is_not_retried_or_ranked(served, server, tiny_model):
    served.configure(
        model=str(tiny_model), recipe={"learning_rate": 1e30}, rungs=["classical-floor", "lora", "full-ft"]
    )
    result = served.json("run", "data.csv", expect=1)
    assert "not finite" in result["error"]
    assert [rung["status"] for rung in result["rungs"]] == ["completed", "failed", "skipped"]
    assert result["recommended"] == "classical-floor"
    assert [run["run_count"] for run in server.flow_runs(served, "train-rung")] == [1, 1]


def test_a_host_that_is_down_is_passed_over_for_one_that_trains_over_ssh(served, tiny_model, tmp_path):
    with serving_openssh(tmp_path / "box", served.root) as config:
        box = {"provider": "ssh", "host": "gpu-box", "ssh_config": str(config), "python": sys.executable}
        served.configure(compute=[box | {"port": free_port()}, box], model=str(tiny_model))
        done = served.run("run", "data.csv", "--rungs", "frozen-probe")
    assert "Connection refused" in done.stderr
    assert [(row["provider"], row["outcome"]) for row in served.ledger_rows()] == [("ssh", "completed")]
    assert (served.run_folder() / "frozen-probe" / "model" / "head.safetensors").exists()
    assert not list(tmp_path.glob("box/.cache/rungway/jobs/*"))


def test_a_signal_between_two_retries_is_a_cancellation_too(served, server, tiny_model):
    controller = start_long_lora(served, tiny_model)
    wait_for(lambda: list(served.root.glob("runs/*/checkpoints/lora/*")), "a downloaded checkpoint")
    served.job_process("trainer").kill()
    wait_for(lambda: server.flow_runs(served, "train-rung")[0]["state_name"] == "AwaitingRetry", "the wait")
    controller.terminate()
    served.finish(controller, expect=143)
    assert [server.flow_runs(served, flow)[0]["state_type"] for flow in ("ladder", "train-rung")] == ["CANCELLED"] * 2
    assert (served.run_folder() / "report.html").exists()
