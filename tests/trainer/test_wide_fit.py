"""The fit in the span of the rows takes scikit-learn's steps, and stops where that does."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from rungway.trainer.linear import NEVER, fit_head, fit_with_scikit_learn
from rungway.trainer.wide_fit import is_wide
from tests.support import REPOSITORY


@pytest.mark.parametrize(("c", "balanced"), [(0.4, True), (10, True), (10, False), (1000, False)])
def test_it_gives_scikit_learns_weights_with_copies_an_empty_row_and_an_absent_class(c, balanced):
    table = pd.read_csv(REPOSITORY / "rungway/example/messages.csv").sample(150, random_state=0)
    texts, labels = [*table.text, *table.text[:20], ""], [*table.label, *table.label[1:22]]
    features = csr_array(TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4)).fit_transform(texts))
    names, targets = np.unique(labels, return_inverse=True)
    assert is_wide(features, len(names))

    head, log = fit_head(features, targets + 1, len(names) + 1, c, balanced)
    expected = fit_with_scikit_learn(features, targets, c, balanced)
    assert log == {"iterations": expected.iterations, "converged": True}
    np.testing.assert_allclose(head.weight[1:], expected.coefficients, atol=1e-4)
    np.testing.assert_allclose(head.bias, [NEVER, *expected.intercepts], atol=1e-4)


def test_rows_that_have_no_features_leave_the_shares_of_the_classes():
    targets = np.array([0, 0, 0, 0, 1, 1, 2, 2])
    features = csr_array((len(targets), 100), dtype=np.float32)
    head, _ = fit_head(features, targets, 3, 10, balanced=False)
    np.testing.assert_allclose(np.exp(head.bias) / np.exp(head.bias).sum(), [0.5, 0.25, 0.25], atol=1e-3)


@pytest.mark.parametrize("balanced", [True, False])
def test_few_rows_a_class_need_no_warning_filter_and_keep_their_solution(monkeypatch, recwarn, balanced):
    targets = np.arange(40) % 30
    features = np.random.default_rng(0).normal(size=(40, 8))
    with pytest.warns(UserWarning, match="unique classes"):
        expected = LogisticRegression(C=3, class_weight="balanced" if balanced else None).fit(features, targets)

    monkeypatch.setattr("warnings.filterwarnings", lambda *_: None)  # as when another thread has undone the filter
    head, _ = fit_head(features, targets, 30, 3, balanced)
    assert list(recwarn) == []
    np.testing.assert_allclose(head.weight, expected.coef_, atol=1e-4)
