"""Loads the model that a rung left, or that a run shipped."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from .blend import PARTS_FOLDER, Blend
from .cores import share_cores
from .data import EncoderWeights, Matrix, Predictor, Text
from .decision import NEIGHBOURS_FILE, Decider, Neighbours
from .errors import SetupError, in_brief
from .linear import Head
from .model_files import MODEL_FILE, check_checksums, check_stays_inside, check_weights
from .model_folders import find_folder
from .model_format import read_about
from .objectives import Objective, objective_of
from .pairs import apart, compared, is_paired
from .replacing import set_aside
from .rungs.table import RUNGS
from .spec import DENSE_FILE, SHIP, ModelRef, Pooling

if TYPE_CHECKING:
    from .embedder import Embedder

T = TypeVar("T")

log = logging.getLogger("rungway")


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    about: dict[str, Any]

    @classmethod
    def open(cls, folder: Path) -> "SavedModel":
        """Takes a model's folder, its rung's or its run's. Reads no weights, so that a mistake is reported at once."""
        return read_unmixed(folder, lambda saved: saved)

    @property
    def labels(self) -> list[str]:
        return list(self.about["labels"])

    @property
    def objective(self) -> Objective:
        return objective_of(self.about)

    @property
    def is_shipped(self) -> bool:
        return bool(self.about["rung"] == SHIP)

    @property
    def holds_single_rows(self) -> bool:
        """Whether it has terms or vectors of single training rows, as models of version 1 do."""
        return any(model.about.get("holds_single_rows") for model in (self, *self.parts.values()))

    @cached_property
    def decider(self) -> Decider:
        return Decider(self.about)

    @cached_property
    def parts(self) -> dict[str, "SavedModel"]:
        """By their folders' names. A rung's model is its own one part."""
        if not self.is_shipped:
            return {self.about["rung"]: self}
        return {part["folder"]: self._part(self.folder / PARTS_FOLDER / part["folder"]) for part in self.about["parts"]}

    def check(self) -> None:
        """Raises SetupError if a file is missing or damaged."""
        with self._loading():
            if self.about.get("checksums") is not None:
                check_checksums(self.folder, self.about)
            else:
                for part in self.parts.values():
                    check_weights(part.folder)
            for part in self.parts.values():
                self._refuse_base_within(part)

    def load_part(self) -> Predictor:
        share_cores()
        with self._loading():
            return RUNGS[self.about["rung"]].module.load(self.folder, self.about)

    def load(self) -> "Model":
        self.check()
        parts = {name: part.load_part() for name, part in self.parts.items()}
        with self._loading():
            neighbours = Neighbours.load(self.folder / NEIGHBOURS_FILE) if self.decider.abstention else None
            model = Model(self, parts, neighbours)
            # Files that do not fit each other show only in an answer.
            if model([("a", "a") if is_paired(self.about) else "a"]).shape != (1, len(self.labels)):
                raise ValueError(f"its weights are not for its {len(self.labels)} labels")
        return model

    def _part(self, folder: Path) -> "SavedModel":
        part = SavedModel(folder, read_about(folder))
        is_alike = part.labels == self.labels and part.objective.multi_label == self.objective.multi_label
        if part.is_shipped or not is_alike or is_paired(part.about) != is_paired(self.about):
            raise SetupError(f"{folder} has other labels or inputs than its model. Copy the model again.")
        return part

    def _refuse_base_within(self, part: "SavedModel") -> None:
        """A base model is loaded in whatever form transformers takes, which the folder's own files must never be."""
        rung = RUNGS[part.about["rung"]]
        if rung.local or rung.tunes_encoder:
            return
        base = ModelRef(**part.about["model"])
        try:
            place = find_folder(base, near=part.folder)[0] if base.is_folder else Path(base.name)
        except SetupError:  # loading reports a base that is missing, and the model's own files may still be whole
            return
        if place.exists() and place.resolve().is_relative_to(self.folder.resolve()):
            raise SetupError(f"{self.folder} holds its own base model, {place}. If you trust that, move it out.")

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except SetupError:
            raise
        except Exception as error:  # each library complains of a damaged file in its own way
            raise SetupError(f"{self.folder} cannot be loaded ({in_brief(error)}).") from error


