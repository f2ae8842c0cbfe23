"""The tutorials' commands, taken from their pages and run in order. The paid run goes to the RunPod stand-in."""

import json
import os
import pty
import re
import subprocess

import pytest

from tests.standins.runpod import serving_runpod
from tests.support import REPOSITORY, booked

CUT = "..."
RUN_ID, DURATION, NUMBER = r"\d{8}-\d{6}-[0-9a-f]{6}", r"\b(?:\d+m )?\d+s\b", r"[+-]?\d+\.\d+|\b100(?=% of)"
SHIP_SCORE = r"^ship +(\d\.\d+)"


def stable(text):
    """Leaves what is the same on every machine: the words and the whole numbers, without their layout."""
    return " ".join(re.sub(f"{RUN_ID}|{DURATION}|{NUMBER}|─+", "#", text).split())


def assert_shows(printed, shown):
    rest = stable(printed)
    for part in filter(None, map(stable, shown.split(CUT))):
        assert part in rest, f"The page shows\n{part}\nbut the command printed\n{printed}"
        rest = rest.partition(part)[2]


def type_in(project, commands, folder, scratch):
    """Runs the commands at a terminal that answers yes. Gives their output, and the folder in which they ended."""
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, b"y\n")
        script = f'{commands}pwd > "$0"'
        shell = ("bash", "-e", "-o", "pipefail", "-c")
        options = {"stdin": terminal, "stderr": subprocess.STDOUT, "cwd": folder}
        printed = project.run(script, scratch, program=shell, **options).stdout
    finally:
        os.close(keyboard)
        os.close(terminal)
    return printed, scratch.read_text().strip()


def follow(page_name, project, scratch):
    page = (REPOSITORY / "docs" / page_name).read_text()
    steps = re.findall(r"```sh\n([^`]*)```\n\n```text\n(.*?)```", page, re.DOTALL)
    assert len(steps) == page.count("```sh")
    folder = project.root
    for commands, shown in steps:
        printed, folder = type_in(project, commands, folder, scratch)
        print(commands, printed, sep="")
        assert "Traceback" not in printed
        assert_shows(printed, shown)
        scores = [list(map(float, re.findall(SHIP_SCORE, text, re.MULTILINE))) for text in (printed, shown)]
        assert not scores[1] or scores[0] == pytest.approx(scores[1], abs=0.03)


def test_the_tutorial_without_labels_ends_with_a_good_export(served, tmp_path):
    follow("tutorial-unlabelled.md", served, tmp_path / "folder")

    folder = served.root / "inbox"
    scores = served.json("evaluate", folder / "router", folder / "answers.csv", "--project", folder)
    assert scores["all_rows"]["metrics"]["accuracy"] > 0.75
    assert served.processes() == []


def test_the_tutorial_does_what_it_shows(served, tmp_path):
    with serving_runpod() as standin:
        served.env.update(standin.environment)
        follow("tutorial.md", served, tmp_path / "folder")

        project = served.root / "messages"
        assert (len(standin.pods), standin.live_pods(), standin.live_volumes()) == (1, [], [])
        assert booked(project) == pytest.approx(standin.charged(), abs=0.005)
        assert 0 < booked(project) < 1
    for name in ("first", "rented"):
        assert json.loads((project / "runs" / name / "ship" / "classifier.json").read_text())["parts"]
        assert (project / "runs" / name / "report.html").exists()
    assert served.processes() == []
