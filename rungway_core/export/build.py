"""`rungway export`: writes the folder, checks it, and only then puts it in its place."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from intake.errors import some
from intake.settings import DataSettings
from rungway_core.errors import ConfigError, ExportError
from rungway_core.events import warn
from rungway_core.export import onnx_format, transformers_format
from rungway_core.export.agreement import compare, size_mb, texts_to_check
from rungway_core.export.card import export_card
from rungway_core.export.parts import write_parts
from rungway_core.export.standalone.runtime import EXPORT_FILE
from rungway_core.wording import counted, percent, short
from trainer.artifacts import write_json
from trainer.context import whole
from trainer.inference import SavedModel

FEW_TEXTS = 100


@dataclass(frozen=True)
class Format:
    write: Callable[..., list[str]]
    load: Callable[[Path], Callable[[Any], dict[str, Any]]]
    """Opens the folder as its users will."""
    min_agreement: float = 0.999
    confidence_tolerance: float = 0.01
    precision: type = np.float32


FORMATS = {
    "onnx": Format(partial(onnx_format.write, int8=False), onnx_format.load),
    "onnx-int8": Format(partial(onnx_format.write, int8=True), onnx_format.load, 0.97, 0.25, np.float16),
    "transformers": Format(transformers_format.write, transformers_format.load),
}


def export_model(
    model_dir: Path, name: str, out: Path, data: DataSettings, min_agreement: float | None = None
) -> dict[str, Any]:
    """Gives the document of `export --json`."""
    if name not in FORMATS:
        raise ConfigError(f"--format: there is no {name!r}. The formats are {some(list(FORMATS))}.")
    saved, form, out = SavedModel.open(model_dir), FORMATS[name], out.resolve()
    if out.is_relative_to(saved.folder.resolve()):
        raise ConfigError(f"{short(out)} is inside the model's own folder. Give --out another.")
    _refuse_to_replace(out)
    texts, least = texts_to_check(saved, data), form.min_agreement if min_agreement is None else min_agreement
    if len(texts) < FEW_TEXTS:
        warn(f"The check has only {counted(len(texts), 'text')}. Give it more with --data.")
    with _replacing(out) as folder:
        packages = _write(saved, form, folder)
        found = compare(saved.load().answers(texts), form.load(folder), texts, form.confidence_tolerance)
        agrees = f"agrees with the original on {percent(found['agreement'])} of {counted(len(texts), 'text')}"
        if found["agreement"] < least:
            other = "Use --format onnx, or" if form.precision is not np.float32 else "To take it as it is,"
            advice = f"Nothing was written. {other} lower --min-agreement."
            raise ExportError(f"The export {agrees}, and {percent(least)} is asked for. {advice}")
        found = _finish(saved, folder, packages, {"format": name, **found})
    takes = f"It takes {max(found['size_mb'], 0.1):,.1f} MB, and {found['latency_ms']:.2g} ms a text on this machine."
    return found | {"model_dir": saved.folder.resolve(), "out": out, "text": f"The export {agrees}. {takes}"}


def _write(saved: SavedModel, form: Format, folder: Path) -> list[str]:
    about, encoders = write_parts(saved, folder, form.precision)
    write_json(folder / EXPORT_FILE, about)
    return form.write(folder, about, encoders)


def _finish(saved: SavedModel, folder: Path, packages: list[str], found: dict[str, Any]) -> dict[str, Any]:
    """Pins the releases that the check ran with, as lower bounds would let the answers drift."""
    pins = (f"{name}=={version(name).partition('+')[0]}\n" if name != "numpy" else "numpy>=2\n" for name in packages)
    (folder / "requirements.txt").write_text("".join(pins), encoding="utf-8")
    about = json.loads((folder / EXPORT_FILE).read_bytes())
    (folder / "README.md").write_text(export_card(saved, about, found), encoding="utf-8")
    write_json(folder / EXPORT_FILE, about | {"check": found, "files": _files(folder)})
    return found | {"size_mb": size_mb(folder)}


@contextmanager
def _replacing(out: Path) -> Iterator[Path]:
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".export-", dir=out.parent) as scratch:
        with whole(new := Path(scratch, "new")) as folder:
            yield folder
        _refuse_to_replace(out)
        if out.exists():
            out.rename(new.with_name("old"))
        new.rename(out)


def _refuse_to_replace(out: Path) -> None:
    """Only the files of an earlier export may go."""
    if out.exists() and not out.is_dir():
        raise ConfigError(f"{short(out)} is a file. Give --out a folder.")
    ours = []
    with suppress(OSError, ValueError, KeyError, TypeError):
        ours = json.loads((out / EXPORT_FILE).read_bytes())["files"]
    if others := [name for name in _files(out) if name not in ours]:
        raise ConfigError(f"{short(out)} holds {some(others)}, which no export wrote. Give --out a new folder.")


def _files(folder: Path) -> list[str]:
    paths = (path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir())
    return sorted(path.as_posix() for path in paths if "__pycache__" not in path.parts)
