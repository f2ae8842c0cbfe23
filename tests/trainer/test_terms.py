"""Our TF-IDF and our ranking scores are scikit-learn's, and our sparse rows act as dense ones."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import average_precision_score, roc_auc_score

from rungway.trainer.corpus import Corpus
from rungway.trainer.metrics import label_scores
from rungway.trainer.recipe import Recipe
from rungway.trainer.rungs import tfidf
from rungway.trainer.runtime.batches import MOST_CHARACTERS, MOST_TEXTS, batches_of
from rungway.trainer.runtime.neighbours import narrowed
from rungway.trainer.runtime.pairs import compared
from rungway.trainer.runtime.sparse import SparseRows
from rungway.trainer.runtime.terms import Vectorizer
from rungway.trainer.task import task_for
from tests.support import REPOSITORY, read_csv

EXAMPLE = read_csv(REPOSITORY / "rungway/example/messages.csv")
TEXTS = st.lists(st.text("ab İé雨が\t,", max_size=12), max_size=6)


def dense(cells):
    return cells @ np.eye(cells.shape[1], dtype=np.float32)


@pytest.mark.parametrize("analyser", [tfidf.WORDS, tfidf.PIECES_OF_WORDS, tfidf.UNSPACED_RUNS])
@settings(max_examples=60, deadline=None)
@given(learned=TEXTS, new=TEXTS)
def test_any_texts_get_scikit_learns_vectors(analyser, learned, new):
    pattern = analyser.token_pattern if analyser.analyzer == "word" else None
    theirs = TfidfVectorizer(
        analyzer=analyser.analyzer, ngram_range=analyser.ngram_range, token_pattern=pattern, sublinear_tf=True
    ).fit([*learned, "ab ba 雨が"])
    ours = Vectorizer(
        analyser.analyzer, analyser.ngram_range, list(theirs.get_feature_names_out()), theirs.idf_, pattern
    )
    texts = [*new, *learned, ""]
    np.testing.assert_allclose(dense(ours(texts)), theirs.transform(texts).toarray(), atol=1e-6)


def test_a_fit_over_several_batches_stores_scikit_learns_terms_and_learns_from_the_stored_vectors():
    rows = [(f"{row['text']} {number}", row["label"]) for number, row in enumerate(EXAMPLE * 8)]
    assert len(rows) > MOST_TEXTS
    texts, labels = map(list, zip(*rows, strict=True))
    task = task_for(sorted(set(labels)), multi_label=False)
    everything = np.arange(len(rows))
    fitted = tfidf.fit(Corpus(texts, task.encode(labels), task), None, Recipe(tfidf_features=10**6), everything)

    for ours in fitted.features.vectorizers:
        theirs = TfidfVectorizer(analyzer=ours.analyzer, ngram_range=ours.ngram_range, min_df=2).fit(texts)
        assert ours.vocabulary == list(theirs.get_feature_names_out())
        np.testing.assert_allclose(ours.idf, theirs.idf_, rtol=1e-6)
    from_the_texts = task.probabilities(fitted.head, fitted.features(texts[::40]))
    np.testing.assert_allclose(fitted.probabilities(everything)[::40], from_the_texts, atol=1e-5)


@pytest.mark.parametrize("width", [7, 2500])
def test_sparse_rows_are_compared_and_narrowed_as_dense_ones(width):
    rng = np.random.default_rng(0)
    vectors = (rng.random((8, width)) * (rng.random((8, width)) < 0.3)).astype(np.float32)
    vectors[1], vectors[6] = 0, vectors[2]
    pairs = compared(SparseRows.of(vectors))
    weights = rng.normal(size=(pairs.shape[1], 3)).astype(np.float32)
    np.testing.assert_allclose(pairs @ weights, compared(vectors) @ weights, atol=1e-3)

    folds = np.pad(vectors, [(0, 0), (0, 3072 - width)]).reshape(8, 3, 1024)
    expected = (folds[:, 0] - folds[:, 1] + folds[:, 2])[:, :width]
    np.testing.assert_allclose(narrowed(SparseRows.of(vectors)), expected, atol=1e-6)


def test_a_batch_is_bounded_in_texts_and_in_characters():
    long = "a" * (MOST_CHARACTERS // 4)
    texts = [(long, long), (long, long), *["a"] * (MOST_TEXTS + 1)]
    assert list(map(len, batches_of(texts))) == [2, MOST_TEXTS, 1]


@pytest.mark.parametrize("distinct_scores", [1, 4, 1000])
def test_the_ranking_scores_are_scikit_learns_with_ties_too(distinct_scores):
    rng = np.random.default_rng(0)
    scores = rng.integers(distinct_scores, size=(200, 1)) / distinct_scores
    truth = rng.random((200, 1)) < 0.1 + scores / 2
    [ours] = label_scores(truth, truth, scores)
    expected = roc_auc_score(truth, scores), average_precision_score(truth, scores)
    assert (ours["auroc"], ours["auprc"]) == pytest.approx(expected)
