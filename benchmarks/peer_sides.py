"""One of the peers in `benchmarks.peers`, used as its own documentation shows, in a process of its own.

python -m benchmarks.peer_sides NAME TRAIN TEST [TEXTS]    # prints its accuracy, and how fast it answers the TEXTS
"""

import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

MINILM = "sentence-transformers/all-MiniLM-L6-v2"

Predict = Callable[[list[str]], Any]


def scikit_learn(texts: list[str], labels: list[str]) -> Predict:
    """It has the same features as `classical-floor`."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline, make_union

    alike = {"sublinear_tf": True, "min_df": 2, "max_features": 15_000}
    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2), **alike), TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), **alike)
    )
    predict: Predict = make_pipeline(features, LogisticRegression(C=10, max_iter=1000)).fit(texts, labels).predict
    return predict


def fast_text(texts: list[str], labels: list[str]) -> Predict:
    import fasttext

    def one_line(text: str) -> str:
        return " ".join(re.findall(r"\w+|[^\w\s]", text.lower()))

    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as rows:
        rows.writelines(f"__label__{label} {one_line(text)}\n" for text, label in zip(texts, labels, strict=True))
        rows.flush()
        model = fasttext.train_supervised(rows.name, epoch=25, lr=1.0, wordNgrams=2, verbose=0)
    return lambda new: [best.removeprefix("__label__") for [best] in model.predict(list(map(one_line, new)))[0]]


def sentence_transformers(texts: list[str], labels: list[str]) -> Predict:
    from sentence_transformers import SentenceTransformer
    from sklearn.linear_model import LogisticRegression

    encoder = SentenceTransformer(MINILM)
    head = LogisticRegression(C=100, max_iter=1000).fit(encoder.encode(texts), labels)
    return lambda new: head.predict(encoder.encode(new))


def set_fit(texts: list[str], labels: list[str]) -> Predict:
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(MINILM)
    with tempfile.TemporaryDirectory() as scratch:
        arguments = TrainingArguments(output_dir=scratch, num_iterations=20, report_to="none", save_strategy="no")
        Trainer(model, arguments, Dataset.from_dict({"text": texts, "label": labels})).train()
    predict: Predict = model.predict
    return predict


SIDES = {
    "scikit-learn": scikit_learn,
    "fasttext": fast_text,
    "sentence-transformers": sentence_transformers,
    "setfit": set_fit,
}


def main(name: str, train_file: str, test_file: str, texts_file: str | None = None) -> None:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    train, test = pd.read_csv(train_file), pd.read_csv(test_file)
    train = train.sample(frac=1, random_state=0)  # fastText learns the rows in their order
    predict = SIDES[name](list(train["text"]), list(train["category"]))
    figures = {"accuracy": (test["category"] == list(predict(list(test["text"])))).mean()}
    if texts_file:
        texts = Path(texts_file).read_text(encoding="utf-8").splitlines()
        started = time.perf_counter()
        predict(texts)
        seconds = time.perf_counter() - started
        figures |= {"seconds_on_the_texts": seconds, "texts_a_second": len(texts) / seconds}
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
