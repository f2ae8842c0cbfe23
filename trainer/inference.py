"""Opens the folder of a model that a rung left or that a run shipped, checks it, and loads it into the runtime."""

import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from .cores import share_cores
from .errors import SetupError, in_brief
from .linear import HEAD_FILE, Head
from .model_files import FOR_READERS, MODEL_FILE, PARTS_FOLDER, check_checksums, check_stays_inside, check_weights
from .model_folders import find_folder
from .model_format import read_spec
from .part_model import PartModel
from .replacing import set_aside
from .rungs.table import RUNGS
from .runtime.file_names import EXPORT_FILE
from .runtime.inputs import Text
from .runtime.model import DamagedWeightsError, Model, Part, Reading, Vectorise
from .runtime.model_spec import SHIP, ModelRef, ModelSpec
from .runtime.neighbours import NEIGHBOURS_FILE, Neighbours
from .spec import DENSE_FILE
from .task import Task, task_of

if TYPE_CHECKING:
    from .embedder import Embedder

T = TypeVar("T")

log = logging.getLogger("rungway")


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    spec: ModelSpec
    shipped_parts: dict[str, "SavedModel"]

    @classmethod
    def open(cls, folder: Path) -> "SavedModel":
        """Takes a model's folder, its rung's or its run's. Reads no weights, so that a mistake is reported at once."""
        return read_unmixed(folder, lambda saved: saved)

    @property
    def labels(self) -> list[str]:
        return self.spec.labels

    @property
    def task(self) -> Task:
        return task_of(self.spec)

    @property
    def parts(self) -> dict[str, "SavedModel"]:
        """The keys are the names of the parts' folders. A rung's model is its own one part."""
        return self.shipped_parts or {self.spec.rung: self}

    @property
    def holds_single_rows(self) -> bool:
        return any(model.spec.holds_single_rows for model in (self, *self.parts.values()))

    def check(self) -> None:
        """Raises SetupError if a file is missing or damaged."""
        with _loading(self.folder):
            if not check_checksums(self.folder):
                for part in self.parts.values():
                    check_weights(part.folder)
            for part in self.parts.values():
                self._refuse_base_within(part)

    def as_part(self) -> PartModel:
        """This is for a rung's model. It reads the head, and leaves the rest in the folder until that is needed."""
        with _loading(self.folder):
            return PartModel(self.spec, StoredBody(self.folder, self.spec), Head.load(self.folder))

    def load(self) -> Model:
        self.check()
        parts: dict[str, Part] = {name: part.as_part().load() for name, part in self.parts.items()}
        with _loading(self.folder):
            neighbours = Neighbours.load(self.folder / NEIGHBOURS_FILE) if self.spec.abstention else None
            model = LoadedModel(self.folder, self.spec, parts, neighbours)
            # Files that do not fit each other show only in an answer.
            example = ("a", "a") if self.spec.inputs.is_paired else "a"
            if model.read([example]).probabilities.shape != (1, len(self.labels)):
                raise ValueError(f"its weights are not for its {len(self.labels)} labels")
        return model

    def _refuse_base_within(self, part: "SavedModel") -> None:
        """transformers loads a base model in any form, pickles too, so it must not come from the model's own folder."""
        if part.spec.encoder is None or RUNGS[part.spec.rung].tunes_encoder:
            return
        base = part.spec.encoder.model
        try:
            place = find_folder(base, near=part.folder)[0] if base.is_folder else Path(base.name)
        except SetupError:  # loading reports a base that is missing, and the model's own files may still be whole
            return
        if place.exists() and place.resolve().is_relative_to(self.folder.resolve()):
            raise SetupError(f"{self.folder} holds its own base model, {place}. If you trust that, move it out.")


class LoadedModel(Model):
    """It names its folder when its weights turn out to be damaged."""

    def __init__(self, folder: Path, spec: ModelSpec, parts: dict[str, Part], neighbours: Neighbours | None) -> None:
        super().__init__(spec, parts, neighbours)
        self.folder = folder

    def read(self, texts: Sequence[Text]) -> Reading:
        try:
            return super().read(texts)
        except DamagedWeightsError as error:
            raise SetupError(f"{self.folder}: {error}") from None


@dataclass(frozen=True)
class StoredBody:
    folder: Path
    spec: ModelSpec

    def load(self) -> Vectorise:
        share_cores()
        with _loading(self.folder):
            if self.spec.encoder:
                return _load_embedder(self.folder, self.spec)
            return RUNGS[self.spec.rung].module.load_features(self.folder)

    def save(self, folder: Path) -> None:
        leave_out = shutil.ignore_patterns(MODEL_FILE, HEAD_FILE, *FOR_READERS)
        shutil.copytree(self.folder, folder, ignore=leave_out, dirs_exist_ok=True)


def load_model(folder: Path) -> Model:
    return read_unmixed(folder, SavedModel.load)


def load_encoder_of(folder: Path, spec: ModelSpec) -> tuple[Any, Any]:
    """Gives the model's encoder, on the host and with any adapter merged in, and its tokenizer."""
    from .loading import load_encoder, load_tokenizer

    def load_base() -> tuple[Any, Any]:
        assert spec.encoder is not None
        base = spec.encoder.model
        source = _source_of(base, folder), base.hub_revision
        return load_encoder(*source), load_tokenizer(*source)

    return RUNGS[spec.rung].module.load_encoder(folder, load_base)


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
    """Gives the places that hold a model, each with a stamp that changes when its classifier.json is replaced."""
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
        if (asked / EXPORT_FILE).exists():
            where += " This is an export, which only `rungway evaluate` and its own code load."
        raise SetupError(f"{asked} is not a model: it has no readable {MODEL_FILE}. {where}")
    folder = places[0]
    try:
        check_stays_inside(folder)
    except OSError as error:
        raise SetupError(f"{error.filename} cannot be read: {error.strerror}.") from None
    spec = read_spec(folder)
    parts = {part.folder: _part_of(spec, folder / PARTS_FOLDER / part.folder) for part in spec.parts}
    return SavedModel(folder, spec, parts)


def _part_of(whole: ModelSpec, folder: Path) -> SavedModel:
    spec = read_spec(folder)
    is_alike = (spec.labels, spec.task, spec.inputs.is_paired) == (whole.labels, whole.task, whole.inputs.is_paired)
    if spec.is_shipped or not is_alike:
        raise SetupError(f"{folder} has other labels or inputs than its model. Copy the model again.")
    return SavedModel(folder, spec, {})


@contextmanager
def _loading(folder: Path) -> Iterator[None]:
    try:
        yield
    except SetupError:
        raise
    except Exception as error:  # each library complains of a damaged file in its own way
        raise SetupError(f"{folder} cannot be loaded ({in_brief(error)}).") from error


def _load_embedder(folder: Path, spec: ModelSpec) -> "Embedder":
    from safetensors.torch import load_file

    from .embedder import Embedder

    assert spec.encoder is not None
    pooling = spec.encoder.pooling
    dense = load_file(folder / DENSE_FILE) if pooling.dense_layers else {}
    return Embedder(*load_encoder_of(folder, spec), pooling, dense, spec.encoder.max_length)


def _source_of(base: ModelRef, model_folder: Path) -> str:
    if not base.is_folder:
        return base.name
    found, unchanged = find_folder(base, near=model_folder)
    if not unchanged:  # the hash covers every file, so this may be no more than an edited README
        log.warning(f"Note: the base model {found} has changed since {model_folder} was trained on it.")
    return str(found)
