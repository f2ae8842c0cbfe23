"""`rungway export`: writes the folder, checks it, and only then puts it in its place."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from rungway.data.errors import some
from rungway.data.settings import DataSettings
from rungway.disk import explaining_failed_writes
from rungway.errors import ConfigError, ExportError
from rungway.events import warn
from rungway.models.export import onnx_format, transformers_format
from rungway.models.export.agreement import compare, size_mb, texts_to_check
from rungway.models.export.card import export_card
from rungway.models.export.destination import refuse_to_lose, write_export_file
from rungway.models.export.parts import write_parts
from rungway.models.rows import RowsOfModel
from rungway.trainer.inference import SavedModel, read_unmixed
from rungway.trainer.replacing import recover, whole
from rungway.trainer.runtime.inputs import Text
from rungway.wording import counted, percent, short

FEW_TEXTS = 100


@dataclass(frozen=True)
class Format:
    write: Callable[..., list[str]]
    load: Callable[[Path], Callable[[Any], dict[str, Any]]]
    """Opens the folder as its users will."""
    min_agreement: float = 0.999
    confidence_tolerance: float = 0.01
    precision: type = np.float32


@dataclass(frozen=True)
class Draft:
    """An export that is written, and not yet checked."""

    saved: SavedModel
    about: dict[str, Any]
    packages: list[str]
    expected: list[dict[str, Any]]
    """The model's own answers to the texts of the check."""


FORMATS = {
    "onnx": Format(partial(onnx_format.write, int8=False), onnx_format.load),
    "onnx-int8": Format(partial(onnx_format.write, int8=True), onnx_format.load, 0.97, 0.25, np.float16),
    "transformers": Format(transformers_format.write, transformers_format.load),
}


def export_model(
    model_dir: Path,
    name: str,
    out: Path,
    data: DataSettings,
    min_agreement: float | None = None,
    *,
    rows_of_model: RowsOfModel,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Gives the document of `export --json`."""
    if name not in FORMATS:
        raise ConfigError(f"--format: there is no {name!r}. The formats are {some(list(FORMATS))}.")
    saved, form, out = SavedModel.open(model_dir), FORMATS[name], out.resolve()
    if out.is_relative_to(saved.folder.resolve()):
        raise ConfigError(f"{short(out)} is inside the model's own folder. Give --out another.")
    recover(out)
    refuse_to_lose(out, overwrite=overwrite)
    texts = texts_to_check(saved, data, rows_of_model)
    least = form.min_agreement if min_agreement is None else min_agreement
    if len(texts) < FEW_TEXTS:
        warn(f"The check has only {counted(len(texts), 'text')}. Give it more with --data.")
    with explaining_failed_writes(out), whole(out) as folder:
        draft = read_unmixed(model_dir, partial(_write, form=form, folder=folder, texts=texts))
        found = {"format": name, **compare(draft.expected, form.load(folder), texts, form.confidence_tolerance)}
        agrees = f"agrees with the original on {percent(found['agreement'])} of {counted(len(texts), 'text')}"
        if found["agreement"] < least:
            other = "Use --format onnx, or" if form.precision is not np.float32 else "To take it as it is,"
            advice = f"Nothing was written. {other} lower --min-agreement."
            raise ExportError(f"The export {agrees}, and {percent(least)} is asked for. {advice}")
        _finish(draft, folder, found)
        found["size_mb"] = size_mb(folder)
        refuse_to_lose(out, overwrite=overwrite)  # the check can take minutes
    if draft.saved.holds_single_rows:
        warn(
            "An earlier Rungway built this model, so it and this export hold words or vectors of single training "
            "rows. Before you share it, ship it again with `rungway resume RUN`, and export runs/RUN/ship. If that "
            "run was pruned, train a new one."
        )
    takes = f"It takes {max(found['size_mb'], 0.1):,.1f} MB, and {found['latency_ms']:.2g} ms a text on this machine."
    return found | {"model_dir": saved.folder.resolve(), "out": out, "text": f"The export {agrees}. {takes}"}


def _write(saved: SavedModel, form: Format, folder: Path, texts: list[Text]) -> Draft:
    expected = saved.load().answers(texts)  # first, since loading checks the model's files
    shutil.rmtree(folder, ignore_errors=True)  # left by an attempt during which the model was replaced
    about, encoders = write_parts(saved, folder, form.precision)
    packages = form.write(folder, about, encoders)
    write_export_file(folder, about)
    return Draft(saved, about, packages, expected)


def _finish(draft: Draft, folder: Path, found: dict[str, Any]) -> None:
    """Pins the releases that the check ran with, as lower bounds would let the answers drift."""
    pins = (
        f"{name}=={version(name).partition('+')[0]}\n" if name != "numpy" else "numpy>=2\n" for name in draft.packages
    )
    (folder / "requirements.txt").write_text("".join(pins), encoding="utf-8")
    (folder / "README.md").write_text(export_card(draft.saved, draft.about, found), encoding="utf-8")
    write_export_file(folder, draft.about | {"check": found})
