"""`rungway inspect`, `rungway audit` and `rungway predict`."""

from typing import Annotated, Any

from rich.table import Table
from typer import Argument, Option

from rungway.cli import options
from rungway.cli.completion import run_names
from rungway.cli.signatures import Flags, TableFlags
from rungway.cli.terminal import answer, say, table_of, warn
from rungway.data.errors import some
from rungway.errors import ConfigError
from rungway.settings.about import ROW_FLAGS
from rungway.trainer.runtime.inputs import Inputs
from rungway.wording import counted, short

SHOWN_LABELS = 20


def inspect(dataset: Annotated[Flags, TableFlags(*options.DATASET_FLAGS)], common: options.Common) -> None:
    """Show how a dataset is read, and check it for problems.

    It gives the columns, the classes, the splits, duplicates, near copies, leakage between splits and the texts'
    lengths.

    Examples:
        rungway inspect tickets.csv --text-column subject --text-column body
    """
    from rungway.data.dataset import load_dataset
    from rungway.data.summary import summarise
    from rungway.models.window_counts import guessed_windows

    config = common.load(**dataset)
    earlier = None
    if config.data.extends:
        # This brings in the books and Arrow, which are slow to import.
        from rungway.ladder.earlier import earlier_run

        earlier = earlier_run(common.root(), config.data.extends)
    rows = load_dataset(config.data)
    summary = summarise(rows, config.data, config.seeds[0], earlier)
    summary["long_texts"] = guessed_windows(rows, config.long_texts, config.recipe.max_length)
    answer(common.as_json, summary)
    if not common.as_json:
        _show_summary(summary)


def audit(
    *,
    data: options.Data = None,
    out: options.Out,
    columns: Annotated[Flags, TableFlags(*ROW_FLAGS)],
    model: options.Model = None,
    rungs: Annotated[str | None, Option(metavar="A,B", help="The linear rungs that judge the labels.")] = None,
    encoding: options.Encoding = None,
    of_run: Annotated[
        str | None,
        Option(
            "--run",
            metavar="RUN",
            help="Instead of DATA: list the rows that this run's verdict counted.",
            autocompletion=run_names,
        ),
    ] = None,
    common: options.Common,
) -> None:
    """List the labels that are likely wrong, most suspect first.

    It cross-validates the linear rungs over every row, on this machine and for free. The output is a sheet: correct its
    column `label`, and give it to --labels. Its `doubt` is the probability that `old_label` is a mistake, and `origin`
    is the file and line. A teacher's labels come first.

    Examples:
        rungway audit tickets.csv --out labels/suspects.xlsx
    """
    from rungway.jobs.run import Run
    from rungway.ladder.shipping import write_suspects_of
    from rungway.models.audit import audit_labels

    if of_run is None:
        run = common.new_run(data=data, model=model, rungs=rungs, encoding=encoding, **columns)
        found = audit_labels(run.config.data, run.config.rungs, run.config, out, run.books.private())
    elif any((data, model, rungs, encoding, *columns.values())):
        raise ConfigError("With --run, the rows and the models are that run's. Leave out the data and its flags.")
    else:
        found = write_suspects_of(Run.open(common.root(), of_run), out)
    likely_wrong = "" if found["likely_wrong"] is None else f"; {found['likely_wrong']:,} are likely wrong"
    words = f"The model disagrees with {found['suspects']:,} of {found['rows']:,} labels{likely_wrong}."
    where = f"{short(out)} has them all, most suspect first. Correct its column `label`, and give it to --labels."
    answer(common.as_json, found | {"out": out.resolve()}, words, where)


def predict(
    model_dir: options.ModelDir,
    data: Annotated[str, Argument(help="The texts, in any format that `run` reads.")],
    *,
    out: options.Out,
    text_column: options.TextColumn = None,
    pair_column: options.PairColumn = None,
    no_header: options.NoHeader = None,
    encoding: options.Encoding = None,
    verbatim: Annotated[
        bool, Option("--verbatim", help="In CSV and TSV, put no apostrophe before text that looks like a formula.")
    ] = False,
    top: Annotated[
        int | None,
        Option(min=0, metavar="N", help="Give only the N most likely labels' probabilities, or none with 0."),
    ] = None,
    explain: Annotated[bool, Option("--explain", help="Add the three words that moved each answer most.")] = False,
    common: options.Common,
) -> None:
    """Label new texts with a trained model.

    The output has the input's columns, and then `prediction`, `confidence` and a `prob_LABEL` for each label. Depending
    on the model, it also has `abstained`, `low` and `high`, or a `note` on a long text. An input column of such a name
    is kept as `input_NAME`, and a row without text gets no prediction.

    The input is read twice, so it cannot be a pipe. If it has splits, the test split is read.

    Examples:
        rungway predict runs/first/ship new.csv --out labelled.csv --explain
    """
    from rungway.predicting import predict_file

    settings = common.new_texts(data, text_column, pair_column, no_header, encoding)
    rows, notes = predict_file(model_dir, data, out, settings, verbatim=verbatim, top=top, explain=explain)
    for message in notes:
        warn(message)
    words = f"Wrote {counted(rows, 'prediction')} to {short(out)}."
    answer(common.as_json, {"rows": rows, "out": out.resolve()}, words)


