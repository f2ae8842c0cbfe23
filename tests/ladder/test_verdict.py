"""Which rung is recommended, and what the next dollar should buy."""

import numpy as np
import pytest
from rungway.ladder.hints import InMemoryHints, RunHints

from rungway.ladder.advice import advise
from rungway.ladder.recommendation import recommend
from rungway.models.predictions import Predictions, Score
from rungway.trainer.task import SingleLabel

TRUTH = np.arange(1000) % 4
EVIDENCE = {
    "rows": 1000,
    "checked_rows": 1000,
    "likely_wrong": 3,
    "held_out_score": 0.8,
    "curve": [{}],
    "extrapolated": [0.8, 0.82],
}
ON_TEST = Score(0.8, np.array([0.7, 0.96]), 100)


def wrong_on(rows):
    predicted = TRUTH.copy()
    predicted[rows] = (predicted[rows] + 1) % 4
    return Predictions(SingleLabel(list("abcd")), np.arange(1000), TRUTH, predicted)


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
    errors = {"frozen-probe": cheap_errors, "lora": np.r_[:200]}
    validation = {rung: wrong_on(rows).score("accuracy") for rung, rows in errors.items()}
    assert recommend(validation, dict(zip(validation, costs, strict=True))) == expected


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
    validation = {rung: wrong_on(np.r_[:count]).score("accuracy", resamples=0) for rung, count in errors.items()}
    advice = advise(EVIDENCE | facts, validation, "accuracy", ON_TEST, RunHints("march"))
    assert advice["next"] == expected
    assert expected.replace("_", " ") in advice["text"]
    command = f"`rungway resume march --rungs {advice['dearer_rung']['rung']}`"
    assert (command in advice["text"]) == (expected == "dearer_rung")


@pytest.mark.parametrize(
    ("facts", "words"), [({}, "add 'frozen-probe' to `rungs`"), ({"likely_wrong": 50}, "labels are likely wrong. ")]
)
def test_advice_for_a_fit_in_memory_names_no_command(facts, words):
    validation = {"classical-floor": wrong_on(np.r_[:200]).score("accuracy", resamples=0)}
    text = advise(EVIDENCE | facts, validation, "accuracy", ON_TEST, InMemoryHints())["text"]
    assert words in text
    assert "rungway" not in text
