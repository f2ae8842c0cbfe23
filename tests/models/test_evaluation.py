"""Saved models on new rows."""

import json
import shutil

import pandas as pd
import pytest
from sklearn import metrics

from rungway import Classifier, Ladder
from rungway.data.errors import DataError
from rungway.data.settings import DataSettings
from rungway.ladder.rows import rows_of_model
from rungway.models.evaluation.scores import evaluate
from rungway.trainer.errors import SetupError
from tests.ladder.helpers import export, hard_rows, ship, with_rule
from tests.support import REPOSITORY, labelled_rows, tagged_rows, write_csv

FLOOR = {"rungs": ["classical-floor"], "recipe": {"tfidf_c": 2}}
OWN, NEW = hard_rows(450), hard_rows(300, seed=1)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Gives the run of a good model, and that of one which has learned from few rows."""
    root = tmp_path_factory.mktemp("runs")
    return [ship(root, name, rows, **FLOOR)[1].path for name, rows in (("good", OWN), ("poor", hard_rows(24, seed=2)))]


@pytest.fixture(scope="module")
def promising(tmp_path_factory):
    """Gives a model that promises a precision of 65%, and has no run."""
    folder = tmp_path_factory.mktemp("promising") / "model"
    Ladder(rungs=["classical-floor"], min_precision=0.65).fit(*map(list, zip(*OWN, strict=True))).save(folder)
    return folder


@pytest.fixture
def scored(tmp_path):
    def document(model, rows, against=None, metric="macro_f1", by=None, min_score=None, **settings):
        header = ("text", "label", "channel")[: len(rows[0])]
        data = DataSettings(train=str(write_csv(tmp_path / "new.csv", rows, header)), **settings)
        return evaluate(model, against, data, metric, rows_of_model, by=by, min_score=min_score).document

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
    assert f"AUPRC {expected:.3f}" in result["verdict"]


def test_rows_that_it_was_trained_on_are_left_out_where_it_can_know(runs, scored, tmp_path):
    sides = pd.read_parquet(runs[0] / "data/splits.parquet")["seed-42"].value_counts()
    rows = [(f"  {text.upper()}", label) for text, label in OWN]
    shipped, rung = (shutil.copytree(runs[0] / name, tmp_path / name) for name in ("ship", "classical-floor/model"))
    assert scored(shipped, rows)["rows"] == sides["test"]
    assert scored(runs[0] / "classical-floor", rows)["seen_in_training"] == sides["train"]
    assert [scored(rung, rows)[key] for key in ("seen_in_training", "rows")] == [None, len(OWN)]


def test_a_file_of_training_rows_gets_only_optimistic_figures(runs, scored):
    trained = [OWN[row] for row in pd.read_parquet(runs[0] / "data/splits.parquet").query("`seed-42` == 'train'").index]
    found = scored(runs[0], trained)
    assert (found["rows"], found["metrics"], found["all_rows"]["rows"]) == (0, {}, len(trained))
    assert "optimistic" in found["verdict"].splitlines()[0]
    for flag, options in (("--min-score", {"min_score": 0}), ("--against", {"against": runs[1]})):
        with pytest.raises(DataError, match=f"{flag} needs unseen rows"):
            scored(runs[0], trained, **options)


def test_near_copies_of_training_rows_are_not_unseen_where_the_run_is_at_hand(runs, scored, tmp_path):
    trained = [OWN[row] for row in pd.read_parquet(runs[0] / "data/splits.parquet").query("`seed-42` == 'train'").index]
    rows = [*NEW, *((f"{text} 4711", label) for text, label in trained[:50])]
    without, found = scored(runs[0], NEW), scored(runs[0], rows)
    assert (found["near_copies"] - without["near_copies"], found["rows"]) == (50, without["rows"])
    assert f"{found['near_copies']} near copies of training rows" in found["verdict"]
    moved = scored(shutil.copytree(runs[0] / "ship", tmp_path / "moved"), rows)
    assert (moved["near_copies"], moved["rows"]) == (None, len(rows))


def test_only_a_reliably_better_model_replaces_the_old_one(runs, scored):
    better, worse, same = (scored(runs[a], NEW, runs[b]) for a, b in ((0, 1), (1, 0), (0, 0)))
    assert [found["replace"] for found in (better, worse, same)] == [True, False, False]
    gain = better["metrics"]["macro_f1"] - better["against"]["metrics"]["macro_f1"]
    assert better["gain"]["value"] == pytest.approx(gain) == -worse["gain"]["value"]
    assert [found["verdict"].split()[0] for found in (better, worse, same)] == ["Replace", "Keep", "Cannot"]
    assert f"is {gain:.3f} below the old one's" in worse["verdict"]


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


def with_wrong_labels(model, rows):
    answers = Classifier(model).predict([text for text, _ in rows])
    return [(text, "01" if answer == "NA" else "NA") for (text, _), answer in zip(rows, answers, strict=True)]


def test_unseen_rows_can_contradict_a_promise(promising, scored):
    kept, broken = scored(promising, NEW), scored(promising, with_wrong_labels(promising, NEW))
    assert (kept["error"], kept["promise_contradicted"], broken["promise_contradicted"]) == (None, False, True)
    assert "contradict the promise of a precision of at least 65%" in broken["error"]


def test_a_contradicted_promise_fails_the_command_without_a_least_score(promising, project):
    write_csv(project.root / "new.csv", with_wrong_labels(promising, NEW))
    found = project.json("evaluate", promising, "new.csv", expect=1)
    assert (found["promise_contradicted"], found["exit_code"]) == (True, 1)
    assert found["error"] in (project.root / "evaluation.html").read_text()


def test_all_rows_can_contradict_a_promise_that_the_unseen_ones_keep(promising, scored):
    learned = [row for row in OWN[:90] if scored(promising, [row])["seen_in_training"]]
    found = scored(promising, [*NEW, *with_wrong_labels(promising, learned) * 6])
    assert (found["rule"]["contradicted"], found["all_rows"]["rule"]["contradicted"]) == (False, True)
    assert "On all rows, including those that training has seen" in found["error"]


def test_a_rule_that_was_never_promised_is_not_said_to_be_broken(scored, tmp_path):
    with pytest.warns(UserWarning, match="cannot be promised"):
        ladder = Ladder(rungs=["classical-floor"], min_precision=0.99).fit(*map(list, zip(*OWN, strict=True)))
    ladder.save(model := tmp_path / "model")
    rows = with_wrong_labels(model, NEW)
    export(model, out := tmp_path / "out", "onnx-int8", texts=write_csv(tmp_path / "texts.csv", NEW))
    for found in (scored(model, rows), scored(out, rows)):
        assert (found["error"], found["rule"]["contradicted"]) == (None, False)
        assert "never promised" in found["verdict"]
    assert "never promised" in (out / "README.md").read_text()


def test_a_slice_is_scored_as_its_rows_alone_would_be(promising, scored):
    rows = [(*row, ("mail", " chat ", "", "mail")[n % 4]) for n, row in enumerate([*NEW, *OWN[:40]])]
    slices = {part["value"]: part for part in scored(promising, rows, by="channel")["slices"]}
    assert {value: part["all_rows"]["rows"] for value, part in slices.items()} == {"mail": 170, "chat": 85, "": 85}
    alone = scored(promising, [row for row in rows if not row[2]])
    assert (slices[""]["rows"], slices[""]["metrics"]) == (alone["rows"], pytest.approx(alone["metrics"]))
    assert slices[""]["rule"]["metrics"] == alone["rule"]["metrics"]
    with pytest.raises(DataError, match=r"no column 'region'\. Its columns are 'text', 'label'"):
        scored(promising, rows, by="region")


def test_rows_of_one_label_have_no_macro_f1(runs, scored):
    slices = scored(runs[0], NEW, by="label")["slices"]
    assert {part["value"]: list(part["metrics"]) for part in slices} == {label: ["accuracy"] for _, label in NEW}
    of_one_label = [row for row in NEW if row[1] == "NA"]
    assert "There is no macro F1" in scored(runs[0], of_one_label)["verdict"]
    with pytest.raises(DataError, match="--metric accuracy"):
        scored(runs[0], of_one_label, min_score=0.5)


def test_an_export_scores_as_its_model_does_and_its_code_is_not_run(promising, scored, tmp_path):
    export(promising, out := tmp_path / "out", texts=write_csv(tmp_path / "texts.csv", NEW))
    (out / "predict.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    found, original = scored(out, NEW), scored(promising, NEW)
    assert (found["metrics"], found["rule"]["metrics"]) == (original["metrics"], original["rule"]["metrics"])
    assert (found["seen_in_training"], "is an export" in found["notes"][0]) == (None, True)
    assert scored(promising, NEW, out)["gain"]["value"] == 0
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "change",
    [
        lambda about: about["parts"].update({"../other": about["parts"]["classical-floor"]}),
        lambda about: about["checksums"].update({"classical-floor/../../texts.csv": ""}),
        lambda about: about["spec"].update(bias=[0]),
        lambda about: about.pop("parts"),
    ],
)
def test_an_export_with_a_wrong_description_is_refused(promising, scored, tmp_path, change):
    export(promising, out := tmp_path / "out", texts=write_csv(tmp_path / "texts.csv", NEW[:10]))
    about = json.loads((out / "export.json").read_text())
    change(about)
    (out / "export.json").write_text(json.dumps(about))
    with pytest.raises(SetupError, match=r"export\.json is damaged"):
        scored(out, NEW)


def test_the_page_has_the_notes_and_counts_no_abstention_as_a_mistake(runs, project):
    with_rule(run := shutil.copytree(runs[0], project.root / "runs/run"), max_abstain=0.4)
    rows = [(*row, "<b>mail</b>") for row in [*NEW, ("a text of another kind", "new")]]
    write_csv(project.root / "new.csv", rows, ("text", "label", "channel"))
    found = project.json("evaluate", run, "new.csv", "--by", "channel")
    page = (project.root / "evaluation.html").read_text()
    abstained = round(found["rows"] * (1 - found["rule"]["metrics"]["coverage"]))
    assert f"abstained on {abstained} test rows" in page
    assert ("lacks the labels" in page, "&lt;b&gt;mail" in page, "<b>mail" in page) == (True, True, False)


def test_copies_narrow_no_interval(runs, scored):
    once, often = scored(runs[0], NEW[:60]), scored(runs[0], NEW[:60] * 10)
    assert (often["rows"], often["intervals"], "thin" in often["verdict"]) == (
        10 * once["rows"],
        once["intervals"],
        True,
    )


def test_near_copies_narrow_no_interval(promising, scored):
    found = scored(promising, [(f"{text} order {n}", label) for text, label in NEW[:60] for n in range(10)])
    low, high = found["intervals"]["accuracy"]
    assert (found["distinct_rows"], found["families"] <= 60, high - low > 0.18) == (600, True, True)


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
