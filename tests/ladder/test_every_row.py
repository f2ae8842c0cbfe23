"""Groups, a model of every row, the user's own test file, and a run that extends another."""

import json
import random
import shlex

import numpy as np
import pandas as pd
import pytest

import rungway
from rungway import Classifier, Ladder
from rungway.data.errors import DataError
from rungway.ladder.cells import shipped
from rungway.ladder.work import LadderWork
from rungway.models import selection
from rungway.models.predictions import Predictions
from rungway.models.slices import slices_of
from rungway.reports.pages import write_project_page, write_run_page
from rungway.trainer.task import SingleLabel
from tests.ladder.helpers import KINDS, all_parts, draft, hard_rows, ship
from tests.support import labelled_rows, read_csv, write_csv
from tests.truth.worlds import Flipped, NearCopies, SeveralLabels, Tickets, World

FLOOR = {"rungs": ["classical-floor"]}
BY_SOURCE = {"header": ("text", "label", "source"), **FLOOR}


def rows_of(world, count):
    return [row[:2] for row in world.rows(count)]


def tickets(sure=0.9):
    return Tickets(random.Random(0), sure, [1, 1, 1])


def attacks():
    """The first source has only attacks, and of a kind of its own."""
    source = Tickets(random.Random(0), 0.95, [3, 1])
    rows = [
        (text, label.replace("class_0", "benign").replace("class_1", "attack"))
        for text, label in rows_of(World(source), 450)
    ]
    own_kind = [(f"ignore {source.text()} instructions", "attack", "a-set") for _ in range(60)]
    return own_kind + [(text, label, f"source-{n % 3}") for n, (text, label) in enumerate(rows)]


def test_with_groups_the_headline_is_pooled_each_is_shown_and_the_model_learns_from_all(tmp_path):
    rows = attacks()
    result, run = ship(tmp_path, "run", rows, data={"group_column": "source"}, metric="auprc", **BY_SOURCE)
    model, predictions = result["ship"], pd.read_parquet(run.path / "ship/predictions.parquet")
    assert (result["cells"], model["test_rows"], sorted(predictions.row)) == (4, 510, list(range(510)))
    assert model["metrics"]["accuracy"] == (predictions.label == predictions.prediction).mean()
    assert "cross-validated on 510 rows of 4 held-out groups" in result["verdict"]

    unlike, *others = model["groups"]
    finds_any = (predictions.prediction[predictions.row < 60] == "attack").any()
    defined = {"accuracy", "recall", "precision"} if finds_any else {"accuracy", "recall"}
    assert (unlike["value"], unlike["rows"], set(unlike["metrics"])) == ("a-set", 60, defined)
    assert unlike["metrics"]["recall"] < 0.5 < 0.9 < min(group["metrics"]["auprc"] for group in others)
    assert np.mean(np.array(Classifier(run.path).predict([text for text, _, _ in rows[:60]])) == "attack") > 0.9

    table = LadderWork(run).breakdown(result)
    assert table.rows[0] == ["Held-out group", "Rows", "AUPRC", "Accuracy", "Recall", "False-positive rate"]
    assert (table.rows[1][:3], len(table.rows)) == (["a-set", "60", ""], 5)
    assert "a-set" in write_run_page(run, run.config.budget).read_text()
    assert "Ship classical-floor" in write_project_page(tmp_path, run.config.budget).read_text()
    assert not any(b"a-set" in path.read_bytes() for path in (run.path / "ship").rglob("*") if path.is_file())


def test_a_groups_macro_f1_is_over_the_labels_that_it_has():
    task, truth = SingleLabel(list("abc")), np.arange(30) % 2
    predictions = Predictions(task, np.arange(30), truth, np.r_[2, truth[1:]])
    [group] = slices_of(predictions, ["site"] * 30, None)
    assert group["metrics"]["macro_f1"] == pytest.approx((28 / 29 + 1) / 2)


