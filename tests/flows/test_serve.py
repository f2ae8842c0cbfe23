"""What `rungway serve` does beyond running the deployments."""

import json
import os
import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager

import httpx
import pytest

from rungway.leasing.errors import StillBillingError
from rungway.server.supervisor import tear_down_runs
from tests.flows.routes import UNTOUCHED, proxy, running, start_serving
from tests.support import Project, prefect_server, wait_for

LEAP_DAY = "0 2 29 2 *"


@pytest.fixture
def route(tmp_path, tiny_model):
    settings = {"data": {"train": "data.csv"}, "model": str(tiny_model), "rungs": "classical-floor", "ship": False}
    scheduled = schedules(edited=5, deleted=5, dropped=5)
    # `serve` finds its flows' processes by their process group, which forks would not be in.
    with running("serve", tmp_path, shortcuts=False, **settings, schedules=scheduled) as route:
        route.settings = settings
        yield route


def schedules(**caps):
    of_ladder = [{"name": name, "cron": LEAP_DAY, "parameters": {"cap_usd": cap}} for name, cap in caps.items()]
    return [{"name": "leap-day", "rung": "classical-floor", "cron": LEAP_DAY}, *of_ladder]


def edit_in_the_ui(route):
    route.edit("train-rung/lora", cap_usd=2, seeds="1,2")
    route.edit("sweep/default", cap_usd=100)
    route.api.patch(f"deployments/{route.deployment('ladder/default')['id']}", tags=["mine"], description="Ours.")
    route.api.patch(f"deployments/{route.deployment('smoke/default')['id']}", paused=True)
    route.edit_schedule("reap/default", "every-five-minutes", schedule={"interval": 600}, active=False)
    route.edit_schedule("train-rung/classical-floor", "leap-day", active=False)
    route.edit_schedule("ladder/default", "edited", {"cap_usd": 3, "seeds": [7]}, schedule={"cron": "0 3 29 2 *"})
    deleted = route.schedule("ladder/default", "deleted")
    route.api.delete(f"deployments/{deleted['deployment_id']}/schedules/{deleted['id']}")
    for name in ("ladder/default", "reconcile/default"):
        route.add_schedule(name, {"cron": "0 4 29 2 *"})


def assert_the_edits_hold(route, notes):
    """Takes the notes of registering again, with `dropped` gone from rungway.yaml and a run's cap lowered to $50."""
    lora, sweep = (route.deployment(name)["parameters"] for name in ("train-rung/lora", "sweep/default"))
    assert (lora["cap_usd"], lora["seeds"], sweep["cap_usd"]) == (2, "1,2", 100)
    ladder = route.deployment("ladder/default")
    assert (ladder["tags"], ladder["description"]) == (["mine"], "Ours.")
    assert {
        each["slug"]: (each["schedule"]["cron"], each["parameters"], each["active"]) for each in ladder["schedules"]
    } == {
        None: ("0 4 29 2 *", UNTOUCHED, True),
        "edited": (LEAP_DAY, {"schedule": "edited", "cap_usd": 5}, True),
        "deleted": (LEAP_DAY, {"schedule": "deleted", "cap_usd": 5}, False),
    }
    assert {each["slug"] for each in route.deployment("reconcile/default")["schedules"]} == {"daily", None}
    assert [each["name"] for each in route.api.read("deployments") if each["paused"]] == ["default"]
    assert route.deployment("smoke/default")["paused"]
    assert not route.schedule("train-rung/classical-floor", "leap-day")["active"]
    reap = route.schedule("reap/default", "every-five-minutes")
    assert (reap["schedule"]["interval"], reap["active"]) == (600, True)
    said = " ".join(" ".join(notes).split())
    for words in (
        "sweep/default: its cap_usd is $100.00, so budget.run_cap_usd of $50.00 applies.",
        "Schedule edited: cap_usd is 5 in rungway.yaml and 3 in Prefect, where it is now replaced.",
        "Schedule deleted: it was deleted in Prefect",
        "Schedule dropped is removed",
    ):
        assert words in said
    assert "Schedule edited: it was deleted" not in said


def assert_saving_waits_for_a_busy_database(route):
    path = f"deployments/{route.deployment('train-rung/full-ft')['id']}"
    later = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2100-01-01T00:00:00Z"}}
    with closing(sqlite3.connect(route.elsewhere / "prefect.db", timeout=60)) as database, ThreadPoolExecutor() as pool:
        database.execute("UPDATE flow SET tags = tags")
        save = pool.submit(route.api.http.patch, path, json={"tags": []})
        submit = pool.submit(route.api.http.post, f"{path}/create_flow_run", json={"state": later})
        wait([save, submit], timeout=1)
        database.commit()
    assert (save.result().status_code, submit.result().status_code) == (204, 201)
    route.api.delete(f"flow_runs/{submit.result().json()['id']}")


