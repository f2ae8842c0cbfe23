"""A model of scores, from its rungs to its exports. Its figures are checked against SciPy's and scikit-learn's."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.linear_model import Ridge
from sklearn.metrics import cohen_kappa_score, mean_absolute_error

from rungway import Classifier, Ladder, RungwayError
from rungway.data.settings import DataSettings
from rungway.errors import ConfigError
from rungway.models import selection
from rungway.models.evaluation.scores import evaluate
from rungway.models.predictions import Predictions
from rungway.predicting import predict_file
from rungway.trainer.linear import fit_numbers
from rungway.trainer.runtime.model_spec import Scale
from rungway.trainer.score_intervals import choose_margins
from rungway.trainer.task import Scores
from tests.ladder.helpers import all_parts, draft, export, from_the_card, ship
from tests.ladder.pages import run_page
from tests.support import scored_rows, write_csv

FLOOR = {"rungs": ["classical-floor"]}
NEW_TEXTS, NEW_SCORES = map(list, zip(*scored_rows(2000, seed=1), strict=True))


@pytest.fixture(scope="module")
def floor(tmp_path_factory):
    return ship(tmp_path_factory.mktemp("scores"), "run", scored_rows(900), data={"scores": True}, **FLOOR)


def coverage(answers, scores):
    return np.mean([answer["low"] <= score <= answer["high"] for answer, score in zip(answers, scores, strict=True)])


def test_the_linear_layer_is_a_ridge_regression():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 12)).astype(np.float32)
    numbers = features @ rng.normal(size=(12, 1)) + 3 + rng.normal(size=(300, 1))
    head, _ = fit_numbers(features, numbers.astype(np.float32), 0.05, None)
    np.testing.assert_allclose(
        head.logits(features).ravel(), Ridge(20).fit(features, numbers).predict(features), atol=0.02
    )


def test_the_metrics_are_the_usual_ones_and_their_intervals_take_in_a_plain_bootstraps():
    rng = np.random.default_rng(0)
    grades = rng.integers(1, 6, 300).astype(np.float32)
    predicted = (grades + rng.normal(0, 1, 300)).clip(1, 5).astype(np.float32)
    task = Scores(["score"], Scale(1, 5, 3, 1.4, True))
    predictions = Predictions(task, np.arange(300), grades, predicted, None, None, np.arange(300))
    plain = {
        "mae": mean_absolute_error,
        "spearman": lambda true, given: spearmanr(true, given).statistic,
        "kappa": lambda true, given: cohen_kappa_score(
            true.astype(int), given.round().astype(int), weights="quadratic"
        ),
    }
    for metric, function in plain.items():
        assert predictions.value(metric) == pytest.approx(function(grades, predicted), abs=1e-6)
        resampled = [function(grades[rows], predicted[rows]) for rows in rng.integers(0, 300, (400, 300))]
        (low, high), (plain_low, plain_high) = (
            predictions.score(metric).interval,
            np.quantile(resampled, [0.025, 0.975]),
        )
        assert -0.01 < plain_low - low < 0.03
        assert -0.01 < high - plain_high < 0.03


@pytest.mark.parametrize("rows", [20, 100, 2000])
def test_intervals_hold_nine_times_in_ten_and_widen_where_the_model_errs_more(rows):
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        predicted = rng.uniform(1, 5, rows + 500)
        errors = rng.standard_t(4, rows + 500) * predicted
        margins = choose_margins((predicted + errors)[:rows], predicted[:rows], np.arange(rows))
        covered.append(np.mean(abs(errors[rows:]) <= np.interp(predicted[rows:], *np.transpose(margins))))
    assert 0.89 < np.mean(covered) < {20: 0.96, 100: 0.93, 2000: 0.91}[rows]  # few rows get a margin of safety
    assert np.mean(np.array(covered) < 0.85) < 0.1
    assert rows < 2000 or margins[-1][1] > 2 * margins[0][1]


def test_what_the_run_reports_is_what_the_model_does_on_new_rows(floor):
    result, run = floor
    answers = Classifier(run.path / "ship").answers(NEW_TEXTS)
    predicted = [answer["prediction"] for answer in answers]
    assert list(answers[0]) == ["prediction", "low", "high"]
    assert 0.87 < coverage(answers, NEW_SCORES) < 0.93
    assert all(1 <= answer["low"] <= answer["prediction"] <= answer["high"] <= 5 for answer in answers)
    true = {"spearman": spearmanr(NEW_SCORES, predicted).statistic, "mae": mean_absolute_error(NEW_SCORES, predicted)}
    assert true["spearman"] > 0.9
    for metric, value in true.items():
        low, high = result["ship"]["intervals"][metric]
        assert low < value < high
    assert result["ship"]["metrics"].get("kappa") is None


def test_predict_evaluate_and_the_page_speak_of_scores(floor, tmp_path):
    _, run = floor
    path = str(write_csv(tmp_path / "new.csv", zip(NEW_TEXTS, NEW_SCORES, strict=True)))
    predict_file(run.path / "ship", path, tmp_path / "out.csv", DataSettings(), verbatim=True)
    table = pd.read_csv(tmp_path / "out.csv")
    assert list(table) == ["text", "label", "prediction", "low", "high"]
    document = evaluate(run.path / "ship", None, DataSettings(train=path), "spearman").document
    assert document["metrics"]["mae"] == pytest.approx(mean_absolute_error(table["label"], table["prediction"]))
    assert document["score_intervals"]["coverage"] == pytest.approx(
        table["label"].between(table["low"], table["high"]).mean(), abs=0.002
    )
    source = run_page(run).source
    assert ["Spearman" in source, "90% intervals" in source, "macro F1" in source] == [True, True, False]


def test_the_test_rows_have_no_say_in_the_scale(floor):
    ship_folder = floor[1].path / "ship"
    tested = pd.read_parquet(ship_folder / "predictions.parquet")["row"]
    others = np.delete([score for _, score in scored_rows(900)], tested)
    scale = json.loads((ship_folder / "classifier.json").read_text())["scale"]
    assert [scale["centre"], scale["spread"]] == pytest.approx([others.mean(), others.std()])


def test_the_rows_that_set_the_intervals_do_not_check_them(tmp_path):
    result, run = ship(tmp_path, "run", scored_rows(200), data={"scores": True, "test_fraction": 0}, **FLOOR)
    assert result["ship"]["score_intervals"]["coverage"] is None
    assert "only new rows can test them" in result["verdict"]
    assert "200 rows with scores from 1" in run_page(run)["top"]


def test_too_few_rows_give_no_interval_anywhere(tmp_path):
    result, run = ship(tmp_path, "run", scored_rows(16), data={"scores": True}, **FLOOR)
    assert "It gives no intervals" in result["verdict"]
    assert "None, for too few rows" in run_page(run)["ship"]
    path = str(write_csv(tmp_path / "new.csv", scored_rows(30, seed=1)))
    predict_file(run.path / "ship", path, tmp_path / "out.parquet", DataSettings(), verbatim=True)
    table = pd.read_parquet(tmp_path / "out.parquet")
    assert table[["prediction", "low", "high"]].count().tolist() == [30, 0, 0]
    document = evaluate(run.path / "ship", None, DataSettings(train=path), "spearman").document
    assert set(document["score_intervals"].values()) == {None}
    assert export(run.path, tmp_path / "onnx")["agreement"] == 1
    assert from_the_card(tmp_path / "onnx").answer("rain")["low"] is None


def test_intervals_hold_on_the_users_own_validation_rows_if_those_are_harder(tmp_path):
    validation = str(write_csv(tmp_path / "validation.csv", scored_rows(300, seed=2, noise=1.2)))
    _, run = ship(tmp_path, "run", scored_rows(900), data={"scores": True, "validation": validation}, **FLOOR)
    texts, scores = zip(*scored_rows(1000, seed=3, noise=1.2), strict=True)
    assert coverage(Classifier(run.path / "ship").answers(texts), scores) > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("are_pairs", [False, True])
def test_all_four_rungs_learn_scores_and_their_exports_answer_alike(tmp_path, tiny_model, monkeypatch, are_pairs):
    monkeypatch.setattr(selection, "choose", all_parts)
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    rows, settings = [(text, round(score)) for text, score in scored_rows(200)], {"data": {"scores": True}}
    if are_pairs:
        rows = [(text, "today again", score) for text, score in rows]
        settings = {"header": ("text", "other", "label"), "data": {"scores": True, "pair_column": "other"}}
    recipe = {"epochs": 12, "learning_rate": 5e-3} if are_pairs else {"epochs": 2}  # pairs start from a random head
    rungs = ["classical-floor", "frozen-probe", "lora", "full-ft"]
    result, run = ship(tmp_path, "run", rows, model=str(tiny_model), rungs=rungs, recipe=recipe, **settings)
    assert [rung["metrics"]["spearman"] > 0.4 for rung in result["rungs"]] == [True] * 4
    assert result["ship"]["metrics"]["kappa"] > 0.4
    texts = [row[:2] if are_pairs else row[0] for row in rows[:20]]
    expected = pd.DataFrame(Classifier(run.path / "ship").answers(texts))
    export(run.path, tmp_path / "onnx")
    np.testing.assert_allclose(pd.DataFrame(from_the_card(tmp_path / "onnx").answers(texts)), expected, atol=1e-3)
    assert export(run.path, tmp_path / "transformers", "transformers")["agreement"] == 1


def test_the_estimator_is_a_regressor():
    texts, scores = zip(*scored_rows(300), strict=True)
    ladder = Ladder(rungs=["classical-floor"], scores=True).fit(list(texts), np.array(scores))
    low, high = ladder.predict_interval(NEW_TEXTS).T
    assert ladder.score(NEW_TEXTS, NEW_SCORES) > 0.8
    assert 0.85 < np.mean((low <= NEW_SCORES) & (high >= NEW_SCORES)) < 0.95
    assert not hasattr(ladder, "predict_proba")


def test_what_only_classes_have_is_refused_by_name(floor, tmp_path):
    with pytest.raises(RungwayError, match="no probabilities"):
        Classifier(floor[1].path / "ship").probabilities(["rain"])
    with pytest.raises(ConfigError, match="a decision rule is for classes"):
        draft(tmp_path, "a", scored_rows(100), min_precision=0.9, data={"scores": True}, **FLOOR)
    with pytest.raises(ConfigError, match="spearman"):
        draft(tmp_path, "b", scored_rows(100), metric="accuracy", data={"scores": True}, **FLOOR)
