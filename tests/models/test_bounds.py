"""A promised rate holds in a population whose true rates are known."""

import re

import numpy as np
import pytest
from scipy.stats import binom, binomtest

from rungway.models import bounds
from rungway.models.bounds import RISK, Answers
from rungway.models.margins import Estimate


def for_precision(scores, right, precision, rows, clusters=None):
    clusters = np.arange(len(scores)) if clusters is None else clusters
    return bounds.for_precision([Answers(scores, right, clusters)], precision, rows)


def for_fpr(scores, fpr, clusters=None):
    clusters = np.arange(len(scores)) if clusters is None else clusters
    return bounds.for_fpr([Answers(scores, np.zeros(len(scores), dtype=bool), clusters)], fpr)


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


@pytest.mark.parametrize(("events", "rows"), [(0, 20), (3, 50), (199, 200), (7, 7)])
@pytest.mark.parametrize("copies", [1, 8])
def test_the_interval_is_the_exact_one_of_the_clusters_however_often_each_is_repeated(events, rows, copies):
    clusters = np.arange(rows).repeat(copies)
    interval = Estimate.of_cases(clusters < events, clusters).interval
    assert interval == pytest.approx(binomtest(events, rows).proportion_ci(), abs=1e-6)


def test_each_cutoffs_estimate_is_that_of_the_answers_which_it_gives():
    rng = np.random.default_rng(0)
    (scores, right), clusters = answers(rng, 400), rng.zipf(1.5, 400)
    all_answers, cutoffs = Answers(scores, right, clusters), np.array([0.1, 0.5, 0.9])
    errors, false_positives = all_answers.error_rates(cutoffs), all_answers.false_positive_rates(cutoffs)
    for place, cutoff in enumerate(cutoffs):
        given = scores >= cutoff
        one_by_one = (
            Estimate.of_cases(~right[given], clusters[given]),
            Estimate.of_cases(given[~right], clusters[~right]),
        )
        at_once = [estimate.highest(RISK)[place] for estimate in (errors, false_positives)]
        assert at_once == pytest.approx([float(estimate.highest(RISK)) for estimate in one_by_one])


def test_a_rate_holds_where_whole_groups_go_wrong_together():
    """One group in fifty is scored high throughout, so the true rate above a cutoff is known."""
    rng = np.random.default_rng(0)
    groups, broken = np.arange(150).repeat(30), 0
    for _ in range(200):
        scores = np.where((rng.random(150) < 0.02)[groups], 1 + rng.random(150)[groups], rng.random(len(groups)))
        cutoff = for_fpr(scores, 0.05, groups)
        true_rate = 0.98 * max(1 - cutoff.value, 0) + 0.02 * min(2 - cutoff.value, 1)
        broken += cutoff.shortfall is None and true_rate > 0.05
    assert broken <= 2


def test_the_false_positive_rate_that_it_offers_instead_can_be_promised():
    scores, clusters = np.linspace(0, 1, 800), np.arange(100).repeat(8)
    shortfall = for_fpr(scores, 0.01, clusters).shortfall
    assert "there are 800, whose groups or copies make them weigh as 100. These rows can promise 4.6%." in shortfall
    assert (for_fpr(scores, 0.046, clusters).shortfall, bool(for_fpr(scores, 0.045, clusters).shortfall)) == (
        None,
        True,
    )


def test_a_cutoff_has_to_hold_in_every_scenario():
    scores, right = answers(np.random.default_rng(0), 5000)
    as_new = Answers(scores, right, np.arange(5000))
    once_learnt = Answers(np.where(np.arange(5000) < 500, 0.85, scores), right, as_new.clusters)
    assert (
        bounds.for_precision([as_new], 0.85, 5000).value
        < 0.85
        < bounds.for_precision([as_new, once_learnt], 0.85, 5000).value
    )
