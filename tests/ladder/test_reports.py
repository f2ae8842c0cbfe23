import json
import re
import shutil
import sys
from collections import Counter
from datetime import timedelta

import pyarrow.parquet as pq
import pytest
from sklearn.metrics import confusion_matrix, f1_score

from rungway.jobs.ending import note_ending
from rungway.jobs.run import Run
from rungway.ladder.record import training_of
from rungway.ladder.summary import summarise
from rungway.ladder.work import LadderWork
from rungway.leasing.rental import RunFolder
from rungway.ledger.balance import read_balance, total
from rungway.ledger.books import Books
from rungway.ledger.rollup import roll_up
from rungway.ledger.settings import BudgetSettings
from rungway.reports.ladder import read_curves
from rungway.reports.money import billed_time
from rungway.reports.pages import write_project_page, write_run_page
from rungway.reports.review import Review
from tests.ladder.helpers import ship, train
from tests.ladder.pages import BUDGET, Page, command_run, run_page
from tests.ledger.helpers import NOW, books_with, lease
from tests.support import HEADER, Project, labelled_rows, read_lines, write_csv

MARKUP = "<script>alert(1)</script><img src=x> {{ 7*7 }} $a_b$"
LABELS = {"NA": '"><b>$x^$_y', "01": "שלום_עולם", "1.0": "很长的标签" * 30}


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_model):
    root = tmp_path_factory.mktemp("trained")
    rows = [(text, LABELS[label]) for text, label in labelled_rows(90)]
    rows += [(f"{MARKUP} \u202e{'rain storm snow wind ' * 40}", LABELS["01"])]  # mislabelled, so a sure mistake
    rungs = ["classical-floor", "lora"]
    train(root, "few", rows, rungs=rungs, model=str(tiny_model), seeds=[1, 2], data={"folds": 2}, recipe={"epochs": 2})
    # Classes 0 to 3 share their texts' only word, and each other class has its own.
    rows = [(f"{'abcdefghijklmn'[max(n % 14, 3)] * 5} {n}", f"class_{n % 14}") for n in range(140)]
    train(root, "many", rows, rungs=["classical-floor"])
    return root


@pytest.fixture
def root(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "project")


@pytest.fixture
def few(root):
    return Run.open(root, "few")


def book(root, name="one", events=(), **changes):
    """`events` are names, each with its seconds after the lease's start by the machine's clock."""
    record = lease(name, **{"run_id": "few", "outcome": "completed", **changes})
    Books(root).save(record)
    if events:
        logs = RunFolder(root, record.run_id).logs(name)
        logs.mkdir(parents=True)
        facts = {"unit": "seed-1", "phase": "embedding", "done": 1, "total": 2, "outcome": "completed"}
        lines = [
            json.dumps({"event": kind, "time": record.created_at.timestamp() + at, **facts}) for kind, at in events
        ]
        (logs / "events.jsonl").write_text("\n".join(lines) + '\n{"event": "job_ended", "ti')
    return record


def pooled_test_rows(folder, rung):
    cells = sorted(folder.outputs(rung).glob("cells/*"))
    tables = [pq.read_table(max(cell.glob("predictions-*"))).to_pylist() for cell in cells]
    return [row for table in tables for row in table if row["split"] == "test"]


def test_a_paid_ladders_page_leads_with_its_verdict_and_shows_what_was_measured(few):
    book(few.project, "paid", [("job_started", 300), ("unit_started", 420), ("job_ended", 3540)], collected=True)
    book(few.project, "dud", hours=0.5, outcome="never-started", collected=True)
    book(few.project, "none", gone_at=NOW - timedelta(hours=2), outcome="no-capacity", collected=True)
    training = training_of(few)
    result = summarise(few)
    page = run_page(few, BudgetSettings(review_usd=2, soft_cap_usd=3, hard_cap_usd=4))

    assert page["top"].startswith("Rungway · run few Use classical-floor: 0.")
    assert "(classical-floor): it has the best macro F1 on validation" in page["top"]
    assert "Quality against dollars" in page["quality"]
    lora = result["rungs"][1]
    score = "{:.3f} {:.3f} to {:.3f}".format(lora["metrics"]["macro_f1"], *lora["intervals"]["macro_f1"])
    assert page.rows("quality")[2][1::2] == [score, "$2.25 1h 30m"]
    assert re.search(r"Epoch.*Training loss lora.*Validation macro F1 lora.*Each line is one cell", page["training"])

    rows = pooled_test_rows(few, "classical-floor")
    expected = confusion_matrix([r["label"] for r in rows], [r["prediction"] for r in rows], labels=training.labels)
    assert [list(map(int, row[1:4])) for row in page.rows("errors")[2:5]] == expected.tolist()

    assert page.rows("time")[1:3] == [
        ["lora local, A100 never-started", "", "30m 00s", "–", "–", "–", "30m 00s", "$0.75"],  # noqa: RUF001
        ["lora local, A100", "", "5m 00s", "2m 00s", "52m 00s", "1m 00s", "1h 00m", "$1.50"],
    ]
    assert "1 lease did not complete (never-started), at a cost of $0.75. 1 request found no capacity" in page["time"]
    assert re.search(r"spent \$2.25, and its level is review.*review \$2 soft cap \$3 hard cap \$4", page["spend"])
    assert [row[2] for row in page.rows("spend")[1:]] == ["$0.25 over", "$0.75", "$1.75"]
    assert [(few.path / link).is_file() for link in page.links] == [True, True]


