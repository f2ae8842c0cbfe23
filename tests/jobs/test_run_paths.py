"""Which run a word, a path or a name stands for."""

import json
from pathlib import Path

import pytest

from rungway.errors import ConfigError
from rungway.jobs.command import CommandWork
from rungway.jobs.ending import ending_of, note_ending
from rungway.jobs.run import PRESENCE, Run, run_ids
from rungway.ladder.earlier import earlier_run
from rungway.ladder.listing import list_runs
from rungway.settings.loading import flag_layer
from tests.ladder.helpers import draft
from tests.support import labelled_rows, new_run

OURS, THEIRS = "20260101-000000-aaaaaa", "20260102-000000-bbbbbb"


def drafted_command(root, run_id, name):
    (run := new_run(root, run_id)).name_as(name)
    return CommandWork.draft(run, {"argv": ["true"], "include": []}).run


@pytest.fixture
def other(project, monkeypatch):
    """A project beside ours. Each has a run called `first`."""
    (root := project.root.with_name("other")).mkdir()
    drafted_command(project.root, OURS, "first").save()
    drafted_command(root, THEIRS, "first").save()
    monkeypatch.chdir(project.root)
    return root


def test_a_path_means_that_path(project, other, monkeypatch):
    (other / "shortcut").symlink_to(project.root / "runs/first")
    for given in ("first", "runs/first/", f"./runs/{OURS}", "../project/runs/first", str(other / "shortcut")):
        assert Run.open(project.root, given).run_id == OURS
    for given in ("../other/runs/first", str(other / "runs" / THEIRS)):
        with pytest.raises(ConfigError, match=f"--project {other}"):
            Run.open(project.root, given)
    for given in ("nowhere/first", "./first", f"../other/runs/{OURS}", "runs/first/code", ".."):
        with pytest.raises(ConfigError, match="is not a run's folder"):
            Run.open(project.root, given)
    monkeypatch.chdir(other)
    assert Run.open(project.root, "first").run_id == OURS
    with pytest.raises(ConfigError, match="another project"):
        Run.open(project.root, "runs/first")


@pytest.mark.parametrize(
    ("words", "inside"),
    [("prune --whole --shipped --yes", ""), ("resume", ""), ("logs", ""), ("threshold --max-abstain 0.1", "/ship")],
)
def test_no_command_takes_another_projects_run_for_its_own(project, other, words, inside):
    assert "another project" in project.run(*words.split(), f"../other/runs/first{inside}", expect=2).stderr
    assert (run_ids(project.root), run_ids(other)) == ([OURS], [THEIRS])


def test_a_run_of_another_project_can_be_extended(project, other):
    for root, count in ((project.root, 60), (other, 90)):
        draft(root, "rows", labelled_rows(count), rungs="classical-floor").run.save()
    given = flag_layer(other, extends="runs/rows")["data"]["extends"]
    assert (len(earlier_run(project.root, given).keys), len(earlier_run(project.root, "rows").keys)) == (90, 60)


def test_of_two_runs_that_start_together_one_gets_the_name(project):
    first, second = (drafted_command(project.root, run_id, "same") for run_id in (OURS, THEIRS))
    first.save()
    with pytest.raises(ConfigError, match=f"run {OURS} has that name"):
        second.save()
    assert ((project.root / "runs/same").readlink(), second.path.exists()) == (Path(OURS), False)


def test_a_request_for_a_run_that_is_under_way_changes_none_of_its_caps(project):
    (run := drafted_command(project.root, OURS, None)).save()
    before = (run.path / "run.json").read_bytes()
    with run.books.lock(f"{PRESENCE}-{OURS}-flow"):  # as a deployment holds it
        assert "live controller" in project.run("resume", "--cap", "99", expect=2).stderr
    assert (run.path / "run.json").read_bytes() == before


def test_a_newer_record_is_told_from_a_damaged_one(project):
    (run := drafted_command(project.root, OURS, None)).save()
    note_ending(run, "failed")
    assert ending_of(run).status == "failed"
    record = json.loads((run.path / "run.json").read_text())
    for version, status, words in ((99, "newer", "newer Rungway"), (None, "damaged", "is damaged")):
        (run.path / "run.json").write_text(json.dumps(record | {"format_version": version}))
        [listed] = list_runs(project.books)
        assert (listed.status, words in listed.error) == (status, True)
