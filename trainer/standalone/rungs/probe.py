"""Loads the encoder of a probe, which is the base model as it is."""

from pathlib import Path

from ...runtime.model_spec import ModelSpec
from ..folder_model import LOADERS, RungLoader
from ..pretrained import PretrainedVectors, load_base_model


def load_frozen(folder: Path, spec: ModelSpec) -> PretrainedVectors:
    encoder, tokenizer = load_base_model(spec)
    return PretrainedVectors(folder, spec, encoder, tokenizer)


LOADERS["frozen-probe"] = RungLoader(load_frozen, compares_pairs=True)
