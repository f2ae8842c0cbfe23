"""`rungway runs`, `--name`, `cancel` and `prune`."""

import json
import shutil
import sys

import pytest

from rungway.errors import ConfigError
from rungway.jobs.command import CommandWork
from rungway.jobs.ending import note_ending
from rungway.jobs.run import Run, run_ids
from rungway.ladder.orphans import end_orphans
from rungway.ladder.pruning import Pruner, Scope
from rungway.leasing.controller import Controller
from tests.flows.test_exec import COUNTER
from tests.providers.account import on
from tests.support import REPOSITORY, new_run, no_file_larger_than, read_csv, wait_for

PAID = [{"provider": "local", "hourly_rate_usd": 36}]


def listed(project):
    return [(run["name"], run["kind"], run["status"]) for run in project.json("runs")["runs"]]


def saved_command(project, run_id, name=None):
    (run := new_run(project.root, run_id)).name_as(name)
    CommandWork.draft(run, {"argv": ["true"], "include": []}).run.save()
    return run


def test_a_name_stands_for_one_run_only(project):
    run = saved_command(project, "20260101-000000-aaaaaa", "first")
    for given in ("first", f"{project.root}/runs/first", run.run_id):
        assert Run.open(project.root, given).run_id == run.run_id
    assert (run_ids(project.root), (project.root / "runs/first/run.json").exists()) == ([run.run_id], True)
    for name, words in {
        "first": "has that name",
        run.run_id: "has that name",
        "a/b": "letters",
        "report.html": "taken",
    }.items():
        with pytest.raises(ConfigError, match=words):
            new_run(project.root).name_as(name)
    shutil.rmtree(run.path)
    again = saved_command(project, "20260102-000000-bbbbbb", "first")
    assert (project.root / "runs/first").resolve() == again.path
    copy = shutil.copytree(project.root, project.root.with_name("copy"))  # which follows links
    assert (run_ids(copy), Run.open(copy, "first").run_id) == ([again.run_id], again.run_id)
    (project.root / "runs/first").unlink()  # as in a copy that was made without links
    assert Run.open(project.root, "first").run_id == again.run_id


def test_the_runs_of_the_release_are_listed_and_a_damaged_one_hides_no_other(project, tmp_path):
    root = shutil.copytree(REPOSITORY / "tests/fixtures/project-v1", tmp_path / "old")
    (root / "runs/20200101-000000-broken").mkdir()
    (root / "runs/20200101-000000-broken/run.json").write_text("{")
    *runs, broken = project.json("runs", "--project", root)["runs"]
    rows = read_csv(root / "ledger/cost_ledger.csv")
    assert [run["run_id"] for run in runs] == run_ids(root)[:0:-1]
    for run in runs:
        booked = sum(
            float(row["actual_cost_usd"] or row["est_cost_usd"]) for row in rows if row["run_id"] == run["run_id"]
        )
        assert run["cost_usd"] == pytest.approx(booked)
    assert ("ladder", "completed") in [(run["kind"], run["status"]) for run in runs]
    assert (broken["status"], "run.json is damaged" in broken["error"]) == ("damaged", True)


def test_a_run_that_is_taken_up_after_it_was_shown_is_not_pruned(project):
    run = saved_command(project, "run")
    note_ending(run, "failed")
    [spared] = Pruner(project.root, Scope()).plan([run])
    assert (spared.parts, "unfinished" in spared.kept) == ({}, True)
    [shown] = (pruner := Pruner(project.root, Scope(whole=True))).plan([run])
    with Run.open(project.root).locked("controller"):
        assert (pruner.carry_out(shown), pruner.plan([run])[0].kept) == (False, "it is running")
    assert (run.exists, pruner.carry_out(shown), run.exists) == (True, True, False)


