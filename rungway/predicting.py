"""Labels a file or a DataFrame with a saved model, a part at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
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
from rungway.trainer.runtime.batches import batches_of
from rungway.trainer.runtime.inputs import Text
from rungway.trainer.runtime.model import Model
from rungway.trainer.runtime.model_spec import MULTI_LABEL, SCORES, SINGLE_LABEL
from rungway.trainer.runtime.outputs import rounded
from rungway.wording import counted


@dataclass
class Survey:
    """What a first pass over the rows has found."""

    rows: int = 0
    without_text: int = 0
    first_without_text: str = ""
    text_columns: list[int] = field(default_factory=list)


def predict_file(
    model_dir: Path,
    address: str,
    out: Path,
    settings: DataSettings,
    *,
    verbatim: bool,
    top: int | None = None,
    explain: bool = False,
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
    answers = AnswerColumns(model, top if model.decider.output.has_classes else 0, explain)
    example = answers.examples()
    example_cells = list(example.values())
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
        writer.plan(replace(part, columns=columns, rows=[row + example_cells for row in part.rows]))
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

    answered = (answers.added_to(part, finder.texts(part, survey.text_columns)) for part in _parts(shards))
    notes += write_table(writer, columns, answered, out)
    for note, rows in answers.notes.items():
        notes.append(f"{counted(rows, 'long text')}, first at {answers.first_with_note[note]}: {note}")
    return survey.rows - survey.without_text, notes


@dataclass(frozen=True)
class AnswerColumns:
    """The columns that `predict` adds."""

    model: Model
    top: int | None
    """With this, only so many of each row's most likely labels have their probability given.

    With many labels, a column for each makes the file large and slow to write.
    """
    explain: bool
    notes: Counter[str] = field(default_factory=Counter)
    """It counts what the model has said of long texts so far."""
    first_with_note: dict[str, str] = field(default_factory=dict)

    def examples(self) -> dict[str, object]:
        """Gives a value of the right type for each column, for the writer to plan with."""
        labels = self.model.spec.labels
        prediction = {SINGLE_LABEL: labels[0], MULTI_LABEL: [labels[0]], SCORES: 0.0}[self.model.spec.task]
        answer = {"prediction": prediction, "confidence": 0.0, "low": 0.0, "high": 0.0, "abstained": False}
        examples: dict[str, object] = {key: answer[key] for key in self._keys}
        if self.explain:
            examples["words"] = ""
        if self._has_a_note_column:
            examples["note"] = ""
        if self.top is None:
            return examples | {f"prob_{label}": 0.0 for label in labels}
        for rank in range(1, min(self.top, len(labels)) + 1):
            examples |= {f"top_{rank}_label": labels[0], f"top_{rank}_prob": 0.0}
        return examples

    def added_to(self, part: Table, texts: list[Text | None]) -> Table:
        found = {index: text for index, text in enumerate(texts) if text is not None}
        indices = list(found)
        cells: list[list[object]] = []
        for batch in batches_of(list(found.values())):
            notes = self.model.notes(batch)
            for place, note in sorted(notes.items()):
                self.notes[note] += 1
                self.first_with_note.setdefault(note, part.where(indices[len(cells) + place]))
            cells += self._cells(batch, notes)
        empty, in_turn = [None] * len(self.examples()), iter(cells)
        for row, text in zip(part.rows, texts, strict=True):
            row.extend(empty if text is None else next(in_turn))
        return part

    @property
    def _keys(self) -> list[str]:
        """A rung's own model is not calibrated, so it states no confidence."""
        keys = ["prediction"]
        if self.model.spec.is_shipped or self.model.spec.scale:
            keys += self.model.decider.output.detail_keys
        if self.model.spec.abstention:
            keys.append("abstained")
        return keys

    @property
    def _has_a_note_column(self) -> bool:
        """It goes by the model and not by the texts, so that every file of one model has the same columns."""
        encoders = [part.spec.encoder for part in self.model.parts.values() if part.spec.encoder]
        return bool(self.model.spec.longer_texts or any(encoder.windowing.is_learnt for encoder in encoders))

    def _cells(self, texts: Sequence[Text], notes: dict[int, str]) -> list[list[object]]:
        decider, reading = self.model.decider, self.model.read(texts)
        answers = decider.columns(*reading)
        if self.model.spec.task == MULTI_LABEL:
            separator = separator_for(decider.labels)
            answers["prediction"] = [Several(labels, separator) for labels in answers["prediction"]]
        if self.top is None:
            of_the_labels = rounded(reading.probabilities)
        else:
            ranked = zip(*decider.likeliest(reading.probabilities, self.top), strict=True)
            of_the_labels = [chain.from_iterable(zip(labels, numbers, strict=True)) for labels, numbers in ranked]
        columns = [answers[key] for key in self._keys]
        if self.explain:
            columns.append([" ".join(words) for words in self.model.moving_words(texts, reading)])
        if self._has_a_note_column:
            columns.append([notes.get(place) for place in range(len(texts))])
        rows = zip(*columns, strict=True)
        return [[*answer, *others] for answer, others in zip(rows, of_the_labels, strict=True)]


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
