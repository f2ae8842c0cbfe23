"""The public Python API. `rungway` itself exports these names."""

import json
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from rungway.files import FRAME_FILE
from rungway.trainer.runtime.model_spec import MULTI_LABEL

if TYPE_CHECKING:
    from rungway.models.drift.profile import Profile
    from rungway.trainer.inference import SavedModel
    from rungway.trainer.runtime.model import Model

StrPath = str | PathLike[str]
Data = StrPath | Any
"""An address as the command takes it, or a DataFrame."""
SWITCHES = {
    "multi_label": "--single-label",
    "scores": "--no-scores",
    "no_header": "--header",
    "skip_empty": "--no-skip-empty",
    "yes": None,
    "detach": None,
}
"""The options that take no value, each with its opposite."""


class RungwayError(Exception):
    def __init__(self, message: str, exit_code: int = 2, result: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.exit_code = exit_code
        """The code with which the command would have exited."""
        self.result = result or {}
        """What there is of the command's JSON document, such as the rungs that finished."""


def run(
    data: Data | None = None,
    *,
    rungs: Sequence[str] | None = None,
    model: StrPath | Sequence[StrPath] | None = None,
    provider: str | None = None,
    gpus: int | None = None,
    cap_usd: float | None = None,
    project: StrPath | None = None,
    config: StrPath | None = None,
    yes: bool = False,
    test: Data | None = None,
    validation: Data | None = None,
    text_column: str | Sequence[str] | None = None,
    pair_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    multi_label: bool | None = None,
    label_separator: str | None = None,
    no_header: bool | None = None,
    skip_empty: bool | None = None,
    skip_label: str | Sequence[str] | None = None,
    encoding: str | None = None,
    split_column: str | None = None,
    group_column: str | None = None,
    folds: int | None = None,
    extends: StrPath | None = None,
    seeds: int | Sequence[int] | None = None,
    strategy: str | None = None,
    detach: bool = False,
    max_latency_ms: float | None = None,
    min_precision: float | None = None,
    max_fpr: float | None = None,
    positive: str | None = None,
    max_abstain: float | None = None,
    unknown_label: str | None = None,
    name: str | None = None,
    metric: str | None = None,
    test_fraction: float | None = None,
    labels: StrPath | Sequence[StrPath] | None = None,
    classes: StrPath | None = None,
    teacher: str | None = None,
    teacher_url: str | None = None,
    teacher_price: str | Sequence[float] | None = None,
    scores: bool | None = None,
    long_texts: str | None = None,
) -> dict[str, Any]:
    """Trains the ladder, and gives the document of `rungway run --json`. A run that costs money needs `yes=True`.

    The parameters are the command's flags, and `cap_usd` is `--cap`. `rungs`, `model`, `seeds` and any flag that may be
    repeated take lists. `data`, `validation` and `test` may be DataFrames, whose rows messages count from 1.
    """
    flags = dict(locals())
    flags["cap"] = flags.pop("cap_usd")
    for key in ("rungs", "seeds", "model", "teacher_price"):
        if flags[key] is not None:
            flags[key] = ",".join(map(str, _several(flags[key])))
    switches = []
    for key, opposite in SWITCHES.items():
        is_on = flags.pop(key)
        if is_on:
            switches.append(_flag(key))
        elif is_on is not None and opposite:
            switches.append(opposite)
    with TemporaryDirectory(prefix="rungway-") as folder:  # the run keeps its own copy of the rows
        for key in ("data", "validation", "test"):
            flags[key] = _address_of(flags[key], Path(folder, FRAME_FILE.format(side=key)))
        return _command(["run", *switches], flags, flags.pop("data"))


def check_ledger(csv: StrPath | None = None, *, project: StrPath | None = None) -> dict[str, Any]:
    """Gives the document of `rungway ledger check --json`. Raises if the ledger is damaged or over its hard cap."""
    return _command(["ledger", "check"], {"project": project}, csv)


class Classifier:
    """A model that a run shipped or a rung left, from its folder. Threads may share it.

    A pickle of it holds all its weights, including those of its base model.
    """

    def __init__(self, model_dir: StrPath) -> None:
        from rungway.trainer.inference import read_unmixed

        with as_our_error():
            self._model, self._profile = read_unmixed(Path(model_dir), _with_its_profile)

    @property
    def labels(self) -> list[str]:
        return list(self._model.spec.labels)

    @property
    def thresholds(self) -> dict[str, float]:
        """For a multi-label model, this is the probability from which each label is given."""
        spec = self._model.spec
        if spec.task != MULTI_LABEL or spec.thresholds is None:
            return {}
        return dict(zip(spec.labels, spec.thresholds, strict=True)) | (spec.rule.cutoffs if spec.rule else {})

    def answers(self, texts: Sequence[Any] | Any, *, explain: bool = False) -> list[dict[str, Any]]:
        """Gives each row's `prediction` and `confidence`; and if the model has a rule for that, `abstained`.

        It takes texts, a tuple of the model's columns for each row, or a DataFrame that has those columns. For a row
        without text, each value is None. A score has `low` and `high` in place of a `confidence`. With
        `explain`, `words` lists the three that moved the answer most.
        """
        return answers_of(self._model, texts, explain=explain)

    def predict(self, texts: Sequence[Any] | Any) -> list[Any]:
        """Gives each row's label; a multi-label model gives a list of them, which may be empty."""
        return [answer["prediction"] for answer in self.answers(texts)]

    def probabilities(self, texts: Sequence[Any] | Any) -> list[dict[str, float]]:
        if self._model.spec.scale:
            raise RungwayError("This model gives scores, which have no probabilities. `answers` gives their intervals.")
        return [answer["probabilities"] for answer in answers_of(self._model, texts, probabilities=True)]

    def drift(self, texts: Sequence[Any] | Any) -> dict[str, Any]:
        """Says whether the texts are still like the training rows, as `rungway drift --json` does, without a page."""
        from rungway.models.drift.check import drift_of

        if isinstance(self._profile, Exception):
            raise RungwayError(str(self._profile))
        with as_our_error():
            found = enumerate(_as_texts(self._model, texts), start=1)
            return drift_of(self._model, self._profile, ((text, f"row {number}") for number, text in found)).as_json()


def _with_its_profile(saved: "SavedModel") -> tuple["Model", "Profile | Exception"]:
    """A model answers without its profile, so a fault in that is kept for whoever asks for it."""
    from rungway.models.drift.profile import Profile
    from rungway.trainer.errors import SetupError

    model = saved.load()
    try:
        return model, Profile.load(saved.folder)
    except SetupError as error:
        return model, error


def answers_of(
    model: "Model", rows: Any, *, probabilities: bool = False, explain: bool = False
) -> list[dict[str, Any]]:
    with as_our_error():
        return model.answers_to(_as_texts(model, rows), probabilities, None, explain)


def _as_texts(model: "Model", rows: Any) -> list[Any]:
    if isinstance(rows, str | dict):
        raise TypeError("pass a list of rows or a DataFrame, and not one row")
    if is_frame(rows):
        rows = _texts_in(rows, model)
    elif hasattr(rows, "to_pylist"):  # The items of an Arrow array are no strings.
        rows = rows.to_pylist()
    return list(map(model.spec.inputs.text_of, rows))


def _texts_in(frame: Any, model: "Model") -> list[Any]:
    """Reads the columns that the model was trained on. A frame's only column needs no particular name."""
    from rungway.data.formats.frames import frame_as_table
    from rungway.data.text_finder import TextFinder

    inputs, table = model.spec.inputs, frame_as_table(frame, "The DataFrame")
    finder = TextFinder(inputs)
    if len(table.columns) == len(inputs.columns) == 1:
        return finder.texts(table, [0])
    for name in inputs.columns:
        if not table.matching([name]):
            raise RungwayError(
                f"{table.source} has no column {name!r}, and the model was trained on {inputs}. "
                "Rename your columns, or pass only the texts."
            )
    return finder.texts(table, finder.columns(table))


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def _several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def is_frame(value: object) -> bool:
    """Polars, Arrow and Hugging Face tables count too."""
    return hasattr(value, "columns") or hasattr(value, "features")


def _address_of(data: Data | None, scratch: Path) -> StrPath | None:
    if data is None or isinstance(data, str | PathLike):
        return data
    if not is_frame(data):
        raise TypeError(f"pass a path or a DataFrame, not {type(data).__name__}")
    from rungway.data.files import write_table, writer_for
    from rungway.data.formats.frames import frame_as_table

    table, writer = frame_as_table(data, "The DataFrame"), writer_for(scratch)
    if not table.rows:
        raise RungwayError(f"{table.source} has no rows.")
    with as_our_error():
        writer.plan(table)
        write_table(writer, table.columns, [table], scratch)
    return scratch


@contextmanager
def as_our_error() -> Iterator[None]:
    from rungway.data.errors import DataError
    from rungway.errors import ConfigError, ExportError
    from rungway.trainer.errors import SetupError, TrainerError

    try:
        yield
    except (ConfigError, DataError, SetupError) as error:
        raise RungwayError(str(error)) from None
    except (ExportError, TrainerError) as error:
        raise RungwayError(str(error), exit_code=1) from None


def _command(words: list[str], flags: dict[str, Any], argument: StrPath | None) -> dict[str, Any]:
    """Runs in a process of its own, which can hold back signals and set Prefect up without touching the caller's."""
    command = [sys.executable, "-P", "-m", "rungway", *words, "--json"]
    for key, values in flags.items():
        if values is not None:
            command += [f"{_flag(key)}={value}" for value in _several(values)]
    if argument is not None:
        command += ["--", str(argument)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        try:
            output, _ = process.communicate()
        except BaseException:  # a notebook interrupts us alone, and the machine must still be torn down
            process.terminate()
            process.communicate()
            raise
    result: dict[str, Any] = json.loads(output or "{}")
    if process.returncode:
        message = result.get("error") or f"`rungway {words[0]}` exited with code {process.returncode}."
        raise RungwayError(message, process.returncode, result)
    return result
