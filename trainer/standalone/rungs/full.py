"""Loads a fully fine-tuned encoder."""

from pathlib import Path

from ...runtime.file_names import ENCODER_FOLDER
from ...runtime.model_spec import ModelSpec
from ..folder_model import LOADERS, RungLoader
from ..pretrained import PretrainedVectors, load_pretrained


def load_fine_tuned(folder: Path, spec: ModelSpec) -> PretrainedVectors:
    encoder, tokenizer = load_pretrained(str(folder / ENCODER_FOLDER))
    return PretrainedVectors(folder, spec, encoder, tokenizer)


LOADERS["full-ft"] = RungLoader(load_fine_tuned, compares_pairs=False)
