"""A linear layer on a frozen encoder. Its fit needs no GPU and no torch, so the controller does that after teardown."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..context import JobContext
from ..corpus import Corpus
from ..data import Fitted, Indices
from ..job import neural_trainer
from ..probing import Probe, features_of, fit_probe
from ..recipe import Recipe
from ..runtime.outputs import Matrix
from ..spec import TrainSpec


def fit(corpus: Corpus, vectors: Matrix, recipe: Recipe, rows: Indices) -> Fitted:
    head, log = fit_probe(corpus, vectors, recipe, rows)
    return Fitted(head, lambda others: corpus.task.probabilities(head, features_of(corpus, vectors, others)), log)


def trainer(spec: TrainSpec, corpus: Corpus, context: JobContext) -> Probe:
    return neural_trainer(spec, corpus, context).probe


def load_encoder(folder: Path, load_base: Callable[[], tuple[Any, Any]]) -> tuple[Any, Any]:
    return load_base()
