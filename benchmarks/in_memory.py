"""Times `Ladder.fit` in memory against scikit-learn's grid search over the same features.

python -m benchmarks.in_memory FILE --label-column category    # draws 600 of its rows
"""

import argparse
import logging
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union

from rungway import Ladder
from rungway.trainer.logistic import MOST_ITERATIONS
from rungway.trainer.privacy import FEWEST_TEXTS
from rungway.trainer.recipe import Recipe

VALUES_OF_C = (0.4, 2, 10, 50)
TARGET = 0.5


def grid_search() -> Any:
    alike = {"sublinear_tf": True, "min_df": FEWEST_TEXTS, "max_features": Recipe.tfidf_features, "dtype": np.float32}
    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2), **alike), TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), **alike)
    )
    pipeline = make_pipeline(features, LogisticRegression(class_weight="balanced", max_iter=MOST_ITERATIONS))
    return GridSearchCV(pipeline, {"logisticregression__C": VALUES_OF_C}, cv=5, scoring="f1_macro")


def ladder() -> Any:
    return Ladder(rungs=["classical-floor"])


def seconds_to_fit(make: Callable[[], Any], texts: list[str], labels: list[str]) -> float:
    started = time.perf_counter()
    make().fit(texts, labels)
    return time.perf_counter() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--label-column", default="label")
    parser.add_argument("--rows", type=int, default=600)
    parser.add_argument("--repeats", type=int, default=3)
    asked = parser.parse_args()
    table = pd.read_csv(asked.file, dtype=str, keep_default_na=False)
    table = table.sample(min(asked.rows, len(table)), random_state=0)
    texts, labels = list(table["text"]), list(table[asked.label_column])
    logging.getLogger("rungway").setLevel(logging.ERROR)

    seconds: dict[Callable[[], Any], list[float]] = {ladder: [], grid_search: []}
    with tempfile.TemporaryDirectory() as outside_any_project:
        os.chdir(outside_any_project)
        for _ in range(asked.repeats):
            for make, times in seconds.items():
                times.append(seconds_to_fit(make, texts, labels))
    ours, theirs = statistics.median(seconds[ladder]), statistics.median(seconds[grid_search])
    print(f"{len(texts)} rows, {len(set(labels))} classes; the median of {asked.repeats} fits")
    print(f"Ladder {ours:.2f} s, GridSearchCV {theirs:.2f} s: {ours / theirs:.2f} of it (the target is {TARGET})")
    return int(ours / theirs > TARGET)


if __name__ == "__main__":
    raise SystemExit(main())
