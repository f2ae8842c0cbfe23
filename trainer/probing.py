"""Fits a linear layer on an encoder's embeddings, for the frozen probe and as the start of a fine-tune."""

import json
import time
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from . import versions
from .corpus import Corpus
from .data import CellRows, Fitted, Indices, Trained, refittable
from .examples import Start
from .linear import Head
from .privacy import without_lone_labels
from .recipe import Recipe
from .replacing import whole
from .runtime.model_spec import Windowing
from .runtime.neighbours import unit_rows
from .runtime.outputs import Matrix
from .runtime.pairs import compared
from .runtime.windows import Bags
from .spec import HEADS_FOLDER, Cell
from .strongest import Passages, fit_strongest


@dataclass(frozen=True)
class TextVectors:
    vectors: Matrix
    """There is one for each row. For pairs, those of the first texts come first, and then those of the second."""
    windowing: Windowing = field(default_factory=Windowing)
    """A long text was read in this way, and has the mean of those windows' vectors."""
    passages: Passages | None = None
    """They are kept where some rows are long and the strongest window decides."""


@dataclass(frozen=True, kw_only=True)
class Embeddings(TextVectors):
    seconds: float
    details: dict[str, Any]
    """Where and how they were made, for the record of each cell."""

    def save(self, path: Path) -> None:
        about: dict[str, Any] = {"seconds": self.seconds, "details": self.details, "windowing": asdict(self.windowing)}
        arrays = {"vectors": self.vectors}
        if self.passages:
            arrays |= {"passages": self.passages.bags.vectors, "starts": self.passages.bags.starts}
            about["watched"] = self.passages.watched
        with whole(path) as scratch:
            save_file(arrays, scratch, {"about": json.dumps({versions.KEY: versions.EMBEDDINGS, **about})})

    @classmethod
    def load(cls, path: Path) -> "Embeddings":
        with safe_open(path, "numpy") as file:
            about = json.loads(file.metadata()["about"])
            versions.version_of(about, versions.EMBEDDINGS, path)
            passages = None
            if "watched" in about:
                passages = Passages(Bags(file.get_tensor("passages"), file.get_tensor("starts")), about["watched"])
            windowing = Windowing(**about.get("windowing", {}))
            return cls(
                file.get_tensor("vectors"), windowing, passages, seconds=about["seconds"], details=about["details"]
            )


def features_of(corpus: Corpus, vectors: Matrix, rows: Indices) -> Matrix:
    places = np.r_[rows, rows + len(corpus.targets)] if corpus.paired else rows
    return features_from(vectors[places], corpus.paired)


def features_from(vectors: Matrix, are_pairs: bool) -> Matrix:
    """Takes the vectors of some rows' `single_texts`."""
    return np.asarray(compared(unit_rows(vectors))) if are_pairs else vectors


def fit_probe(
    corpus: Corpus, vectors: Matrix, recipe: Recipe, rows: Indices, passages: Passages | None = None
) -> Fitted:
    """Fits on standardised features, so that one `c` suits every encoder, and folds the scaling into the head."""
    task, targets = corpus.task, corpus.targets[rows]
    bags = passages.bags.at(rows) if passages else None
    features = bags.vectors if bags else features_of(corpus, vectors, rows)
    mean, spread = features.mean(axis=0), features.std(axis=0)
    # Some encoders have dimensions that never move; dividing by their spread would amplify rounding noise.
    scale = np.maximum(spread, 0.5 * spread.mean() + 1e-12) * np.float32(np.sqrt(features.shape[1]))
    if corpus.paired:  # the cosine says more than any other column, so it weighs as much as all of them
        scale[-1] /= np.sqrt(features.shape[1])
    features -= mean
    features /= scale

    def fit_from(c: float, start: Head | None) -> tuple[Fitted, Head]:
        if passages and bags:
            standard, log = fit_strongest(task, bags, passages.watched, targets, c, recipe.class_weights, start)
        else:
            standard, log = task.fit(features, targets, c, recipe.class_weights, start)
        weight = (standard.weight / scale).astype(np.float32)
        head = Head(weight, standard.bias - weight @ mean)
        return Fitted(head, partial(probabilities_under, head), log), standard

    def probabilities_under(head: Head, others: Indices) -> Matrix:
        if passages and len(others):
            return passages.probabilities(task, head, others)
        return task.probabilities(head, features_of(corpus, vectors, others))

    return refittable(fit_from, recipe.probe_c)


def start_from(probe: Fitted, vectors: TextVectors, corpus: Corpus) -> Start:
    kept = vectors.passages.worth_tuning_on(corpus.task, probe.head, corpus.targets) if vectors.passages else None
    return Start(probe.head, vectors.windowing, kept)


def start_file(cell: Cell) -> str:
    return f"{HEADS_FOLDER}/{cell.name}.safetensors"


@dataclass(frozen=True)
class Probe:
    embeddings: Embeddings
    corpus: Corpus
    recipe: Recipe
    outputs: Path

    def fit(self, rows: CellRows) -> Fitted:
        corpus, train = without_lone_labels(self.corpus, rows.train)
        fitted = fit_probe(corpus, self.embeddings.vectors, self.recipe, train, self.embeddings.passages)
        if not self.corpus.paired:  # the rungs above start from this head, unless they read a pair at once
            start_from(fitted, self.embeddings, self.corpus).save(self.outputs / start_file(rows.cell))
        return fitted

    def train(self, rows: CellRows) -> Trained:
        started = time.perf_counter()
        fitted = self.fit(rows)
        fit_s = time.perf_counter() - started
        embedding_s = self.embeddings.seconds * len(rows.train) / len(self.corpus.targets)
        seconds = fit_s + embedding_s
        probabilities, details = fitted.probabilities(rows.scored), dict(self.embeddings.details)
        windowing = self.embeddings.windowing
        return Trained([probabilities], [fitted.log], len(rows.train), seconds, fitted.save, details, windowing)
