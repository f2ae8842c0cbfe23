"""The deployments against a real server, run by `rungway serve` and by a worker alike."""

import json
import sys
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise

import httpx
import pytest

from rungway.jobs.ending import ending_of
from rungway.jobs.presence import ask_to_stop
from rungway.jobs.run import Run
from rungway.ladder.cells import shipped
from rungway.ladder.record import training_of
from tests.flows.routes import PAUSE, running
from tests.labelling.helpers import CLASSES, Desk, tickets
from tests.ladder.helpers import ship
from tests.standins.teacher import TeacherServer
from tests.support import REPOSITORY, labelled_rows, tagged_rows, wait_for, write_csv

SCHEDULES = [
    {"name": "leap-day", "rung": "classical-floor", "cron": "0 2 29 2 *", "skip_unchanged": True},
    {"name": "often", "rung": "classical-floor", "every_minutes": 1, "active": False, "parameters": {"seeds": [7]}},
]
ENDLESS = {"compute": [{"provider": "local", "hourly_rate_usd": 36}], "recipe": {"epochs": 5_000}, "rungs": "lora"}


@pytest.fixture(scope="module", params=["serve", "worker"])
def route(request, tmp_path_factory, tiny_model):
    settings = {"data": {"train": "data.csv"}, "model": str(tiny_model), "schedules": SCHEDULES}
    with running(request.param, tmp_path_factory.mktemp(request.param), **settings) as route:
        route.settings = settings
        yield route


def start(route, deployment, settings=None, **parameters):
    if settings:
        parameters["config"] = str(route.project.write("extra.yaml", json.dumps(settings)))
    return route.start_run(deployment, **parameters)


def ended(route, flow_run_id):
    def final():
        run = route.flow_run(flow_run_id)
        return run["state_type"] in ("COMPLETED", "FAILED", "CANCELLED", "CRASHED") and run

    return wait_for(final, "the flow run to end", 240)


def leases_of(route, flow_run_id):
    return [lease for lease in route.project.books.leases() if lease.run_id.endswith(flow_run_id[-6:])]


def run_of(route, flow_run_id):
    [folder] = route.project.root.glob(f"runs/*{flow_run_id[-6:]}")
    return Run.open(route.project.root, folder.name)


def steps_of(route, flow_run_id, last):
    def recorded():
        tasks = route.api.read("task_runs", flow_runs={"id": {"any_": [flow_run_id]}})
        states = {task["name"]: task["state_type"] for task in tasks}
        return last in states and not {"PENDING", "RUNNING"} & set(states.values()) and states

    return wait_for(recorded, "the steps")


def rungs_of(route, flow_run_id):
    return route.api.read("flow_runs", flow_runs={"parent_flow_run_id": {"any_": [flow_run_id]}}, sort="START_TIME_ASC")


def assert_tells_the_result(route, flow_run_id, run, model):
    result = run.read_json("result.json")
    score = (result["ship"] or {}).get("metrics") or result["rungs"][0]["model_metrics"]
    told = f"{score['macro_f1']:.3f} macro F1", f"Model: {run.path / model}", f"Report: {run.path / 'report.html'}"
    artifact, state = route.artifacts(flow_run_id)["results"], route.flow_run(flow_run_id)["state"]
    for text in (artifact, route.log_of(flow_run_id), state["message"]):
        assert [words for words in told if words not in text] == []
    assert (run.path / model / "classifier.json").exists()
    assert (run.path / "report.html").exists()
    assert ending_of(run).status == "completed"


def assert_explained(route, flow_run_id, *words):
    """In the form's words, and with nothing of the engine's."""
    message, log = ended(route, flow_run_id)["state"]["message"], route.log_of(flow_run_id)
    assert [each for each in words if each not in message or each not in log] == [], message
    noise = "Traceback", "unexpected exception", "Crash", "--cap", "--text-column", "rungway resume"
    assert [each for each in noise if each in message + log] == [], log


def trainer_at_work(route, flow_run_id, event=b'"training"'):
    def events():
        return route.project.root.glob(f"runs/*{flow_run_id[-6:]}/leases/*/events.jsonl")

    wait_for(lambda: any(event in path.read_bytes() for path in events()), "training", 240)