def test_cancel_stops_a_detached_run_and_one_whose_controller_was_killed(served):
    served.configure(compute=PAID).write("count.py", COUNTER)

    def jobs_begun():
        return sum(log.read_text().count("from") for log in served.root.glob("runs/2*/leases/*/job.log"))

    words = "--cap", "50", "-y", "--resumable", "--name", "long", "--", sys.executable, "count.py", "100000"
    assert "`rungway cancel long` stops it" in served.run("exec", "--detach", *words).stdout
    wait_for(jobs_begun, "the job")
    assert listed(served) == [("long", "exec", "running")]
    assert served.json("prune", "long", "--whole", "--yes")["items"] == []
    cancelled = served.json("cancel", "long")
    assert (cancelled["status"], served.job_processes()) == ("cancelled", [])
    assert cancelled["cost_usd"] == served.json("ledger", "check")["total_usd"] > 0
    step = int((served.root / "runs/long/checkpoints/command/step").read_text())

    controller = served.start("resume", "long", "-y")
    wait_for(lambda: jobs_begun() == 2, "the second job")
    controller.kill()
    assert f"from {step}" in controller.communicate()[1] + served.run("logs", "long").stdout
    assert listed(served) == [("long", "exec", "still-billing")]
    assert "results to download" in served.json("prune", "long", "--whole", "--shipped", "--yes")["kept"][0]
    assert "is cancelled, with nothing left running" in served.run("cancel", "long").stdout
    assert ([row["outcome"] for row in served.ledger_rows()], served.job_processes()) == (["cancelled"] * 2, [])
    assert int((served.root / "runs/long/checkpoints/command/step").read_text()) > step
    assert "was not running" in served.run("cancel", "long").stdout


def test_cancel_unpacks_what_a_map_without_a_controller_had_done(served):
    script = 'echo "$0" > "$RUNGWAY_OUTPUT_DIR/out"; [ "$0" = 0 ] || { touch "$1"; sleep 600; }'
    controller = served.start(
        "map", "--items", "2", "--name", "m", "--", "sh", "-c", script, "{item}", served.root / "up"
    )
    wait_for((served.root / "up").exists, "the second item")
    controller.kill()
    controller.communicate()
    served.run("cancel", "m")
    assert [row["status"] for row in read_csv(served.root / "runs/m/units.csv")] == ["completed", "unfinished"]
    assert [path.read_text() for path in served.root.glob("runs/m/outputs/*/out")] == ["0\n"]


@on("runpod")
def test_cancel_leaves_up_a_machine_that_has_the_only_copy(project, account):
    account.abandon_a_job('head -c 9000000 /dev/zero > "$RUNGWAY_OUTPUT_DIR/model"; echo up; sleep 600', volume="none")
    with no_file_larger_than(5_000_000):
        [finding], _ = end_orphans(Controller(project.books), Run(project.root, "run"))
    assert (finding.action, account.rig.machines_alive()) == ("still-billing", 1)
    project.run("cancel", "run")
    assert (len(account.model()), account.rig.machines_alive()) == (9_000_000, 0)


def test_prune_shows_first_and_leaves_the_shipped_model_and_the_books(served, tiny_model):
    served.configure(model=str(tiny_model), rungs="classical-floor,frozen-probe")
    served.run("run", "data.csv", "--name", "best")
    books = {path: path.read_bytes() for path in (served.root / "ledger").rglob("*") if path.is_file()}
    ship = {path: path.read_bytes() for path in (served.root / "runs/best/ship").rglob("*") if path.is_file()}
    everything = set(served.root.glob("runs/**/*"))
    assert "the rungs' own models" in served.run("prune", "--dry-run").stdout
    assert "Pass --yes" in served.run("prune", expect=2).stderr
    assert "name the runs" in served.run("prune", "--whole", "--yes", expect=2).stderr
    assert served.json("prune", "--older-than", "1", "--yes")["items"] == []
    assert set(served.root.glob("runs/**/*")) == everything

    sizes = {path: path.stat().st_size for path in everything if path.is_file()}
    pruned = served.json("prune", "best", "--whole", "--yes")
    assert "only --shipped takes" in pruned["kept"][0]
    assert pruned["freed_bytes"] == sum(size for path, size in sizes.items() if not path.exists()) > 0
    assert not list(served.root.glob("runs/best/*/model"))
    assert "/model/README.md" not in (served.root / "runs/best/report.html").read_text()
    assert all(path.read_bytes() == content for path, content in (books | ship).items())
    assert listed(served) == [("best", "ladder", "completed")]
    assert served.json("threshold", "best", "--max-abstain", "0.1")["ship"]["rule"]
    again = served.run("resume", "best", "--max-latency-ms", "1000", "--json")
    assert ("have been pruned" in again.stderr, bool(json.loads(again.stdout)["ship"])) == (True, True)
    assert [rung["model_dir"] for rung in json.loads(again.stdout)["rungs"]] == [None, None]

    served.run("prune", "best", "--whole", "--shipped", "--yes")
    assert [path.name for path in (served.root / "runs").iterdir()] == [".gitignore"]
    assert all(path.read_bytes() == content for path, content in books.items())
