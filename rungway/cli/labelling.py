"""`rungway label`."""

import shlex
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from rungway.cli import options
from rungway.cli.signatures import Flags, TableFlags
from rungway.cli.terminal import answer, warn
from rungway.data.errors import DataError, some
from rungway.data.sheets.layout import USUAL_ROWS
from rungway.errors import ConfigError
from rungway.server.launching import server_getting_ready
from rungway.settings.about import ROW_FLAGS, TEACHER_FLAGS
from rungway.wording import counted, in_turn, short

if TYPE_CHECKING:
    from rungway.data.dataset import Dataset
    from rungway.data.settings import DataSettings
    from rungway.models.labelling.batch import Round
    from rungway.settings.loading import Config

LARGEST_SHEET = 1_000_000
"""A file of more bytes than this is not opened merely to see whether it is a forgotten sheet."""


def label(
    *,
    data: Annotated[
        str | None, Argument(help="The texts, with or without labels, in any format that `run` reads.")
    ] = None,
    out: Annotated[Path, Option(metavar="SHEET", help="The sheet to write: .xlsx, .csv, .tsv, .jsonl or .parquet.")],
    rows: Annotated[
        int | None,
        Option(min=1, metavar="N", help=f"How many rows to pick. Default: {USUAL_ROWS}, or all for a teacher."),
    ] = None,
    at_random: Annotated[
        bool, Option("--random", help="Draw every row at random, for a sheet that `rungway evaluate` can score on.")
    ] = False,
    flags: Annotated[Flags, TableFlags(*ROW_FLAGS, "group_column", "encoding", "metric", *TEACHER_FLAGS)],
    model: Annotated[
        str | None,
        Option(metavar="NAME", help="An encoder on the Hugging Face Hub, or a folder. Default: a small one."),
    ] = None,
    rungs: Annotated[str | None, Option(metavar="A,B", help="The linear rungs that judge the texts.")] = None,
    cap: options.Cap = None,
    yes: options.Yes = False,
    detach: options.Detach = False,
    name: options.Name = None,
    common: options.Common,
) -> None:
    """Pick the rows that are most worth a label.

    They are written as a sheet for you to fill in. That runs on this machine, for free. With --teacher, a language
    model fills the sheet in, under --cap.

    --out may replace only a sheet without answers, or a teacher's own sheet that nobody has edited.

    Examples:
        rungway label tickets.csv --rows 300 --out labels/1.xlsx
        rungway label tickets.csv --labels labels --out labels/2.xlsx
        rungway label tickets.csv --classes classes.txt --teacher gpt-4o-mini --cap 2 --out labels/teacher.csv
    """
    flags = flags | {"data": data, "model": model, "rungs": rungs}
    config = common.load(**flags)
    if at_random and flags["teacher"]:
        raise ConfigError("--random draws rows for a person to label. Leave out --teacher.")
    if config.teacher.model and not at_random:
        _buy(flags, out, rows, options.Spending(cap=cap, yes=yes, detach=detach, name=name), common)
    elif cap or detach or name or flags["teacher_url"] or flags["teacher_price"]:
        raise ConfigError("Some of these options are for buying labels. Name a language model with --teacher MODEL.")
    else:
        _pick(config, out, rows or USUAL_ROWS, common, at_random=at_random)


@server_getting_ready()
def _buy(flags: Flags, out: Path, rows: int | None, spending: options.Spending, common: options.Common) -> None:
    from rungway.cli.control import start
    from rungway.teacher.work import LabelWork

    run = common.new_run(may_be_new=True, name=spending.name, cap=spending.cap, **flags)
    start(LabelWork.draft(run, out, rows), spending, common)


def _pick(config: "Config", out: Path, rows: int, common: options.Common, *, at_random: bool) -> None:
    from rungway.cli.live import PhaseView
    from rungway.data.dataset import load_dataset
    from rungway.data.sheets.reading import without_sheet
    from rungway.data.sheets.writing import check_destination, write_sheet
    from rungway.events import listening
    from rungway.ledger.books import Books
    from rungway.models.labelling.batch import next_batch

    config.check_metric()
    settings = without_sheet(config.data, out)
    check_destination(out, settings)
    _warn_of_forgotten_sheets(settings, out)
    view = PhaseView("reading")
    with view, listening(view.listen):
        dataset = load_dataset(settings, rows_to_pick=rows)
        for message in dataset.notes:
            warn(message)
        private = Books(common.root()).private()
        batch = next_batch(dataset, config, config.rungs, rows, settings.split_seed, private, at_random=at_random)
        if batch.questions:
            write_sheet(out, batch.questions, dataset, settings, batch.classes)
    answer(common.as_json, _document(dataset, batch, out), *_report(dataset, batch, out, config.data))