def test_both_routes_register_the_same_deployments_and_schedules(route):
    flows = {flow["id"]: flow["name"] for flow in route.api.read("flows")}
    stored = {f"{flows[each['flow_id']]}/{each['name']}": each for each in route.api.read("deployments")}
    assert {name: {(each["slug"], each["active"]) for each in own["schedules"]} for name, own in stored.items()} == {
        "train-rung/classical-floor": {("leap-day", True)},
        **{f"train-rung/{rung}": set() for rung in ("frozen-probe", "lora", "full-ft")},
        **{f"{flow}/default": set() for flow in ("ladder", "smoke", "sweep", "label", "drift")},
        "reap/default": {("every-five-minutes", True)},
        "reconcile/default": {("daily", True)},
    }
    assert {each["parameters"]["project"] for each in stored.values()} == {str(route.project.root)}
    for each in stored.values():
        assert all(field["description"] for field in each["parameter_openapi_schema"]["properties"].values())
    renting = stored.keys() - {"reap/default", "reconcile/default", "drift/default"}
    caps = {name: stored[name]["parameter_openapi_schema"]["properties"]["cap_usd"] for name in renting}
    assert "Left empty, it is the deployment's, or else $125. " in caps["train-rung/lora"]["description"]
    assert "lora to $60" in caps["ladder/default"]["description"]
    assert caps["smoke/default"]["description"].endswith("or else $5.")
    with pytest.raises(httpx.HTTPStatusError):
        route.start_run("train-rung/lora", cap_usd=-1)


def test_a_deployment_takes_several_columns_and_labels_and_no_header(route):
    first, *rows = ((*text.split(" ", 1), ";".join(own)) for text, own in tagged_rows(120))
    write_csv(route.project.root / "tags.csv", rows, first)
    asked = {"text_column": ["1", "2"], "label_column": "3", "multi_label": True, "no_header": True}
    flow_run_id = start(route, "train-rung/classical-floor", data="tags.csv", **asked)
    assert ended(route, flow_run_id)["state_type"] == "COMPLETED"
    [path] = route.project.root.glob(f"runs/*{flow_run_id[-6:]}/classical-floor/model/classifier.json")
    about = json.loads(path.read_text())
    assert (about["inputs"]["text_columns"], len(about["thresholds"])) == (["1", "2"], 3)


def test_the_drift_deployment_fails_and_sends_an_event_when_the_texts_have_changed(route, tmp_path):
    model = ship(tmp_path, "run", labelled_rows(400), rungs=["classical-floor"])[1].path / "ship"
    write_csv(route.project.root / "alike.csv", labelled_rows(300, seed=1))
    write_csv(route.project.root / "other.csv", [(f"{text} zebra quartz", "") for text, _ in labelled_rows(300)])
    alike, other = (
        start(route, "drift/default", model_dir=str(model), texts=name) for name in ("alike.csv", "other.csv")
    )
    assert [ended(route, each)["state_type"] for each in (alike, other)] == ["COMPLETED", "FAILED"]
    assert "differ from the training rows" in route.flow_run(other)["state"]["message"]
    assert "rungway label" in route.artifacts(other)["drift"]
    wanted = {"event": {"name": ["rungway.drift"]}}
    [event] = wait_for(lambda: route.api.read("events", filter=wanted)["events"], "the event")
    assert "words" in event["payload"]["signals"]
    assert "zebra" not in json.dumps([event, route.artifacts(other), route.log_of(other)])


def test_a_deployment_trains_a_rung_and_shows_it(route):
    route.watch("train-rung/lora", "seeds=1,2", "cap_usd=3")
    *_, run = (each for each in route.api.flow_runs(route.project, "train-rung") if not each["auto_scheduled"])
    [lease] = leases_of(route, run["id"])
    assert run["name"] == f"lora {lease.run_id}"
    assert len(list(route.project.root.glob(f"runs/{lease.run_id}/lora/cells/*/metrics.json"))) == 2
    own = {"flow_run_id": {"any_": [run["id"]]}}
    artifacts = {each["key"]: each["data"] for each in route.api.read("artifacts", artifacts=own)}
    assert artifacts["progress-lora"] == 100
    assert "Hard cap | $200.00" in artifacts["budget-lora"]
    assert "| local |" in artifacts["plan-lora"]
    assert any("training: 18 of 18, loss" in each["message"] for each in route.api.read("logs", logs=own))
    assert_tells_the_result(route, run["id"], run_of(route, run["id"]), "lora/model")


