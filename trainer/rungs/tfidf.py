"""TF-IDF and logistic regression, stored as JSON and safetensors and never as a pickle."""

import json
import re
import time
import unicodedata
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer

from .. import versions
from ..card import deciding_code, example_code
from ..context import JobContext
from ..corpus import Corpus
from ..data import CellRows, Fitted, Indices, Matrix, Predictor, Text, Trained
from ..linear import Head
from ..objectives import objective_of
from ..pairs import COMPARING_CODE, apart, compared, is_paired
from ..privacy import shared_terms, without_lone_labels
from ..recipe import Recipe
from ..spec import TrainSpec

FEATURES_FILE = "tfidf.json"
SETTINGS = ("analyzer", "ngram_range", "token_pattern")
WORDS: dict[str, Any] = {"analyzer": "word", "ngram_range": (1, 2)}
# `\w` leaves out the vowel signs of Hindi and its relatives, and so cuts their words apart.
SIGNS = "".join(sign for sign in map(chr, range(0x900, 0x1AB0)) if unicodedata.category(sign) in ("Mn", "Mc"))
# Thai, Lao, Tibetan, Burmese, Khmer, kana and Chinese characters.
UNSPACED = "[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003134f]"
UNSPACED_SHARE = 0.01
"""Below this share of the texts, such characters are more likely part of an emoticon."""
MULTI_LABEL_C = 0.1
"""The share of `tfidf_c` that holds for multi-label data. One label against all others overfits sooner."""
USAGE = """\
import json, numpy as np, scipy
from pathlib import Path
from safetensors.numpy import load_file
from sklearn.feature_extraction.text import TfidfVectorizer

folder, texts = Path("."), {example}
about, head = json.loads((folder / "classifier.json").read_bytes()), load_file(folder / "head.safetensors")
blocks = []
for p in json.loads((folder / "tfidf.json").read_bytes())["vectorizers"]:
    idf, p["ngram_range"] = p.pop("idf"), tuple(p["ngram_range"])
    tfidf = TfidfVectorizer(**p, sublinear_tf=True)
    tfidf.idf_ = np.array(idf)
    blocks.append(tfidf.transform({documents}))
vectors = scipy.sparse.csr_array(scipy.sparse.hstack(blocks))
{comparing}probabilities = scipy.special.{activation}
{deciding}"""


@dataclass(frozen=True)
class Features:
    vectorizers: list[TfidfVectorizer]
    paired: bool

    def documents(self, texts: list[Text]) -> list[Text]:
        return apart(texts) if self.paired else texts

    def joined(self, blocks: list[Any]) -> Any:
        vectors = csr_array(hstack(blocks, format="csr"))
        return compared(vectors) if self.paired else vectors

    def of(self, texts: list[Text]) -> Any:
        return self.joined([part.transform(self.documents(texts)) for part in self.vectorizers])

    def fit(self, texts: list[Text], labels: list[str], most: int) -> Any:
        """Gives the features of the texts. The terms are stored as they are, so none may come from one text alone."""
        documents, blocks = self.documents(texts), []
        for settings in _settings_for(list(map(str, documents))):
            counter = CountVectorizer(**settings, dtype=np.float32)
            try:
                counts = counter.fit_transform(documents)
            except ValueError:  # texts of emoji or single letters have characters but no words
                continue
            shared = np.flatnonzero(shared_terms(counts, texts, labels))
            commonest_first = np.argsort(-counts.sum(axis=0).A1[shared], kind="stable")
            kept = np.sort(shared[commonest_first[:most]])
            if len(kept):
                weighting = TfidfTransformer(sublinear_tf=True)
                blocks.append(weighting.fit_transform(counts[:, kept]))
                terms = counter.get_feature_names_out()[kept].tolist()
                self.vectorizers.append(_vectorizer(settings, terms, weighting.idf_))
        if not blocks:  # the texts share nothing, so a term that no text has leaves the model its labels' shares
            self.vectorizers.append(_vectorizer(WORDS, [""], [1]))
            return self.of(texts)
        return self.joined(blocks)

    def save(self, head: Head, folder: Path) -> None:
        parts = [
            {name: getattr(part, name) for name in SETTINGS}
            | {"vocabulary": part.get_feature_names_out().tolist(), "idf": part.idf_.tolist()}
            for part in self.vectorizers
        ]
        (folder / FEATURES_FILE).write_text(json.dumps({versions.KEY: versions.TFIDF, "vectorizers": parts}))
        head.save(folder)


