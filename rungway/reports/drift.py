"""`rungway drift`, from a model's folder and a file to the document and the page. The command and the flow share it."""

import shlex
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from rungway.data.new_rows import text_columns_in, texts_with_origins
from rungway.data.settings import DataSettings
from rungway.data.sheets.layout import USUAL_ROWS
from rungway.data.text_finder import TextFinder
from rungway.jobs.events import Table, VerdictEntry
from rungway.models.drift.check import Drift, drift_of
from rungway.models.drift.profile import Profile
from rungway.models.evaluation.scores import open_saved
from rungway.reports.pages import checked_page_name, write_drift_page
from rungway.trainer.runtime.model_spec import MULTI_LABEL, ModelSpec
from rungway.wording import short

SHEET = "drift-check"


@dataclass(frozen=True)
class DriftReport:
    drift: Drift
    next: VerdictEntry | None
    page: Path

    @property
    def document(self) -> dict[str, Any]:
        return self.drift.as_json() | {"command": self.next.command if self.next else None, "report": self.page}

    @property
    def table(self) -> Table:
        rows = [[signal.name, "changed" if signal.changed else "", signal.text] for signal in self.drift.signals]
        header = ["Signal", "", "The new texts, against the held-out rows"]
        entries = [self.next] if self.next else []
        return Table(subject="drift", rows=[header, *rows], headline=self.drift.verdict, verdict=entries)


def report_drift(model_dir: Path, data: DataSettings, project: Path, out: Path) -> DriftReport:
    page = checked_page_name(out)
    saved = open_saved(model_dir)
    profile = Profile.load(saved.folder)
    finder = TextFinder(saved.spec.inputs, data.text_columns, data.pair_column)
    drift = drift_of(saved.load(), profile, texts_with_origins(data, finder))
    what_next = _to_settle_it(saved.spec, saved.folder, data, finder, page.parent) if drift.changed else None
    write_drift_page(drift, what_next, saved.folder, str(data.train), project, page)
    return DriftReport(drift, what_next, page)


def _to_settle_it(spec: ModelSpec, model: Path, data: DataSettings, finder: TextFinder, folder: Path) -> VerdictEntry:
    sheets = (folder / f"{SHEET}{f'-{number}' if number > 1 else ''}.xlsx" for number in count(1))
    sheet = short(next(sheet for sheet in sheets if not sheet.exists()))
    *text_columns, last_column = columns = text_columns_in(data, finder)
    flags = [
        word for column in (text_columns if spec.inputs.is_paired else columns) for word in ("--text-column", column)
    ]
    if spec.inputs.is_paired:
        flags += ["--pair-column", last_column]
    evaluate = ["rungway", "evaluate", short(model), sheet, *flags, "--label-column", "label"]

    # Any labels that the file has may be a model's own, so they are not read.
    flags += ["--label-column", "none"]
    flags += ["--scores"] if spec.scale else ["--classes", short(model)]
    if spec.task == MULTI_LABEL:
        flags.append("--multi-label")
    if data.no_header:
        flags.append("--no-header")
    if data.encoding:
        flags += ["--encoding", data.encoding]
    label = ["rungway", "label", short(str(data.train)), *flags, "--random", "--rows", str(USUAL_ROWS), "--out", sheet]
    lines = [
        "Only labels can say whether the model does worse on them.",
        f"Fill in a random sheet, and score the model on it with `{shlex.join(evaluate)}`. To draw that sheet:",
    ]
    return VerdictEntry(title="Next", lines=lines, command=shlex.join(label))
