"""Prefect's UI under `rungway serve`, in headless Chromium. SCREENSHOTS names a folder to keep its pictures in."""

import os
import shutil
from itertools import pairwise
from pathlib import Path

import pytest
from playwright.sync_api import TimeoutError as NoAnswer
from playwright.sync_api import expect, sync_playwright

from tasks.flow_run_names import is_made_up
from tests.flows.routes import running
from tests.support import wait_for

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


def submit(page):
    """Whether the run was created. Prefect's form does not try again when its server is busy, so its user has to."""
    try:
        with page.expect_response("**/create_flow_run", timeout=60_000) as answer:
            page.get_by_role("button", name="Submit").click()
    except NoAnswer:
        return False
    assert answer.value.ok or answer.value.status == 503, answer.value.text()
    return answer.value.ok


@pytest.mark.slow
@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
def test_a_run_starts_from_the_form_and_shows_its_graph_artifacts_and_report(tmp_path):
    pictures = Path(os.environ.get("SCREENSHOTS", tmp_path))
    expect.set_options(timeout=60_000)
    settings = {"rungs": "classical-floor", "compute": {"provider": "local", "hourly_rate_usd": 36}}
    with running("serve", tmp_path, **settings) as route, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
        page, ui = browser.new_page(viewport={"width": 1400, "height": 1000}), route.facts["ui_url"]
        page.goto(ui)
        page.locator("input[type=password]").fill(route.facts["password"])
        page.keyboard.press("Enter")
        page.wait_for_url("**/dashboard*")

        page.goto(f"{ui}/v2/deployments/deployment/{route.api.get('deployments/name/ladder/default')['id']}/run")
        expect(page.get_by_text("A labelled file or folder, or hf://OWNER/NAME.")).to_be_visible()
        page.get_by_role("tabpanel", name="Form").get_by_role("textbox").first.fill("data.csv")
        expect(page.get_by_text("Left empty, it is $125.")).to_be_visible()
        assert is_made_up(page.get_by_label("Run Name").input_value())
        page.get_by_label("Run Name").fill("my first ladder")
        page.screenshot(path=pictures / "form.png")
        wait_for(lambda: submit(page), "the form to create a run", 180)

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
        for words in (f"It is in runs/{folder.name}/ship", "Use classical-floor next time", *places):
            expect(page.get_by_test_id("markdown-display").get_by_text(words)).to_be_visible()
        page.screenshot(path=pictures / "results.png")

        page.goto((route.project.run_folder() / "report.html").as_uri())
        expect(page.get_by_role("heading", level=1)).to_contain_text("Ship classical-floor")
        page.screenshot(path=pictures / "report.png", full_page=True)
