"""The commands that take a model towards production: `threshold`, `evaluate`, `drift` and `export`."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.table import Table
from typer import Argument, Option

from rungway.cli import options
from rungway.cli.completion import export_formats, run_names
from rungway.cli.signatures import Flags, TableFlag, TableFlags
from rungway.cli.terminal import answer, note, table_of, warn
from rungway.errors import ConfigError
from rungway.settings.about import FlagGroup
from rungway.wording import counted, printable, short

if TYPE_CHECKING:
    from rungway.models.evaluation.grids import Grid

SHOWN_CLASSES = 5
SHOWN_LINES = 20


def threshold(
    *,
    run_id: Annotated[
        str | None,
        Argument(metavar="[RUN]", help="Its id, name or folder. Default: the latest run.", autocompletion=run_names),
    ] = None,
    rule: Annotated[Flags, TableFlags(FlagGroup.RULE)],
    unknown_label: Annotated[str | None, TableFlag("unknown_label")] = None,
    common: options.Common,
) -> None:
    """Change the shipped model's decision rule, without training.

    The new rule replaces the old one, and `--max-abstain 0` removes it. But --max-fpr alone keeps the old rule's label,
    and --positive alone keeps its bounds. A rule that the rows cannot promise exits 2 and changes nothing. Earlier
    exports keep the rule that they had.

    Examples:
        rungway threshold first --min-precision 0.98
        rungway threshold first --max-fpr 0.01 --positive spam
    """
    from rungway.jobs.run import Run
    from rungway.ladder.cells import shipped
    from rungway.ladder.kinds import work_as
    from rungway.ladder.record import training_of
    from rungway.ladder.shipping import rule_of
    from rungway.ladder.verdict import rule_in_words
    from rungway.ladder.work import LadderWork
    from rungway.reports.pages import write_run_page
    from rungway.reports.refresh import refresh_project_page
    from rungway.settings.loading import flag_layer

    run = Run.open(common.root(), _run_meant_by(run_id))
    work = work_as(LadderWork, run, "trained no classifier. Name one that `rungway run` started.")
    evidence = shipped(run)
    rule_before = evidence["asked"] if evidence else None
    run.configure(common.config, flag_layer(Path.cwd(), **rule))
    if unknown_label not in (None, training_of(run).experiment.data.unknown_label):
        raise ConfigError(
            f"Run {run.run_id} did not set aside the rows with the label {unknown_label!r}. "
            "Give --unknown-label to `rungway run`, or to `rungway evaluate` to see how many this model rejects."
        )
    with run.locked("controller"):
        work.change_rule()
        write_run_page(run, run.config.budget)
    refresh_project_page(run.project, warn)
    if rule_before and rule_before != rule_of(run).rule():
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in rule_before.items()]
        note(f"The rule was {shlex.join(flags)} until now.")
    results = work.results()
    ship = results["ship"]
    words = "The model has no decision rule, and answers every text."
    if ship["rule"]:
        words = rule_in_words(ship["rule"], is_cross_validated=results["cross_validated"])
    if ship["rule"] and ship["long_texts"]:
        words += f" {ship['long_texts']}"
    places = [f"Model   {short(ship['model_dir'])}", f"Report  {short(results['report'])}"]
    answer(common.as_json, {"run_id": run.run_id, "ship": ship, "report": results["report"]}, words, "", *places)


def _run_meant_by(given: str | None) -> str | None:
    """The folder of a run's shipped model stands for that run."""
    from rungway.settings.paths import is_path
    from rungway.trainer.model_files import MODEL_FILE
    from rungway.trainer.runtime.model_spec import SHIP

    if not given or not is_path(given):
        return given
    folder = Path(given).expanduser().resolve()
    if folder.name == SHIP:
        return str(folder.parent)
    if (folder / MODEL_FILE).exists():
        raise ConfigError(f"Only a run's shipped model takes a rule, and {given} is not one. Name the run.")
    return given


def evaluate(
    model_dir: Annotated[Path, Argument(help="A run's shipped model, runs/RUN/ship; a rung's own; or an export.")],
    data: Annotated[str, Argument(help="Labelled text, in any format that `run` reads.")],
    *,
    against: Annotated[Path | None, Option(metavar="MODEL_DIR", help="The model that this one might replace.")] = None,
    metric: Annotated[str | None, Option(metavar="NAME", help="The metric that decides, as in `run`.")] = None,
    by: Annotated[str | None, Option(metavar="COLUMN", help="Also score each value of this column.")] = None,
    min_score: Annotated[
        float | None, Option(metavar="N", min=0, max=1, help="Exit with code 1 if the metric is lower on unseen rows.")
    ] = None,
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the page.")] = Path("evaluation.html"),
    columns: Annotated[Flags, TableFlags(FlagGroup.COLUMNS)],
    encoding: options.Encoding = None,
    common: options.Common,
) -> None:
    """Score a saved model or an export on labelled text.

    It scores the rows that the model has not seen, and all rows. A row whose label the model lacks counts as wrong. It
    exits 1 if the rows contradict the model's promise.

    Examples:
        rungway evaluate runs/first/ship march.csv --by channel
        rungway evaluate runs/second/ship march.csv --against runs/first/ship --min-score 0.9
    """
    from rungway.ladder.rows import rows_of_model
    from rungway.models.evaluation.scores import evaluate as evaluated
    from rungway.models.evaluation.scores import kind_of_labels, open_saved
    from rungway.reports.pages import checked_page_name, write_evaluation_page
    from rungway.settings.loading import flag_layer, load_config

    page = checked_page_name(out)
    kind = kind_of_labels(open_saved(model_dir))
    flags = flag_layer(Path.cwd(), data=data, metric=metric, encoding=encoding, **columns)
    flags["data"] = _without_training_columns(kind["multi_label"]) | flags["data"] | kind
    config = load_config(common.root(), common.config, flags)
    evaluation = evaluated(model_dir, against, config.data, config.metric, rows_of_model, by=by, min_score=min_score)
    document = evaluation.document
    error = document["error"]
    write_evaluation_page(evaluation, str(config.data.train), common.root(), page)
    ending = {"report": page, "exit_code": 1 if error else 0}
    answer(common.as_json, document | ending, *_tables(document), document["verdict"], "", f"Report  {short(page)}")
    if error:
        note(f"Error: {error}", "red")
        raise typer.Exit(1)