def test_a_ladder_that_stopped_at_a_cap_is_finished_from_the_rungs_form_by_its_name(route):
    paid = {"compute": [{"provider": "local", "hourly_rate_usd": 36}], "rungs": "classical-floor,lora"}
    capped = paid | {"budget": {"rung_caps_usd": {"lora": 0}}}
    ladder = start(route, "ladder/default", capped, typed_name="first-try", name="tickets")
    assert (ended(route, ladder)["state_type"], route.flow_run(ladder)["name"]) == ("FAILED", "first-try")
    run = run_of(route, ladder)
    assert_explained(route, ladder, f"then start a run with `run_id` set to {run.run_id}", f"Model: {run.path}/ship")
    assert (ending_of(run).status, f"`rungway resume {run.run_id}`" in ending_of(run).message) == ("over-budget", True)
    nodes = dict(route.api.get(f"flow_runs/{ladder}/graph-v2")["nodes"])
    floor, lora = (each["id"] for each in rungs_of(route, ladder))
    assert {parent["id"] for parent in nodes[lora]["parents"]} == {floor}
    before, page = run.read_json("result.json"), (run.path / "report.html").read_text()

    rung = start(route, "train-rung/lora", {"budget": {"rung_caps_usd": {"lora": 9}}}, run_id="tickets")
    assert (ended(route, rung)["state_type"], route.flow_run(rung)["name"]) == ("COMPLETED", f"lora {run.run_id}")
    after = run.read_json("result.json")
    assert [[each["status"] for each in own["rungs"]][1] for own in (before, after)] == ["failed", "completed"]
    assert before["cost_usd"] < after["cost_usd"] == pytest.approx(float(run.spent()))
    assert ["before lora finished" in text for text in (page, (run.path / "report.html").read_text())] == [True, False]
    assert shipped(run)["basis"]["rungs"] == ["classical-floor", "lora"]
    assert_tells_the_result(route, rung, run, "ship")
    steps = [step["id"] for step in route.api.steps({"id": rung}, 11)]
    nodes = dict(route.api.get(f"flow_runs/{rung}/graph-v2")["nodes"])
    assert all({"id": earlier} in nodes[later]["parents"] for earlier, later in pairwise(steps))


def test_errors_name_the_forms_fields(route):
    write_csv(route.project.root / "bare.csv", (rows := labelled_rows(40))[1:], rows[0])
    paid = {"compute": [{"provider": "local", "hourly_rate_usd": 36}]}
    headless, capped = (
        start(route, "ladder/default", data="bare.csv"),
        start(route, "sweep/default", paid, cap_usd=0, values="lora_r=4,8"),
    )
    assert_explained(route, headless, "Use `no_header` `text_column: 1` `label_column: 2`")
    assert_explained(route, capped, "a higher `cap_usd`")
    assert ending_of(run_of(route, capped)).status == "over-budget"


def test_a_transient_failure_is_retried_and_resumes_with_both_attempts_booked(route):
    run = start(route, "train-rung/lora", ENDLESS | {"recipe": {"epochs": 150, "checkpoint_seconds": 0.5}})
    trainer_at_work(route, run, b'"checkpoint"')
    route.project.job_process("trainer").kill()
    assert (ended(route, run)["state_type"], route.flow_run(run)["run_count"]) == ("COMPLETED", 2)
    run_id = leases_of(route, run)[0].run_id
    rows = [row for row in route.project.ledger_rows() if row["run_id"] == run_id]
    assert [(row["outcome"], float(row["est_cost_usd"]) > 0) for row in rows] == [("failed", True), ("completed", True)]
    assert '"resumed"' in (route.project.root / "runs" / run_id / "lora/cells/seed-42/log.jsonl").read_text()


def test_a_budget_failure_is_not_retried_and_no_parameter_raises_the_hard_cap(route):
    dear = {"compute": [{"provider": "local", "hourly_rate_usd": 360_000}], "budget": {"hard_cap_usd": 10**6}}
    run = ended(route, start(route, "train-rung/classical-floor", dear, cap_usd=10**6))
    assert (run["state_type"], run["run_count"], leases_of(route, run["id"])) == ("FAILED", 1, [])
    assert "No room for another lease" in run["state"]["message"]


