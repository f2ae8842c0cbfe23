"""Fits a linear layer on an encoder's embeddings, for the frozen probe and as the start of a fine-tune."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from . import versions
from .corpus import Corpus
from .data import CellRows, Fitted, Indices, Trained, refittable
from .linear import Head
from .privacy import without_lone_labels
from .recipe import Recipe
from .replacing import whole
from .runtime.neighbours import unit_rows
from .runtime.outputs import Matrix
from .runtime.pairs import compared
from .spec import HEADS_FOLDER


@dataclass(frozen=True)
class Embeddings:
    vectors: Matrix
    """There is one for each row. For pairs, those of the first texts come first, and then those of the second."""
    seconds: float
    details: dict[str, Any]
    """Where and how they were made, for the record of each cell."""

    def save(self, path: Path) -> None:
        about = json.dumps({versions.KEY: versions.EMBEDDINGS, "seconds": self.seconds, "details": self.details})
        with whole(path) as scratch:
            save_file({"vectors": self.vectors}, scratch, {"about": about})

    @classmethod
    def load(cls, path: Path) -> "Embeddings":
        with safe_open(path, "numpy") as file:
            about = json.loads(file.metadata()["about"])
            versions.version_of(about, versions.EMBEDDINGS, path)
            return cls(file.get_tensor("vectors"), about["seconds"], about["details"])


def features_of(corpus: Corpus, vectors: Matrix, rows: Indices) -> Matrix:
    places = np.r_[rows, rows + len(corpus.targets)] if corpus.paired else rows
    return features_from(vectors[places], corpus.paired)


def features_from(vectors: Matrix, are_pairs: bool) -> Matrix:
    """Takes the vectors of some rows' `single_texts`."""
    return np.asarray(compared(unit_rows(vectors))) if are_pairs else vectors


def fit_probe(corpus: Corpus, vectors: Matrix, recipe: Recipe, rows: Indices) -> Fitted:
    """Fits on standardised features, so that one `c` suits every encoder, and folds the scaling into the head."""
    features = features_of(corpus, vectors, rows)
    mean, spread = features.mean(axis=0), features.std(axis=0)
    # Some encoders have dimensions that never move; dividing by their spread would amplify rounding noise.
    scale = np.maximum(spread, 0.5 * spread.mean() + 1e-12) * np.float32(np.sqrt(features.shape[1]))
    if corpus.paired:  # the cosine says more than any other column, so it weighs as much as all of them
        scale[-1] /= np.sqrt(features.shape[1])
    features -= mean
    features /= scale

    def fit_from(c: float, start: Head | None) -> tuple[Fitted, Head]:
        standard, log = corpus.task.fit(features, corpus.targets[rows], c, recipe.class_weights, start)
        weight = (standard.weight / scale).astype(np.float32)
        head = Head(weight, standard.bias - weight @ mean)
        fitted = Fitted(
            head=head,
            probabilities=lambda others: corpus.task.probabilities(head, features_of(corpus, vectors, others)),
            log=log,
        )
        return fitted, standard

    return refittable(fit_from, recipe.probe_c)


@dataclass(frozen=True)
class Probe:
    embeddings: Embeddings
    corpus: Corpus
    recipe: Recipe
    outputs: Path

    def fit(self, rows: CellRows) -> Fitted:
        corpus, train = without_lone_labels(self.corpus, rows.train)
        fitted = fit_probe(corpus, self.embeddings.vectors, self.recipe, train)
        if not self.corpus.paired:  # the rungs above start from this head, unless they read a pair at once
            with whole(self.outputs / HEADS_FOLDER / f"{rows.cell.name}.safetensors") as scratch:
                fitted.head.save(scratch.parent, scratch.name)
        return fitted

    def train(self, rows: CellRows) -> Trained:
        started = time.perf_counter()
        fitted = self.fit(rows)
        fit_s = time.perf_counter() - started
        embedding_s = self.embeddings.seconds * len(rows.train) / len(self.corpus.targets)
        seconds = fit_s + embedding_s
        probabilities, details = fitted.probabilities(rows.scored), dict(self.embeddings.details)
        return Trained([probabilities], [fitted.log], len(rows.train), seconds, fitted.save, details)
