"""Finds the columns that hold the text and the labels: by their names, or by their contents where they have none."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from statistics import fmean

from rungway.data.errors import DataError, some
from rungway.data.labels import flag_columns
from rungway.data.settings import DataSettings
from rungway.data.source import side_of
from rungway.data.table import SAMPLE_ROWS, Stream, Table, as_text, column_key
from rungway.trainer.runtime.inputs import Inputs

TEXT_NAMES = (
    "text", "texts", "sentence", "content", "body", "message", "review", "comment", "document", "utterance", "query",
    "question", "prompt", "input", "tweet", "description", "sms",
)  # fmt: skip
LABEL_NAMES = ("label", "labels", "category", "class", "target", "intent", "sentiment", "topic", "tag", "y")
MORE_TEXT_NAMES = ("subject", "title", "headline", "summary", "comment_text", "data")
MORE_LABEL_NAMES = ("tags", "categories", "topics", "classes", "intents", "cats")
"""These count only where no column has one of the names above."""
SPLIT_NAMES = ("split", "set", "subset", "partition", "data_split")
# In Thai, Japanese and Chinese, which have no spaces, two characters count as a word.
WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{2}|(?<![^\s\"'(])[^\W\d_][^\s\d_/@\u0e00-\u9fff]*")
PROSE_WORDS = 3


def header_names(settings: DataSettings) -> list[str]:
    named = [*settings.text_columns, *settings.label_columns, settings.pair_column, settings.split_column]
    return [*TEXT_NAMES, *LABEL_NAMES, *filter(None, named), *MORE_LABEL_NAMES * settings.multi_label]


def find_inputs(table: Table, text_columns: Sequence[str], pair_column: str | None) -> tuple[Inputs, list[int]]:
    """Also gives the positions of its columns."""
    pair = [] if pair_column is None else [table.find_column("pair", pair_column)]
    texts = [table.find_column("text", name) for name in text_columns] or [_usual_text(table, pair)]
    if len({*texts, *pair}) < len(texts) + len(pair):
        raise DataError(f"{table.source}: a column is named twice among those that make the text.")
    names = tuple(table.columns[column] for column in texts)
    return Inputs(names, table.columns[pair[0]] if pair else None), texts + pair


def find_labels(table: Table, stream: Stream | None, settings: DataSettings, taken: list[int]) -> list[int]:
    """`table` is the start of the `stream`, and `taken` are the columns that serve for something else."""
    named = [table.find_column("label", name) for name in settings.label_columns]
    found = named or _usual_labels(table, stream, settings.multi_label, taken)
    if both := [table.columns[column] for column in found if column in taken]:
        raise DataError(f"{table.source}: column {both[0]!r} cannot be both the text and the label.")
    return found


def _usual_labels(table: Table, stream: Stream | None, multi_label: bool, taken: list[int]) -> list[int]:
    if table.marked_label:
        return [table.columns.index(table.marked_label)]
    # A sheet is chosen before its rows are read, and by the plain names alone.
    usual = next((names for names in (LABEL_NAMES, MORE_LABEL_NAMES * bool(table.rows)) if table.matching(names)), ())
    if multi_label:
        flags = flag_columns(stream.parts() if stream else [], taken)
        if flags[1:] and {*table.matching(usual)} <= {*flags}:
            return flags
    if usual:
        return [table.find_column("label", None, usual)]
    if not multi_label and (flags := flag_columns([table], taken))[1:]:
        raise DataError(
            f"{table.source}: {some([table.columns[column] for column in flags], 10)} look like one 0/1 column for "
            "each label. Add --multi-label to learn them all, or choose one with --label-column."
        )
    guess = likely_label(table, taken, multi_label) if table.numbered else None
    return [table.find_column("label", None) if guess is None else guess]


def _usual_text(table: Table, taken: list[int]) -> int:
    if table.numbered and (guess := likely_text(table, taken)) is not None:
        return guess
    if len(usual := [column for column in table.matching(TEXT_NAMES) if column not in taken]) == 1 and taken:
        return usual[0]
    return table.find_column("text", None, TEXT_NAMES if usual or not table.rows else MORE_TEXT_NAMES)


def likely_text(table: Table, taken: Sequence[int] = ()) -> int | None:
    """The only column whose cells vary and have far more words than those of any other."""
    free = {column: cells for column, cells in enumerate(_samples(table)) if column not in taken and cells}
    varied = {column: cells for column, cells in free.items() if _varies(cells)} or free
    words = sorted(((_words(cells), column) for column, cells in varied.items()), reverse=True)
    return words[0][1] if words and all(1.5 * count < words[0][0] for count, _ in words[1:]) else None


def holds_words(table: Table, column: int) -> bool:
    return bool(cells := _samples(table)[column]) and _words(cells) > 1.5


def likely_label(table: Table, taken: Sequence[int], multi_label: bool = False) -> int | None:
    """The only other column, or else the only one whose values repeat."""
    free = [column for column, cells in enumerate(_samples(table, None)) if column not in taken and cells]
    values = {column: [as_text(row[column]) for row in table.rows] for column in free}
    most = 0.9 if multi_label else 0.6  # there are more combinations of labels than labels
    repeating = [column for column, cells in values.items() if 1 < len(set(cells)) <= most * len(cells)]
    return next((found[0] for found in (free, repeating) if len(found) == 1), None)


def unused_notes(table: Table, used: list[int], settings: DataSettings) -> Iterator[str]:
    """Names the columns that may have been meant to play a part."""
    unused = {column: cells for column, cells in enumerate(_samples(table)) if column not in used and cells}
    named = table.matching([*TEXT_NAMES, *MORE_TEXT_NAMES])
    if prose := [
        table.columns[column]
        for column, cells in unused.items()
        if _words(cells) >= (1 if column in named else PROSE_WORDS) and (column in named or _varies(cells))
    ]:
        yield (
            f"{table.source}: {some(prose)} {'look' if prose[1:] else 'looks'} like text, and the model will not see "
            f"{'them' if prose[1:] else 'it'}. Repeat --text-column to join columns, or use --pair-column for a pair."
        )
    for column in (column for column in table.matching(SPLIT_NAMES) if column in unused):
        if not settings.split_column and all(map(side_of, unused[column])):
            name = table.columns[column]
            yield f"{table.source}: {name!r} seems to hold splits of your own. Keep them with --split-column {name}."


@contextmanager
def explaining_a_missing_header(table: Table, *, for_training: bool) -> Iterator[None]:
    """To offer the first row's cells as the names to choose from would cost that row."""
    try:
        yield
    except DataError:
        if not table.may_lack_header or not starts_with_data(table):
            raise
        numbered = replace(table, columns=[str(number + 1) for number in range(len(table.columns))])
        text = likely_text(numbered)
        label = None if text is None else likely_label(numbered, [text], multi_label=True)
        flags = [f" --{role}-column {at + 1}" for role, at in (("text", text), ("label", label)) if at is not None]
        more = f"{''.join(flags)}, or data.no_header in rungway.yaml" * for_training
        raise DataError(
            f"{table.source}: there seems to be no header row. Use --no-header{more}. "
            "The columns are then called 1, 2 and so on."
        ) from None


def starts_with_data(table: Table) -> bool:
    """Whether the header has a value that recurs in its column, or has a number above numbers beside a sentence."""
    has_prose = any(len(WORD.findall(name)) >= PROSE_WORDS for name in table.columns)
    for name, cells in zip(table.columns, _samples(table, None), strict=True):
        numbers = has_prose and all(cell[:1].isdigit() for cell in (name, *cells))
        if cells and (numbers or (name in cells and (has_prose or column_key(name) not in LABEL_NAMES))):
            return True
    return False


def _samples(table: Table, rows: int | None = SAMPLE_ROWS) -> list[list[str]]:
    """The filled cells of each column's first rows. Lists and objects are spelled as one word."""
    return [
        [
            text.replace(" ", "_") if isinstance(row[column], list | dict) else text
            for row in table.rows[:rows]
            if (text := as_text(row[column])[:1000].strip())
        ]
        for column in range(len(table.columns))
    ]


def _words(cells: list[str]) -> float:
    return fmean(len(WORD.findall(cell)) for cell in cells)


def _varies(cells: list[str]) -> bool:
    return 2 * len(set(cells)) > len(cells)
