"""A model that loads itself from a folder. A model's own folder and an export differ only in their files."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from ..runtime.model import Model, Part, Vectorise
from ..runtime.model_spec import ModelSpec
from ..runtime.neighbours import NEIGHBOURS_FILE, Neighbours


@dataclass(frozen=True)
class RungLoader:
    load: Callable[[Path, ModelSpec], Vectorise]
    compares_pairs: bool
    """Whether it makes a vector of each half of a pair, and does not read the two as one sequence."""


LOADERS: dict[str, RungLoader] = {}
"""The loader of each rung, by its name. A rung's module adds its own when it is bundled with a model."""


class FolderModel(Model, ABC):
    """Threads may share it."""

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

    def check_files(self, folder: Path, checksums: Mapping[str, str]) -> None:
        for name, checksum in checksums.items():
            with (folder / name).open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != checksum:
                    raise ValueError(f"{folder / name} does not match its checksum in {self.description_file}.")
