"""Decision rules, on models that are really trained."""

import json
import os
import random
import re
import shutil
import signal
import stat

import numpy as np
import pandas as pd
import pytest

from rungway import Classifier
from rungway.data.errors import DataError
from rungway.errors import ConfigError, PromiseError
from rungway.jobs.run import Run
from rungway.ladder.work import LadderWork
from tests.ladder.helpers import draft, from_the_card, hard_rows, predictions_of, ship, train, with_rule
from tests.support import FILLER, MINILM, labelled_rows, read_csv, shared, tagged_rows, write_csv

FLOOR = {"rungs": ["classical-floor"], "recipe": {"tfidf_c": 2}}
FRESH = hard_rows(900, seed=1)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("rules")
    return ship(root, "run", hard_rows(600), data={"test": str(write_csv(root / "test.csv", FRESH))}, **FLOOR)[1].path


@pytest.fixture
def run(trained, project):
    return shutil.copytree(trained, project.root / "runs" / "run")


def answered(run):
    texts, labels = zip(*FRESH, strict=True)
    return pd.DataFrame(Classifier(run).answers(texts)).assign(label=labels)


def strangers(count, seed=0):
    """Texts with the words of no topic."""
    rng = random.Random(seed)
    return [(" ".join(rng.choices(FILLER, k=6)), "other") for _ in range(count)]


def test_a_precision_holds_on_fresh_rows_and_is_that_of_the_folder(run):
    result, answers = with_rule(run, min_precision=0.85), answered(run)
    given = answers[~answers.abstained]
    found = {"coverage": len(given) / len(FRESH), "precision": (given.prediction == given.label).mean()}
    assert result["ship"]["rule"]["metrics"] == pytest.approx(found)
    assert (answers.prediction == answers.label).mean() < 0.85 <= found["precision"]
    assert found["coverage"] > 0.2
    assert list(pd.read_parquet(run / "ship/predictions.parquet").abstained) == list(answers.abstained)
    assert result["ship"]["rule"]["text"] in result["verdict"]


def test_it_abstains_on_about_the_share_that_is_asked_for(run):
    with_rule(run, max_abstain=0.2)
    assert 0.12 < answered(run).abstained.mean() < 0.25


def test_a_false_positive_rate_holds_in_the_folder_and_in_its_card(run):
    metrics, answers = with_rule(run, max_fpr=0.05, positive="01")["ship"]["rule"]["metrics"], answered(run)
    said, has = answers.prediction == "01", answers.label == "01"
    assert (metrics["fpr"], metrics["recall"]) == pytest.approx((said[~has].mean(), said[has].mean()))
    assert 0 < metrics["fpr"] <= 0.05 < 0.25 < metrics["recall"]
    assert predictions_of(from_the_card(run / "ship"), [text for text, _ in FRESH]) == list(answers.prediction)


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (
            {"max_fpr": 0.001, "positive": "01"},
            "takes 4,603 unrelated held-out rows without the label, and there are 400",
        ),
        ({"min_precision": 0.85, "max_abstain": 0.01}, "it would abstain on"),
        ({"max_fpr": 0.05}, "add --positive"),
        ({"max_fpr": 0.05, "positive": "1"}, "no label '1'"),
        ({"min_precision": 98}, "less than 1"),
    ],
)
def test_a_rule_that_cannot_be_kept_changes_nothing(run, rule, cause):
    before = {path: path.read_bytes() for path in (run / "ship").iterdir() if path.is_file()}
    with pytest.raises(ConfigError, match=cause):
        with_rule(run, **rule)
    assert {path: path.read_bytes() for path in (run / "ship").iterdir() if path.is_file()} == before


def refused(root, name, rows, **settings):
    """Gives the error, the document of `run --json`, and the run."""
    work = train(root, name, rows, **settings, **FLOOR)
    with pytest.raises(PromiseError) as error:
        work.ship()
    work.conclude()
    return str(error.value), work.results(), work.run


