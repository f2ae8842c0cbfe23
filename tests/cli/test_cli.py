"""Commands that need no Prefect, and mistakes that are caught before it starts."""

import os
import pty
import sys

import pytest

from tests.support import DOLLAR_A_SECOND, HEADER, labelled_rows, read_csv, shared, write_csv

PYTHON = (sys.executable,)


def modules_imported_by(project, command):
    imports = project.run("-X", "importtime", "-m", "rungway", *command, program=PYTHON).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "typer" in modules
    return modules


@pytest.mark.parametrize(
    "command", [["--help"], ["ledger", "check"], ["reap"], ["status"], ["runs"], ["inspect", "data.csv"]]
)
def test_light_commands_import_neither_torch_nor_prefect(project, command):
    project.spend(1)
    assert not modules_imported_by(project, command) & {"torch", "prefect", "transformers", "sklearn"}


def test_a_list_of_commands_does_not_wait_for_the_table_of_options(project):
    assert not modules_imported_by(project, ["--help"]) & {"pydantic", "numpy", "pandas"}


def test_inspect_reports_counts_duplicates_leakage_and_lengths(project):
    rows = labelled_rows(40)
    write_csv(project.root / "train.csv", [*rows, (rows[0][0].upper(), "[red]\x1b[2J"), rows[1]])
    write_csv(project.root / "test.csv", [rows[2], ("new", "NA")])
    summary = project.json("inspect", "train.csv", "--test", "test.csv")
    assert (summary["rows"], sum(summary["labels"].values()), summary["leakage"]["test_rows"]) == (42, 42, 1)
    assert (summary["duplicates"]["rows"], summary["duplicates"]["conflicting_texts"]) == (2, 1)
    assert summary["lengths"]["words"]["max"] == max(len(text.split()) for text, _ in rows)
    assert "[red]\\x1b[2J" in project.run("inspect", "train.csv").stdout


def test_init_brings_the_example_with_and_without_labels_and_overwrites_nothing(project):
    project.write("inbox.csv", "mine")
    assert "inbox.csv already exists" in project.run("init", "--example", expect=2).stderr
    assert ((project.root / "inbox.csv").read_text(), (project.root / "rungway.yaml").exists()) == ("mine", False)
    assert "brings its own data" in project.run("init", "data.csv", "--example", expect=2).stderr

    project.run("init", "--example", "--project", "new")
    labelled, unlabelled = (read_csv(project.root / "new" / name) for name in ("messages.csv", "inbox.csv"))
    assert unlabelled == [{"text": row["text"]} for row in labelled]
    assert project.json("inspect", "--project", "new")["rows"] == 540


def test_init_makes_a_project_and_never_overwrites_one(project):
    project.run("init", "data.csv")
    assert project.json("inspect")["rows"] == 120
    assert project.json("ledger", "check")["rows"] == 0
    assert "already exists" in project.run("init", expect=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run", "No data was given"),
        ("run nope.csv", "nope.csv: no such file"),
        ("run data.csv --label-column nope", "Its columns are 'text', 'label'"),
        ("run data.csv --rungs loar", "not 'loar'"),
        ("run data.csv --seeds a", "seeds: should be a valid integer"),
        ("run data.csv --cap -1", "run_cap_usd"),
        ("run data.csv --model ./nope", "has no config.json"),
        ("run data.csv --provider aws", "should be one of local"),
        ("run data.csv --config nope.yaml", "nope.yaml: no such file"),
        ("exec --secret NOT_SET=value -- true", "Not set: NOT_SET."),
        ("predict . data.csv --out x.csv", "is not a model"),
        ("reap --project typo", "There is no project folder"),
        ("resume nope", "There is no run nope"),
        ("ledger check", "no such file"),
        ("ledger add judge 1", "is not a project"),
    ],
)
def test_a_mistake_exits_2_with_its_cause_and_writes_nothing(project, arguments, message):
    assert message in project.run(*arguments.split(), expect=2).stderr
    assert [path.name for path in project.root.iterdir()] == ["data.csv"]


def test_a_paid_run_needs_a_project_and_consent(project):
    project.write("paid.yaml", f"compute: {DOLLAR_A_SECOND}")
    arguments = "run", "data.csv", "--rungs", "classical-floor", "--config", "paid.yaml"
    assert "rungway init" in project.run(*arguments, "--yes", expect=2).stderr
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\nn\n")
    asked = project.run(*arguments, stdin=terminal, expect=1).stderr
    assert "Create one in" in asked
    assert "local at $3,600.00 an hour" in asked
    assert "Pass --yes" in project.run(*arguments, expect=2).stderr
    assert not (project.root / "runs").exists()


def test_ledger_commands_share_the_projects_thresholds_from_any_folder(project, tmp_path):
    project.configure(budget={"hard_cap_usd": 10})
    project.run("ledger", "add", "judge", "9.5", "--api-calls", "120", "--notes", "=cmd, [b]")
    assert project.ledger_rows()[0]["notes"] == "'=cmd, [b]"
    assert "[b]" in project.run("ledger", "show").stdout
    assert project.json("ledger", "add", "judge", "1", "--billed")["level"] == "hard-cap"
    assert "over the hard cap" in project.run("ledger", "check", project.books.csv, cwd=tmp_path, expect=3).stderr
    project.run("ledger", "approve", "--up-to", "150", "--reason", "the grant came")
    assert "approved up to $150.00. Reason: the grant came" in project.books.decisions.read_text()
    assert project.json("ledger", "reconcile")["leases"] == []


def test_a_damaged_ledger_gives_no_total(project):
    project.write("bad.csv", f"{HEADER}2026-03-02,a,1,,,,\n2026-03-02,a,x,,,,\n")
    assert set(project.json("ledger", "check", "bad.csv", expect=2)) == {"error", "exit_code"}


def test_the_shared_ledgers(project):
    for name, expected in {"run-ids": (3, 8.104, "ok"), "spreadsheet": (2, 85, "review")}.items():
        totals = project.json("ledger", "check", shared(f"inputs/ledger-{name}.csv"))
        assert (totals["rows"], totals["total_usd"], totals["level"]) == expected
    error = project.run("ledger", "check", shared("inputs/ledger-damaged.csv"), expect=2).stderr
    assert all(f"line {line}, column est_cost_usd" in error for line in (3, 4))


@pytest.mark.parametrize(
    "imports", ["rungway.flows.steps, flows, tasks, ledger", "ledger, tasks, flows, rungway.flows.steps"]
)
def test_the_users_own_modules_and_ours_never_stand_in_for_each_other(project, imports):
    for name in ("flows/__init__.py", "tasks.py", "ledger.py"):
        project.write(name, "THEIRS = True")
    code = f"import {imports}; assert flows.THEIRS and tasks.THEIRS and ledger.THEIRS"
    assert project.run("-c", code, program=PYTHON).stderr == ""
