"""`rungway inspect`, `rungway audit` and `rungway predict`."""

from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument, Option

from rungway.cli import options
from rungway.cli.terminal import answer, say, table_of, warn
from rungway.data.errors import some
from rungway.trainer.runtime.inputs import Inputs
from rungway.wording import short

SHOWN_LABELS = 20


def inspect(rows: options.Rows, common: options.Common) -> None:
    """Show a dataset's counts, duplicates, leakage and text lengths."""
    from rungway.data.dataset import load_dataset
    from rungway.data.summary import summarise

    config, earlier = common.load(**asdict(rows)), None
    if config.data.extends:
        from rungway.ladder.earlier import earlier_run  # the books and Arrow, which are slow to import

        earlier = earlier_run(common.root(), config.data.extends)
    summary = summarise(load_dataset(config.data), config.data, config.seeds[0], earlier)
    answer(common.as_json, summary)
    if not common.as_json:
        _show_summary(summary)


def audit(
    *,
    data: options.Data = None,
    out: options.Out,
    columns: options.OwnSplits,
    model: options.Model = None,
    rungs: Annotated[str | None, Option(metavar="A,B", help="The linear rungs that judge the labels.")] = None,
    encoding: options.Encoding = None,
    common: options.Common,
) -> None:
    """List the rows whose labels are likely wrong, most suspect first. It runs on this machine, for free."""
    from rungway.models.audit import audit_labels

    run = common.new_run(data=data, model=model, rungs=rungs, encoding=encoding, **asdict(columns))
    found = audit_labels(run.config.data, run.config.rungs, run.config, out, run.books.private() / "trials")
    words = "The model disagrees with {suspects:,} of {rows:,} labels; {likely_wrong:,} are likely wrong.".format(
        **found
    )
    answer(common.as_json, found | {"out": out.resolve()}, words, f"They are in {short(out)}, most suspect first.")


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
    common: options.Common,
) -> None:
    """Label new texts with a trained model."""
    from rungway.predicting import predict_file

    # The project's own settings for these describe its training file, and the model knows its columns.
    own = {"text_column": text_column, "pair_column": pair_column, "no_header": bool(no_header)}
    settings = common.load(encoding=encoding).data.model_copy(update=own)
    rows, notes = predict_file(model_dir, data, out, settings, verbatim=verbatim)
    for message in notes:
        warn(message)
    answer(common.as_json, {"rows": rows, "out": out.resolve()}, f"Wrote {rows:,} predictions to {short(out)}.")


def _show_summary(summary: dict[str, Any]) -> None:
    labels, tested = summary["labels"], summary["test_labels"]
    inputs = Inputs(summary["text_columns"], summary["pair_column"])
    kind = f"in {len(labels):,} classes"
    if summary["multi_label"]:
        kind = f"with any of {len(labels):,} labels ({summary['rows_without_labels']:,} with none)"
    own = "".join(
        f", and {count:,} {side} rows" for side in ("validation", "test") if (count := summary[f"{side}_rows"])
    )
    say(f"{summary['rows']:,} rows {kind}{own}. Text: {inputs}. Label: {some(summary['label_columns'])}.\n")
    rows = [
        [label, f"{count:,}", f"{count / summary['rows']:.1%}", *([f"{tested.get(label, 0):,}"] if tested else [])]
        for label, count in labels.items()
    ]
    if len(rows) > SHOWN_LABELS:  # the rarest classes matter as much as the commonest
        half = SHOWN_LABELS // 2
        rows[half:-half] = [[f"... {len(rows) - SHOWN_LABELS} more; --json lists all"]]
    say(table_of([["Label", "Rows", "Share", *(["Test rows"] if tested else [])], *rows], right=(1, 2, 3)))
    say()
    lengths = [[unit, *(f"{value:,}" for value in each.values())] for unit, each in summary["lengths"].items()]
    say(table_of([["Text length", "Min", "Median", "95%", "Max"], *lengths], right=(1, 2, 3, 4)))
    if summary["splits"]:
        say()
        counts = ("train", "validation", "test", "leaked")
        splits = [[each["group"] or each["cell"], *(f"{each[key]:,}" for key in counts)] for each in summary["splits"]]
        say(table_of([["Split", "Train", "Validation", "Test", "Also in train"], *splits], right=(1, 2, 3, 4)))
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
