"""Loads the terms of a TF-IDF model."""

from pathlib import Path

from ...runtime.model_spec import ModelSpec
from ...runtime.terms import TermVectors
from ..folder_model import LOADERS, RungLoader


def load_terms(folder: Path, spec: ModelSpec) -> TermVectors:
    return TermVectors.load(folder)


LOADERS["classical-floor"] = RungLoader(load_terms, compares_pairs=True)
