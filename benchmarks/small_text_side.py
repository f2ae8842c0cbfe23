"""small-text's active learner in `benchmarks.labelling`, with a logistic regression on the same encoder's vectors."""

from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score


def scores_of_small_text(vectors: list[Any], targets: list[Any], batch: int, most: int, seed: int) -> dict[int, float]:
    """Each list has the pool's array and then the test set's. Gives the test score after each batch.

    It begins with a random batch, topped up with a row of each class that this lacks, since it needs every class.
    """
    import small_text

    (pool, test), (answers, truth) = vectors, targets
    multi_label = answers.ndim > 1
    has_label = answers if multi_label else np.eye(answers.max() + 1)[answers]
    classes = has_label.shape[1]

    def labels_of(rows: Any) -> Any:
        return csr_matrix(answers[rows]) if multi_label else answers[rows]

    order = np.random.default_rng(seed).permutation(len(pool))
    one_of_each = order[has_label[order].argmax(axis=0)]
    first = np.array(list(dict.fromkeys([*one_of_each, *order]))[:batch])
    regression = LogisticRegression(C=10, class_weight="balanced", max_iter=1000)
    learner = small_text.PoolBasedActiveLearner(
        small_text.SklearnClassifierFactory(regression, classes, {"multi_label": multi_label}),
        small_text.CategoryVectorInconsistencyAndRanking(pbar=None) if multi_label else small_text.BreakingTies(),
        small_text.SklearnDataset(pool, labels_of(slice(None)), target_labels=np.arange(classes)),
    )
    learner.initialize_data(first, labels_of(first))
    scores = {}
    for labels in range(batch, most + 1, batch):
        if labels > batch:
            learner.update(labels_of(learner.query(batch)))
        predicted = learner.classifier.model.predict(test)
        scores[labels] = f1_score(truth, predicted, average="macro" if multi_label else "micro", zero_division=0)
    return scores