def test_users_text_stays_text_and_the_page_needs_nothing_else(few, trained):
    page = run_page(few)
    assert not {"script", "img", "b", "link", "image"} & set(page.tags)
    assert "default-src 'none'" in page.source
    assert not re.search(r"https?:|url\([^#]", page.source)
    assert str(trained) not in page.source
    assert all(label[:60] in page["errors"] for label in LABELS.values())
    assert LABELS["1.0"] not in page["errors"]

    mistakes = page["errors"].partition("What lora gets wrong")[0].partition("mislabelled row. ")[2]
    assert mistakes.startswith(f"{MARKUP} \\u202erain storm")
    assert mistakes.count(MARKUP) == 1
    assert f"few.csv, line 92; cut from 894 characters; wrong in 2 of 2 cells Labelled {LABELS['01']}" in mistakes


def test_a_free_run_is_plotted_against_time(few):
    book(few.project, hourly_usd=0)
    page = run_page(few)
    assert re.search("Quality against time Every finished rung cost \\$0.*Time, in minutes", page["quality"])
    assert "has spent nothing" in page["spend"]


def test_the_loss_curve_is_the_logs(few):
    curves, fits = read_curves(few)
    log = read_lines(min(few.outputs("lora").glob("cells/*/log.jsonl")))
    epochs, losses = curves["lora"].loss[0]
    assert (len(curves["lora"].loss), epochs[-1], list(fits)) == (4, 2, ["classical-floor"])
    assert losses == [line["loss"] for line in log if line["event"] == "step"]


def test_many_classes_give_the_worst_and_not_a_matrix(root):
    page = run_page(folder := Run.open(root, "many"))
    rows = pooled_test_rows(folder, "classical-floor")
    truth, predicted = ([row[name] for row in rows] for name in ("label", "prediction"))
    scores = dict(zip(sorted(set(truth)), f1_score(truth, predicted, average=None), strict=True))
    shown = page.rows("errors")
    split = shown.index(["True class", "Predicted", "Times"])
    assert {row[0]: row[4] for row in shown[1:split]} == {k: f"{v:.3f}" for k, v in scores.items() if v < 1}
    assert [row[4] for row in shown[1:split]] == sorted(row[4] for row in shown[1:split])
    confusions = Counter(pair for pair in zip(truth, predicted, strict=True) if pair[0] != pair[1])
    assert int(shown[split + 1][2]) == confusions[tuple(shown[split + 1][:2])] == max(confusions.values())
    assert "Confusion matrix" not in page["errors"]


def test_a_rewritten_page_keeps_why_rungs_did_not_finish(few):
    for rung in ("classical-floor", "lora"):
        shutil.rmtree(few.outputs(rung))
    result = summarise(few, "classical-floor")
    result["rungs"][1]["reason"] = "over the <b>cap</b>"
    few.write_json("result.json", result)
    book(few.project, target="classical-floor", outcome="failed")
    page = run_page(few)
    assert "No rung finished." in page["top"]
    assert page.rows("quality")[1:] == [
        ["classical-floor", "failed", "$1.50 0.0s"],
        ["lora", "skipped over the <b>cap</b>", ""],
    ]