@dataclass(frozen=True)
class Model:
    saved: SavedModel
    parts: dict[str, Predictor]
    neighbours: Neighbours | None

    @classmethod
    def open(cls, folder: Path) -> "Model":
        return read_unmixed(folder, SavedModel.load)

    def read(self, texts: list[Text]) -> tuple[Matrix, Any]:
        """Gives the probabilities; and if the model can abstain, each text's similarity to the training rows."""
        saved, features = self.saved, {name: part.features(texts) for name, part in self.parts.items()}
        each = [part.head(features[name]) for name, part in self.parts.items()]
        probabilities = (
            Blend.of_model(saved.about).probabilities(saved.objective, each) if saved.is_shipped else each[0]
        )
        if not np.isfinite(probabilities).all():
            raise SetupError(f"{saved.folder} gives probabilities that are not numbers, so its weights are damaged.")
        if not (self.neighbours and (abstention := saved.decider.abstention)):
            return probabilities, None
        classes = saved.decider.classes(probabilities)
        return probabilities, self.neighbours.similarity(features[abstention.part], classes)

    def __call__(self, texts: list[Text]) -> Matrix:
        return self.read(texts)[0]

    def answers(self, texts: list[Text]) -> list[dict[str, Any]]:
        return self.saved.decider.answers(*self.read(texts))


def read_unmixed(folder: Path, read: Callable[[SavedModel], T]) -> T:
    """Begins again if the model is replaced meanwhile, so that what `read` gives is all of one model."""
    while True:
        before = _stamps(folder)
        try:
            result = read(_saved_model(folder, list(before)))
        except Exception:
            if _stamps(folder) == before:
                raise
        else:
            if _stamps(folder) == before:
                return result


def _stamps(folder: Path) -> dict[Path, tuple[int, int]]:
    """The places that hold a model, each with what tells its classifier.json from any that replaces it."""
    stamps = {}
    for usual in (folder, folder / "model", folder / SHIP):
        for place in (usual, set_aside(usual)):
            with suppress(OSError):
                facts = (place / MODEL_FILE).stat()
                stamps[place] = facts.st_ino, facts.st_ctime_ns
    return stamps


def _saved_model(asked: Path, places: list[Path]) -> SavedModel:
    if not places:
        where = f"Models are in runs/RUN/{SHIP} and runs/RUN/RUNG/model."
        if (asked / "export.json").exists():
            where += " This is an export, which only its own code loads."
        raise SetupError(f"{asked} is not a model: it has no readable {MODEL_FILE}. {where}")
    folder = places[0]
    try:
        check_stays_inside(folder)
    except OSError as error:
        raise SetupError(f"{error.filename} cannot be read: {error.strerror}.") from None
    saved = SavedModel(folder, read_about(folder))
    _ = saved.parts  # they are read and cached now, while they are known to be this model's
    return saved


def load_encoder_of(folder: Path, about: dict[str, Any]) -> tuple[Any, Any]:
    """Gives the model's encoder, on the host and with any adapter merged in, and its tokenizer."""
    from .loading import load_encoder, load_tokenizer
    from .own_encoder import load_own_encoder, load_own_tokenizer

    weights: EncoderWeights = RUNGS[about["rung"]].module.weights(folder)
    if weights.own:
        return load_own_encoder(weights.own), load_own_tokenizer(weights.own)
    base = ModelRef(**about["model"])
    source = _base_for(folder, base), base.hub_revision
    return weights.restore(load_encoder(*source)), load_tokenizer(*source)


def load_embedder(folder: Path, about: dict[str, Any]) -> "Embedder":
    from safetensors.torch import load_file

    from .embedder import Embedder

    pooling = Pooling(**about.get("pooling") or {})
    dense = load_file(folder / DENSE_FILE) if pooling.layers else {}
    return Embedder(*load_encoder_of(folder, about), pooling, dense, about["max_length"])


def load_encoder_model(folder: Path, about: dict[str, Any]) -> Predictor:
    head, embed = Head.load(folder), load_embedder(folder, about)
    in_halves = is_paired(about) and RUNGS[about["rung"]].only_embeds
    return Predictor(
        lambda texts: compared(embed(apart(texts))) if in_halves else embed(texts),
        partial(objective_of(about).probabilities, head),
    )


def _base_for(folder: Path, base: ModelRef) -> str:
    if not base.is_folder:
        return base.name
    found, unchanged = find_folder(base, near=folder)
    if not unchanged:  # the hash covers every file, so this may be no more than an edited README
        log.warning(f"Note: the base model {found} has changed since {folder} was trained on it.")
    return str(found)