def _without_training_columns(multi_label: bool) -> dict[str, Any]:
    """Takes back the project's settings that describe its training file. The model knows its own columns."""
    unset: dict[str, Any] = dict.fromkeys(
        ("text_column", "pair_column", "split_column", "group_column", "unknown_label", "classes")
    )
    unset["no_header"] = False
    if not multi_label:
        unset["label_separator"] = None
    return unset


def drift(
    model_dir: Annotated[Path, Argument(help="A run's shipped model, runs/RUN/ship, or an export of it.")],
    data: Annotated[str, Argument(help="New texts, in any format that `run` reads. They need no labels.")],
    *,
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the page.")] = Path("drift.html"),
    text_column: options.TextColumn = None,
    pair_column: options.PairColumn = None,
    no_header: options.NoHeader = None,
    encoding: options.Encoding = None,
    common: options.Common,
) -> None:
    """Check whether new texts are still like the training rows.

    It needs no labels, and exits 1 if the texts have changed. Of a large file, the model reads a random sample.

    Examples:
        rungway drift runs/first/ship april.csv
    """
    from rungway.reports.drift import report_drift

    texts = common.new_texts(data, text_column, pair_column, no_header, encoding)
    report = report_drift(model_dir, texts, common.root(), out)
    changed = report.drift.changed
    lines: list[Table | str] = [table_of(report.table.rows), "", report.drift.verdict, f"Report   {short(report.page)}"]
    if report.next:
        lines.append(str(report.next))
    answer(common.as_json, report.document | {"exit_code": int(changed)}, *lines)
    if changed:
        raise typer.Exit(1)


def export(
    model_dir: options.ModelDir,
    *,
    form: Annotated[
        str, Option("--format", metavar="NAME", help="onnx, onnx-int8 or transformers.", autocompletion=export_formats)
    ] = "onnx",
    out: Annotated[Path, Option(metavar="DIR", help="A new folder, or an earlier export to replace.")],
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier export even if it was edited.")] = False,
    data: Annotated[
        str | None,
        Option(metavar="FILE", help="Texts to check it on. Default: those that scored the model in its run."),
    ] = None,
    min_agreement: Annotated[
        float | None,
        Option(metavar="F", min=0, max=1, help="Refuse it below this. Default: 0.999, and 0.97 for onnx-int8."),
    ] = None,
    text_column: options.TextColumn = None,
    pair_column: options.PairColumn = None,
    no_header: options.NoHeader = None,
    encoding: options.Encoding = None,
    common: options.Common,
) -> None:
    """Write a copy of a model that runs without Rungway.

    It needs no network either. The export is compared with the original first. If the two agree on too few texts, the
    command exits 1 and writes nothing. --out may not be the current folder, or hold other files than an export's.

    Examples:
        rungway export runs/first/ship --format onnx-int8 --out router
    """
    # A GPU would give the original's answers in a lower precision.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    from rungway.ladder.rows import rows_of_model
    from rungway.models.export.build import export_model

    texts = common.new_texts(data, text_column, pair_column, no_header, encoding)
    done = export_model(model_dir, form, out, texts, min_agreement, rows_of_model=rows_of_model, overwrite=overwrite)
    answer(common.as_json, done, done["text"], "", f"Export  {short(done['out'])}")


def _tables(document: dict[str, Any]) -> list[Table | str]:
    from rungway.models.evaluation.grids import scores_grid, slice_grids

    lines: list[Table | str] = []
    for grid in (scores_grid(document), *slice_grids(document)):
        lines.append(_table_of_figures(grid))
        if len(grid.lines) > SHOWN_LINES:
            lines.append(f"The report has {counted(len(grid.lines) - SHOWN_LINES, 'more slice')}.")
        lines.append("")
    if document["worst_classes"]:
        lines += [_worst_classes_table(document["worst_classes"]), ""]
    return lines


def _table_of_figures(grid: "Grid") -> Table:
    from rungway.models.outcomes import on_one_line

    rows = [[printable(grid.title), *grid.headings]]
    for line in grid.lines[:SHOWN_LINES]:
        rows.append([on_one_line(line.name), *("" if figure is None else str(figure) for figure in line.figures)])
    return table_of(rows)


def _worst_classes_table(worst_classes: list[dict[str, Any]]) -> Table:
    rows = [["Worst classes", "Rows", "Precision", "Recall", "F1"]]
    for worst in worst_classes[:SHOWN_CLASSES]:
        rates = ["" if worst[rate] is None else f"{worst[rate]:.3f}" for rate in ("precision", "recall", "f1")]
        rows.append([worst["label"], f"{worst['support']:,}", *rates])
    return table_of(rows, right=(1, 2, 3, 4))
