"""A linear layer on a frozen encoder. Its fit needs no GPU and no torch, so the controller does that after teardown."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..context import JobContext
from ..corpus import Corpus
from ..job import neural_trainer
from ..probing import Probe, fit_probe
from ..spec import TrainSpec

fit = fit_probe


def trainer(spec: TrainSpec, corpus: Corpus, context: JobContext) -> Probe:
    return neural_trainer(spec, corpus, context).probe


def load_encoder(folder: Path, load_base: Callable[[], tuple[Any, Any]]) -> tuple[Any, Any]:
    return load_base()
