"""`--help` and shell completion."""

import json
import os
import pty
import select
import shlex
import shutil

import pytest
import typer

from rungway.cli.app import app
from tests.support import wait_for

ROOT = typer.main.get_command(app)
COMMANDS = {name: command for name, command in ROOT.commands.items() if name != "ledger"} | {
    f"ledger {name}": command for name, command in ROOT.commands["ledger"].commands.items()
}


def test_the_help_lists_each_command_under_its_purpose_with_a_whole_summary(project):
    sections = project.run("--help").stdout.split("\n\n")
    [training] = (section for section in sections if section.startswith("Train:"))
    assert [line.split()[0] for line in training.splitlines()[1:]] == ["run", "plan", "smoke", "sweep", "resume"]
    lines = [" ".join(line.split()) for section in sections for line in section.splitlines()]
    assert [name for name, command in ROOT.commands.items() if f"{name} {command.short_help}" not in lines] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_each_commands_help_has_examples_that_it_accepts(name, capsys):
    command = COMMANDS[name]
    assert ROOT.main([*name.split(), "--help"], prog_name="rungway", standalone_mode=False) == 0
    shown = capsys.readouterr().out.partition("\nExamples:\n")[2].partition("\n\n")[0]
    assert shown
    for example in map(str.strip, shown.splitlines()):
        assert example.startswith(f"rungway {name}")
        command.make_context(name, shlex.split(example.removeprefix(f"rungway {name}")))


@pytest.fixture
def with_a_run(project):
    project.configure()
    project.write("runs/20260302-091500-1a2b3c/run.json", json.dumps({"name": "march"}))
    (project.root / "runs/march").symlink_to("20260302-091500-1a2b3c")
    return project


@pytest.mark.skipif(not shutil.which("bash"), reason="bash is not installed")
def test_bash_completes_commands_flags_choices_runs_and_files(with_a_run, tmp_path):
    """An interactive bash installs the completion as a user would, and then gets a Tab after each beginning."""
    completed = {
        "rungway thres": "rungway threshold",
        "rungway ledger app": "rungway ledger approve",
        "rungway run --max-lat": "rungway run --max-latency-ms",
        "rungway run --provider runp": "rungway run --provider runpod",
        "rungway run --rungs lora,fu": "rungway run --rungs lora,full-ft",
        "rungway run --long-texts fi": "rungway run --long-texts first",
        "rungway resume ma": "rungway resume march",
        "rungway run --extends ma": "rungway run --extends march",
        "rungway export --format tr": "rungway export --format transformers",
        "rungway inspect data.c": "rungway inspect data.csv",
    }
    lines = tmp_path / "lines"
    go_to_the_start, go_to_the_end = "\x01", "\x05"
    keys = "rungway --install-completion && source ~/.bashrc\n"
    keys += "".join(f"{start}\t{go_to_the_start}echo {go_to_the_end} >> {lines}\n" for start in completed)
    with_a_run.env |= {"HOME": str(tmp_path), "TERM": "xterm", "INPUTRC": os.devnull}

    keyboard, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    bash = with_a_run.start("--norc", "-i", program=["bash"], **streams)

    def has_ended():
        while select.select([keyboard], [], [], 0)[0]:
            os.read(keyboard, 4096)
        return bash.poll() is not None

    try:
        # Until readline has the terminal, the line discipline would take the keys.
        wait_for(lambda: select.select([keyboard], [], [], 0)[0], "the prompt")
        os.write(keyboard, f"{keys}exit\n".encode())
        wait_for(has_ended, "bash to end", 300)
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert lines.read_text().splitlines() == list(completed.values())
