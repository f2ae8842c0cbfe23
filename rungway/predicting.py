"""Labels a file with a saved model."""

from itertools import count
from pathlib import Path

from intake.dataset import TEXT_NAMES, open_tables
from intake.errors import DataError
from intake.settings import DataSettings
from intake.table import Table, as_text
from intake.writing import check_format, write_table
from trainer.inference import SavedModel

ROWS_AT_ONCE = 8192


def predict_file(
    model_dir: Path, source: str, out: Path, text_column: str | None, settings: DataSettings, *, verbatim: bool
) -> tuple[int, list[str]]:
    """Writes the input's columns, `prediction` and `prob_LABEL`. Returns the number of rows, and notes for the user."""
    model = SavedModel.open(model_dir)
    check_format(out)
    if out.exists() and Path(source).exists() and out.samefile(source):
        raise DataError(f"{out}: --out would overwrite the input. Choose another name.")
    trained_on = model.about["text_column"]
    table = _joined(open_tables(source, settings.model_copy(update={"text_column": text_column or trained_on}), "test"))
    if not table.rows:
        raise DataError(f"{table.source}: there are no rows.")
    column = table.find_column(
        "text", text_column or (trained_on if table.matching([trained_on]) else None), TEXT_NAMES
    )

    labels, notes = model.labels, list(table.notes)
    added = ["prediction", *(f"prob_{label}" for label in labels)]
    for index, name in enumerate(table.columns):
        if name in added:  # as when the input is an earlier output
            taken = set(table.columns)
            table.columns[index] = next(new for n in count(1) if (new := "input_" * n + name) not in taken)
    texts = [as_text(row[column]) for row in table.rows]
    if empty := [index for index, text in enumerate(texts) if not text.strip()]:
        notes.append(f"Rows with no text get no prediction: {len(empty):,}, first at {table.where(empty[0])}.")

    probabilities_of = model.load()
    for start in range(0, len(texts), ROWS_AT_ONCE):
        for index, probabilities in enumerate(probabilities_of(texts[start : start + ROWS_AT_ONCE]), start):
            answer = [labels[probabilities.argmax()], *(round(float(each), 8) for each in probabilities)]
            table.rows[index] += answer if texts[index].strip() else [None] * len(added)
    table.columns += added
    if defused := write_table(table, out, verbatim=verbatim):
        notes.append(
            f"Cells that a spreadsheet would run as a formula were given a leading apostrophe: {defused:,}. "
            "Use --verbatim, JSON or Parquet to keep them as they are."
        )
    return len(texts) - len(empty), notes


def _joined(shards: list[Table]) -> Table:
    first, *others = shards
    for shard in others:
        if shard.columns != first.columns:
            raise DataError(f"{shard.source}: its columns differ from those of {first.source}.")
        first.rows += shard.rows
        first.lines += shard.lines
    return first
