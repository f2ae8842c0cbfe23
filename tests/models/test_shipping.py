"""The shipped model, from rungs that are really trained."""

import json
import random
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from rungway import Classifier
from rungway.ladder.cells import shipped
from rungway.ladder.recipe_sweep import RecipeSweep
from rungway.ladder.record import training_of
from rungway.ladder.work import LadderWork
from rungway.models import selection
from rungway.trainer.rungs.table import RUNGS
from tests.ladder.helpers import (
    KINDS,
    all_parts,
    draft,
    from_the_card,
    hard_rows,
    predictions_of,
    probabilities_of,
    ship,
    train,
)
from tests.ledger.helpers import lease
from tests.support import TOPICS, labelled_rows, new_run, write_csv


def scored_rows(run):
    predictions, rows = (pd.read_parquet(run.path / name) for name in ("ship/predictions.parquet", "data/rows.parquet"))
    scored = rows.iloc[predictions.row]
    return predictions, list(zip(scored.text, scored.pair, strict=True) if "pair" in scored else scored.text)


@pytest.mark.parametrize("kind", KINDS)
def test_the_folder_alone_repeats_its_score_with_every_kind_of_part(tmp_path, tiny_model, monkeypatch, kind):
    monkeypatch.setattr(selection, "choose", all_parts)
    rows, settings = KINDS[kind]
    result, run = ship(
        tmp_path, "run", rows, rungs=list(RUNGS), model=str(tiny_model), recipe={"epochs": 1}, **settings
    )
    predictions, texts = scored_rows(run)
    expected = predictions.filter(like="prob_").to_numpy()
    folder = shutil.move(result["ship"]["model_dir"], tmp_path / "elsewhere")
    shutil.rmtree(run.path)

    model = Classifier(folder)
    np.testing.assert_allclose(pd.DataFrame(model.probabilities(texts)), expected, atol=1e-4)
    right = [np.array_equal(*pair) for pair in zip(model.predict(texts), predictions.label, strict=True)]
    assert np.mean(right) == result["ship"]["metrics"]["accuracy"]
    assert result["ship"]["size_mb"] > (tiny_model / "model.safetensors").stat().st_size * 1.8 / 1e6
    assert result["ship"]["latency_ms"] > 0

    np.testing.assert_allclose(probabilities_of(from_the_card(folder), texts), expected, atol=1e-4)


def test_the_test_rows_choose_nothing_and_train_nothing(tmp_path):
    def shipped_with(name, test):
        data = {"test": str(write_csv(tmp_path / f"{name}-test.csv", test))}
        result, run = ship(tmp_path, name, hard_rows(150), rungs=["classical-floor"], data=data)
        files = [
            path for path in sorted(run.outputs("ship").rglob("*")) if path.stem in ("classifier", "head", "tfidf")
        ]
        return (
            [path.read_bytes() for path in files],
            result["advice"]["more_labels"]["curve"],
            result["ship"]["metrics"],
        )

    honest = hard_rows(60, seed=1)
    files, curve, metrics = shipped_with("a", honest)
    other_files, other_curve, other_metrics = shipped_with("b", [(f"{text} zebra", "NA") for text, _ in honest[:40]])
    assert len(files) == 4
    assert (files, curve) == (other_files, other_curve)
    assert metrics != other_metrics


def test_it_learns_from_the_validation_rows_too_but_not_from_one_that_is_tested(tmp_path):
    sides = {"validation": [(f"zebra {n}", "01") for n in range(9)] + [("okapi", "01")], "test": [("Okapi", "01")]}
    data = {
        side: str(write_csv(tmp_path / f"{side}.csv", rows + hard_rows(9, len(side)))) for side, rows in sides.items()
    }
    result, run = ship(tmp_path, "run", labelled_rows(90), rungs=["classical-floor"], data=data)
    models = result["rungs"][0]["model_dir"], result["ship"]["model_dir"]
    assert [Classifier(folder).predict(["zebra"]) == ["01"] for folder in models] == [False, True]
    assert "okapi" not in (run.path / "ship/parts/classical-floor/tfidf.json").read_text()


