"""`rungway export`: writes the folder, checks it, and only then puts it in its place."""

import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from rungway.data.errors import some
from rungway.data.rows import Row
from rungway.data.settings import DataSettings
from rungway.disk import explaining_failed_writes
from rungway.errors import ConfigError, ExportError
from rungway.events import warn
from rungway.models.evidence import model_labels_of
from rungway.models.export import onnx_format, transformers_format
from rungway.models.export.agreement import AnswerTexts, ExportCheck, check_export, texts_to_check
from rungway.models.export.card import export_card
from rungway.models.export.destination import checksums_of_files, refuse_to_lose, write_export_file
from rungway.models.export.parts import EncoderToExport, write_parts
from rungway.models.export.promise import Compared, PromiseCheck, keep_promise, promise_in_words
from rungway.models.export.saved import SavedExport
from rungway.models.export.standalone.exported import ExportSpec
from rungway.models.outcomes import bounds_in_words
from rungway.models.rows import RowsOfModel
from rungway.models.seen import were_seen
from rungway.trainer.inference import SavedModel, read_unmixed
from rungway.trainer.model_files import CARD_FILE, sha256_of
from rungway.trainer.replacing import recover, whole
from rungway.trainer.runtime.decider import Decider
from rungway.trainer.runtime.inputs import Text
from rungway.trainer.runtime.model import Reading
from rungway.wording import counted, percent, short, significant

FEW_TEXTS = 100


@dataclass(frozen=True)
class ExportFormat:
    write: Callable[[Path, ExportSpec, dict[str, EncoderToExport]], list[str]]
    """Adds the encoders and the code to the folder, and gives the packages that those need."""
    load: Callable[[Path], AnswerTexts]
    """Opens the folder as its users will."""
    min_agreement: float = 0.999
    confidence_tolerance: float = 0.01
    precision: type = np.float32

    @property
    def is_quantised(self) -> bool:
        return self.precision is not np.float32


FORMATS = {
    "onnx": ExportFormat(partial(onnx_format.write, int8=False), onnx_format.load),
    "onnx-int8": ExportFormat(
        partial(onnx_format.write, int8=True),
        onnx_format.load,
        min_agreement=0.97,
        confidence_tolerance=0.25,
        precision=np.float16,
    ),
    "transformers": ExportFormat(transformers_format.write, transformers_format.load),
}


@dataclass(frozen=True)
class UncheckedExport:
    saved: SavedModel
    spec: ExportSpec
    checksums: dict[str, str]
    original: Reading
    """What the model itself makes of the texts of the check."""

    @property
    def makes_a_promise(self) -> bool:
        return bool(self.saved.spec.rule and bounds_in_words(self.saved.spec.asked) and not self.spec.shortfall)


