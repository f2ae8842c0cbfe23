"""Labels a file or a DataFrame with a saved model, a part at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from rungway.data.columns import header_names
from rungway.data.errors import DataError
from rungway.data.files import refuse_to_overwrite, write_table, writer_for
from rungway.data.labels import separator_for
from rungway.data.reading import open_source
from rungway.data.settings import DataSettings
from rungway.data.source import WHOLE
from rungway.data.table import ReadOptions, Several, Stream, Table
from rungway.data.text_finder import TextFinder
from rungway.trainer.inference import load_model
from rungway.trainer.runtime.inputs import Text
from rungway.trainer.runtime.model import Model
from rungway.trainer.runtime.model_spec import ModelSpec


@dataclass
class Survey:
    """What a first pass over the rows has found."""

    rows: int = 0
    without_text: int = 0
    first_without_text: str = ""
    text_columns: list[int] = field(default_factory=list)


def predict_file(
    model_dir: Path, address: str, out: Path, settings: DataSettings, *, verbatim: bool
) -> tuple[int, list[str]]:
    """Writes the input's columns and the model's answers. Returns the number of rows, and notes for the user."""
    writer = writer_for(out, verbatim=verbatim)
    refuse_to_overwrite(out, [address])
    model = load_model(model_dir)
    finder = TextFinder(model.spec.inputs, settings.text_columns, settings.pair_column)
    names = [*header_names(settings), *finder.trained.columns]
    source = open_source(address, ReadOptions(names, finder.columns, settings.encoding, False, settings.no_header))
    shards = source.tables("test")
    head = shards[0].head
    example = _example_cells(model)
    columns = [*_renamed(head.columns, list(example)), *example]

    # A first pass finds a fault in the last row before the model has spent hours on the others.
    survey = Survey()
    for part in _parts(shards):
        survey.text_columns = survey.text_columns or finder.columns(part)
        blank = [index for index, text in enumerate(finder.texts(part, survey.text_columns)) if text is None]
        if blank and not survey.without_text:
            survey.first_without_text = part.where(blank[0])
        survey.rows += len(part.rows)
        survey.without_text += len(blank)
        writer.plan(replace(part, columns=columns, rows=[[*row, *example.values()] for row in part.rows]))
    if not survey.rows:
        raise DataError(f"{head.source}: there are no rows.")

    notes = [*source.notes, *(note for shard in shards for note in shard.head.notes)]
    if head.numbered and len(head.columns) > 1 and not settings.text_column:
        numbers = " and ".join(str(position + 1) for position in survey.text_columns)
        notes.append(f"{address}: the text was taken from column {numbers}.")
    if WHOLE not in source.sides:
        notes.append(f"{address}: its test split was read. Name another after a # sign.")
    if survey.without_text:
        notes.append(
            f"Rows with no text get no prediction: {survey.without_text:,}, first at {survey.first_without_text}."
        )

    answered = (_answered(part, finder.texts(part, survey.text_columns), model) for part in _parts(shards))
    notes += write_table(writer, columns, answered, out)
    return survey.rows - survey.without_text, notes


def _answer_columns(spec: ModelSpec) -> list[str]:
    """A rung's own model is not calibrated, so it states no confidence."""
    columns = ["prediction"]
    if spec.is_shipped:
        columns.append("confidence")
    if spec.abstention:
        columns.append("abstained")
    return columns


def _example_cells(model: Model) -> dict[str, object]:
    """Gives a value of the right type for each new column, for the writer to plan with."""
    labels = model.spec.labels
    prediction = labels[0] if model.decider.output.labels_compete else [labels[0]]
    examples = {"prediction": prediction, "confidence": 0.0, "abstained": False}
    return {name: examples[name] for name in _answer_columns(model.spec)} | {f"prob_{label}": 0.0 for label in labels}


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
            new_name = name
            while new_name in renamed:
                new_name = f"input_{new_name}"
            renamed[index] = new_name
    return renamed


def _answered(part: Table, texts: list[Text | None], model: Model) -> Table:
    names, separator = _answer_columns(model.spec), separator_for(model.spec.labels)
    answers = model.answers(texts, probabilities=True)
    for row, answer in zip(part.rows, answers, strict=True):
        if isinstance(answer["prediction"], list):
            answer["prediction"] = Several(answer["prediction"], separator)
        row.extend(answer[name] for name in names)
        row.extend(answer["probabilities"].values())
    return part
