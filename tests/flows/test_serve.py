"""What `rungway serve` does beyond running the deployments."""

import json
import os
import signal
import subprocess

import httpx
import pytest

from tests.flows.routes import running
from tests.support import Project, wait_for


@pytest.fixture
def route(tmp_path, tiny_model):
    schedules = [{"name": "leap-day", "rung": "classical-floor", "cron": "0 2 29 2 *"}]
    with running("serve", tmp_path, data={"train": "data.csv"}, model=str(tiny_model), schedules=schedules) as route:
        yield route


@pytest.mark.slow
def test_it_needs_its_password_shows_command_line_runs_and_tears_down_when_stopped(route, tmp_path):
    project = route.project
    assert httpx.post(f"{route.api.url}/flow_runs/filter", trust_env=False).status_code == 401
    assert (route.elsewhere / "rungway-serve.json").stat().st_mode & 0o077 == 0
    bare = {name: value for name, value in project.env.items() if not name.startswith("PREFECT_API_")}
    subprocess.run(["rungway", "exec", "--", "true"], env=bare, cwd=project.root, check=True)
    assert [run["state_type"] for run in route.api.flow_runs(project, "run-command")] == ["COMPLETED"]

    [schedule] = (deployment := route.api.get("deployments/name/train-rung/classical-floor"))["schedules"]
    route.api.patch(f"deployments/{deployment['id']}/schedules/{schedule['id']}", active=False)
    config = str(project.write("slow.yaml", json.dumps({"recipe": {"epochs": 100_000}})))
    for _ in range(2):
        route.start_run("train-rung/lora", config=config)
    wait_for(lambda: len(list(project.root.glob("runs/*/leases/*/events.jsonl"))) == 3, "both jobs", 240)
    os.killpg(route.process.pid, signal.SIGINT)
    assert "nothing left running" in project.finish(route.process).stderr
    assert [row["outcome"] for row in project.ledger_rows()] == ["completed", "cancelled", "cancelled"]
    wait_for(lambda: not project.processes(), "its processes to go", 20)

    route.start()
    names = "train-rung/classical-floor", "reap/default"
    again = [route.api.get(f"deployments/name/{name}") for name in names]
    assert [(each["paused"], each["schedules"][0]["active"]) for each in again] == [(False, False), (False, True)]
    with Project(tmp_path / "other") as other:
        other.configure().env.update(
            {name: project.env[name] for name in ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING")}
        )
        assert f"runs the deployments of {project.root}" in other.run("serve", expect=2).stderr
