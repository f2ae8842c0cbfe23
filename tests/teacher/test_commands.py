"""The real commands, with a real Prefect server."""

import json
import shlex
import signal
import subprocess
import sys

import httpx
import pytest

import rungway
from tests.labelling.helpers import tickets, write_rows
from tests.support import BIN, REPOSITORY, free_port, read_csv, wait_for, write_csv

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_label_asks_first_and_is_a_flow_that_ends_at_the_gate(shop, served, server):
    shop = shop(tickets(60))
    command = "label", *shop.arguments, "--cap", 2, "--out", "labels/teacher.csv"
    refused = served.run(*command, expect=2)
    assert f"sends up to 60 texts to stand-in at {shop.host.url[7:-3]}; about $" in refused.stderr
    assert "at most $2.00" in refused.stderr
    assert shop.host.requests == []

    results = served.json(*command, "--yes")

    assert (results["rows"], results["api_calls"], results["teacher"]) == (60, 60, "stand-in")
    assert results["cost_usd"] == pytest.approx(float(shop.host.bill), abs=1e-6)
    assert results["out"] == str(served.root / "labels/teacher.csv")
    [flow_run] = server.flow_runs(served, "label")
    assert [step["name"] for step in server.steps(flow_run, 7)] == [
        "preflight", "buy-labels", "write-sheet", "rollup", "validate-ledger", "gate", "report",
    ]  # fmt: skip
    artifacts = server.read("artifacts", flow_runs={"id": {"any_": [flow_run["id"]]}})
    assert {"labels-teacher", "progress-teacher", "budget-teacher"} <= {artifact["key"] for artifact in artifacts}
    served.run("report")
    for page in (served.run_folder() / "report.html", served.root / "runs/report.html"):
        assert "Calls to language models" in page.read_text()
        assert "60 rows are model-labelled" in page.read_text()
    assert served.json("ledger", "check")["total_usd"] == results["cost_usd"]


def test_a_key_from_a_secret_block_goes_only_to_the_address_beside_it(shop, served):
    key = "sk-kept-in-a-block"
    elsewhere, shop = shop(tickets(4)), shop(tickets(4), key=key)
    save = f"from prefect.blocks.system import Secret; Secret(value={key!r}).save('teacher-key', overwrite=True)"
    served.run("-c", save, program=[sys.executable])
    served.configure(teacher={"url": shop.host.url, "key_block": "teacher-key"})
    elsewhere.teacher_flags["teacher"] = "another"

    served.run("label", *shop.arguments, "--cap", 1, "--yes", "--out", "one.csv")
    served.run("label", *elsewhere.arguments, "--cap", 1, "--yes", "--out", "other.csv")

    assert shop.host.billed.total() == elsewhere.host.billed.total() == 4
    assert key not in repr(elsewhere.host.requests)
    assert [path for path in served.root.rglob("*") if path.is_file() and key.encode() in path.read_bytes()] == []


def test_status_sees_the_calls_and_a_killed_run_is_resumed_into_a_model(shop, served):
    shop = shop(tickets(200))
    test = tickets(60, seed=1)
    write_csv(served.root / "test.csv", test)
    shop.host.labels |= dict(test[6:])
    served.configure(teacher={"parallel": 1}, compute=[{"provider": "local", "hourly_rate_usd": 1}])
    shop.host.faults.extend([None] * 30 + ["timeout"])
    command = served.start("run", *shop.arguments, "--test", "test.csv", "--metric", "accuracy", "--cap", 1, "--yes")
    wait_for(lambda: not shop.host.faults, "the call that hangs")
    [lease] = served.json("status")["leases"]
    assert (lease["state"], lease["target"]) == ("calling", "teacher")
    assert 31 <= lease["api_calls"] <= 33
    command.send_signal(signal.SIGKILL)
    command.communicate()
    assert [run["status"] for run in served.json("runs")["runs"]] == ["interrupted"]

    done = served.run("resume", "--yes")

    assert shop.host.billed.total() == 261
    assert [row["target"] for row in served.ledger_rows()] == ["teacher", "teacher", "classical-floor"]
    result = json.loads((served.run_folder() / "result.json").read_text())
    assert result["cost_usd"] == pytest.approx(float(shop.booked()))
    assert result["teacher"]["metrics"]["accuracy"] == pytest.approx(0.9)
    [row] = (line for line in done.stdout.splitlines() if line.startswith("teacher"))
    assert "0.900" in row
    assert "per 1,000" in row
    page = (served.run_folder() / "report.html").read_text()
    assert "for 1,000 texts" in page
    assert "Test accuracy" in page
    assert "Agreement, accuracy" in page  # the candidates were held out on the teacher's labels
    assert "no label to be wrong" not in page
    served.run("report")
    assert "<small>agreement with its teacher</small>" in (served.root / "runs/report.html").read_text()
    assert "200 rows are model-labelled" in (served.run_folder() / "classical-floor/model/README.md").read_text()
    for entry in result["entries"]:
        if entry["title"] == "Teacher":
            assert "learns its teacher's mistakes" in served.run(*shlex.split(entry["command"])[1:]).stderr
    assert (served.root / "labels/1.xlsx").exists()