def test_a_run_that_cannot_promise_keeps_its_model_and_says_what_it_could(tmp_path):
    error, result, run = refused(tmp_path, "run", labelled_rows(90), min_precision=0.99)
    assert "688 unrelated answers" in result["ship"]["rule"]["shortfall"]
    assert ("cannot be promised" in result["verdict"], "It promises" in result["verdict"]) == (True, False)
    assert Classifier(run.path).labels == ["01", "1.0", "NA"]
    with pytest.raises(PromiseError):
        LadderWork(run).ship()
    offered = int(re.search(r"These rows can promise (\d+)%", error)[1]) / 100
    assert "It promises" in with_rule(run.path, min_precision=offered)["verdict"]


def test_the_test_rows_have_no_say_in_the_rule_and_may_contradict_it(tmp_path, run):
    wrong = [(text, "NA") for text, _ in FRESH[:150]]
    data = {"test": str(write_csv(tmp_path / "wrong.csv", wrong))}
    error, _, other = refused(tmp_path, "other", hard_rows(600), data=data, min_precision=0.85)
    with_rule(run, min_precision=0.85)
    ours, theirs = (json.loads((path / "ship/classifier.json").read_bytes())["rule"] for path in (run, other.path))
    assert ours == theirs
    assert "the test rows contradict that" in error


def test_each_rule_on_offer_can_be_set_and_does_about_what_was_said(run):
    offered = with_rule(run, max_fpr=0.05, positive="01")["ship"]["offered_rules"]
    assert {next(iter(offer["asked"])) for offer in offered} == {"min_precision", "max_fpr"}
    for offer in offered:
        rule = with_rule(run, **({"positive": None} | offer["asked"]))["ship"]["rule"]
        assert rule["metrics"] == pytest.approx(offer["metrics"], abs=0.06)


def test_a_false_positive_rate_rests_only_on_rows_without_the_label(run):
    assert "its 400 held-out rows without that label" in with_rule(run, max_fpr=0.05, positive="01")["verdict"]


@pytest.mark.slow
def test_distance_turns_away_more_real_strangers_than_the_probability_would(tmp_path):
    splits = json.loads(shared("data/clinc150/data_full.json").read_bytes())
    labels = sorted({label for _, label in splits["train"]})[1::8]
    settings = {"rungs": ["frozen-probe"], "model": MINILM, "max_abstain": 0.03}
    train, known = ([row for row in splits[side] if row[1] in labels] for side in ("train", "val"))
    data = {"test": str(write_csv(tmp_path / "t.csv", known + splits["oos_val"])), "unknown_label": "oos"}
    result, run = ship(tmp_path, "run", train[::3], data=data, **settings)
    model, metrics = Classifier(run.path), result["ship"]["rule"]["metrics"]
    in_scope, others = (pd.DataFrame(model.answers([text for text, _ in rows])) for rows in (known, splits["oos_val"]))
    assert (model.labels, result["ship"]["test_rows"]) == (labels, len(known))
    by_probability = (others.confidence < sorted(in_scope.confidence)[in_scope.abstained.sum()]).mean()
    assert metrics["unknown_turned_away"] == others.abstained.mean() > by_probability
    assert metrics["in_scope_accuracy"] > 0.9


def test_unknown_rows_count_as_often_as_they_occur_and_in_proportion_to_the_held_out_rows(tmp_path):
    def promise(name, rows, **data):
        result, _ = ship(tmp_path, name, rows, data={"unknown_label": "other", **data}, min_precision=0.6, **FLOOR)
        return result["ship"]["rule"]["held_out_unknown"], result["verdict"]

    validation = str(write_csv(tmp_path / "validation.csv", hard_rows(1000, 2) + strangers(10, 1) * 3))
    assert promise("own", hard_rows(150) + strangers(100), validation=validation)[0] == 30
    test = str(write_csv(tmp_path / "test.csv", hard_rows(30, 3) + strangers(10, 1)))
    assert promise("all", hard_rows(450) + strangers(20), test=test)[0] == 20
    assert "of which 0% have no class" in promise("none", hard_rows(450), test=test)[1]


