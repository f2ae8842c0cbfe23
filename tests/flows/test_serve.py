"""What `rungway serve` does beyond running the deployments."""

import json
import os
import signal
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from tests.flows.routes import running, start_serving
from tests.support import Project, wait_for

LEAP_DAY = "0 2 29 2 *"


@pytest.fixture
def route(tmp_path, tiny_model):
    settings = {"data": {"train": "data.csv"}, "model": str(tiny_model), "rungs": "classical-floor", "ship": False}
    with running("serve", tmp_path, **settings, schedules=schedules(edited=5, contested=5)) as route:
        route.settings = settings
        yield route


def schedules(**caps):
    of_ladder = [{"name": name, "cron": LEAP_DAY, "parameters": {"cap_usd": cap}} for name, cap in caps.items()]
    return [{"name": "leap-day", "rung": "classical-floor", "cron": LEAP_DAY}, *of_ladder]


def edit_in_the_ui(route):
    route.edit("train-rung/lora", cap_usd=2, seeds="1,2")
    route.edit("sweep/default", cap_usd=100)
    route.api.patch(f"deployments/{route.deployment('smoke/default')['id']}", paused=True)
    route.edit_schedule("reap/default", "every-five-minutes", schedule={"interval": 600})
    route.edit_schedule("ladder/default", "contested", parameters={"schedule": "contested", "cap_usd": 1})
    edited = {"schedule": "edited", "cap_usd": 3, "seeds": [7]}
    route.edit_schedule("ladder/default", "edited", parameters=edited, schedule={"cron": "0 3 29 2 *"})


def assert_the_edits_hold(route):
    lora, sweep = (route.deployment(name)["parameters"] for name in ("train-rung/lora", "sweep/default"))
    assert (lora["cap_usd"], lora["seeds"], sweep.get("cap_usd")) == (2, "1,2", None)
    assert route.deployment("smoke/default")["paused"]
    assert route.deployment("reap/default")["schedules"][0]["schedule"]["interval"] == 600
    ladder = {each["slug"]: each for each in route.deployment("ladder/default")["schedules"]}
    assert {slug: (each["schedule"]["cron"], each["parameters"]["cap_usd"]) for slug, each in ladder.items()} == {
        "edited": ("0 3 29 2 *", 3),
        "contested": (LEAP_DAY, 1),
    }
    said = "\n".join(route.facts["notes"])
    for words in (
        "train-rung/lora: cap_usd stays 2,",
        "sweep/default: cap_usd was 100 in the UI, and is emptied",
        "Schedule edited: clock stays '0 3 29 2 *'",
        "Schedule contested: cap_usd stays 1, since that is stricter than rungway.yaml's 4.",
    ):
        assert words in said
    run = route.start_run("ladder/default", **ladder["edited"]["parameters"])
    wait_for(lambda: route.flow_run(run)["end_time"], "the edited schedule's run", 240)
    assert route.flow_run(run)["state_name"] == "Completed"


@pytest.mark.slow
def test_it_needs_its_password_shows_command_line_runs_tears_down_when_stopped_and_keeps_edits(route, tmp_path):
    project = route.project
    assert httpx.post(f"{route.api.url}/flow_runs/filter", trust_env=False).status_code == 401
    assert (route.elsewhere / "rungway-serve.json").stat().st_mode & 0o077 == 0
    bare = {name: value for name, value in project.env.items() if not name.startswith("PREFECT_API_")}
    subprocess.run(["rungway", "exec", "--", "true"], env=bare, cwd=project.root, check=True)
    assert [run["state_type"] for run in route.api.flow_runs(project, "run-command")] == ["COMPLETED"]

    [schedule] = (deployment := route.api.get("deployments/name/train-rung/classical-floor"))["schedules"]
    route.api.patch(f"deployments/{deployment['id']}/schedules/{schedule['id']}", active=False)
    config = str(project.write("slow.yaml", json.dumps({"recipe": {"epochs": 5_000}})))
    for _ in range(2):
        route.start_run("train-rung/lora", config=config)
    wait_for(lambda: len(list(project.root.glob("runs/*/leases/*/events.jsonl"))) == 3, "both jobs", 240)
    edit_in_the_ui(route)
    os.killpg(route.process.pid, signal.SIGINT)
    assert "nothing left running" in project.finish(route.process).stderr
    assert [row["outcome"] for row in project.ledger_rows()] == ["completed", "cancelled", "cancelled"]
    wait_for(lambda: not project.processes(), "its processes to go", 20)

    project.configure(**route.settings, schedules=schedules(edited=5, contested=4), budget={"run_cap_usd": 50})
    route.start()
    assert [run["state_type"] for run in route.api.flow_runs(project, "train-rung")] == ["CANCELLED"] * 2
    assert_the_edits_hold(route)
    names = "train-rung/classical-floor", "reap/default"
    again = [route.api.get(f"deployments/name/{name}") for name in names]
    assert [(each["paused"], each["schedules"][0]["active"]) for each in again] == [(False, False), (False, True)]
    with Project(tmp_path / "other") as other:
        other.configure().env.update(
            {name: project.env[name] for name in ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING")}
        )
        assert f"runs the deployments of {project.root}" in other.run("serve", expect=2).stderr


@contextmanager
def with_a_limit(server, room):
    """Refuses as Prefect's client expects of Prefect Cloud: with a 403 that speaks of the maximum number."""

    class Proxy(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.path == "/api/deployments/" and len(server.read("deployments")) >= room[0]:
                answer = httpx.Response(403, json={"detail": "You have reached the maximum number of deployments."})
            else:
                answer = server.http.request(self.command, self.path.removeprefix("/api"), content=body)
            self.send_response(answer.status_code)
            self.send_header("Content-Length", str(len(answer.content)))
            self.end_headers()
            self.wfile.write(answer.content)

        do_GET = do_POST = do_PATCH = do_DELETE = relay

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}/api"
        finally:
            proxy.shutdown()
            for each in server.read("deployments"):
                server.delete(f"deployments/{each['id']}")


@pytest.mark.slow
def test_with_room_for_five_deployments_reap_comes_first_and_the_user_chooses_the_rest(project, server):
    def serve(*options):
        process, facts = start_serving(project, *options)
        process.terminate()
        return facts, project.finish(process).stderr

    project.configure(schedules=[{"name": "big", "rung": "full-ft", "cron": LEAP_DAY}])
    with with_a_limit(server, room := [0]) as url:
        project.env["PREFECT_API_URL"] = url
        assert "without reap/default" in project.run("serve", expect=2).stderr
        room[0] = 5
        facts, said = serve()
        rungs = [f"train-rung/{rung}" for rung in ("full-ft", "classical-floor", "frozen-probe")]
        assert facts["deployments"] == ["reap/default", rungs[0], "ladder/default", *rungs[1:]]
        assert facts["did_not_fit"] == ["train-rung/lora", "reconcile/default", "smoke/default", "sweep/default"]
        assert "no room for train-rung/lora, reconcile/default, smoke/default and sweep/default" in said

        facts, said = serve("--deployments", "lora,ladder")
        assert facts["deployments"] == ["reap/default", "train-rung/lora", "ladder/default"]
        assert (facts["did_not_fit"], facts["schedules"]) == ([], [])
        assert "train-rung/frozen-probe was not chosen, and is deleted to make room" in said
        assert "Schedule big will not run" in said