def fit(corpus: Corpus, vectors: Matrix | None, recipe: Recipe, rows: Indices) -> Fitted:
    features, objective = Features([], corpus.paired), corpus.objective
    own = features.fit(corpus.texts_of(rows), corpus.labels, recipe.tfidf_features)
    c = recipe.tfidf_c * (MULTI_LABEL_C if objective.multi_label else 1)
    head, log = objective.fit(own, corpus.targets[rows], c, recipe.class_weights)
    return Fitted(
        lambda others: objective.probabilities(head, features.of(corpus.texts_of(others))),
        partial(features.save, head),
        log | {"features": own.shape[1]},
    )


class TfidfTrainer:
    def __init__(self, spec: TrainSpec, corpus: Corpus, context: JobContext) -> None:
        self.recipe, self.corpus, self.context = spec.recipe, corpus, context

    def train(self, rows: CellRows) -> Trained:
        started = time.perf_counter()
        self.context.emit("phase", phase="fitting")
        corpus, train = without_lone_labels(self.corpus, rows.train)
        fitted = fit(corpus, None, self.recipe, train)
        seconds = time.perf_counter() - started
        details = {"device": "CPU", "precision": "fp32", "features": fitted.log.pop("features")}
        probabilities = fitted.probabilities(rows.scored)
        return Trained([probabilities], [fitted.log], len(rows.train), seconds, fitted.save, details)


trainer = TfidfTrainer


def load(folder: Path, about: dict[str, Any]) -> Predictor:
    """A model keeps the features that it was trained with, whatever a new one would get."""
    features, head, objective = Features([], is_paired(about)), Head.load(folder), objective_of(about)
    head = Head(np.asfortranarray(head.weight), head.bias)  # or SciPy would copy the weights for each call
    stored = json.loads((folder / FEATURES_FILE).read_bytes())
    versions.version_of(stored, versions.TFIDF, folder / FEATURES_FILE)
    for part in stored["vectorizers"]:
        settings = {name: part[name] for name in SETTINGS if name in part}
        features.vectorizers.append(_vectorizer(settings, part["vocabulary"], part["idf"]))
    return Predictor(features.of, partial(objective.probabilities, head))


def usage(record: dict[str, Any]) -> tuple[str, str]:
    paired, logits = is_paired(record), 'vectors @ head["weight"].T + head["bias"]'
    comparing = (
        f"u, v = vectors[: len(texts)], vectors[len(texts) :]\nvectors = scipy.sparse.hstack({COMPARING_CODE})\n"
    )
    return "scikit-learn and safetensors", USAGE.format(
        example=example_code(record),
        documents="[pair[side] for side in (0, 1) for pair in texts]" if paired else "texts",
        comparing=comparing * paired,
        activation=f"expit({logits})" if record.get("thresholds") else f"softmax({logits}, axis=1)",
        deciding=deciding_code(record),
    )


def _settings_for(documents: list[str]) -> list[dict[str, Any]]:
    """Words and pieces of words; and, in scripts that put no spaces between words, runs of a few characters."""
    words = dict(WORDS)
    beyond_ascii = [document for document in documents if not document.isascii()]
    if any(map(re.compile(f"\\w[{SIGNS}]").search, beyond_ascii)):
        words["token_pattern"] = f"\\w[\\w{SIGNS}]+"
    settings = [words, {"analyzer": "char_wb", "ngram_range": (3, 5)}]
    if sum(map(bool, map(re.compile(UNSPACED * 2).search, beyond_ascii))) >= UNSPACED_SHARE * len(documents):
        settings.append({"analyzer": "word", "ngram_range": (1, 3), "token_pattern": UNSPACED})
    return settings


def _vectorizer(settings: dict[str, Any], terms: list[str], idf: Any) -> TfidfVectorizer:
    settings = settings | {"ngram_range": tuple(settings["ngram_range"])}
    vectorizer = TfidfVectorizer(**settings, vocabulary=terms, sublinear_tf=True, dtype=np.float32)
    vectorizer.idf_ = np.array(idf, dtype=np.float32)
    return vectorizer
