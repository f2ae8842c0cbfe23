"""TF-IDF and logistic regression, stored as JSON and safetensors and never as a pickle."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import hstack
from sklearn.feature_extraction.text import TfidfVectorizer

from trainer.context import JobContext
from trainer.data import CellRows, Corpus, Matrix, Trained
from trainer.errors import SetupError
from trainer.linear import Head, fit_head
from trainer.spec import FORMAT_VERSION, TrainSpec

FEATURES_FILE = "tfidf.json"
ANALYZERS = (("word", (1, 2)), ("char_wb", (3, 5)))
USAGE = """\
import json, numpy as np, scipy
from pathlib import Path
from safetensors.numpy import load_file
from sklearn.feature_extraction.text import TfidfVectorizer

folder, texts = Path("."), ["Your text here"]
labels, head = json.loads((folder / "classifier.json").read_bytes())["labels"], load_file(folder / "head.safetensors")
blocks = []
for p in json.loads((folder / "tfidf.json").read_bytes())["vectorizers"]:
    tfidf = TfidfVectorizer(analyzer=p["analyzer"], ngram_range=tuple(p["ngram_range"]), vocabulary=p["vocabulary"], sublinear_tf=True)
    tfidf.idf_ = np.array(p["idf"])
    blocks.append(tfidf.transform(texts))
probabilities = scipy.special.softmax(scipy.sparse.hstack(blocks) @ head["weight"].T + head["bias"], axis=1)
print([labels[i] for i in probabilities.argmax(1)])"""  # noqa: E501


@dataclass(frozen=True)
class TfidfModel:
    vectorizers: list[TfidfVectorizer]
    head: Head

    def probabilities(self, texts: list[str]) -> Matrix:
        return self.head.probabilities(hstack([part.transform(texts) for part in self.vectorizers], format="csr"))

    def save(self, folder: Path) -> None:
        parts = [
            {
                "analyzer": part.analyzer,
                "ngram_range": part.ngram_range,
                "vocabulary": part.get_feature_names_out().tolist(),
                "idf": part.idf_.tolist(),
            }
            for part in self.vectorizers
        ]
        (folder / FEATURES_FILE).write_text(json.dumps({"format_version": FORMAT_VERSION, "vectorizers": parts}))
        self.head.save(folder)


class TfidfTrainer:
    def __init__(self, spec: TrainSpec, corpus: Corpus, context: JobContext) -> None:
        self.recipe, self.corpus, self.context = spec.recipe, corpus, context

    def train(self, rows: CellRows) -> Trained:
        started = time.perf_counter()
        self.context.emit("phase", phase="fitting")
        vectorizers, blocks = [], []
        for analyzer, ngrams in ANALYZERS:
            vectorizer = _vectorizer(analyzer, ngrams, max_features=self.recipe.tfidf_features)
            try:
                blocks.append(vectorizer.fit_transform(self.corpus.texts_of(rows.train)))
            except ValueError:  # texts of emoji or single letters have characters but no words
                continue
            vectorizers.append(vectorizer)
        if not blocks:
            raise SetupError("The training texts yield no TF-IDF features.")
        head, log = fit_head(
            hstack(blocks, format="csr"),
            self.corpus.targets[rows.train],
            len(self.corpus.labels),
            self.recipe.tfidf_c,
            self.recipe.class_weights,
        )
        seconds = time.perf_counter() - started
        model = TfidfModel(vectorizers, head)
        probabilities = model.probabilities(self.corpus.texts_of(rows.scored))
        details = {"device": "CPU", "precision": "fp32", "features": head.weight.shape[1]}
        return Trained([probabilities], [log], len(rows.train), seconds, model.save, details)


trainer = TfidfTrainer


def load(folder: Path, about: dict[str, Any]) -> Callable[[list[str]], Matrix]:
    vectorizers = []
    for part in json.loads((folder / FEATURES_FILE).read_bytes())["vectorizers"]:
        vectorizers.append(_vectorizer(part["analyzer"], tuple(part["ngram_range"]), vocabulary=part["vocabulary"]))
        vectorizers[-1].idf_ = np.array(part["idf"], dtype=np.float32)
    return TfidfModel(vectorizers, Head.load(folder)).probabilities


def usage(record: dict[str, Any]) -> tuple[str, str]:
    return "scikit-learn and safetensors", USAGE


def _vectorizer(analyzer: str, ngrams: tuple[int, ...], **options: Any) -> TfidfVectorizer:
    return TfidfVectorizer(analyzer=analyzer, ngram_range=ngrams, sublinear_tf=True, dtype=np.float32, **options)