def test_damage_costs_its_own_section_only(few):
    books_with(few.project, f"{HEADER}2026-03-02,earlier,<i>lots</i>,,0,0,\n")
    min(few.outputs("lora").glob("cells/*/log.jsonl")).write_text("{")
    page = run_page(few)
    assert "ledger/cost_ledger.csv, line 2, column est_cost_usd: '<i>lots</i>' is not a number" in page["spend"]
    assert "The training logs cannot be read" in page["training"]
    assert "Confusion matrix" in page["errors"]
    assert "spend is unknown" in Page(write_project_page(few.project, BUDGET))["top"]


JOB = [("job_started", 100), ("phase", 110), ("unit_started", 300), ("progress", 400), ("job_ended", 3300)]


@pytest.mark.parametrize(
    ("events", "changes", "parts"),
    [
        (JOB, {}, [100, 200, 3000, 300]),
        ([(kind, at - 500) for kind, at in JOB], {}, [0, 200, 3000, 400]),
        ([(kind, at + 9000) for kind, at in JOB], {}, [400, 200, 3000, 0]),
        (JOB, {"hours": 0.25}, [0, 200, 700, 0]),
        (JOB[:-1], {"outcome": "lost"}, [100, 200, 3300, 0]),
        (JOB[:-1], {"hours": None, "outcome": None}, [100, 200, 6900, 0]),
        ([JOB[0], JOB[-1]], {"outcome": "failed"}, [100, 3200, 0, 300]),
        ([JOB[0], JOB[-1]], {"target": "command"}, [100, 0, 3200, 300]),
        ([], {"outcome": "never-started"}, {"boot": 3600}),
        ([], {"outcome": "cancelled"}, {"boot": 3600}),
        ([], {"outcome": "completed"}, {"unrecorded": 3600}),
        ([], {"outcome": "cancelled", "run_id": "a-teammates"}, {"unrecorded": 3600}),
    ],
)
def test_billed_time_adds_up_to_the_leases(tmp_path, events, changes, parts):
    RunFolder(tmp_path, "few").path.mkdir(parents=True)
    record = book(tmp_path, events=events, **changes)
    if isinstance(parts, list):
        parts = dict(zip(("boot", "set-up", "training", "transfer"), parts, strict=True))
    assert billed_time(tmp_path, record, 0, NOW).parts == parts
    assert sum(parts.values()) == record.seconds(NOW)


def test_the_projects_page_lists_every_run_and_compares_only_like_data(root):
    shutil.copytree(root / "runs/few", root / "runs/again")
    command_run(root, "own")
    command_run(root, "other")
    (root / "runs/broken").mkdir()
    (root / "runs/broken/run.json").write_text("{")
    books_with(root, f"{HEADER}2026-03-02,<i>labelling,90,,0,0,\n")
    book(root, "a")
    book(root, "b", run_id="own", target="command", outcome="failed", compute={"provider": "runpod"}, hours=2)
    book(root, "c", run_id="other", target="map-0001", hours=0.5)
    write_run_page(Run.open(root, "many"), BUDGET)
    page = Page(write_project_page(root, BUDGET, root / "shared" / "page.html"))

    assert "each has its own best model; the project has spent $95.25 against a hard cap of $200" in page["top"]
    assert re.search("For many.csv, it is classical-floor of run many.*For few.csv, it is classical-floor", page["top"])
    runs = {row[0].split()[0]: row[1:] for row in page.rows("runs")[1:]}
    assert (runs["own"], runs["other"]) == (["echo '<b>'", "Failed.", "$3.00"], ["echo '<b>'", "Completed.", "$0.75"])
    assert runs["few"][::2] == ["few.csv 91 rows, 3 classes", "$1.50"]
    assert runs["broken"][1].startswith("runs/broken/run.json is damaged")
    assert {"../runs/many/report.html", "../runs/own"} <= set(page.links)
    compared = [{row[0].split()[1] for row in page.rows(f"comparison-{at}")[1:]} for at in (1, 2)]
    assert compared == [{"many"}, {"few", "again"}]
    spent = {row[0]: row[2] for row in page.rows("spend")}
    assert [spent[name] for name in ("<i>labelling", "command", "outside Rungway", "runpod", "local")] == [
        "$90.00", "$3.00", "$90.00", "$3.00", "$2.25",
    ]  # fmt: skip


def test_a_run_whose_folder_was_renamed_stays_on_the_projects_page(root):
    (root / "runs/few").rename(root / "runs/best model")
    [row] = [row for row in Page(write_project_page(root, BUDGET)).rows("runs") if row[0].startswith("best model")]
    assert row[1] == "few.csv 91 rows, 3 classes"


