"""deployments/prefect.yaml against a real server and worker, from a folder full of names like ours."""

import json
import subprocess

import httpx
import pytest
from prefect.workers.process import ProcessWorker

from tests.support import BIN, DOLLAR_A_SECOND, REPOSITORY, Project, wait_for

PREFECT = (BIN / "prefect", "--no-prompt")


@pytest.fixture(scope="module")
def deployed(tmp_path_factory, server, tiny_model):
    with Project(tmp_path_factory.mktemp("deployed")) as project:
        project.env.update(PREFECT_API_URL=server.url, PREFECT_WORKER_QUERY_SECONDS="1")
        project.configure(data={"train": "data.csv"}, model=str(tiny_model))
        for name in ("flows/__init__.py", "tasks.py", "trainer.py"):
            project.write(name, "raise SystemExit('the user\\'s own module was imported')")
        # Not `prefect work-pool create`, which makes the server ask GitHub for worker metadata.
        template = ProcessWorker.get_default_base_job_template()
        pool = {"name": "rungway", "type": "process", "base_job_template": template}
        httpx.post(f"{server.url}/work_pools/", json=pool, trust_env=False).raise_for_status()
        project.run("deploy", "--all", "--prefect-file", REPOSITORY / "deployments" / "prefect.yaml", program=PREFECT)
        with (project.root / "worker.log").open("w") as log:
            elsewhere = tmp_path_factory.mktemp("worker")
            options = {"program": PREFECT, "cwd": elsewhere, "stdout": log, "stderr": subprocess.STDOUT}
            worker = project.start("worker", "start", "--pool", "rungway", **options)
        yield project
        worker.kill()
        worker.wait()


def watch(project, name, *parameters, expect=0):
    options = [word for parameter in parameters for word in ("-p", parameter)]
    process = project.start("deployment", "run", name, *options, "--watch", "--watch-interval", "1", program=PREFECT)
    out, err = process.communicate(timeout=300)
    assert process.returncode == expect, out + err + (project.root / "worker.log").read_text()


def test_a_deployment_trains_a_rung_in_the_project_it_was_deployed_from(deployed, server):
    stored = {each["name"]: each["parameters"]["project"] for each in server.read("deployments")}
    assert stored == dict.fromkeys(
        ["classical-floor", "frozen-probe", "lora", "full-ft", "default"], str(deployed.root)
    )
    watch(deployed, "train-rung/lora")
    assert list(deployed.root.glob("runs/*/lora/model/adapter/adapter_model.safetensors"))
    assert deployed.ledger_rows()[-1]["outcome"] == "completed"


def test_bad_data_fails_in_preflight_and_is_not_retried(deployed, server):
    deployed.write("bad.csv", "text,label\nfine,a\nunlabelled,\n")
    watch(deployed, "train-rung/lora", "data=bad.csv", expect=1)
    flow_run = server.flow_runs(deployed, "train-rung")[-1]
    assert (flow_run["run_count"], "bad.csv, line 3" in flow_run["state"]["message"]) == (1, True)
    assert [step["name"] for step in server.steps(flow_run, 4) if step["state_type"] == "FAILED"] == ["preflight"]


def test_cancelling_a_ladder_leaves_no_machine(deployed, server):
    deployed.write("paid.yaml", json.dumps({"compute": DOLLAR_A_SECOND, "recipe": {"epochs": 10000}, "rungs": "lora"}))
    deployed.run("deployment", "run", "ladder/default", "-p", "config=paid.yaml", program=PREFECT)
    wait_for(deployed.job_processes, "the job")
    deployed.run("flow-run", "cancel", server.flow_runs(deployed, "ladder")[-1]["id"], program=PREFECT)
    wait_for(lambda: deployed.books.leases()[-1].is_settled, "the lease to close")
    assert (deployed.books.leases()[-1].outcome, deployed.job_processes()) == ("cancelled", [])
    wait_for(lambda: server.flow_runs(deployed, "ladder")[-1]["state_type"] == "CANCELLED", "the state")
