"""Scores and their intervals, against scikit-learn, the trainer's own scores and the textbook."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from rungway.models.bootstrap import resampled_weights
from rungway.models.predictions import Predictions
from rungway.trainer.task import MultiLabel, SingleLabel
from rungway.wording import span

TRUTH = np.arange(1000) % 4
TASKS = [
    pytest.param(SingleLabel(list("ab")), id="two classes"),
    pytest.param(SingleLabel(list("bcdef")), id="five classes"),
    pytest.param(MultiLabel(list("bcdef")), id="multi-label"),
]


def wrong_on(rows):
    predicted = TRUTH.copy()
    predicted[rows] = (predicted[rows] + 1) % 4
    return Predictions(SingleLabel(list("abcde")), np.arange(1000), TRUTH, predicted)


def noisy(task, rows=200):
    """Many of the probabilities are tied, and of more than two labels, the last is on no row."""
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(rows, len(task.labels)))
    logits[:, 4:] = -9
    truth = task.decide(task.activation(logits), None)
    probabilities = task.activation(logits + rng.normal(size=logits.shape)).round(1)
    predicted = task.decide(probabilities, None)
    return Predictions(task, np.arange(rows), truth, predicted, probabilities, task.positive(truth))


def as_the_trainer_scores(predictions):
    task = predictions.task
    scores = task.score(predictions.truth, predictions.predicted, predictions.probabilities, predictions.positive)
    return {metric: scores[metric] for metric in (*task.metrics, "auroc", "auprc")}


@pytest.mark.parametrize("task", TASKS)
def test_the_scores_and_each_resamples_are_the_trainers(task):
    predictions = noisy(task)
    scores = predictions.scores(resamples=3)
    values = {metric: score.value for metric, score in scores.items()}
    assert values == pytest.approx(as_the_trainer_scores(predictions), abs=1e-12)

    [weights] = resampled_weights(len(predictions.rows), 3)
    for resample, times_drawn in enumerate(weights.T.astype(int)):
        drawn = predictions.at(np.repeat(predictions.rows, times_drawn))
        values = {metric: score.resampled[resample] for metric, score in scores.items()}
        assert values == pytest.approx(as_the_trainer_scores(drawn), abs=1e-12)


def test_tied_scores_rank_as_in_scikit_learn():
    predictions = replace(noisy(SingleLabel(["no", "yes"])), positive="yes")
    truth, share = predictions.truth, predictions.probabilities[:, 1]
    assert predictions.value("auroc") == pytest.approx(metrics.roc_auc_score(truth, share))
    assert predictions.value("auprc") == pytest.approx(metrics.average_precision_score(truth, share))


def test_scores_and_intervals_match_the_textbook():
    predictions = wrong_on(np.r_[:150, 200:400:4])
    scores = predictions.scores()
    assert scores["macro_f1"].value == pytest.approx(metrics.f1_score(TRUTH, predictions.predicted, average="macro"))
    margin = 1.96 * (0.8 * 0.2 / 1000) ** 0.5
    assert scores["accuracy"].interval == pytest.approx([0.8 - margin, 0.8 + margin], abs=0.003)


def test_more_seeds_do_not_narrow_the_interval():
    once = wrong_on(np.r_[:200])
    thrice = Predictions.pooled([once, once, once])
    assert thrice.score("accuracy").interval == pytest.approx(once.score("accuracy").interval)


@pytest.mark.parametrize(("rows", "shown"), [(20, "0.832-1.000"), (1000, "0.996-1.000"), (20_000, "0.999-1.000")])
def test_a_perfect_score_has_the_exact_binomial_interval(rows, shown):
    truth = np.arange(rows) % 2
    score = Predictions(SingleLabel(["no", "yes"]), np.arange(rows), truth, truth).score("accuracy", resamples=20)
    assert score.interval == pytest.approx(binomtest(rows, rows).proportion_ci())
    assert span(score.interval) == shown
    low, high = (score - score).interval
    assert low < 0 < high


def test_a_gain_is_paired_row_by_row_in_any_order():
    better, worse = wrong_on(np.r_[:200]), wrong_on(np.r_[:215])
    gain = better.against(worse.at(slice(None, None, -1)), "accuracy")
    assert gain.value == pytest.approx(0.015)
    assert gain.resampled.min() >= 0
    with pytest.raises(ValueError, match="different rows"):
        better.against(worse.at(slice(999)), "accuracy")


@pytest.mark.parametrize("task", TASKS)
def test_labels_that_no_row_has_change_no_score(task):
    predictions = noisy(task)
    among_more = predictions.among(list("gfedcba"))
    for metric, score in predictions.scores(resamples=0).items():
        assert among_more.value(metric) == pytest.approx(score.value)


def test_copies_count_in_the_score_and_do_not_narrow_its_interval():
    once = wrong_on(np.r_[:200])
    copied = replace(Predictions.pooled([once] * 4), rows=np.arange(4000))
    in_clusters = copied.in_clusters(np.arange(4000) % 1000, is_a_sample=False).score("accuracy")
    assert (in_clusters.value, in_clusters.interval) == (0.8, pytest.approx(once.score("accuracy").interval))
    assert np.diff(copied.score("accuracy").interval) < 0.6 * np.diff(in_clusters.interval)


def test_a_sample_allows_for_the_large_clusters_and_the_labels_that_it_missed():
    right = wrong_on([])
    with_stock_phrases = np.r_[:1000, np.arange(2000, 2010).repeat(100)]
    own, sample = (right.in_clusters(with_stock_phrases, is_a_sample=flag).scores() for flag in (False, True))
    assert (own["accuracy"].interval[0], own["macro_f1"].interval[0]) == pytest.approx([0.996] * 2, abs=0.001)
    assert sample["accuracy"].interval[0] < 0.85
    assert (sample["macro_f1"].value, sample["macro_f1"].untested_share) == (1, 0.2)
    assert sample["macro_f1"].interval[0] == pytest.approx(0.8 * sample["accuracy"].interval[0])


def test_a_rare_label_that_was_always_found_leaves_macro_f1_uncertain():
    truth = (np.arange(1000) < 3).astype(int)
    scores = Predictions(SingleLabel(["no", "yes"]), np.arange(1000), truth, truth).scores()
    assert scores["macro_f1"].interval[0] < 0.8 < 0.99 < scores["accuracy"].interval[0]
