"""Opens an export with the classes that are installed here, so that none of the folder's own code runs."""

import json
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from rungway.models.export import transformers_format
from rungway.models.export.destination import EXPORT_VERSION
from rungway.models.export.standalone import predict
from rungway.models.export.standalone.exported import WEIGHTS_FILE, ExportSpec
from rungway.trainer import versions
from rungway.trainer.errors import SetupError, in_brief
from rungway.trainer.model_files import check_stays_inside
from rungway.trainer.model_format import PART_NAME, check_spec
from rungway.trainer.rungs.table import RUNGS
from rungway.trainer.runtime.file_names import EXPORT_FILE
from rungway.trainer.runtime.model import Model
from rungway.trainer.runtime.model_spec import ModelSpec
from rungway.trainer.task import Task, task_of


@dataclass(frozen=True)
class SavedExport:
    """It is to an export's folder what `SavedModel` is to a model's."""

    folder: Path
    description: ExportSpec

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Reads no weights, so that a mistake is reported at once."""
        path = folder / EXPORT_FILE
        try:
            check_stays_inside(folder, EXPORT_FILE)
            stored = json.loads(path.read_bytes())
            if versions.version_of(stored, EXPORT_VERSION, folder) < EXPORT_VERSION:
                raise SetupError(f"{folder} was exported by an earlier Rungway. Export its model again to score it.")
            _check(stored)
            return cls(folder, ExportSpec.from_json(stored))
        except OSError as error:
            raise SetupError(f"{error.filename} cannot be read: {error.strerror}.") from None
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise SetupError(f"{path} is damaged ({in_brief(error)}). Copy the export again.") from None

    @property
    def spec(self) -> ModelSpec:
        return self.description.spec

    @property
    def labels(self) -> list[str]:
        return self.spec.labels

    @property
    def task(self) -> Task:
        return task_of(self.spec)

    def load(self) -> Model:
        for part in self.description.parts.values():
            if part.spec.encoder is None:
                import_module(RUNGS[part.spec.rung].standalone_module)  # it adds its loader to `LOADERS`
        try:
            if (self.folder / WEIGHTS_FILE).exists():
                model = transformers_format.load_as_data(self.folder, self.description)
            else:
                model = predict.Model(self.folder)
            # Files that do not fit each other show only in an answer.
            model.answer(("a", "a") if self.spec.inputs.is_paired else "a", probabilities=True)
        except ModuleNotFoundError as error:
            raise SetupError(f"{self.folder} needs {error.name}. Install Rungway with its extra, `export`.") from None
        except Exception as error:  # each library complains of a damaged file in its own way
            raise SetupError(f"{self.folder} cannot be loaded ({in_brief(error)}).") from error
        if model.spec != self.spec:
            raise SetupError(f"{self.folder} was replaced while it was being loaded. Try again.")
        return model


def is_export(folder: Path) -> bool:
    return (folder / EXPORT_FILE).exists()


def _check(stored: dict[str, Any]) -> None:
    """The file may come from anyone, so it is held to the rules of a classifier.json, and may name nothing outside."""
    check_spec(stored["spec"])
    for name, part in stored["parts"].items():
        if not PART_NAME.fullmatch(name) or part["spec"]["rung"] not in RUNGS:
            raise ValueError("each of its `parts` must be a rung's model, with a plain name as its folder")
        check_spec(part["spec"])
    if any(".." in Path(name).parts for name in stored["checksums"]):
        raise ValueError("its `checksums` must name only files of its own folder")
    if not isinstance(stored.get("shortfall"), str | None):
        raise ValueError("its `shortfall` must be a text")