def test_with_several_cells_no_model_stands_beside_a_pooled_score(tmp_path):
    result, run = ship(tmp_path, "run", hard_rows(150), rungs=["classical-floor"], seeds=[1, 2], data={"folds": 3})
    [rung], table = result["rungs"], LadderWork(run).table(result)
    kept = json.loads((run.path / "classical-floor/cells/seed-1-fold-1/metrics.json").read_text())["test"]
    assert rung["model_metrics"]["accuracy"] == kept["accuracy"] != rung["metrics"]["accuracy"]
    assert [row[0] for row in table.rows] == ["Rung, over 6 cells", "classical-floor"]
    assert result["ship"]["test_rows"] == kept["rows"] == 50
    assert result["baseline"]["metrics"]["accuracy"] == pytest.approx(1 / 3, abs=0.02)
    assert f"Macro F1 {shipped(run)['test']['macro_f1']:.3f} " in str(table.verdict[0])
    assert "on 50 test rows of the first fold" in result["verdict"]


def test_names_are_learnt_from_when_rows_are_few_unless_that_is_turned_off(tmp_path):
    names = dict(zip(TOPICS, ("bad_weather", "warmFood", "ball-games"), strict=True))

    def knows_the_name(run_id, count, **settings):
        rows = [(text, names[label]) for text, label in labelled_rows(count)]
        run = ship(tmp_path, run_id, rows, rungs=["classical-floor"], **settings)[1]
        return '"warm food"' in (run.path / "ship/parts/classical-floor/tfidf.json").read_text()

    assert [knows_the_name("a", 60), knows_the_name("b", 60, label_names=False), knows_the_name("c", 200)] == [
        True, False, False,
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("rows", "recipe", "expected"),
    [
        (100, {}, [(6, 1e-3), (6, 1e-4)]),
        (3000, {}, [(4, 1e-3), (4, 1e-4)]),
        (6000, {}, [(2, 1e-3), (2, 1e-4)]),
        (100, {"epochs": 2, "learning_rate": 1e-4}, [(2, 1e-4), (2, 1e-4)]),
    ],
)
def test_the_recipe_fits_the_rung_and_the_rows_but_what_is_set_stands(tmp_path, rows, recipe, expected):
    run = draft(tmp_path, "run", labelled_rows(rows), rungs=["classical-floor"], recipe=recipe).run
    run.save()
    (tmp_path / "rungway.yaml").write_text("recipe: {epochs: 9}")
    training = training_of(type(run).open(tmp_path).configure())
    fitted = [training.recipe_of(rung) for rung in ("lora", "full-ft")]
    assert [(recipe.epochs, recipe.learning_rate) for recipe in fitted] == expected


def test_a_machine_that_never_booted_is_a_cost_and_no_part_of_the_price(tmp_path, tiny_model):
    rungs = {"frozen-probe": 1, "lora": 1.5}
    work = train(tmp_path, "run", labelled_rows(60), rungs=list(rungs), model=str(tiny_model), recipe={"epochs": 1})
    for name, hours in rungs.items():
        work.run.books.save(lease(name, run_id="run", target=name, hours=hours, outcome="completed"))
    work.run.books.save(lease("dud", run_id="run", target="frozen-probe", hours=1, outcome="never-started"))
    work.conclude()
    result = work.results()
    assert [(rung["cost_usd"], rung["price_usd"]) for rung in result["rungs"]] == [(3, 1.5), (2.25, 2.25)]
    assert result["recommended"] == "frozen-probe"


def test_it_is_built_again_only_when_something_has_changed(tmp_path):
    _, run = ship(tmp_path, "run", labelled_rows(60), rungs=["classical-floor"])
    before = shipped(run)
    LadderWork(run).ship()
    assert shipped(run) == before
    (run.path / "ship/evidence.json").write_text("{")
    LadderWork(run).ship()
    assert shipped(run)["test"] == before["test"]
    LadderWork(run.configure(None, {"max_latency_ms": 1e-6})).ship()
    assert shipped(run)["notes"] == [
        "No model was timed within max_latency_ms, which is 1e-06, so the fastest is shipped."
    ]


def test_a_base_model_that_cannot_be_loaded_here_costs_only_the_timing(tmp_path, tiny_model):
    base, names = shutil.copytree(tiny_model, tmp_path / "base"), {"NA": "weather", "01": "food", "1.0": "sport"}
    rows = [(text, names[label]) for text, label in labelled_rows(60)]
    work = train(tmp_path, "run", rows, rungs=["frozen-probe"], model=str(base))
    shutil.rmtree(base)
    work.ship()
    work.conclude()
    model = work.results()["ship"]
    assert (model["latency_ms"], model["metrics"]["accuracy"] > 0.5) == (None, True)
    assert "could not be timed on this machine: The base model is no longer in" in model["notes"][0]