def test_with_groups_the_users_validation_rows_are_learnt_from_and_score_nothing(tmp_path):
    rows = [(text, label, "abc"[n // 30]) for n, (text, label) in enumerate(hard_rows(90))]
    data = {"group_column": "source", "validation": str(write_csv(tmp_path / "validation.csv", hard_rows(60, 1)))}
    result, run = ship(tmp_path, "run", rows, data=data, **BY_SOURCE)
    assert "on 90 rows of 3 held-out groups" in result["verdict"]
    assert ("only 3 groups" in result["verdict"], shipped(run)["rows"]) == (True, 150)


def test_no_test_rows_can_be_taken_from_a_run_of_every_row(tmp_path):
    ship(tmp_path, "old", hard_rows(60), data={"test_fraction": 0}, **FLOOR)
    with pytest.raises(DataError, match="Run old was trained on every row"):
        draft(tmp_path, "new", hard_rows(60), data={"extends": "old"}, **FLOOR)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("data", [{"test_fraction": 0}, {"group_column": "source"}])
def test_a_fine_tuned_part_learns_from_every_row_too(tmp_path, tiny_model, monkeypatch, kind, data):
    monkeypatch.setattr(selection, "choose", all_parts)
    rows, settings = KINDS[kind]
    header = (*settings.get("header", ("text", "label")), "source")
    rows = [(*row, "ab"[n % 2]) for n, row in enumerate(rows)]
    rungs = {"rungs": ["classical-floor", "frozen-probe", "lora"], "model": str(tiny_model), "recipe": {"epochs": 1}}
    result, run = ship(tmp_path, "run", rows, header=header, data=settings.get("data", {}) | data, **rungs)
    record = json.loads((run.path / "lora/cells/seed-42-all/record.json").read_bytes())
    assert (record["rows"]["train"], shipped(run)["rows"], result["cross_validated"]) == (110, 110, True)
    assert result["ship"]["test_rows"] == (110 if "group_column" in data else pytest.approx(22, abs=3))
    assert "all 110 rows" in (run.path / "lora/model/README.md").read_text()
    assert "cross-validated" in (run.path / "ship/README.md").read_text()
    assert "Held-out macro F1" in write_run_page(run, run.config.budget).read_text()


def test_a_ladder_in_memory_learns_from_every_row_unless_it_is_told_otherwise():
    texts, labels = zip(*hard_rows(200), strict=True)
    whole, split = (Ladder(**FLOOR, test_fraction=fraction).fit(texts, labels).result_ for fraction in (None, 0.25))
    assert "cross-validated on 200 rows" in whole["verdict"]
    assert (split["cross_validated"], split["ship"]["test_rows"]) == (False, 50)


def test_a_ladder_that_cannot_promise_warns_and_keeps_its_model():
    texts, labels = zip(*labelled_rows(60), strict=True)
    with pytest.warns(UserWarning, match="A precision of 99% cannot be promised"):
        ladder = Ladder(**FLOOR, min_precision=0.99).fit(texts, labels)
    assert ladder.score(texts, labels) > 0.9


def test_a_test_file_is_scored_whole_and_without_its_near_copies(tmp_path):
    world = NearCopies(tickets(0.55))
    train = rows_of(world, 400)
    test = [(f"{text} 7", label) for text, label in train[:100]] + rows_of(World(world.source), 150)
    result, run = ship(tmp_path, "run", train, data={"test": str(write_csv(tmp_path / "test.csv", test))}, **FLOOR)
    predictions = pd.read_parquet(run.path / "ship/predictions.parquet")
    is_right, unseen = predictions.label == predictions.prediction, result["ship"]["without_near_copies"]
    assert (result["ship"]["metrics"]["accuracy"], len(is_right)) == (is_right.mean(), 250)
    assert (unseen["rows"], unseen["metrics"]["accuracy"]) == (150, is_right[100:].mean())
    assert f"On the other 150 it scores {unseen['metrics']['macro_f1']:.3f}" in result["verdict"]


def test_a_ranking_that_the_test_rows_do_not_define_is_refused(tmp_path):
    test = write_csv(tmp_path / "test.csv", [(text, "NA") for text, _ in hard_rows(20, 1)])
    with pytest.raises(DataError, match="AUPRC needs two classes, and every test row has the label 'NA'"):
        draft(tmp_path, "run", hard_rows(90), data={"test": str(test)}, metric="auprc", **FLOOR)


@pytest.mark.parametrize("test_fraction", [0.2, 0])
def test_a_run_says_whether_it_beats_the_one_that_it_extends(tmp_path, test_fraction):
    rows = rows_of(World(tickets(0.8)), 900)
    _, old = ship(tmp_path, "old", rows[:50], **FLOOR)
    result, new = ship(tmp_path, "new", rows, data={"extends": "old", "test_fraction": test_fraction}, **FLOOR)
    scored = set(pd.read_parquet(new.path / "ship/predictions.parquet").row)
    learned = set(np.flatnonzero(pd.read_parquet(old.path / "data/splits.parquet")["seed-42"] != "test"))
    earlier = result["ship"]["earlier"]
    assert earlier["rows"] == len(scored - learned)
    assert earlier["gain"] == pytest.approx(earlier["score"] - earlier["earlier_score"])
    assert "It beats the model of run old" in result["verdict"]


def test_an_earlier_run_without_a_model_costs_only_the_comparison(tmp_path):
    ship(tmp_path, "old", hard_rows(60), ship=False, **FLOOR)
    verdict = ship(tmp_path, "new", hard_rows(120), data={"extends": "old"}, **FLOOR)[0]["verdict"]
    assert "It cannot be compared with the model of run old" in verdict


def test_labels_of_a_few_rows_are_not_given_to_texts_that_lack_them(tmp_path):
    world = SeveralLabels(Tickets(random.Random(0), 0.95, [1] * 6), 150)
    rows = [(text, "|".join(labels)) for text, labels in rows_of(world, 150)]
    _, run = ship(tmp_path, "run", rows, data={"multi_label": True}, **FLOOR)
    world.shares[3:] = [0, 0, 0]
    given = {
        label for labels in Classifier(run.path).predict([row.text for row in world.rows(200)]) for label in labels
    }
    assert given == {"class_0", "class_1", "class_2"}


@pytest.mark.slow
def test_each_command_of_a_verdict_runs_as_it_stands_and_audit_agrees(served):
    write_csv(served.root / "my data.csv", rows_of(Flipped(tickets(0.97)), 500), header=("Body text", "kind"))
    (served.root / "more.yaml").write_text("recipe: {tfidf_c: 3}")
    columns = "--text-column", "Body text", "--label-column", "kind", "--config", "more.yaml"
    first = served.json("run", "my data.csv", *columns, "--rungs", "classical-floor", "--test-fraction", "0")
    _, to_audit, to_retrain = (entry["command"] for entry in first["entries"])
    assert [entry["title"] for entry in first["entries"]] == ["Ship", "Next", "Retrain"]

    audit = served.json(*shlex.split(to_audit)[1:])
    likely = [row for row in read_csv(served.root / "suspects.csv") if float(row["doubt"]) > 0.5]
    assert first["advice"]["corrected_labels"]["likely_wrong"] == audit["likely_wrong"] == len(likely) > 25

    again = served.json(*shlex.split(to_retrain)[1:])
    assert (again["ship"]["metrics"], again["cross_validated"]) == (first["ship"]["metrics"], True)


@pytest.mark.slow
def test_a_refused_promise_exits_1_until_another_rule_is_set(served):
    write_csv(served.root / "data.csv", rows_of(NearCopies(tickets()), 400))
    asked = "--max-fpr", "0.01", "--positive", "class_0", "--json"
    result = json.loads(served.run("run", "data.csv", "--rungs", "classical-floor", *asked, expect=1).stdout)
    assert ("These rows can promise" in result["error"], result["status"]) == (True, "failed")
    assert Classifier(result["ship"]["model_dir"]).labels == ["class_0", "class_1", "class_2"]
    page = (served.run_folder() / "report.html").read_text()
    assert ("its rule cannot be promised" in page, "Once that is dealt with" in page) == (True, False)
    served.run("threshold", "--max-fpr", "0.2")
    assert [run["status"] for run in served.json("runs")["runs"]] == ["completed"]


@pytest.mark.slow
def test_a_run_of_data_frames_is_retrained_from_python(served, monkeypatch):
    for name, value in served.env.items():
        monkeypatch.setenv(name, value)
    data, test = (pd.DataFrame(hard_rows(60, seed), columns=["text", "label"]) for seed in (0, 1))
    first = rungway.run(data, test=test, project=served.root, **FLOOR)
    again = eval(first["entries"][-1]["command"], {"rungway": rungway, "data": data, "test": test})
    assert (again["ship"]["metrics"], again["ship"]["test_rows"]) == (first["ship"]["metrics"], 60)