def test_it_needs_its_password_shows_command_line_runs_tears_down_when_stopped_and_keeps_edits(route, tmp_path):
    project = route.project
    assert httpx.post(f"{route.api.url}/flow_runs/filter", trust_env=False).status_code == 401
    assert (route.elsewhere / "rungway-serve.json").stat().st_mode & 0o077 == 0
    bare = {name: value for name, value in project.env.items() if not name.startswith("PREFECT_API_")}
    subprocess.run(["rungway", "exec", "--", "true"], env=bare, cwd=project.root, check=True)
    assert [run["state_type"] for run in route.api.flow_runs(project, "run-command")] == ["COMPLETED"]

    assert_saving_waits_for_a_busy_database(route)

    config = str(project.write("slow.yaml", json.dumps({"recipe": {"epochs": 5_000}})))
    for _ in range(2):
        route.start_run("train-rung/lora", config=config)
    wait_for(lambda: len(list(project.root.glob("runs/*/leases/*/events.jsonl"))) == 3, "both jobs", 240)
    edit_in_the_ui(route)
    os.killpg(route.process.pid, signal.SIGINT)
    assert "nothing left running" in project.finish(route.process).stderr
    assert [row["outcome"] for row in project.ledger_rows()] == ["completed", "cancelled", "cancelled"]
    wait_for(lambda: not project.processes(), "its processes to go", 20)

    project.configure(**route.settings, schedules=schedules(edited=5, deleted=5), budget={"run_cap_usd": 50})
    route.start()
    started = [run for run in route.api.flow_runs(project, "train-rung") if not run["auto_scheduled"]]
    assert [run["state_type"] for run in started] == ["CANCELLED"] * 2
    assert_the_edits_hold(route, route.facts["notes"])
    with Project(tmp_path / "other") as other:
        other.configure().env.update(
            {name: project.env[name] for name in ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING")}
        )
        assert f"runs the deployments of {project.root}" in other.run("serve", expect=2).stderr


@contextmanager
def with_a_limit(home, room):
    """Refuses as Prefect's client expects of Prefect Cloud: with a 403 that speaks of the maximum number."""

    def refuse(path):
        if path == "/api/deployments/" and len(server.read("deployments")) >= room[0]:
            return httpx.Response(403, json={"detail": "You have reached the maximum number of deployments."})
        return None

    with prefect_server(home) as server, proxy(server, refuse) as url:
        yield url


@pytest.mark.slow
def test_deploying_to_a_pool_again_keeps_the_same_edits(tmp_path):
    with running("worker", tmp_path, schedules=schedules(edited=5, deleted=5, dropped=5)) as route:
        edit_in_the_ui(route)
        route.project.configure(schedules=schedules(edited=5, deleted=5), budget={"run_cap_usd": 50})
        assert_the_edits_hold(route, route.deploy().stdout.splitlines())
        for stored in route.api.read("deployments"):
            assert set(stored["parameters"]) == set(stored["parameter_openapi_schema"]["properties"])


@pytest.mark.slow
def test_with_room_for_five_deployments_reap_comes_first_and_the_user_chooses_the_rest(project, tmp_path):
    def serve(*options):
        process, facts = start_serving(project, *options)
        process.terminate()
        return facts, project.finish(process).stderr

    project.configure(schedules=[{"name": "big", "rung": "full-ft", "cron": LEAP_DAY}])
    with with_a_limit(tmp_path, room := [0]) as url:
        project.env["PREFECT_API_URL"] = url
        assert "without reap/default" in project.run("serve", expect=2).stderr
        room[0] = 5
        facts, said = serve()
        rungs = [f"train-rung/{rung}" for rung in ("full-ft", "classical-floor", "frozen-probe")]
        assert facts["deployments"] == ["reap/default", rungs[0], "ladder/default", *rungs[1:]]
        assert facts["did_not_fit"] == [
            "train-rung/lora",
            *(f"{flow}/default" for flow in ("reconcile", "smoke", "sweep", "label", "drift")),
        ]
        assert "no room for train-rung/lora, reconcile/default, smoke/default, sweep/default, label/default and" in said

        facts, said = serve("--deployments", "lora,ladder")
        assert facts["deployments"] == ["reap/default", "train-rung/lora", "ladder/default"]
        assert (facts["did_not_fit"], facts["schedules"]) == ([], [])
        assert "train-rung/frozen-probe was not chosen, and is deleted to make room" in said
        assert "Schedule big will not run" in said


@pytest.mark.parametrize("account", ["runpod"], indirect=True)
def test_a_machine_that_is_left_at_the_end_comes_with_the_command_that_saves_its_work(account, monkeypatch):
    account.rent("sleep 600").release()
    monkeypatch.setenv("RUNPOD_API_KEY", "another-accounts-key")
    with pytest.raises(StillBillingError, match="`rungway cancel run`"):
        tear_down_runs({(str(account.root), "run")})