def test_a_rung_whose_model_is_lost_is_left_out(tmp_path, tiny_model):
    work = train(tmp_path, "run", labelled_rows(60), rungs=["classical-floor", "frozen-probe"], model=str(tiny_model))
    shutil.rmtree(work.run.path / "frozen-probe/model")
    work.ship()
    assert shipped(work.run)["name"] == "classical-floor"
    assert shipped(work.run)["notes"][0].startswith("frozen-probe was no candidate for shipping")


def test_nothing_is_shipped_on_request_or_while_a_machine_may_be_billing(tmp_path):
    result, run = ship(tmp_path, "run", labelled_rows(60), rungs=["classical-floor"], ship=False)
    assert (result["ship"], [entry["title"] for entry in result["entries"]]) == (None, ["Use", "Retrain"])
    assert "run/classical-floor/model (classical-floor): it is the only rung" in result["verdict"]
    run.books.save(lease("open", run_id="run", hours=None))
    (work := LadderWork(run.configure(None, {"ship": True}))).ship()
    assert shipped(run) is None
    assert "No model is shipped yet. To make one: rungway resume run" in work.closing_words(result)


def test_with_a_rare_class_the_probabilities_are_true_and_the_folder_decides_as_it_was_scored(tmp_path):
    rng = random.Random(0)
    rows = [(text, "rare" if "rain" in text and rng.random() < 0.35 else "usual") for text, _ in hard_rows(1500)]
    result, run = ship(tmp_path, "run", rows, rungs=["classical-floor"])
    predictions, texts = scored_rows(run)
    assert predictions.prob_rare.mean() == pytest.approx((predictions.label == "rare").mean(), abs=0.02)
    assert (predictions.prediction == "rare").sum() > 2 * (predictions.prob_rare > 0.5).sum()
    assert Classifier(folder := result["ship"]["model_dir"]).predict(texts) == list(predictions.prediction)
    assert predictions_of(from_the_card(folder), texts) == list(predictions.prediction)


def test_a_sweep_that_was_begun_with_the_former_defaults_goes_on(tmp_path):
    def swept(run_id, **recipe):
        data, sweep = {"train": str(tmp_path / "data.csv")}, {"rung": "classical-floor", "values": {"tfidf_c": [1, 2]}}
        run = RecipeSweep.draft(new_run(tmp_path, run_id, data=data, recipe=recipe, sweep=sweep)).run
        run.save()
        return run.run_id

    write_csv(tmp_path / "data.csv", labelled_rows(60))
    assert swept("first", epochs=2, learning_rate=1e-4, tfidf_c=10, probe_c=10) == swept("second") == "first"
    assert swept("third", epochs=3) == "third"


ODD = {
    "the fewest rows": ([("a b", "x"), ("a c", "x"), ("a d", "x"), ("e f", "y")], {}),
    "classes of one row": ([*labelled_rows(30), ("zebra", "z"), ("okapi", "o")], {}),
    "copies with conflicting labels": (
        labelled_rows(12) * 3 + [(text, "NA") for text, _ in labelled_rows(12)],
        {"test_fraction": 0.25},
    ),
    "one rare label": ([(f"text {n}", "x" * (n < 3)) for n in range(20)], {"multi_label": True}),
    "validation is the training file": (labelled_rows(30), {"validation": "run.csv"}),
    "validation is the test file": (labelled_rows(30), {"validation": "run.csv", "test": "run.csv"}),
}


@pytest.mark.parametrize("name", ODD)
def test_whatever_can_be_trained_can_be_shipped(tmp_path, tiny_model, name):
    rows, data = ODD[name]
    data = {key: str(tmp_path / value) if isinstance(value, str) else value for key, value in data.items()}
    rungs = ["classical-floor", "frozen-probe", "full-ft"]
    result, run = ship(tmp_path, "run", rows, rungs=rungs, model=str(tiny_model), data=data, recipe={"epochs": 1})
    predictions, texts = scored_rows(run)
    found = pd.DataFrame(Classifier(run.path).probabilities(texts))
    np.testing.assert_allclose(found, predictions.filter(like="prob_"), atol=1e-4)
    assert "The evidence is thin" in result["verdict"]
    assert not re.search(r"nan|1\.000 to 1\.000", result["verdict"])


def test_a_ladder_without_an_encoder_ships_without_torch(tmp_path):
    code = (
        "import pathlib, sys; from tests.ladder.helpers import ship; from tests.support import labelled_rows;"
        f"ship(pathlib.Path({str(tmp_path)!r}), 'run', labelled_rows(40), rungs=['classical-floor']);"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
