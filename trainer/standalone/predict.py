"""Reads a text a line, and prints the model's answer to each as a line of JSON. See README.md."""

import json
import sys
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

from ..runtime.file_names import HEAD_FILE, MODEL_FILE, PARTS_FOLDER
from ..runtime.model import Part
from ..runtime.model_spec import ModelSpec, with_task_and_inputs
from .command_line import answer_lines
from .folder_model import LOADERS, FolderModel


class Model(FolderModel):
    description_file = MODEL_FILE

    def __init__(self, folder: Path | str = Path(__file__).parent, threads: int = 0) -> None:
        """`threads` work on each text. That is torch's setting, so it holds for the whole process."""
        super().__init__(Path(folder))
        if threads and any(part.spec.encoder for part in self.parts.values()):
            import torch  # a model without an encoder does not need it

            torch.set_num_threads(threads)

    def load(self, folder: Path, description: dict[str, Any]) -> tuple[ModelSpec, dict[str, Part]]:
        checksums = description.get("checksums") or {}
        self.check_files(folder, {name: checksum for name, checksum in checksums.items() if name != MODEL_FILE})
        spec = spec_in(folder)
        if not spec.is_shipped:
            return spec, {spec.rung: load_part(folder)}
        return spec, {part.folder: load_part(folder / PARTS_FOLDER / part.folder) for part in spec.parts}


def spec_in(folder: Path) -> ModelSpec:
    return ModelSpec.from_json(with_task_and_inputs(json.loads((folder / MODEL_FILE).read_bytes())))


def load_part(folder: Path) -> Part:
    spec = spec_in(folder)
    if spec.rung not in LOADERS:
        raise ValueError(f"This file was written for a model without {spec.rung}. Use the one beside that model.")
    loader = LOADERS[spec.rung]
    head = load_file(folder / HEAD_FILE)
    compares = spec.inputs.is_paired and loader.compares_pairs
    return Part(spec, loader.load(folder, spec), head["weight"], head["bias"], compares=compares)


if __name__ == "__main__":
    sys.exit(answer_lines(Model, __doc__))