def _warn_of_forgotten_sheets(settings: "DataSettings", out: Path) -> None:
    from rungway.data.sheets.reading import count_answers, sheet_files

    beside = sheet_files([str(out.parent)], [*settings.other_files, *settings.sheets]) if out.parent.is_dir() else []
    for file in beside:
        with suppress(DataError):  # it is no sheet
            if file.suffix == out.suffix and file.stat().st_size < LARGEST_SHEET and count_answers(file):
                warn(f"{short(file)} holds answers, and is not among --labels. Its rows may be offered again.")


def _document(dataset: "Dataset", batch: "Round", out: Path) -> dict[str, Any]:
    return {
        "rows": len(batch.questions),
        "out": out.resolve() if batch.questions else None,
        "picked": Counter(question.picked for question in batch.questions),
        "labelled_rows": len(dataset.train),
        "unlabelled_rows": dataset.overlay.unlabelled_rows,
        "waiting_rows": dataset.overlay.waiting_rows,
        "classes": batch.classes,
        "standing": batch.standing.as_json() if batch.standing else None,
    }


def _report(dataset: "Dataset", batch: "Round", out: Path, settings: "DataSettings") -> list[str]:
    from rungway.jobs.events import VerdictEntry

    overlay = dataset.overlay
    counts = f"{counted(len(dataset.train), 'labelled row')}, and {overlay.unlabelled_rows:,} without a label."
    if overlay.waiting_rows:
        counts += f" Of those, {overlay.waiting_rows:,} wait in earlier sheets, and are not offered again."
    entries = [VerdictEntry(title="So far", lines=[counts])]
    if dataset.teacher and dataset.teacher.rows:
        entries[0].lines.append(f"Of the labelled rows, {dataset.teacher.rows:,} are model-labelled.")
    if batch.standing:
        entries[0].lines.append(batch.standing.score_in_words())
        entries.append(VerdictEntry(title="Outlook", lines=batch.standing.outlook_in_words()))
    lines = _on_the_sheet(batch, out, settings) if batch.questions else _on_an_empty_pool(dataset, settings)
    return list(map(str, [*entries, VerdictEntry(title="Sheet", lines=lines)]))


def _on_the_sheet(batch: "Round", out: Path, settings: "DataSettings") -> list[str]:
    from rungway.data.sheets.layout import NO_LABEL

    reasons = Counter(question.picked for question in batch.questions)
    shares = in_turn([f"{count:,} {reason}" for reason, count in reasons.most_common()])
    lines = [f"{short(out)} has {counted(len(batch.questions), 'row')}: {shares}.", "Fill in its column `label`."]
    if batch.classes:
        lines[0] += f" The classes so far are {some(batch.classes, 3)}."
    if settings.multi_label:
        lines[-1] += f" Put {settings.label_separator or ';'} between labels, and write {NO_LABEL} if none applies."
    flags = shlex.join(_flags_with(out, settings))
    return [*lines, f"Then give {flags} to `rungway run` to train, or to `rungway label` for another batch."]


def _flags_with(out: Path, settings: "DataSettings") -> list[str]:
    """Gives the flags that name the earlier sheets and this one. A folder that holds nothing else stands for it."""
    from rungway.data.sheets.reading import sheet_files

    sheets, out = list(settings.sheets), out.resolve()
    if out not in {file.resolve() for file in sheet_files(sheets, [])}:
        is_alone = list(out.parent.iterdir()) == [out]
        sheets.append(str(out.parent if is_alone else out))
    flags = [word for sheet in sheets for word in ("--labels", short(sheet))]
    return [*flags, "--classes", short(settings.classes)] if settings.classes else flags


def _on_an_empty_pool(dataset: "Dataset", settings: "DataSettings") -> list[str]:
    if dataset.overlay.unlabelled_rows:
        return ["None was written: each unlabelled row is in a sheet already, or is a near copy of a labelled one."]
    lines = ["None was written, since every row has a label. Add texts to the data, and leave their labels empty."]
    if dataset.label_columns:
        lines.append(f"If the column {some(dataset.label_columns)} is not your label, add --label-column none.")
    if settings.multi_label and dataset.label_columns:
        lines.append("An empty cell says that a text has none of the labels, unless you add --skip-empty.")
    return lines
