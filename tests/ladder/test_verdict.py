import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import f1_score

from rungway.ladder.advice import advise
from rungway.ladder.hints import RunHints
from rungway.ladder.recommendation import recommend
from rungway.models.intervals import Predictions, Score, bootstrap
from rungway.wording import span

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
        (np.r_[:215], (1, 2), "lora"),
        (np.r_[500:715], (1, 2), "frozen-probe"),
        (np.r_[500:715], (2, 1), "lora"),
        # At equal cost the leader wins, and of two leaders the lower.
        (np.r_[500:715], (0, 0), "lora"),
        (np.r_[500:715], (0.101, 0.104), "lora"),
        (np.r_[:200], (0, 0), "frozen-probe"),
    ],
)
def test_the_cheapest_rung_that_is_not_reliably_worse_is_recommended(cheap_errors, costs, expected):
    scores = bootstrap({"frozen-probe": wrong_on(cheap_errors), "lora": wrong_on(np.r_[:200])}, 4)
    validation = {rung: each["accuracy"] for rung, each in scores.items()}
    assert recommend(validation, dict(zip(scores, costs, strict=True))) == expected


@pytest.mark.parametrize(("rows", "shown"), [(20, "0.832-1.000"), (1000, "0.996-1.000"), (20_000, "0.999-1.000")])
def test_a_perfect_score_has_the_exact_binomial_interval(rows, shown):
    right = Predictions(np.arange(rows), *[np.arange(rows) % 2] * 2)
    score = bootstrap({"a": right}, 2, resamples=20)["a"]["accuracy"]
    assert score.interval == pytest.approx(binomtest(rows, rows).proportion_ci())
    assert span(score.interval) == shown
    low, high = (score - score).interval
    assert low < 0 < high


@pytest.mark.parametrize(
    ("errors", "facts", "expected"),
    [
        ({"classical-floor": 200}, {}, "dearer_rung"),
        ({"frozen-probe": 200}, {}, "more_labels"),
        ({"frozen-probe": 200, "lora": 150}, {}, "dearer_rung"),
        ({"frozen-probe": 200, "lora": 195}, {}, "more_labels"),
        ({"frozen-probe": 200, "lora": 195}, {"extrapolated": [0.8, 0.801]}, "dearer_rung"),
        ({"lora": 200, "full-ft": 150}, {}, "more_labels"),
        ({"lora": 200, "full-ft": 150}, {"extrapolated": [0.8, 0.801]}, "nothing"),
        ({"full-ft": 150}, {"extrapolated": None, "curve": []}, "more_labels"),
        ({"frozen-probe": 150, "lora": 200}, {"extrapolated": [0.8, 0.801]}, "nothing"),
        ({"full-ft": 150}, {"extrapolated": [0.5, 0.5], "checked_rows": 300}, "more_labels"),
        ({"frozen-probe": 200}, {"likely_wrong": 50}, "corrected_labels"),
        ({"classical-floor": 0}, {"held_out_score": 1.0}, "nothing"),
    ],
)
def test_the_next_dollar_goes_where_it_buys_most(errors, facts, expected):
    scores = bootstrap({rung: wrong_on(np.r_[:count]) for rung, count in errors.items()}, 4, resamples=0)
    evidence = {"rows": 1000, "checked_rows": 1000, "likely_wrong": 3, "held_out_score": 0.8, "curve": [{}]}
    evidence |= {"extrapolated": [0.8, 0.82]} | facts
    advice = advise(
        evidence,
        {rung: own["accuracy"] for rung, own in scores.items()},
        "accuracy",
        Score(0.8, np.array([0.7, 0.96]), 100),
        RunHints("march"),
    )
    assert advice["next"] == expected
    assert expected.replace("_", " ") in advice["text"]
    command = f"`rungway resume march --rungs {advice['dearer_rung']['rung']}`"
    assert (command in advice["text"]) == (expected == "dearer_rung")