def test_a_rebuild_that_is_interrupted_leaves_the_model_with_its_rule(run, monkeypatch):
    with_rule(run, max_abstain=0.2)
    monkeypatch.setattr("rungway.models.shipped.write_card", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        LadderWork(Run.open(run.parents[1]).configure(None, {"max_latency_ms": 1000})).ship()
    assert answered(run).abstained.any()


def test_a_score_that_a_cutoff_gives_up_changes_no_advice(run):
    strict, plain = with_rule(run, max_fpr=0.012, positive="01"), with_rule(run, max_abstain=0)
    assert strict["ship"]["metrics"]["macro_f1"] < plain["ship"]["metrics"]["macro_f1"] - 0.1
    assert strict["advice"]["text"] == plain["advice"]["text"]


def test_an_unknown_label_is_named_or_refused(tmp_path):
    data = {"test": str(write_csv(tmp_path / "t.csv", labelled_rows(30, 1) + strangers(5)))}
    with pytest.raises(DataError, match="--unknown-label"):
        draft(tmp_path, "run", labelled_rows(60), data=dict(data), **FLOOR)
    with pytest.raises(DataError, match="There is 'other'"):
        draft(tmp_path, "run", labelled_rows(60), data=data | {"unknown_label": "Other"}, **FLOOR)


def test_with_several_labels_a_precision_is_that_of_all_given_labels(tmp_path):
    rng = random.Random(0)
    rows = [(text, "|".join(label for label in tags if rng.random() < 0.9)) for text, tags in tagged_rows(400)]
    result, run = ship(tmp_path, "run", rows, data={"multi_label": True}, min_precision=0.7, **FLOOR)
    table = pd.read_parquet(run.path / "ship/predictions.parquet")
    right = [label in row.label for row in table.itertuples() for label in row.prediction]
    assert result["ship"]["rule"]["metrics"]["precision"] == pytest.approx(np.mean(right))
    texts = list(pd.read_parquet(run.path / "data/rows.parquet").text[table.row])
    by_the_card = predictions_of(from_the_card(run.path / "ship"), texts)
    assert by_the_card == Classifier(run.path).predict(texts) == list(map(list, table.prediction))


def test_every_file_follows_the_umask_and_no_card_has_a_pipeline_tag(tmp_path, tiny_model):
    before = os.umask(0o027)
    try:
        _, run = ship(
            tmp_path, "run", labelled_rows(60), rungs=["frozen-probe"], model=str(tiny_model), max_abstain=0.1
        )
    finally:
        os.umask(before)
    files = [path for path in run.path.rglob("*") if path.is_file()]
    assert [path for path in files if stat.S_IMODE(path.stat().st_mode) != 0o640] == []
    cards = [path.read_text() for path in files if path.name == "README.md"]
    assert [card[:17] for card in cards] == ["# Text classifier"] * len(cards) != []


@pytest.mark.slow
def test_the_commands_set_change_and_remove_a_rule(served):
    write_csv(served.root / "data.csv", hard_rows(600))
    served.configure(**FLOOR)
    first = served.json("run", "data.csv", "--min-precision", "0.8")
    folder, report = served.run_folder() / "ship", served.run_folder() / "report.html"
    assert first["ship"]["rule"]["text"] in report.read_text()
    served.run("predict", folder, "data.csv", "--out", "out.csv")
    assert {row["abstained"].lower() for row in read_csv(served.root / "out.csv")} == {"true", "false"}

    second = served.json("threshold", first["run_id"], "--max-fpr", "0.05", "--positive", "NA")["ship"]
    assert (second["rule"]["min_precision"], second["rule"]["max_fpr"]) == (None, 0.05)
    assert ("False-positive rate" in report.read_text(), len(served.ledger_rows())) == (True, 1)
    assert served.json("resume")["ship"]["rule"] == second["rule"]
    assert "4,603" in served.run("threshold", "--max-fpr", "0.001", "--positive", "NA", expect=2).stderr

    removal = served.run("threshold", "--max-abstain", "0", "--json")
    assert "was --max-fpr=0.05 --positive=NA until now" in removal.stderr
    last = json.loads(removal.stdout)["ship"]
    assert (last["rule"], last["metrics"]) == (None, first["ship"]["metrics"])
    assert list(Classifier(folder).answers(["rain"])[0]) == ["prediction", "confidence"]
