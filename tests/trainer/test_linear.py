"""The linear layer's fit finds scikit-learn's solution, in a few times the memory of its weights."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array, random_array
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from rungway.trainer.errors import TrainerError
from rungway.trainer.linear import NEVER, fit_one_of
from rungway.trainer.logistic import bytes_to_fit
from rungway.trainer.task import task_for
from tests.support import REPOSITORY


@pytest.fixture(scope="module")
def messages():
    """They have copies with other labels, and an empty row."""
    table = pd.read_csv(REPOSITORY / "rungway/example/messages.csv").sample(200, random_state=0)
    texts, labels = [*table.text, *table.text[:20], ""], [*table.label, *table.label[1:22]]
    features = csr_array(TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4)).fit_transform(texts))
    return features, np.unique(labels, return_inverse=True)[1]


def exactly(features, targets, c, balanced=False):
    model = LogisticRegression(C=c, class_weight="balanced" if balanced else None, solver="newton-cg", tol=1e-9)
    return model.fit(features, targets).predict_proba(features)


def task_with(labels, multi_label=False):
    return task_for(list(map(str, range(labels))), multi_label)


@pytest.mark.parametrize(("c", "balanced"), [(0.016, True), (0.4, True), (10, True), (10, False), (1250, False)])
@pytest.mark.parametrize("classes", [2, 6])
@pytest.mark.parametrize("is_dense", [False, True])
def test_one_label_gets_scikit_learns_probabilities(messages, c, balanced, classes, is_dense):
    features, targets = messages[0], messages[1].clip(max=classes - 1)
    task = task_with(classes)
    head, log = task.fit(features.toarray() if is_dense else features, targets, c, balanced)
    assert log["converged"]
    np.testing.assert_allclose(task.probabilities(head, features), exactly(features, targets, c, balanced), atol=0.02)


@pytest.mark.parametrize("c", [0.04, 1, 125])
def test_each_of_several_labels_gets_them_however_rare_it_is(messages, c):
    features, targets = messages
    is_early = np.arange(len(targets)) < 2
    has_label = np.stack([targets == 0, targets < 3, is_early, ~is_early, targets < 0, targets >= 0], axis=1)
    task = task_with(6, multi_label=True)
    head, log = task.fit(features, has_label, c, balanced=False)
    expected = [exactly(features, column, c)[:, 1] for column in has_label.T[:4]]
    assert log["converged"]
    np.testing.assert_allclose(task.probabilities(head, features).T, [*expected, *has_label.T[4:]], atol=0.02)


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_fit_from_another_starts_where_that_ended_and_leaves_it_as_it_was(messages, multi_label):
    features, targets = messages
    task = task_with(6, multi_label)
    targets = np.eye(6, dtype=bool)[targets] if multi_label else targets
    first, cold = task.fit(features, targets, 10, True)
    before = first.weight.copy(), first.bias.copy()

    _, again = task.fit(features, targets, 10, True, first)
    assert again["iterations"] < cold["iterations"] / 2
    warm_head, cold_head = (task.fit(features, targets, 50, True, start)[0] for start in (first, None))
    np.testing.assert_allclose(*(task.probabilities(head, features) for head in (warm_head, cold_head)), atol=0.02)
    np.testing.assert_equal((first.weight, first.bias), before)


@pytest.mark.parametrize("balanced", [False, True])
def test_a_class_that_is_little_of_the_objective_is_learnt_too(balanced):
    rng = np.random.default_rng(0)
    targets = np.r_[np.arange(10_000) % 3, [3] * 4]
    centres = rng.normal(size=(4, 32)) * [[0.1], [0.1], [0.1], [1]]
    features = ((centres[targets] + rng.normal(size=(len(targets), 32))) / np.sqrt(32)).astype(np.float32)
    head, log = task_with(4).fit(features, targets, 10, balanced)
    assert log["converged"]
    found, expected = task_with(4).probabilities(head, features), exactly(features.astype(float), targets, 10, balanced)
    np.testing.assert_allclose(found[targets == 3], expected[targets == 3], atol=0.01)
    assert abs(found - expected).mean() < 0.002


def test_features_that_are_not_numbers_are_refused():
    with pytest.raises(TrainerError, match="not finite"):
        task_with(2).fit(np.array([[0.0], [np.nan]]), np.array([0, 1]), 10, True)


def test_rows_that_have_no_features_leave_the_shares_of_the_classes_that_they_have():
    targets = np.array([1, 1, 1, 1, 2, 2, 3, 3])
    head, _ = fit_one_of(csr_array((len(targets), 100), dtype=np.float32), targets, 4, 10, False, None)
    assert head.bias[0] == NEVER
    np.testing.assert_allclose(np.exp(head.bias) / np.exp(head.bias).sum(), [0, 0.5, 0.25, 0.25], atol=1e-3)


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize(("rows", "width"), [(400, 10_000), (5000, 100)])
def test_the_memory_is_within_its_estimate(multi_label, rows, width):
    classes = 100
    features = random_array((rows, width), density=10 / width, format="csr", dtype=np.float32, rng=0)
    targets = np.arange(rows) % classes
    targets = np.eye(classes, dtype=bool)[targets] if multi_label else targets
    tracemalloc.start()
    try:
        task_with(classes, multi_label).fit(features, targets, 10, True)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0.5 < peak / bytes_to_fit(rows, width, classes) <= 1
