"""Saved models on new rows."""

import shutil

import pandas as pd
import pytest
from sklearn import metrics

from rungway import Classifier
from rungway.data.errors import DataError
from rungway.data.settings import DataSettings
from rungway.ladder.rows import rows_of_model
from rungway.models.evaluation.scores import evaluate
from tests.ladder.helpers import hard_rows, ship, with_rule
from tests.support import REPOSITORY, labelled_rows, tagged_rows, write_csv

FLOOR = {"rungs": ["classical-floor"], "recipe": {"tfidf_c": 2}}
OWN, NEW = hard_rows(450), hard_rows(300, seed=1)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Gives the run of a good model, and that of one which has learnt from few rows."""
    root = tmp_path_factory.mktemp("runs")
    return [ship(root, name, rows, **FLOOR)[1].path for name, rows in (("good", OWN), ("poor", hard_rows(24, seed=2)))]


@pytest.fixture
def scored(tmp_path):
    def document(model, rows, against=None, metric="macro_f1", **settings):
        data = DataSettings(train=str(write_csv(tmp_path / "new.csv", rows)), **settings)
        return evaluate(model, against, data, metric, rows_of_model).document

    return document


def test_its_scores_are_those_of_scikit_learn(runs, scored):
    (texts, labels), model = zip(*NEW, strict=True), Classifier(runs[0])
    found, predicted = scored(runs[0], NEW, metric="auroc"), model.predict(texts)
    shares, has = pd.DataFrame(model.probabilities(texts)), pd.get_dummies(pd.Series(labels))[model.labels]
    assert found["metrics"] == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(labels, predicted),
            "macro_f1": metrics.f1_score(labels, predicted, average="macro"),
            "auroc": metrics.roc_auc_score(has, shares),
            "auprc": metrics.average_precision_score(has, shares),
        }
    )
    assert all(low < found["metrics"][name] < high for name, (low, high) in found["intervals"].items())
    f1 = dict(zip(model.labels, metrics.f1_score(labels, predicted, average=None, labels=model.labels), strict=True))
    assert [worst["label"] for worst in found["worst_classes"]] == sorted(f1, key=f1.get)


def test_a_run_can_go_by_auprc(tmp_path):
    rows = [(text, "yes" if label == "01" else "no") for text, label in hard_rows(240)]
    result, run = ship(tmp_path, "run", rows, metric="auprc", **FLOOR)
    table = pd.read_parquet(run.path / "ship/predictions.parquet")
    expected = metrics.average_precision_score(table.label == "yes", table.prob_yes)
    assert result["ship"]["metrics"]["auprc"] == pytest.approx(expected)
    assert f"{expected:.3f} AUPRC" in result["verdict"]


def test_rows_that_it_was_trained_on_are_left_out_where_it_can_know(runs, scored, tmp_path):
    sides = pd.read_parquet(runs[0] / "data/splits.parquet")["seed-42"].value_counts()
    rows = [(f"  {text.upper()}", label) for text, label in OWN]
    shipped, rung = (shutil.copytree(runs[0] / name, tmp_path / name) for name in ("ship", "classical-floor/model"))
    assert scored(shipped, rows)["rows"] == sides["test"]
    assert scored(runs[0] / "classical-floor", rows)["seen_in_training"] == sides["train"]
    assert [scored(rung, rows)[key] for key in ("seen_in_training", "rows")] == [None, len(OWN)]
    with pytest.raises(DataError, match="no row with a class is left"):
        scored(
            shipped,
            [OWN[row] for row in pd.read_parquet(runs[0] / "data/splits.parquet").query("`seed-42` == 'train'").index],
        )


def test_only_a_reliably_better_model_replaces_the_old_one(runs, scored):
    better, worse, same = (scored(runs[a], NEW, runs[b]) for a, b in ((0, 1), (1, 0), (0, 0)))
    assert [found["replace"] for found in (better, worse, same)] == [True, False, False]
    gain = better["metrics"]["macro_f1"] - better["against"]["metrics"]["macro_f1"]
    assert better["gain"]["value"] == pytest.approx(gain) == -worse["gain"]["value"]
    assert ("is worse" in worse["verdict"], "not reliably better" in same["verdict"]) == (True, True)


def test_a_label_that_the_model_lacks_is_wrong_unless_it_is_the_unknown_one(runs, scored):
    rows, right = (
        [*NEW, *((text, "new") for text, _ in labelled_rows(100))],
        scored(runs[0], NEW)["metrics"]["accuracy"],
    )
    assert scored(runs[0], rows)["metrics"]["accuracy"] == pytest.approx(0.75 * right)
    found = scored(runs[0], rows, unknown_label="new")
    assert (found["metrics"]["accuracy"], found["unknown_rows"]) == (right, 100)
    for label, cause in (("NEW", "lacks are 'new'"), ("NA", "a class of the model")):
        with pytest.raises(DataError, match=cause):
            scored(runs[0], rows, unknown_label=label)
    with pytest.raises(DataError, match="Spell them alike"):
        scored(runs[0], [(text, f"{label}!") for text, label in NEW])


def test_a_model_is_not_advised_to_replace_one_whose_promise_it_lacks(runs, scored, project):
    with_rule(old := shutil.copytree(runs[0], project.root / "runs/old"), max_fpr=0.02, positive="01")
    found = scored(runs[0], NEW, old)
    assert (found["gain"]["interval"][0] > 0, found["replace"]) == (True, False)
    assert found["against"]["rule"]["text"] in found["verdict"]


def test_rows_that_contradict_a_promise_are_said_to(runs, scored, project):
    with_rule(run := shutil.copytree(runs[0], project.root / "runs/run"), min_precision=0.65)
    kept, broken = (scored(run, rows)["verdict"] for rows in (NEW, [(text, "NA") for text, _ in NEW]))
    assert ("contradict" in kept, "at least 65%, and these rows contradict" in broken) == (False, True)


def test_copies_narrow_no_interval(runs, scored):
    once, often = scored(runs[0], NEW[:60]), scored(runs[0], NEW[:60] * 10)
    assert (often["rows"], often["intervals"], "thin" in often["verdict"]) == (600, once["intervals"], True)


def test_two_classes_keep_their_positive_one_and_a_single_class_has_no_ranking(tmp_path, scored):
    own, new = ([(text, "yes" if label == "01" else "no") for text, label in rows] for rows in (OWN[:150], NEW))
    run, yes = ship(tmp_path, "run", own, **FLOOR)[1].path, [row for row in new if row[1] == "yes"]
    assert scored(run, yes + new[:9], metric="auprc")["positive_label"] == "yes"
    assert "auroc" not in scored(run, yes)["metrics"]
    with pytest.raises(DataError, match="rows that lack it"):
        scored(run, yes, metric="auroc")


def test_unknown_rows_that_chose_the_rule_are_left_out_too(tmp_path, scored):
    rows = [*OWN[:150], *((f"{text}?", "other") for text, _ in labelled_rows(50))]
    result, run = ship(tmp_path, "run", rows, data={"unknown_label": "other"}, **FLOOR)
    assert scored(run.path, rows)["rule"]["metrics"] == pytest.approx(result["ship"]["rule"]["metrics"])


def test_several_labels_are_scored_as_the_run_scored_them(tmp_path, scored):
    rows = [(text, "|".join(tags[: n % 4])) for n, (text, tags) in enumerate(tagged_rows(150))]
    result, run = ship(tmp_path, "run", rows, data={"multi_label": True}, **FLOOR)
    assert scored(run.path, rows)["metrics"] == pytest.approx(result["ship"]["metrics"])


def test_the_command_scores_a_released_model_writes_its_page_and_fails_a_build(project):
    run = min((REPOSITORY / "tests/fixtures/project-v1/runs").iterdir())
    rows, stored = (
        pd.read_parquet(path) for path in (run / "data/rows.parquet", *run.glob("cl*/cells/*/predictions*"))
    )
    write_csv(project.root / "new.csv", [*zip(rows.text, rows.label, strict=True), (f"{rows.text[0]}!", "new")])
    found = project.json("evaluate", run / "classical-floor/model", "new.csv", "--min-score", "1", expect=1)
    assert found["metrics"]["accuracy"] == pytest.approx((stored.label == stored.prediction).sum() / (len(stored) + 1))
    assert (found["seen_in_training"], found["exit_code"]) == (len(rows) - len(stored), 1)
    assert f"{found['metrics']['macro_f1']:.3f}" in (project.root / "evaluation.html").read_text()
