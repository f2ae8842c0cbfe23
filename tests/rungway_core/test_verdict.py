import numpy as np
import pytest
from sklearn.metrics import f1_score

from rungway_core.verdict.intervals import Predictions, bootstrap
from rungway_core.verdict.recommendation import recommend

TRUTH = np.arange(1000) % 4


def wrong_on(rows, copies=1):
    predicted = TRUTH.copy()
    predicted[rows] = (predicted[rows] + 1) % 4
    return Predictions(*(np.tile(each, copies) for each in (np.arange(1000), TRUTH, predicted)))


def test_scores_and_intervals_match_the_textbook():
    predictions = wrong_on(np.r_[:150, 200:400:4])
    scores = bootstrap({"a": predictions}, 5)["a"]
    assert scores["macro_f1"].value == pytest.approx(f1_score(TRUTH, predictions.predicted, average="macro"))
    margin = 1.96 * (0.8 * 0.2 / 1000) ** 0.5
    assert scores["accuracy"].interval == pytest.approx([0.8 - margin, 0.8 + margin], abs=0.003)


def test_more_seeds_do_not_narrow_the_interval():
    once, thrice = (bootstrap({"a": wrong_on(np.r_[:200], copies)}, 4)["a"]["accuracy"] for copies in (1, 3))
    assert thrice.interval == pytest.approx(once.interval)


@pytest.mark.parametrize(
    ("cheap_errors", "costs", "expected"),
    [
        # The same lead of 1.5 points is sure when it is won on the same rows, and chance when the errors are unrelated.
        (np.r_[:215], (0, 0), "lora"),
        (np.r_[500:715], (0, 0), "frozen-probe"),
        (np.r_[500:715], (2, 1), "lora"),
        (np.r_[:200], (0, 0), "frozen-probe"),
    ],
)
def test_the_cheapest_rung_that_is_not_reliably_worse_is_recommended(cheap_errors, costs, expected):
    scores = bootstrap({"frozen-probe": wrong_on(cheap_errors), "lora": wrong_on(np.r_[:200])}, 4)
    validation = {rung: each["accuracy"] for rung, each in scores.items()}
    assert recommend(validation, dict(zip(scores, costs, strict=True))) == expected