def test_from_python_the_scores_are_agreement_until_a_person_has_labelled_random_rows(shop, served, monkeypatch):
    shop = shop(tickets(200))
    monkeypatch.setenv("PREFECT_API_URL", served.env["PREFECT_API_URL"])
    monkeypatch.chdir(served.root)
    teacher = {"teacher": "stand-in", "teacher_url": shop.host.url, "teacher_price": (1, 4)}
    result = rungway.run("pool.csv", classes="classes.txt", rungs=["classical-floor"], cap_usd=1, yes=True, **teacher)
    assert (result["agreement"], result["api_calls"]) == (True, 200)
    served.run("report")
    for page in (served.run_folder() / "report.html", served.root / "runs/report.html"):
        assert "agreement with its teacher" in page.read_text()
    evaluated = served.run("evaluate", result["ship"]["model_dir"], served.run_folder() / "teacher.csv")
    assert "agreement with that model" in evaluated.stdout

    served.run("export", result["ship"]["model_dir"], "--format", "onnx", "--out", "exported")
    assert "200 rows are model-labelled" in (served.root / "exported/README.md").read_text()

    commands = {entry["title"]: shlex.split(entry["command"] or "")[1:] for entry in result["entries"]}
    served.run(*commands["Teacher"][:-1], "labels/1.csv")
    rows = read_csv(served.root / "labels/1.csv")[:60]
    write_rows(served.root / "labels/1.csv", [row | {"label": dict(shop.rows)[row["text"]]} for row in rows])
    again = served.json(*commands["Retrain"], "--labels", "labels")
    assert (again["agreement"], again["teacher"]["test_rows"], again["api_calls"]) == (False, 60, 0)


def test_a_project_over_its_hard_cap_buys_nothing(shop, served):
    shop = shop(tickets(10))
    served.spend(201)
    result = served.json("label", *shop.arguments, "--yes", "--out", "sheet.csv", expect=3)
    assert (result["status"], shop.host.requests) == ("over-budget", [])


def test_a_real_server_with_a_small_model_labels_the_example(served):
    port = free_port()
    example = read_csv(REPOSITORY / "rungway/example/messages.csv")
    write_csv(served.root / "pool.csv", [[row["text"]] for row in example[:8]], ["text"])
    served.write("classes.txt", "\n".join(classes := sorted({row["label"] for row in example})))
    served.configure(teacher={"parallel": 2, "timeout_seconds": 600, "max_output_tokens": 50})
    command = [sys.executable, BIN / "transformers", "serve", SMALL_MODEL, "--host", "127.0.0.1", "--port", str(port)]
    with (served.root.parent / "serve.log").open("w") as log:
        host = subprocess.Popen(
            [*command, "--device", "cpu", "--dtype", "float32"], env=served.env, stdout=log, stderr=log
        )

    def is_up():
        assert host.poll() is None, (served.root.parent / "serve.log").read_text()
        try:
            return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
        except httpx.TransportError:
            return False

    try:
        wait_for(is_up, "transformers serve", 600)
        teacher = "--teacher", SMALL_MODEL, "--teacher-url", f"http://127.0.0.1:{port}/v1", "--teacher-price", "1,1"
        results = served.json("label", "pool.csv", "--classes", "classes.txt", *teacher, "--yes", "--out", "sheet.csv")
    finally:
        host.kill()
        host.wait()
    labels = [row["label"] for row in read_csv(served.root / "sheet.csv")]
    assert (len(labels), results["api_calls"], results["unclear_calls"]) == (8, 8, 0)
    assert set(labels) <= {"", *classes}
    assert any(labels)
    assert 8 * 80 < results["cost_usd"] * 10**6 < 8 * 250
