"""Labels a file or a DataFrame with a saved model, a part at a time."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path

from rungway.data.columns import header_names
from rungway.data.errors import DataError
from rungway.data.files import refuse_to_overwrite, write_table, writer_for
from rungway.data.inputs import Inputs
from rungway.data.labels import separator_for
from rungway.data.reading import open_source
from rungway.data.settings import DataSettings
from rungway.data.source import WHOLE
from rungway.data.table import ReadOptions, Several, Stream, Table
from rungway.data.text_finder import TextFinder
from rungway.trainer.data import Text
from rungway.trainer.inference import Model


def predict_file(
    model_dir: Path, address: str, out: Path, settings: DataSettings, *, verbatim: bool
) -> tuple[int, list[str]]:
    """Writes the input's columns and the model's answers. Returns the number of rows, and notes for the user."""
    writer = writer_for(out, verbatim=verbatim)
    refuse_to_overwrite(out, [address])
    loaded = Model.open(model_dir)
    model = loaded.saved
    finder = TextFinder(Inputs.of_model(model.about), settings.text_columns, settings.pair_column)
    names = [*header_names(settings), *finder.trained.columns]
    source = open_source(address, ReadOptions(names, finder.columns, settings.encoding, False, settings.no_header))
    shards, labels = source.tables("test"), model.labels
    stand_ins: dict[str, object] = {"prediction": labels[:1] if model.objective.multi_label else labels[0]}
    stand_ins |= {"confidence": 0.0} if model.is_shipped else {}
    stand_ins |= {"abstained": False} if model.decider.abstention else {}
    added = [*stand_ins, *(f"prob_{label}" for label in labels)]
    columns = [*_renamed(shards[0].head.columns, added), *added]

    # A first pass finds a fault in the last row before the model has spent hours on the others.
    rows, empty, first_empty, used = 0, 0, "", list[int]()
    stand_in = [*stand_ins.values(), *[0.0] * len(labels)]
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

    answered = (_answered(part, finder.texts(part, used), loaded, list(stand_ins)) for part in _parts(shards))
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


def _answered(part: Table, texts: list[Text | None], model: Model, names: list[str]) -> Table:
    """Adds the values of those `names` to each row, and then the probabilities."""
    saved, cells = model.saved, iter(list[list[object]]())
    if given := [text for text in texts if text is not None]:
        probabilities, similarity = model.read(given)
        answers, separator = saved.decider.answers(probabilities, similarity), separator_for(saved.labels)
        for answer in answers if saved.objective.multi_label else []:
            answer["prediction"] = Several(answer["prediction"], separator)
        rounded = probabilities.astype(float).round(8).tolist()
        cells = ([*map(answer.get, names), *shares] for answer, shares in zip(answers, rounded, strict=True))
    for row, text in zip(part.rows, texts, strict=True):
        row.extend([None] * (len(names) + len(saved.labels)) if text is None else next(cells))
    return part