def _show_summary(summary: dict[str, Any]) -> None:
    say(_headline(summary))
    tables = [_labels_table(summary), _lengths_table(summary["lengths"])]
    if summary["splits"]:
        tables.append(_splits_table(summary["splits"]))
    for table in tables:
        say()
        say(table)
    duplicates = summary["duplicates"]
    say(
        f"\nDuplicate rows: {duplicates['rows']:,}. Near copies: {duplicates['near_copies']:,}. "
        f"Texts with conflicting labels: {duplicates['conflicting_texts']:,}."
    )
    for origins in duplicates["examples"]:
        say(f"  conflict: {'; '.join(map(short, origins))}")
    for origin in summary["leakage"]["examples"]:
        say(f"  also in train: {short(origin)}")
    long_texts = summary["long_texts"]
    if long_texts["rows"]:
        say(
            f"Texts of over about {long_texts['max_length']:,} tokens: {long_texts['rows']:,}. An encoder of that "
            f"length reads them in about {counted(long_texts['windows'], 'window')}, which `rungway plan` counts."
        )
    for message in summary["notes"]:
        warn(message)
    for message in summary["problems"]:
        warn(f"a run would stop at this: {message}")


def _headline(summary: dict[str, Any]) -> str:
    label_count = len(summary["labels"])
    counts = f"{summary['rows']:,} rows "
    if scale := summary["scores"]:
        counts += f"with scores from {scale['lowest']:g} to {scale['highest']:g}"
    elif summary["multi_label"]:
        counts += f"with any of {label_count:,} labels ({summary['rows_without_labels']:,} with none)"
    else:
        counts += f"in {label_count:,} classes"
    for side in ("validation", "test"):
        if side_rows := summary[f"{side}_rows"]:
            counts += f", and {side_rows:,} {side} rows"
    if summary["picked_rows"] or summary["unlabelled_rows"]:
        counts += f". {summary['picked_rows']:,} only train, and {summary['unlabelled_rows']:,} more have no label"
    if summary["model_labelled_rows"]:
        counts += f". {summary['model_labelled_rows']:,} are model-labelled"
    inputs = Inputs(summary["text_columns"], summary["pair_column"])
    return f"{counts}. Text: {inputs}. Label: {some(summary['label_columns']) or 'from the sheets'}."


def _labels_table(summary: dict[str, Any]) -> Table:
    test_counts = summary["test_labels"]
    header = ["Score" if summary["scores"] else "Label", "Rows", "Share"]
    if test_counts:
        header.append("Test rows")
    rows = []
    for label, count in summary["labels"].items():
        row = [label, f"{count:,}", f"{count / summary['rows']:.1%}"]
        if test_counts:
            row.append(f"{test_counts.get(label, 0):,}")
        rows.append(row)
    # The rarest classes matter as much as the most common, so it is the middle that is left out.
    if len(rows) > SHOWN_LABELS:
        half = SHOWN_LABELS // 2
        rows[half:-half] = [[f"... {len(rows) - SHOWN_LABELS} more; --json lists all"]]
    return table_of([header, *rows], right=(1, 2, 3))


def _lengths_table(lengths: dict[str, dict[str, int]]) -> Table:
    rows = [["Text length", "Min", "Median", "95%", "Max"]]
    for unit, quantiles in lengths.items():
        rows.append([unit, *(f"{length:,}" for length in quantiles.values())])
    return table_of(rows, right=(1, 2, 3, 4))


def _splits_table(splits: list[dict[str, Any]]) -> Table:
    rows = [["Split", "Train", "Validation", "Test", "Near copies of train"]]
    for split in splits:
        counts = [f"{split[part]:,}" for part in ("train", "validation", "test", "leaked")]
        rows.append([split["group"] or split["cell"], *counts])
    return table_of(rows, right=(1, 2, 3, 4))