def test_a_schedule_fires_and_is_skipped_when_live_late_or_unchanged(route):
    api, project = route.api, route.project
    deployment = api.get("deployments/name/train-rung/classical-floor")
    project.configure(**route.settings | {"schedules": [SCHEDULES[0], SCHEDULES[1] | {"active": True}]})
    again = "import sys; from rungway.deployments import keep_edits; keep_edits(sys.argv[1], 'classical-floor')"
    project.run("-P", "-c", again, project.root, program=[sys.executable])

    def fired():
        runs = api.flow_runs(project, "train-rung")
        return [run for run in runs if run["auto_scheduled"] and run["state_name"] == "Completed"]

    [run, *_] = wait_for(fired, "the schedule", 300)
    assert list(project.root.glob(f"runs/*{run['id'][-6:]}/classical-floor/cells/seed-7/metrics.json"))
    started = datetime.fromisoformat(run["start_time"]).astimezone(UTC)
    assert run["name"] == f"classical-floor {started:%Y%m%d-%H%M%S}-{run['id'][-6:]}"
    assert run["name"].endswith(run_of(route, run["id"]).run_id)
    long_ago = {"scheduled_time": (datetime.now(UTC) - timedelta(seconds=90)).isoformat()}
    body = {
        "parameters": {"schedule": "often", "seeds": [7]},
        "state": {"type": "SCHEDULED", "state_details": long_ago},
    }
    late = ended(route, api.post(f"deployments/{deployment['id']}/create_flow_run", **body)["id"])
    assert late["state_name"] == "Skipped"
    assert "later than its interval" in late["state"]["message"]
    project.configure(**route.settings)
    project.run("-P", "-c", again, project.root, program=[sys.executable])

    def leap_day():
        return ended(route, route.start_run("train-rung/classical-floor", schedule="leap-day"))["state"]

    with project.books.lock("schedule-leap-day"):
        assert "still live" in leap_day()["message"]
    assert leap_day()["name"] == "Completed"
    assert "as they were" in leap_day()["message"]

    emptied = route.schedule("train-rung/classical-floor", "leap-day")
    api.patch(f"deployments/{deployment['id']}/schedules/{emptied['id']}", parameters={}, schedule={"interval": 10**6})
    skipped = ended(route, route.fire(emptied))["state"]
    assert (skipped["name"], "rungway.yaml owns its schedule" in skipped["message"]) == ("Skipped", True)
    project.run("-P", "-c", again, project.root, program=[sys.executable])


def test_a_schedule_trains_again_when_a_sheet_brings_answers(route):
    desk = Desk(route.project.root, tickets(200))
    desk.round("1.csv", 60)

    def fire():
        parameters = {"schedule": "leap-day", "data": "pool.csv", "labels": "labels"}
        return ended(route, route.start_run("train-rung/classical-floor", **parameters))

    assert fire()["state_name"] == "Completed"
    desk.pick("2.csv", 30)
    assert "as they were" in fire()["state"]["message"]
    desk.save("2.csv", desk.answered("2.csv"))
    assert training_of(run_of(route, fire()["id"])).rows == 90


def test_labels_are_bought_by_a_deployment_and_by_a_schedule_only_for_new_texts(route):
    root, rows = route.project.root, tickets(80)
    write_csv(root / "texts.csv", [[text] for text, _ in rows[:60]], ["text"])
    route.project.write("classes.txt", "\n".join(CLASSES))
    with TeacherServer(dict(rows)) as host:
        asked = {"data": "texts.csv", "classes": "classes.txt", "cap_usd": 1}
        asked |= {"teacher": "stand-in", "teacher_url": host.url, "teacher_price": "1,4"}
        bought = ended(route, start(route, "label/default", out="bought.csv", **asked))
        assert f"60 rows of stand-in: {root / 'bought.csv'}" in bought["state"]["message"]

        write_csv(root / "texts.csv", [[text] for text, _ in rows], ["text"])
        scheduled = ended(route, route.start_run("train-rung/classical-floor", schedule="leap-day", **asked))
        assert "as agreement with its teacher" in scheduled["state"]["message"]
        assert run_of(route, scheduled["id"]).api_calls() == 20


def test_full_ft_waits_for_approval_before_renting_and_the_example_sends_word(route):
    posted = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{hook.server_port}/"
        route.project.run(REPOSITORY / "examples" / "notify.py", url, program=[sys.executable])
        run = start(route, "train-rung/full-ft", {"before_full_ft": "approval"})
        wait_for(lambda: route.flow_run(run)["state_type"] == "PAUSED", "the pause")
        wait_for(lambda: posted, "the notification")
        hook.shutdown()
    assert posted[0]["event"] == "rungway.approval_needed"
    assert "up to $100.00" in posted[0]["text"]
    assert leases_of(route, run) == []
    route.api.post(f"flow_runs/{run}/resume")
    assert ended(route, run)["state_type"] == "COMPLETED"