def test_a_new_project_has_a_page_too(tmp_path):
    page = Page(write_project_page(tmp_path, BUDGET))
    assert "No ladder has finished a rung yet; the project has spent nothing" in page["top"]
    assert "No machine was rented" in page["time"]


def test_a_commands_page_has_its_time_and_no_scores(tmp_path):
    folder = command_run(tmp_path, "own")
    book(tmp_path, "a", JOB, run_id="own", target="command", outcome="expired")
    book(tmp_path, "b", JOB[:1], run_id="own", target="command", outcome=None, hours=None)
    page = run_page(folder)
    assert "2 leases: 1 expired, 1 still open. echo '<b>'" in page["top"]
    assert [row[0] for row in page.rows("time")[1:3]] == [
        "command local, A100 expired",
        "command local, A100 still open",
    ]
    assert "macro F1" not in page.source


def test_a_monthly_budget_counts_this_month_only(few):
    books_with(few.project, f"{HEADER}2020-03-02,earlier,90,,0,0,\n")
    assert "spent nothing this month" in run_page(few, budget=BudgetSettings(period="month"))["spend"]


def test_the_command_writes_either_page_without_torch_or_prefect(root):
    project = Project(root)
    written = project.run("report", "--json", program=(sys.executable, "-X", "importtime", "-m", "rungway"))
    assert json.loads(written.stdout) == {"run_id": None, "report": str(root / "runs/report.html")}
    imported = {line.rpartition("|")[2].strip() for line in written.stderr.splitlines()}
    assert imported & {"jinja2", "torch", "prefect", "matplotlib.pyplot"} == {"jinja2"}
    assert project.run("report", "runs/many", "--out", "page.html").stdout == "Report  page.html\n"
    assert Page(root / "page.html").links == ["runs/many/classical-floor/model/README.md"]
    assert "ends in .html" in project.run("report", "--out", "data.csv", expect=2).stderr


def test_a_bill_typed_into_the_csv_is_the_runs_cost_wherever_that_is_shown(few):
    book(few.project)
    roll_up(few.books)
    few.books.csv.write_text(few.books.csv.read_text().replace("1.50,,", "1.50,9.25,", 1))
    assert total(read_balance(few.books, BUDGET, NOW).charges, run_id="few") == 9.25
    work = LadderWork(few)
    work.conclude()
    assert work.results()["cost_usd"] == work.results()["rungs"][1]["cost_usd"] == few.spent() == 9.25
    page = run_page(few)
    assert "The run cost $9.25" in page["top"]
    assert page.rows("time")[1][-1] == "$9.25"


def test_a_pages_commands_keep_the_folders_within_the_project_and_drop_those_outside(tmp_path):
    root = tmp_path / "project"
    (root / "held").mkdir(parents=True)
    write_csv(root / "held/test.csv", labelled_rows(90)[60:])
    (tmp_path / "classes.txt").write_text("NA\n01\n1.0\n")
    data = {"test": str(root / "held/test.csv"), "classes": str(tmp_path / "classes.txt")}
    _, run = ship(root, "apart", labelled_rows(60), rungs=["classical-floor"], data=data)
    top = run_page(run)["top"]
    assert "--test held/test.csv --classes classes.txt" in top
    assert str(tmp_path) not in top


def test_the_page_leads_with_what_to_ship_and_says_what_to_do_next(few):
    work = LadderWork(few.configure())
    work.ship()
    work.conclude()
    page, shipped = run_page(few), work.results()["ship"]
    headline = f"Rungway · run few Ship {shipped['name']}: {shipped['metrics']['macro_f1']:.3f}"
    assert page["top"].startswith(headline)
    assert re.search(
        r"Ship runs/few/ship .* MB.* The evidence is thin.* Next .* Retrain .* rungway run few.csv --rungs \S+ --fold",
        page["top"],
    )
    assert "is scored on that cell’s test rows alone" in page["ship"]  # noqa: RUF001
    assert page.rows("quality")[0][0] == "Rung, over 4 cells"
    assert [row[0] for row in page.rows("advice")] == ["Twice the labels", "Corrected labels", "full-ft"]
    assert re.search(r"Training rows of a fold.*measured.*Twice the labels", page["advice"])
    assert re.match(
        rf"What the shipped model gets wrong \w+ of {shipped['test_rows']} test predictions", page["errors"]
    )
    assert not {"script", "img", "b"} & set(page.tags)
    assert all((few.path / link).is_file() for link in page.links)

    (few.path / "ship/evidence.json").write_text("{")
    assert "evidence.json is damaged" in run_page(few)["top"]


