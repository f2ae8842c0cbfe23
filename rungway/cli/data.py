"""`rungway inspect` and `rungway predict`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rungway.cli import options
from rungway.cli.terminal import explaining_errors, say, short, show_json, show_table, warn

SHOWN_LABELS = 20


def inspect(
    data: options.Data = None,
    test: options.Test = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
    folds: options.Folds = None,
    encoding: options.Encoding = None,
    project: options.Project = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Show a dataset's counts, duplicates, leakage and text lengths."""
    with explaining_errors(as_json):
        from intake.dataset import load_dataset
        from intake.summary import summarise
        from rungway_core.config.loading import flag_layer, load_config
        from rungway_core.config.project import find_project

        flags = flag_layer(
            Path.cwd(),
            data=data,
            test=test,
            text_column=text_column,
            label_column=label_column,
            group_column=group_column,
            folds=folds,
            encoding=encoding,
        )
        settings = load_config(find_project(project), config, flags).config
        summary = summarise(load_dataset(settings.data), settings.data, settings.seeds[0])
        if as_json:
            show_json(summary)
        else:
            _show_summary(summary)


def predict(
    model_dir: Annotated[Path, Argument(help="A model that a rung left: runs/RUN/RUNG/model.")],
    data: Annotated[str, Argument(help="The texts, in any format that `run` reads.")],
    out: Annotated[Path, Option(metavar="FILE", help="Where to write: .csv, .tsv, .json, .jsonl, .parquet or .xlsx.")],
    text_column: options.TextColumn = None,
    encoding: options.Encoding = None,
    verbatim: Annotated[
        bool, Option("--verbatim", help="In CSV and TSV, put no apostrophe before text that looks like a formula.")
    ] = False,
    project: options.Project = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Label new texts with a trained model."""
    with explaining_errors(as_json):
        from rungway.predicting import predict_file
        from rungway_core.config.loading import flag_layer, load_config
        from rungway_core.config.project import find_project

        settings = load_config(find_project(project), config, flag_layer(Path.cwd(), encoding=encoding)).config.data
        rows, notes = predict_file(model_dir, data, out, text_column, settings, verbatim=verbatim)
        for message in notes:
            warn(message)
        if as_json:
            show_json({"rows": rows, "out": out.resolve()})
        else:
            say(f"Wrote {rows:,} predictions to {short(out)}.")


def _show_summary(summary: dict[str, Any]) -> None:
    labels, tested = summary["labels"], summary["test_labels"]
    say(
        f"{summary['rows']:,} rows in {len(labels):,} classes"
        + (f", and {summary['test_rows']:,} test rows" if tested else "")
        + f". Text: {summary['text_column']!r}. Label: {summary['label_column']!r}.\n"
    )
    rows = [
        [label, f"{count:,}", f"{count / summary['rows']:.1%}", *([f"{tested.get(label, 0):,}"] if tested else [])]
        for label, count in labels.items()
    ]
    if len(rows) > SHOWN_LABELS:  # the rarest classes matter as much as the commonest
        half = SHOWN_LABELS // 2
        rows[half:-half] = [[f"... {len(rows) - SHOWN_LABELS} more; --json lists all"]]
    show_table([["Label", "Rows", "Share", *(["Test rows"] if tested else [])], *rows], right=(1, 2, 3))
    say()
    lengths = [[unit, *(f"{value:,}" for value in each.values())] for unit, each in summary["lengths"].items()]
    show_table([["Text length", "Min", "Median", "95%", "Max"], *lengths], right=(1, 2, 3, 4))
    if summary["splits"]:
        say()
        counts = ("train", "validation", "test", "leaked")
        splits = [[each["group"] or each["cell"], *(f"{each[key]:,}" for key in counts)] for each in summary["splits"]]
        show_table([["Split", "Train", "Validation", "Test", "Also in train"], *splits], right=(1, 2, 3, 4))
    duplicates = summary["duplicates"]
    say(
        f"\nDuplicate rows: {duplicates['rows']:,}. Texts with conflicting labels: {duplicates['conflicting_texts']:,}."
    )
    for origins in duplicates["examples"]:
        say(f"  conflict: {'; '.join(map(short, origins))}")
    for origin in summary["leakage"]["examples"]:
        say(f"  also in train: {short(origin)}")
    for message in summary["notes"]:
        warn(message)
    for message in summary["problems"]:
        warn(f"a run would stop at this: {message}")