def export_model(
    model_dir: Path,
    format_name: str,
    out: Path,
    data: DataSettings,
    min_agreement: float | None = None,
    *,
    rows_of_model: RowsOfModel,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Gives the document of `export --json`."""
    if format_name not in FORMATS:
        raise ConfigError(f"--format: there is no {format_name!r}. The formats are {some(list(FORMATS))}.")
    export_format = FORMATS[format_name]
    saved = SavedModel.open(model_dir)
    out = out.resolve()
    if out.is_relative_to(saved.folder.resolve()):
        raise ConfigError(f"{short(out)} is inside the model's own folder. Give --out another.")
    recover(out)
    refuse_to_lose(out, overwrite=overwrite)
    texts = texts_to_check(saved, data, rows_of_model)
    if len(texts) < FEW_TEXTS:
        warn(f"The check has only {counted(len(texts), 'text')}. Give it more with --data.")

    with explaining_failed_writes(out), whole(out) as folder:
        export = read_unmixed(model_dir, lambda current: _write_unchecked(current, export_format, folder, texts))
        promise = None
        if export_format.is_quantised and export.makes_a_promise:
            export, promise = _with_its_own_cutoff(export, folder, texts, rows_of_model)
        answers = export_format.load(folder)
        expected = Decider(export.saved.spec).answers(*export.original)
        check = check_export(
            format_name, answers, texts, expected, export_format.confidence_tolerance, saved.spec.scale
        )
        check = replace(check, promise=promise)
        _refuse_disagreement(check, export_format, min_agreement)
        _record_check(export, folder, check)
        size_mb = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
        refuse_to_lose(out, overwrite=overwrite)  # the check can take minutes

    if export.saved.holds_single_rows:
        warn(
            "An earlier Rungway built this model, so it and this export hold words or vectors of single training "
            "rows. Before you share it, ship it again with `rungway resume RUN`, and export runs/RUN/ship. If that "
            "run was pruned, train a new one."
        )
    if export.spec.shortfall:
        warn(f"The model's rule was never promised, so the export's is not either. {export.spec.shortfall}")
    costs = f"It takes {max(size_mb, 0.1):,.1f} MB, and {significant(check.latency_ms)} ms a text on this machine."
    text = f"{_agreement_in_words(check)}. {costs}"
    if promise:
        text += f"\n{promise_in_words(export.spec.spec, promise)}"
    return asdict(check) | {"size_mb": size_mb, "model_dir": saved.folder.resolve(), "out": out, "text": text}


def _write_unchecked(
    saved: SavedModel, export_format: ExportFormat, folder: Path, texts: list[Text]
) -> UncheckedExport:
    original = saved.load().read(texts)  # this comes first, since loading checks the model's files
    shutil.rmtree(folder, ignore_errors=True)  # an attempt during which the model was replaced may have left it
    spec, encoders = write_parts(saved, folder, export_format.precision)
    packages = export_format.write(folder, spec, encoders)
    requirements = "".join(f"{_requirement(package)}\n" for package in packages)
    (folder / "requirements.txt").write_text(requirements, encoding="utf-8")
    checksums = checksums_of_files(folder)
    write_export_file(folder, spec.to_json(), checksums)
    return UncheckedExport(saved, spec, checksums, original)


def _with_its_own_cutoff(
    export: UncheckedExport, folder: Path, texts: list[Text], rows_of_model: RowsOfModel
) -> tuple[UncheckedExport, PromiseCheck]:
    rows = [_unlabelled_row(text) for text in texts]
    was_seen = were_seen(export.saved.folder, rows, rows_of_model)
    if was_seen is None:
        warn("The model's training texts are not known here. The check of its promise holds only on new ones.")
        was_seen = np.zeros(len(rows), dtype=bool)
    exported = SavedExport.open(folder).load().read(texts)
    tightened, promise = keep_promise(export.saved.spec, Compared(rows, was_seen, export.original, exported))
    spec = replace(export.spec, spec=tightened)
    write_export_file(folder, spec.to_json(), export.checksums)
    return replace(export, spec=spec), promise


def _unlabelled_row(text: Text) -> Row:
    first, pair = (text, None) if isinstance(text, str) else text
    return Row(first, label="", group=None, origin="", pair=pair)


def _requirement(package: str) -> str:
    """Pins the release that the check runs with, as a lower bound would let the answers drift."""
    if package == "numpy":
        return "numpy>=2"
    release = version(package).partition("+")[0]
    return f"{package}=={release}"


def _refuse_disagreement(check: ExportCheck, export_format: ExportFormat, min_agreement: float | None) -> None:
    least = export_format.min_agreement if min_agreement is None else min_agreement
    if check.agreement >= least:
        return
    if export_format.is_quantised:
        advice = "Use --format onnx, or lower --min-agreement."
    else:
        advice = "To take it as it is, lower --min-agreement."
    raise ExportError(f"{_agreement_in_words(check)}, and {percent(least)} is asked for. Nothing was written. {advice}")


def _agreement_in_words(check: ExportCheck) -> str:
    return f"The export agrees with the original on {percent(check.agreement)} of {counted(check.rows, 'text')}"


def _record_check(export: UncheckedExport, folder: Path, check: ExportCheck) -> None:
    card = export_card(export.spec, check, model_labels_of(export.saved.folder))
    (folder / CARD_FILE).write_text(card, encoding="utf-8")
    checksums = export.checksums | {CARD_FILE: sha256_of(folder / CARD_FILE)}
    write_export_file(folder, export.spec.to_json() | {"check": asdict(check)}, checksums)
