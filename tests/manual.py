"""Reads the manual's pages, and types their commands into a terminal."""

import os
import pty
import re
import subprocess

import pytest

CUT = "..."
RUN_ID, DURATION, NUMBER = r"\d{8}-\d{6}-[0-9a-f]{6}", r"\b(?:\d+m )?\d+s\b", r"[+-]?\d+\.\d+|\b100(?=%)|\b0(?=%)"
SHIP_SCORE = r"^ship +(\d\.\d+)"


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def steps_of(text):
    """Gives each block of commands, with the output that the page shows right under it, if any."""
    steps = re.findall(r"```sh\n([^`]*)```(?:\n\n```text\n(.*?)```)?", text, re.DOTALL)
    assert len(steps) == text.count("```sh") > 0
    return steps


def stable(text):
    """Leaves what is the same on every machine: the words and the whole numbers, without their layout."""
    return " ".join(re.sub(f"{RUN_ID}|{DURATION}|{NUMBER}|─+", "#", text).split())


def assert_shows(printed, shown):
    rest = stable(printed)
    for part in filter(None, map(stable, shown.split(CUT))):
        assert part in rest, f"The page shows\n{part}\nbut the command printed\n{printed}"
        rest = rest.partition(part)[2]


def assert_scores_alike(printed, shown):
    printed_scores, shown_scores = (re.findall(SHIP_SCORE, text, re.MULTILINE) for text in (printed, shown))
    if shown_scores:
        assert list(map(float, printed_scores)) == pytest.approx(list(map(float, shown_scores)), abs=0.03)


class Terminal:
    """It answers yes to a question, and stays in the folder where the last commands ended."""

    def __init__(self, project, scratch):
        self.project = project
        self.folder = project.root
        self._last_folder = scratch / "last-folder"

    def type_in(self, commands):
        keyboard, terminal = pty.openpty()
        try:
            os.write(keyboard, b"y\n")
            shell = ("bash", "-e", "-o", "pipefail", "-c")
            options = {"stdin": terminal, "stderr": subprocess.STDOUT, "cwd": self.folder}
            printed = self.project.run(f'{commands}pwd > "$0"', self._last_folder, program=shell, **options).stdout
        finally:
            os.close(keyboard)
            os.close(terminal)
        self.folder = self._last_folder.read_text().strip()
        print(commands, printed, sep="")
        assert "Traceback" not in printed
        return printed

    def follow(self, *steps):
        for commands, shown in steps:
            printed = self.type_in(commands)
            assert_shows(printed, shown)
            assert_scores_alike(printed, shown)
