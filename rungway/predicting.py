"""Labels a file or a DataFrame with a saved model, a part at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np

from intake.columns import explaining_a_missing_header, find_inputs, header_names, holds_words, likely_text
from intake.errors import DataError
from intake.files import split_part, write_table, writer_for
from intake.inputs import Inputs
from intake.labels import separator_for
from intake.reading import open_source
from intake.settings import DataSettings
from intake.source import WHOLE
from intake.table import Failed, ReadOptions, Several, Stream, Table, as_text
from trainer.data import Predictor, Text
from trainer.inference import SavedModel


@dataclass(frozen=True)
class TextFinder:
    """Finds a model's texts in a table: in the columns that are asked for, else in those that it was trained on."""

    trained: Inputs
    text_columns: Sequence[str] = ()
    pair_column: str | None = None

    def columns(self, table: Table) -> list[int]:
        trained, asked = self.trained, self.text_columns
        if self.pair_column and trained.pair_column is None:
            raise DataError("This model was trained on single texts, so it has no use for --pair-column.")
        own = table.matching(trained.text_columns[:1])
        # In a file with no header, the text need not be where it was in the training file.
        moved = own and table.numbered and not holds_words(table, own[0]) and likely_text(table) is not None
        if not asked and (trained.columns[1:] or (own and not moved)):
            asked = trained.text_columns
        try:
            with explaining_a_missing_header(table, for_training=False):
                return find_inputs(table, asked, self.pair_column or trained.pair_column)[1]
        except DataError as error:
            raise DataError(f"{error} The model was trained on {trained}." if trained.columns[1:] else error) from None

    def texts(self, part: Table, columns: list[int]) -> list[Text | None]:
        """None where a row has no text, or only half of a pair."""
        cells = ([("" if isinstance(row[at], Failed) else as_text(row[at])) for at in columns] for row in part.rows)
        texts = map(self.trained.compose, cells)
        return [text if all(map(str.strip, [text] if isinstance(text, str) else text)) else None for text in texts]


def predict_file(
    model_dir: Path, address: str, out: Path, settings: DataSettings, *, verbatim: bool
) -> tuple[int, list[str]]:
    """Writes the input's columns and the model's answers. Returns the number of rows, and notes for the user."""
    model = SavedModel.open(model_dir)
    writer = writer_for(out, verbatim=verbatim)
    file, _ = split_part(Path(address))
    if out.exists() and file.exists() and out.samefile(file):
        raise DataError(f"{out}: --out would overwrite the input. Choose another name.")
    finder = TextFinder(Inputs.of_model(model.about), settings.text_columns, settings.pair_column)
    names = [*header_names(settings), *finder.trained.columns]
    source = open_source(address, ReadOptions(names, finder.columns, settings.encoding, False, settings.no_header))
    shards, labels = source.tables("test"), model.labels
    added = ["prediction", *["confidence"] * model.is_shipped, *(f"prob_{label}" for label in labels)]
    columns = [*_renamed(shards[0].head.columns, added), *added]

    # A first pass finds a fault in the last row before the model has spent hours on the others.
    rows, empty, first_empty, used = 0, 0, "", list[int]()
    stand_in = [labels[:1] if model.objective.multi_label else labels[0], *[0.0] * len(added[1:])]
    for part in _parts(shards):
        used = used or finder.columns(part)
        blank = [index for index, text in enumerate(finder.texts(part, used)) if text is None]
        first_empty = first_empty or (part.where(blank[0]) if blank else "")
        rows, empty = rows + len(part.rows), empty + len(blank)
        writer.plan(replace(part, columns=columns, rows=[row + stand_in for row in part.rows]))
    if not rows:
        raise DataError(f"{shards[0].head.source}: there are no rows.")
    notes = [*source.notes, *(note for shard in shards for note in shard.head.notes)]
    if shards[0].head.numbered and shards[0].head.columns[1:] and not settings.text_column:
        notes.append(f"{address}: the text was taken from column {' and '.join(str(at + 1) for at in used)}.")
    if WHOLE not in source.sides:
        notes.append(f"{address}: its test split was read. Name another after a # sign.")
    if empty:
        notes.append(f"Rows with no text get no prediction: {empty:,}, first at {first_empty}.")

    predictor = model.load()
    answered = (_answered(part, finder.texts(part, used), model, predictor) for part in _parts(shards))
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


def _answered(part: Table, texts: list[Text | None], model: SavedModel, predictor: Predictor) -> Table:
    answers: Iterator[list[object]] = iter([])
    if given := [text for text in texts if text is not None]:
        decisions = model.decide(probabilities := predictor(given))
        if model.objective.multi_label:
            separator = separator_for(model.labels)
            decisions = [Several(labels, separator) for labels in decisions]
        if model.is_shipped:
            probabilities = np.c_[model.confidence(probabilities), probabilities]
        rounded = probabilities.astype(float).round(8).tolist()
        answers = ([decision, *shares] for decision, shares in zip(decisions, rounded, strict=True))
    for row, text in zip(part.rows, texts, strict=True):
        row.extend([None] * (1 + model.is_shipped + len(model.labels)) if text is None else next(answers))
    return part
