"""The pages of runs that went through the real command, and their layout in Chromium."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from rungway.ledger.settings import BudgetSettings
from rungway.reports.pages import write_project_page, write_run_page
from tests.flows.test_ui import CHROMIUM, OFFLINE
from tests.ladder.helpers import ship, train
from tests.ladder.pages import Page
from tests.support import wait_for, write_csv

pytestmark = pytest.mark.slow

AS_A_SCHEDULE_DOES = "from rungway.deployments import train_rung; train_rung('classical-floor', 'data.csv')"
MISFITS = """() => [...document.querySelectorAll('main *:not(svg *, bdi, wbr, span, code, a, strong)')].filter(each => {
    const box = each.getBoundingClientRect();
    return box.width && (box.right > innerWidth + 1 || each.scrollWidth > each.clientWidth + 1);
}).map(each => each.outerHTML.slice(0, 120))"""


def test_the_projects_headline_stays_with_the_best_model_when_a_worse_run_is_newer(served, tiny_model):
    served.configure(rungs="classical-floor,frozen-probe", model=str(tiny_model))
    best = served.json("run", "data.csv", "--name", "first-ladder")["ship"]
    served.configure(recipe={"tfidf_c": 1e-6, "class_weights": False})
    served.run("-c", AS_A_SCHEDULE_DOES, program=[sys.executable])
    page = Page(Path(served.json("report")["report"]))

    assert f"The best model for data.csv is the shipped {best['name']} of run first-ladder;" in page["top"]
    assert f"It scores {best['metrics']['macro_f1']:.3f} macro F1" in page["top"]
    assert "These 2 runs share" in page["comparison-1"]
    newest = page.rows("runs")[1][0].split()[0]
    models = {row[0]: row[1:] for row in page.rows("comparison-1")[1:]}
    assert re.fullmatch(r"-0\.\d+ -0\.\d+ to -0\.\d+", models[f"classical-floor {newest}"][3])
    assert models["frozen-probe first-ladder"][0] == tiny_model.name
    assert f"Encoder: {tiny_model.name}" in page.rows("runs")[2][2]
    assert str(tiny_model.parent) not in page.source


def test_a_page_says_what_stopped_its_run_and_how_to_go_on(served, tiny_model):
    settings = {"rungs": "classical-floor,lora", "model": str(tiny_model), "recipe": {"epochs": 1000}, "ship": False}
    settings["compute"] = {"provider": "local", "hourly_rate_usd": 36}
    served.configure(**settings, budget={"rung_caps_usd": {"lora": 0.001}})
    run_id = served.json("run", "data.csv", "--yes", "--cap", "0.001", expect=3)["run_id"]
    report = served.run_folder() / "report.html"
    top = Page(report)["top"]
    assert "The run was refused by a cap before classical-floor and lora finished. No room for another lease" in top
    [command] = re.findall(r"To continue, run rungway (resume \S+ --cap \d+\.\d\d)\.", top)
    assert f"ladder/default with run_id set to {run_id} and cap_usd to {command.split()[-1]}." in top

    served.run(*command.split(), "--yes", expect=3)
    page = Page(report)
    assert '<h1><strong class="halted">The run stopped at a cap</strong> before lora finished.' in page.source
    assert re.search("raise budget.rung_caps_usd.lora.*What the finished rungs show Use .*classical-floor", page["top"])
    assert page.rows("quality")[2][:2] == ["lora", "stopped at a cap"]

    process = served.configure(**settings).start("resume", run_id, "--yes")
    wait_for(served.job_processes, "lora to start")
    assert "still going, with lora left" in Page(write_project_page(served.root, BudgetSettings()))["runs"]
    process.send_signal(signal.SIGINT)
    served.finish(process, expect=130)
    assert "The run was cancelled before lora finished." in Page(report)["top"]
    assert "The run was cancelled" in Page(write_project_page(served.root, BudgetSettings()))["runs"]


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
def test_a_phone_shows_the_whole_confusion_matrix_and_nothing_overflows(project):
    """SCREENSHOTS names a folder to keep the pictures in."""
    labels = [f"{letter}_customer_asks_why_the_card_payment_was_declined_abroad" for letter in "abcdefghijk"]
    labels.append("W" * 58)
    rows = [(f"{'abcdefghijkl'[max(n % 12, 2)] * 5} {n}", labels[n % 12]) for n in range(240)]
    test = write_csv(project.root / "test.csv", [*rows[:12], *[("lllll and more", labels[-1])] * 1200])
    settings = {"rungs": ["classical-floor"], "data": {"test": str(test)}}
    result, run = ship(project.root, "20260302-091500-aaaaaa", rows[12:], **settings)
    four = train(
        project.root,
        "20260302-101500-bbbbbb",
        [row for row in rows if row[1] in labels[-4:]],
        rungs=["classical-floor"],
    )
    train(project.root, "20260302-111500-cccccc", rows[96:], **settings)
    pages = {"run": write_run_page(run, BudgetSettings()), "four": write_run_page(four.run, BudgetSettings())}
    pages["project"] = write_project_page(project.root, BudgetSettings())
    pages["evaluation"] = project.root / "evaluation.html"
    against = run.path / "classical-floor/model"
    project.run("evaluate", result["ship"]["model_dir"], test, "--against", against, "--out", pages["evaluation"])

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE).new_page()
        for name, path in pages.items():
            page.goto(path.as_uri())
            page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
            for width in (1200, 840, 390, 360):
                page.set_viewport_size({"width": width, "height": 800})
                if folder := os.environ.get("SCREENSHOTS"):
                    page.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=True)
                assert page.evaluate(MISFITS) == [], (name, width)
            if name in ("run", "evaluation"):
                assert page.locator(".matrix").first.locator("td.cell:visible").count() == 144
                assert all(label in page.locator(".matrix-key").first.inner_text() for label in labels)


def test_the_projects_page_follows_runs_that_fail_and_runs_that_no_command_started(served):
    served.configure(rungs="classical-floor")
    report = write_project_page(served.root, BudgetSettings())
    served.run("exec", "--cap", "1", "--", "false", expect=1)
    assert "The run failed" in Page(report)["runs"]
    served.run("-c", AS_A_SCHEDULE_DOES, program=[sys.executable])
    assert "The best model for data.csv is classical-floor" in Page(report)["top"]
    assert "still going" not in Page(report)["runs"]

    report.unlink()
    report.mkdir()
    assert "runs/report.html is out of date" in served.run("exec", "--cap", "1", "--", "true").stderr
