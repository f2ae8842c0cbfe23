"""A linear layer on a frozen encoder. Its fit needs no GPU and no torch, so the controller does that after teardown."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.numpy import save_file

from trainer.card import encoder_usage
from trainer.context import JobContext, whole
from trainer.data import CellRows, Corpus, Matrix, Trained
from trainer.inference import load_encoder_model
from trainer.job import neural_trainer
from trainer.linear import Head, fit_probe
from trainer.recipe import Recipe
from trainer.spec import FORMAT_VERSION, HEADS_FOLDER, TrainSpec


@dataclass(frozen=True)
class Embeddings:
    vectors: Matrix
    """One for each row."""
    seconds: float
    details: dict[str, Any]
    """Where and how they were made, for the record of each cell."""

    def save(self, path: Path) -> None:
        about = json.dumps({"format_version": FORMAT_VERSION, "seconds": self.seconds, "details": self.details})
        with whole(path) as partial:
            save_file({"vectors": self.vectors}, partial, {"about": about})

    @classmethod
    def load(cls, path: Path) -> "Embeddings":
        with safe_open(path, "numpy") as file:
            about = json.loads(file.metadata()["about"])
            return cls(file.get_tensor("vectors"), about["seconds"], about["details"])


@dataclass(frozen=True)
class Probe:
    embeddings: Embeddings
    corpus: Corpus
    recipe: Recipe
    outputs: Path

    def fit(self, rows: CellRows) -> tuple[Head, dict[str, Any]]:
        """The head is kept, for the rungs above to start from."""
        vectors, targets = self.embeddings.vectors[rows.train], self.corpus.targets[rows.train]
        head, log = fit_probe(vectors, targets, len(self.corpus.labels), self.recipe.probe_c, self.recipe.class_weights)
        with whole(self.outputs / HEADS_FOLDER / f"{rows.cell.name}.safetensors") as partial:
            head.save(partial.parent, partial.name)
        return head, log

    def train(self, rows: CellRows) -> Trained:
        started = time.perf_counter()
        head, log = self.fit(rows)
        seconds = time.perf_counter() - started + self.embeddings.seconds * len(rows.train) / len(self.corpus.targets)
        probabilities = head.probabilities(self.embeddings.vectors[rows.scored])
        return Trained([probabilities], [log], len(rows.train), seconds, head.save, dict(self.embeddings.details))


def trainer(spec: TrainSpec, corpus: Corpus, context: JobContext) -> Probe:
    return neural_trainer(spec, corpus, context).probe


load = load_encoder_model


def usage(record: dict[str, Any]) -> tuple[str, str]:
    return "torch and transformers", encoder_usage(record)
