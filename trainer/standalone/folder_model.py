"""A model that loads itself from a folder. A model's own folder and an export differ only in their files."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ..runtime.decider import Answer
from ..runtime.model import Model, Part, Vectorise
from ..runtime.model_spec import ModelSpec
from ..runtime.neighbours import NEIGHBOURS_FILE, Neighbours
from ..runtime.outputs import Matrix


@dataclass(frozen=True)
class RungLoader:
    load: Callable[[Path, ModelSpec], Vectorise]
    compares_pairs: bool
    """Whether it makes a vector of each half of a pair, and does not read the two as one sequence."""


LOADERS: dict[str, RungLoader] = {}
"""The loader of each rung, by its name. A rung's module adds its own when it is bundled with a model."""


class FolderModel(Model, ABC):
    """It reads one text at a time, so that no answer depends on the texts beside it. Threads may share it."""

    description_file: ClassVar[str]

    def __init__(self, folder: Path) -> None:
        """Begins again if the folder is replaced meanwhile, so that all its parts are of one model."""
        path = folder / self.description_file
        while True:
            description = path.read_bytes()
            try:
                spec, parts = self.load(folder, json.loads(description))
                neighbours = Neighbours.load(folder / NEIGHBOURS_FILE) if spec.abstention else None
            except Exception:
                if path.read_bytes() == description:
                    raise
            else:
                if path.read_bytes() == description:
                    break
        super().__init__(spec, parts, neighbours)

    @abstractmethod
    def load(self, folder: Path, description: dict[str, Any]) -> tuple[ModelSpec, dict[str, Part]]: ...

    @property
    def labels(self) -> list[str]:
        return self.spec.labels

    def answers(self, rows: Iterable[object], probabilities: bool = False) -> list[Answer]:
        answers = []
        for row in rows:
            answers += super().answers([row], probabilities)
        return answers

    def check_files(self, folder: Path, checksums: Mapping[str, str]) -> None:
        for name, checksum in checksums.items():
            with (folder / name).open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != checksum:
                    raise ValueError(f"{folder / name} does not match its checksum in {self.description_file}.")


class SparsePart(Part):
    """A text has few of a vocabulary's terms, so only their rows of the large linear layer are read."""

    def probabilities(self, features: Any) -> Matrix:
        logits = []
        for vector in features:
            [used] = (vector != 0).nonzero()
            logits.append(vector[used] @ self.matrix.take(used, axis=0) + self.bias)
        return self.output.activation(np.array(logits))


def make_part(spec: ModelSpec, vectorise: Vectorise, weight: Matrix, bias: Matrix, *, compares: bool) -> Part:
    part_class = Part if spec.encoder else SparsePart
    return part_class(spec, vectorise, weight, bias, compares=compares)
