"""`rungway label`, and the commands that take its sheets."""

import shlex

import pyarrow.parquet as pq

import rungway
from rungway.ladder.work import LadderWork
from rungway.providers.protocol import Offer
from tests.labelling.helpers import Desk, tickets, write_rows
from tests.support import labelled_rows, new_run, read_csv, write_csv

FLOOR = "--rungs", "classical-floor"


def test_two_rounds_and_what_inspect_makes_of_them(project):
    desk = Desk(project.root, tickets(300))
    (project.root / "labels").rmdir()
    before = (project.root / "pool.csv").read_bytes()

    def label(name):
        return project.json("label", "pool.csv", "--labels", "labels", *FLOOR, "--rows", 100, "--out", f"labels/{name}")

    first = label("1.csv")
    offered = desk.read("1.csv")
    assert (first["rows"], first["picked"], first["standing"]) == (100, {"random": 20, "diverse": 80}, None)
    assert label("1.csv")["waiting_rows"] == 0
    assert desk.read("1.csv") == offered
    desk.save("1.csv", desk.answered("1.csv"))

    second = label("2.csv")
    assert (second["labelled_rows"], second["unlabelled_rows"], second["standing"]["random_rows"]) == (100, 200, 20)
    assert {row["label"] for row in desk.read("2.csv")} == {""}
    assert sum(row["suggested"] == row["label"] for row in desk.answered("2.csv")) > 80
    summary = project.json("inspect", "pool.csv", "--labels", "labels/1.csv", "--labels", "labels/2.csv")
    assert (summary["rows"], summary["picked_rows"], summary["unlabelled_rows"]) == (100, 80, 200)
    third = project.run("label", "pool.csv", "--labels", "labels/1.csv", *FLOOR, "--out", "3.csv").stdout
    assert "give --labels labels/1.csv --labels 3.csv to `rungway run`" in third
    forgetful = project.run("label", "pool.csv", *FLOOR, "--out", "labels/4.csv").stderr
    assert "labels/1.csv holds answers, and is not among --labels" in forgetful
    assert "100 answers" in project.run("label", "pool.csv", "--out", "labels/1.csv", expect=2).stderr
    assert "`rungway label`" in project.run("inspect", "pool.csv", expect=2).stderr
    assert (project.root / "pool.csv").read_bytes() == before


def test_a_file_with_every_label_gets_its_standing_and_no_sheet(project):
    found = project.json("label", "data.csv", *FLOOR, "--out", "1.csv")
    assert (found["rows"], found["out"], found["standing"]["random_rows"]) == (0, None, 120)
    assert not (project.root / "1.csv").exists()


def test_an_audits_corrections_come_back(project):
    rows = [(place, text, label) for place, (text, label) in enumerate(tickets(150))]
    wrong = [(place, text, "billing" if place < 12 else label) for place, text, label in rows]
    write_csv(project.root / "data.csv", wrong, ("id", "message", "category"))
    audit = "audit", "data.csv", *FLOOR, "--out", "suspects.csv"
    project.run(*audit)
    project.run(*audit)
    listed = read_csv(project.root / "suspects.csv")
    assert {(row["message"] == row["text"], row["label"], row["picked"]) for row in listed} == {
        (True, "billing", "suspect")
    }

    write_rows(project.root / "suspects.csv", [row | {"label": rows[int(row["id"])][2]} for row in listed])

    summary = project.json("inspect", "data.csv", "--labels", "suspects.csv")
    assert summary["labels"]["billing"] == sum(label == "billing" for *_, label in rows)
    assert (summary["rows"], summary["picked_rows"]) == (150, 0)
    assert "would be lost" in project.run(*audit, expect=2).stderr


def test_the_pool_is_stored_with_a_run_and_not_uploaded(tmp_path, tiny_model):
    desk = Desk(tmp_path, labelled_rows(200))
    desk.round("1.csv", 50)
    data = {"train": str(tmp_path / "pool.csv"), "labels": str(tmp_path / "labels")}
    work = LadderWork.draft(new_run(tmp_path, data=data, rungs="frozen-probe", model=str(tiny_model)))
    work.run.save()
    [target] = work.demands()
    uploaded = target.job(Offer(0, rented=False, remote=False), []).files
    assert pq.read_table(work.run.path / "data" / "unlabelled.parquet").num_rows == 150
    assert "inputs/rows.parquet" in uploaded
    assert [name for name in uploaded if "unlabelled" in name] == []


def test_a_run_from_python_tries_the_pool_and_ends_in_a_command_that_runs(served, tiny_model, monkeypatch):
    desk = Desk(served.root, labelled_rows(400))
    offered = desk.round("1.csv", 100, rungs="frozen-probe", model=str(tiny_model))
    monkeypatch.setenv("PREFECT_API_URL", served.env["PREFECT_API_URL"])
    monkeypatch.chdir(served.root)
    assert served.json("plan", "pool.csv", "--labels", "labels", *FLOOR)["unlabelled_rows"] == 300

    result = rungway.run("pool.csv", labels="labels", rungs=["frozen-probe"], model=tiny_model)

    assert (result["unlabelled_rows"], result["cross_validated"], result["ship"]["test_rows"]) == (300, True, 20)
    assert "frozen-probe with spread labels" in (served.run_folder() / "ship" / "evidence.json").read_text()
    program, *words = shlex.split(result["advice"]["command"])
    assert (program, words[0], words[-1]) == ("rungway", "label", "labels/2.xlsx")
    assert served.json(*words)["labelled_rows"] == len(offered)
