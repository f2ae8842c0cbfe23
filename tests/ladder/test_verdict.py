"""Which rung is recommended, and what the next dollar should buy."""

import numpy as np
import pytest

from rungway.ladder.advice import advise
from rungway.ladder.commands import InMemoryCommands
from rungway.ladder.recommendation import recommend
from rungway.ladder.verdict import next_entry
from rungway.models.predictions import Predictions
from rungway.trainer.task import SingleLabel

TRUTH = np.arange(1000) % 4
RISING = {"gain": 0.02, "margin": 0.004, "is_learning": True}
FLAT = {"gain": 0.001, "margin": 0.001, "is_learning": False}
NOISY = {"gain": 0.02, "margin": 0.03, "is_learning": True}
EVIDENCE = {"rows": 1000, "checked_rows": 1000, "likely_wrong": 0, "is_english": True, "from_twice_the_rows": RISING}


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


def advice_for(errors, **facts):
    """Takes each rung's mistakes in a thousand rows. The best one is shipped."""
    scores = {rung: wrong_on(np.r_[:count]).score("accuracy", resamples=50) for rung, count in errors.items()}
    best = max(scores, key=lambda rung: scores[rung].value)
    candidates = [
        {"name": rung, "held_out_score": score.value, "held_out_rows": 1000} for rung, score in scores.items()
    ]
    evidence = EVIDENCE | {"held_out_score": scores[best].value, "candidates": candidates, "rungs": [best]} | facts
    return advise(evidence, scores, scores[best], labels=4, own_test=False), evidence


@pytest.mark.parametrize(
    ("errors", "facts", "expected", "from_the_next_rung"),
    [
        ({"classical-floor": 200}, {}, "dearer_rung", 0.02),
        ({"classical-floor": 200}, {"is_english": False}, "more_labels", None),
        ({"classical-floor": 200}, {"from_twice_the_rows": FLAT}, "cannot_tell", None),
        ({"classical-floor": 200}, {"from_twice_the_rows": NOISY}, "cannot_tell", None),
        ({"classical-floor": 200}, {"from_twice_the_rows": RISING | {"is_learning": False}}, "cannot_tell", None),
        # The probe's win over TF-IDF is no reason to fine-tune.
        ({"classical-floor": 150, "frozen-probe": 80}, {}, "more_labels", None),
        # A curve that has nearly reached the top says little of the errors that are left.
        ({"classical-floor": 150, "frozen-probe": 30}, {}, "cannot_tell", 0),
        ({"classical-floor": 150, "frozen-probe": 30}, {"from_twice_the_rows": FLAT}, "nothing", 0),
        ({"classical-floor": 400, "frozen-probe": 410}, {"rows": 4000}, "dearer_rung", 0.016),
        ({"classical-floor": 400, "frozen-probe": 700}, {"rows": 4000}, "more_labels", None),
        ({"frozen-probe": 150, "lora": 200}, {"from_twice_the_rows": FLAT}, "nothing", 0),
        ({"frozen-probe": 200, "lora": 150}, {"from_twice_the_rows": FLAT}, "cannot_tell", None),
        ({"full-ft": 150}, {"from_twice_the_rows": None}, "cannot_tell", None),
        ({"frozen-probe": 200}, {"from_correcting": 0.01, "likely_wrong": 50}, "corrected_labels", None),
    ],
)
def test_only_a_gain_that_the_rows_show_is_advised(errors, facts, expected, from_the_next_rung):
    advice, _ = advice_for(errors, **facts)
    assert (advice.next, advice.from_next_rung) == (expected, pytest.approx(from_the_next_rung))


def test_nothing_is_promised_beyond_a_perfect_score():
    advice, _ = advice_for({"classical-floor": 0}, held_out_score=0.97)
    assert not advice.from_more_labels


def test_each_option_has_its_gain_or_is_said_to_be_unknown():
    advice, evidence = advice_for({"classical-floor": 200}, is_english=False, from_correcting=0.012, likely_wrong=50)
    entry = next_entry(advice, evidence, 1250, ["classical-floor"], InMemoryCommands(["classical-floor"]))
    assert entry.lines == [
        "Check the labels. Of the 1,000 that were checked, about 50 are wrong, and correcting them should add about "
        "0.012 on new texts. Another 1,250 rows should add about 0.020. What a pretrained encoder (frozen-probe) would "
        "add is not known."
    ]
