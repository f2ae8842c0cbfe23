"""Labels a file with a saved model, a part at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path

from intake.dataset import LABEL_NAMES, TEXT_NAMES, open_tables
from intake.errors import DataError
from intake.files import split_sheet, write_table, writer_for
from intake.settings import DataSettings
from intake.table import Failed, ReadOptions, Stream, Table, as_text
from trainer.data import Matrix
from trainer.inference import SavedModel


def predict_file(
    model_dir: Path, source: str, out: Path, text_column: str | None, settings: DataSettings, *, verbatim: bool
) -> tuple[int, list[str]]:
    """Writes the input's columns, `prediction` and `prob_LABEL`. Returns the number of rows, and notes for the user."""
    model = SavedModel.open(model_dir)
    writer = writer_for(out, verbatim=verbatim)
    file, _ = split_sheet(Path(source))
    if out.exists() and file.exists() and out.samefile(file):
        raise DataError(f"{out}: --out would overwrite the input. Choose another name.")
    trained_on = model.about["text_column"]

    def find_text(table: Table) -> int:
        name = text_column or (trained_on if table.matching([trained_on]) else None)
        return table.find_column("text", name, TEXT_NAMES)

    names = [*TEXT_NAMES, *LABEL_NAMES, *filter(None, (text_column or trained_on, settings.label_column))]
    shards = open_tables(source, ReadOptions(names, find_text, settings.encoding, in_memory=False), "test")
    labels = model.labels
    added = ["prediction", *(f"prob_{label}" for label in labels)]
    columns = [*_renamed(shards[0].head.columns, added), *added]

    # A first pass finds a fault in the last row before the model has spent hours on the others.
    rows, empty, first_empty, stand_in = 0, 0, "", [labels[0], *[0.0] * len(labels)]
    for part in _parts(shards):
        blank = [index for index, text in enumerate(_texts(part, find_text(part))) if not text]
        first_empty = first_empty or (part.where(blank[0]) if blank else "")
        rows, empty = rows + len(part.rows), empty + len(blank)
        writer.plan(replace(part, columns=columns, rows=[row + stand_in for row in part.rows]))
    if not rows:
        raise DataError(f"{shards[0].head.source}: there are no rows.")
    notes = [note for shard in shards for note in shard.head.notes]
    if empty:
        notes.append(f"Rows with no text get no prediction: {empty:,}, first at {first_empty}.")

    probabilities_of = model.load()
    answered = (_answered(part, find_text(part), labels, probabilities_of) for part in _parts(shards))
    notes += write_table(writer, columns, answered, out)
    return rows - empty, notes


def _parts(shards: list[Stream]) -> Iterator[Table]:
    for shard in shards:
        if shard.head.columns != shards[0].head.columns:
            raise DataError(f"{shard.head.source}: its columns differ from those of {shards[0].head.source}.")
        yield from shard.parts()


def _renamed(columns: list[str], added: list[str]) -> list[str]:
    """Moves aside the columns whose names we need, as when the input is an earlier output."""
    renamed = list(columns)
    for index, name in enumerate(columns):
        if name in added:
            renamed[index] = next(new for n in count(1) if (new := "input_" * n + name) not in renamed)
    return renamed


def _texts(part: Table, column: int) -> list[str]:
    """Empty where a row has no text."""
    texts = ("" if isinstance(row[column], Failed) else as_text(row[column]) for row in part.rows)
    return [text if text.strip() else "" for text in texts]


def _answered(part: Table, column: int, labels: list[str], probabilities_of: Callable[[list[str]], Matrix]) -> Table:
    texts = _texts(part, column)
    probabilities = probabilities_of(texts)
    best, rounded = probabilities.argmax(axis=1).tolist(), probabilities.astype(float).round(8).tolist()
    for row, text, index, shares in zip(part.rows, texts, best, rounded, strict=True):
        row.extend([labels[index], *shares] if text else [None] * (1 + len(labels)))
    return part