def without_lora(run):
    shutil.rmtree(run.outputs("lora"))
    return run


@pytest.mark.parametrize(
    ("status", "outcome", "opening"),
    [
        ("cancelled", "cancelled", "The run was cancelled"),
        ("over-budget", "expired", "The run stopped at a cap"),
        ("over-budget", None, "The run was refused by a cap"),
        ("invalid", None, "The run was refused"),
        ("no-capacity", "no-capacity", "The run found no machine"),
        ("failed", "failed", "The run failed"),
        ("still-billing", "completed", "The run failed"),
        ("completed", None, "The run ended"),
        (None, "cancelled", "The run was cancelled"),
        (None, "expired", "The run reached its deadline"),
        (None, "out-of-memory", "The run failed"),
        (None, None, "The run ended"),
    ],
)
def test_each_way_of_not_completing_reads_differently(tmp_path, trained, status, outcome, opening):
    run = Run(tmp_path, "few")
    run.path.mkdir(parents=True)
    shutil.copy(trained / "runs/few/run.json", run.path)
    if status:
        note_ending(run, status, "Why.")
    leases = [book(tmp_path, outcome=outcome)] if outcome else []
    assert Review(tmp_path, "few", leases, []).stop.opening == opening


def test_a_run_that_is_under_way_is_told_from_one_whose_controller_died(tmp_path, trained):
    run = Run(tmp_path, "few")
    run.path.mkdir(parents=True)
    shutil.copy(trained / "runs/few/run.json", run.path)
    leases = [book(tmp_path, outcome=None, hours=None)]
    assert Review(tmp_path, "few", leases, []).stop.status == "still-billing"
    with run.locked("controller"):
        assert Review(tmp_path, "few", leases, []).stop.status == "running"
        note_ending(run, "cancelled")
        assert Review(tmp_path, "few", leases, []).stop.status == "cancelled"


def test_a_failed_runs_page_gives_the_error_as_text_and_without_folders(few):
    note_ending(without_lora(few), "failed", f"{MARKUP} in /home/ada/secret/train.py and {few.path}/run.json")
    page = run_page(few)
    assert f"The run failed before lora finished. {MARKUP} in …/train.py and runs/few/run.json" in page["top"]
    assert re.search("rungway resume few.*What the finished rungs show Use runs/few/classical-floor", page["top"])
    assert not {"script", "img"} & set(page.tags)


def test_a_pruned_run_has_no_dead_link_and_no_headline_for_a_deleted_model(few):
    shutil.rmtree(few.project / "runs/many")
    shutil.rmtree(few.outputs("classical-floor") / "model")
    page = run_page(few)
    assert "its model is no longer on disk" in page["top"]
    assert page.links == ["lora/model/README.md"]
    page = Page(write_project_page(few.project, BUDGET))
    assert re.search(r"best model for few.csv is lora of run few.*uses the encoder tiny-bert\d\.", page["top"])
    assert page.rows("comparison-1")[2][0] == "classical-floor few no longer on disk"


def test_a_command_that_cannot_go_on_is_not_told_to_resume(tmp_path):
    note_ending(run := command_run(tmp_path, "own"), "cancelled", "Stopped, with nothing left running.")
    top = run_page(run)["top"]
    assert "The run was cancelled. Stopped, with nothing left running. Only a command that was started with" in top
    assert "rungway resume" not in top


def test_the_projects_page_follows_the_ledger_once_it_exists(tmp_path):
    project, page = Project(tmp_path).configure(), tmp_path / "runs/report.html"
    project.run("ledger", "add", "judge", "0.19")
    assert not page.exists()
    write_project_page(tmp_path, BUDGET)
    project.run("ledger", "add", "judge", "3.28")
    assert "the project has spent $3.47" in Page(page)["top"]
    book(tmp_path, run_id="gone", collected=True, cleared_at=NOW)
    project.run("reap")
    assert "the project has spent $4.97" in Page(page)["top"]


def test_a_page_that_cannot_be_written_costs_only_a_warning(tmp_path):
    project = Project(tmp_path).configure()
    (tmp_path / "runs/report.html").mkdir(parents=True)
    assert "runs/report.html is out of date" in project.run("ledger", "add", "judge", "1").stderr
