"""Prefect's UI under `rungway serve`, in headless Chromium. SCREENSHOTS names a folder to keep its pictures in."""

import json
import os
import shutil
from itertools import pairwise
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from rungway.jobs.ending import ending_of
from rungway.jobs.run import Run
from rungway.tasks.flow_run_names import is_made_up
from tests.flows.routes import PAUSE, UNTOUCHED, running
from tests.support import wait_for

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")


@pytest.fixture(scope="module")
def route(tmp_path_factory, tiny_model):
    paid = {"provider": "local", "hourly_rate_usd": 36}
    settings = {"rungs": "classical-floor", "model": str(tiny_model), "compute": paid}
    with running("serve", tmp_path_factory.mktemp("ui"), **settings) as route:
        yield route


@pytest.fixture(scope="module")
def page(route):
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.set_default_timeout(120_000)
        page.goto(route.facts["ui_url"])
        page.locator("input[type=password]").fill(route.facts["password"])
        page.keyboard.press("Enter")
        page.wait_for_url("**/dashboard*")
        yield page


def press(page, button, path, method="POST"):
    """Gives the server's answer to the request that the button sends."""
    with page.expect_response(lambda answer: answer.url.endswith(path) and answer.request.method == method) as answer:
        page.get_by_role("button", name=button, exact=True).click()
    assert answer.value.ok, answer.value.text()
    return answer.value


def choose(page, route, flow_run_id, action):
    page.goto(f"{route.facts['ui_url']}/v2/runs/flow-run/{flow_run_id}")
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name=action, exact=True).click()


def test_a_run_starts_from_the_form_and_shows_its_graph_artifacts_and_report(route, page, tmp_path):
    pictures, ui = Path(os.environ.get("SCREENSHOTS", tmp_path)), route.facts["ui_url"]
    page.goto(f"{ui}/v2/deployments/deployment/{route.api.get('deployments/name/ladder/default')['id']}/run")
    expect(page.get_by_text("a folder; or hf://OWNER/NAME.")).to_be_visible()
    page.get_by_role("tabpanel", name="Form").get_by_role("textbox").first.fill("data.csv")
    expect(page.get_by_text("Left empty, it is the deployment's, or else $125.")).to_be_visible()
    assert is_made_up(page.get_by_label("Run Name").input_value())
    page.get_by_label("Run Name").fill("my first ladder")
    page.screenshot(path=pictures / "form.png")
    press(page, "Submit", "/create_flow_run")

    def finished():
        return [run for run in route.api.flow_runs(route.project, "ladder") if run["state_type"] == "COMPLETED"]

    [ladder], [rung] = wait_for(finished, "the ladder", 240), route.api.flow_runs(route.project, "train-rung")
    assert ladder["name"] == "my first ladder"
    steps = route.api.steps(rung, 9)
    graph = route.api.get(f"flow_runs/{rung['id']}/graph-v2")
    labels = {key: node["label"] for key, node in graph["nodes"]}
    edges = {(labels[parent["id"]], node["label"]) for _, node in graph["nodes"] for parent in node["parents"]}
    assert edges == set(pairwise(step["name"] for step in steps))
    page.goto(f"{ui}/v2/runs/flow-run/{rung['id']}")
    expect(page.locator("canvas")).to_be_visible()
    expect(page.get_by_text("Finished seed-42.")).to_be_attached()
    page.wait_for_timeout(2000)  # the graph is drawn on a canvas, which cannot be asked whether it is done
    page.screenshot(path=pictures / "graph.png")
    page.get_by_role("tab", name="Artifacts").click()
    expect(page.get_by_text("budget-classical-floor")).to_be_visible()
    page.screenshot(path=pictures / "artifacts.png", full_page=True)

    [results] = route.api.read("artifacts", artifacts={"flow_run_id": {"any_": [ladder["id"]]}})
    page.goto(f"{ui}/v2/artifacts/artifact/{results['id']}")
    expect(page.get_by_role("cell", name="classical-floor")).to_be_visible()
    folder = route.project.run_folder()
    places = f"Model: {folder}/ship", f"Report: {folder}/report.html"
    for words in (f"runs/{folder.name}/ship (classical-floor)", "--rungs classical-floor", *places):
        expect(page.get_by_test_id("markdown-display").get_by_text(words).first).to_be_visible()
    page.screenshot(path=pictures / "results.png")

    page.goto((route.project.run_folder() / "report.html").as_uri())
    expect(page.get_by_role("heading", level=1)).to_contain_text("Ship classical-floor")
    page.screenshot(path=pictures / "report.png", full_page=True)


def test_a_schedule_keeps_the_deployments_cap_and_pause_and_delete_stop_its_run(route, page):
    project = route.project
    project.write("endless.yaml", json.dumps({"recipe": {"epochs": 5_000, "checkpoint_seconds": 0.5}}))
    route.edit("ladder/default", cap_usd=40, data="data.csv", rungs="classical-floor,lora", config="endless.yaml")
    page.goto(f"{route.facts['ui_url']}/v2/deployments/deployment/{route.deployment('ladder/default')['id']}")
    page.get_by_role("button", name="Schedule", exact=True).click()
    expect(page.get_by_role("dialog").get_by_text('Property is type "None"').first).to_be_attached()
    [schedule] = press(page, "Save", "/schedules").json()
    assert (schedule["slug"], schedule["parameters"].items() >= UNTOUCHED.items()) == (None, True)
    ladder = route.fire(schedule)
    [checkpoint] = wait_for(
        lambda: list(project.root.glob(f"runs/*{ladder[-6:]}/checkpoints/lora/*.safetensors")), "training", 240
    )
    run = Run.open(project.root, checkpoint.parents[2].name)
    assert run.configure().config.budget.run_cap == 40

    def stopped(state_name, leases):
        wait_for(lambda: not run.has_controller, "the flow's process to end")
        outcomes = ["completed", *["cancelled"] * leases]
        assert [(lease.is_settled, lease.outcome) for lease in run.leases()] == [(True, each) for each in outcomes]
        assert [row["outcome"] for row in project.ledger_rows() if row["run_id"] == run.run_id] == outcomes
        assert (project.job_processes(), ending_of(run).status) == ([], "cancelled")
        state = route.flow_run(ladder)["state"]
        assert (state["name"], "Stopped, with nothing left running." in state["message"]) == (state_name, True)
        return state

    def rungs(state_type):
        subflows = route.api.read("flow_runs", flow_runs={"parent_flow_run_id": {"any_": [ladder]}})
        return [subflow["id"] for subflow in subflows if subflow["state_type"] == state_type]

    choose(page, route, ladder, "Pause")
    sent = press(page, "Pause Flow Run", "/set_state").request.post_data_json["state"]
    assert (sent["name"], sent["state_details"].items() >= PAUSE["state_details"].items()) == (PAUSE["name"], True)
    assert stopped("Suspended", leases=1)["state_details"]["pause_timeout"] is None
    assert len(rungs("CANCELLED")) == 1

    choose(page, route, ladder, "Resume")
    press(page, "Resume", "/resume")
    events = "leases/*/events.jsonl"
    wait_for(lambda: any(b'"resumed"' in path.read_bytes() for path in run.path.glob(events)), "the checkpoint", 240)
    [rung] = rungs("RUNNING")
    choose(page, route, rung, "Delete")
    press(page, "Delete", rung, "DELETE")
    assert "was deleted in Prefect." in stopped("Cancelled", leases=2)["message"]
