"""A promised rate holds in a population whose true rates are known."""

import re

import numpy as np
import pytest
from scipy.stats import binom

from rungway.models.bounds import RISK, for_fpr, for_precision


def answers(rng, count):
    """An answer is right as often as its score says, so the true precision from a cutoff on is (1 + cutoff) / 2."""
    scores = rng.random(count)
    return scores, rng.random(count) < scores


@pytest.mark.parametrize(("rows", "precision", "coverage"), [(1000, 0.8, 0.22), (5000, 0.9, 0.12)])
def test_a_promised_precision_is_true_and_still_answers(rows, precision, coverage):
    rng = np.random.default_rng(0)
    found = [for_precision(*answers(rng, rows), precision, rows) for _ in range(200)]
    cutoffs = np.array([cutoff.value for cutoff in found if not cutoff.shortfall])
    assert len(cutoffs) > 180
    assert ((1 + cutoffs) / 2 >= precision).mean() >= 0.95
    assert 1 - cutoffs.mean() > coverage


@pytest.mark.parametrize(("rows", "fpr"), [(100, 0.05), (5000, 0.01)])
def test_a_promised_false_positive_rate_lets_as_many_through_as_the_binomial_allows(rows, fpr):
    scores = np.random.default_rng(0).random(rows)
    cutoff = for_fpr(scores, fpr)
    passed = (scores >= cutoff.value).sum()
    assert cutoff.shortfall is None
    assert binom.cdf(passed, rows, fpr) <= RISK < binom.cdf(passed + 1, rows, fpr)


def test_equal_scores_pass_together_or_not_at_all():
    scores = np.repeat(np.float32([0.9, 0.1]), [100, 900])
    assert (scores.astype(float) >= for_fpr(scores, 0.05).value).sum() == 0


@pytest.mark.parametrize(("rate", "negatives", "right"), [(0.1, 44, 66), (0.01, 459, 688), (0.001, 4603, 6905)])
def test_the_rows_that_it_asks_for_are_just_enough(rate, negatives, right):
    def shortfalls(fewer):
        answered, others = np.linspace(0, 1, right - fewer), np.linspace(0, 1, negatives - fewer)
        return for_fpr(others, rate).shortfall, for_precision(
            answered, answered >= 0, 1 - rate, len(answered)
        ).shortfall

    assert shortfalls(0) == (None, None)
    assert [re.search(r"takes ([\d,]+)", text)[1] for text in shortfalls(1)] == [f"{negatives:,}", f"{right:,}"]


def test_the_precision_that_it_offers_instead_can_be_promised():
    scores, right = answers(np.random.default_rng(0), 300)
    offered = int(re.search(r"can promise (\d+)%", for_precision(scores, right, 0.99, 300).shortfall)[1])
    assert for_precision(scores, right, offered / 100, 300).shortfall is None
    assert for_precision(scores, right, (offered + 1) / 100, 300).shortfall


def test_a_precision_that_no_rows_would_show_is_told_apart():
    scores = np.repeat([0.9, 0.5], 500)
    assert "reaches 50% at best" in for_precision(scores, np.arange(1000) % 2 == 0, 0.9, 1000).shortfall