def test_cancelling_a_ladder_leaves_no_machine_and_reports_the_finished_rungs(route):
    run = start(route, "ladder/default", ENDLESS | {"rungs": "classical-floor,lora"})
    wait_for(lambda: leases_of(route, run)[1:], "the second rung", 240)
    trainer_at_work(route, run, b'"loss"')
    route.prefect("flow-run", "cancel", run)
    wait_for(lambda: route.flow_run(run)["state_type"] == "CANCELLED", "the state")
    [lease] = (each for each in leases_of(route, run) if each.target == "lora")
    assert (lease.is_settled, lease.outcome, route.project.job_processes()) == (True, "cancelled", [])
    floor, lora = rungs_of(route, run)
    assert (floor["state_type"], lora["state_type"]) == ("COMPLETED", "CANCELLED")
    assert steps_of(route, lora["id"], "gate")["train"] == "CANCELLED"
    ours = run_of(route, run)
    assert [each["status"] for each in ours.read_json("result.json")["rungs"]] == ["completed", "cancelled"]
    assert f"Model: {ours.path}/classical-floor/model" in route.artifacts(run)["results"]
    assert (ending_of(ours).status, (ours.path / "report.html").exists()) == ("cancelled", True)
    assert_explained(route, run)


def test_a_rung_that_is_asked_to_stop_ends_as_cancelled_and_so_does_its_train_step(route):
    trainer_at_work(route, run := start(route, "train-rung/lora", ENDLESS))
    ask_to_stop(ours := run_of(route, run))
    assert (ended(route, run)["state_type"], route.flow_run(run)["run_count"]) == ("CANCELLED", 1)
    steps = steps_of(route, run, "report")
    assert {name: state for name, state in steps.items() if state != "COMPLETED"} == {"train": "CANCELLED"}
    assert (ending_of(ours).status, leases_of(route, run)[0].outcome) == ("cancelled", "cancelled")
    assert_explained(route, run, "Stopped, with nothing left running.")


def test_a_rung_that_is_resumed_at_once_waits_for_its_own_teardown_and_then_stops_when_deleted(route):
    trainer_at_work(route, run := start(route, "train-rung/lora", ENDLESS))
    route.set_state(run, PAUSE)
    route.api.post(f"flow_runs/{run}/resume")
    wait_for(lambda: [lease.is_open for lease in leases_of(route, run)] == [False, True], "a second machine", 240)
    assert route.flow_run(run)["state_type"] == "RUNNING"
    wait_for(route.project.job_processes, "its job")
    route.api.delete(f"flow_runs/{run}")
    wait_for(lambda: not run_of(route, run).has_controller, "the flow's process to end")
    assert [(lease.is_settled, lease.outcome) for lease in leases_of(route, run)] == [(True, "cancelled")] * 2
    assert (ending_of(run_of(route, run)).status, route.project.job_processes()) == ("cancelled", [])


def test_after_the_worker_is_killed_the_scheduled_reap_collects_the_finished_job(route):
    trainer_at_work(route, run := start(route, "train-rung/lora", ENDLESS | {"recipe": {"epochs": 100}}))
    route.kill()
    wait_for(lambda: not route.project.job_processes(), "the job to finish")
    assert leases_of(route, run)[0].is_open
    route.start()
    reap = route.api.get("deployments/name/reap/default")
    [schedule] = reap["schedules"]
    route.api.patch(f"deployments/{reap['id']}/schedules/{schedule['id']}", schedule={"interval": 20})
    wait_for(lambda: leases_of(route, run)[0].is_settled, "the scheduled reap", 240)
    route.api.patch(f"deployments/{reap['id']}/schedules/{schedule['id']}", schedule={"interval": 300})
    [lease] = leases_of(route, run)
    wait_for(lambda: list(route.project.root.glob(f"runs/{lease.run_id}/lora/cells/*/metrics.json")), "its scores")
    assert [row["outcome"] for row in route.project.ledger_rows() if row["lease"] == lease.name] == ["completed"]
