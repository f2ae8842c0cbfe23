"""Finds the columns that hold the text and the labels: by their names, or by their contents where they have none."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from statistics import fmean

from rungway.data.errors import DataError, some
from rungway.data.flags import flag_columns, tally_columns
from rungway.data.formats import prodigy
from rungway.data.scores import numbers_in
from rungway.data.settings import DataSettings
from rungway.data.source import side_of
from rungway.data.table import SAMPLE_ROWS, Stream, Table, as_text, column_key, numbers
from rungway.spelling import option
from rungway.trainer.runtime.inputs import Inputs

TEXT_NAMES = (
    "text", "texts", "sentence", "content", "body", "message", "review", "comment", "document", "utterance", "query",
    "question", "prompt", "input", "tweet", "description", "sms",
)  # fmt: skip
LABEL_NAMES = ("label", "labels", "category", "class", "target", "intent", "sentiment", "topic", "tag", "y")
# These two count only where no column has one of the names above.
MORE_TEXT_NAMES = ("subject", "title", "headline", "summary", "comment_text", "data")
MORE_LABEL_NAMES = ("tags", "categories", "topics", "classes", "intents", "cats")
SCORE_NAMES = ("score", "rating", "stars", "grade", "similarity", "mark")
SPLIT_NAMES = ("split", "set", "subset", "partition", "data_split")
# In Thai, Japanese and Chinese, which have no spaces, two characters count as a word.
WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{2}|(?<![^\s\"'(])[^\W\d_][^\s\d_/@\u0e00-\u9fff]*")
PROSE_WORDS = 3
MOSTLY = 0.9
# A column of labels has at most this many distinct values for each row. Labels combine, so their sets are more.
MOST_DISTINCT_LABELS = 0.6
MOST_DISTINCT_LABEL_SETS = 0.9


def header_names(settings: DataSettings) -> list[str]:
    """Gives the names that a header is likely to hold."""
    named = [*settings.text_columns, *settings.label_columns, settings.pair_column, settings.split_column]
    names = [*TEXT_NAMES, *LABEL_NAMES, *filter(None, named)]
    if settings.multi_label:
        names += MORE_LABEL_NAMES
    if settings.scores:
        names += SCORE_NAMES
    return names


def find_inputs(table: Table, text_columns: Sequence[str], pair_column: str | None) -> tuple[Inputs, list[int]]:
    """Gives the inputs and the positions of their columns, with the pair's last."""
    pair = [] if pair_column is None else [table.find_column("pair", pair_column)]
    texts = [table.find_column("text", name) for name in text_columns]
    if not texts:
        texts = [_usual_text(table, pair)]
    if len({*texts, *pair}) < len(texts) + len(pair):
        raise DataError(f"{table.source}: a column is named twice among those that make the text.")
    names = tuple(table.columns[column] for column in texts)
    return Inputs(names, table.columns[pair[0]] if pair else None), texts + pair


def find_labels(table: Table, stream: Stream | None, settings: DataSettings, taken: list[int]) -> list[int]:
    """`table` is the start of the `stream`, and `taken` are the columns that serve for something else."""
    if settings.label_columns:
        columns = [column for name in settings.label_columns for column in _named_labels(table, name, settings)]
    elif settings.scores and table.matching(SCORE_NAMES):
        columns = [table.find_column("label", None, SCORE_NAMES)]
    elif table.marked_label:
        columns = [table.columns.index(table.marked_label)]
    elif (chosen := prodigy.chosen_column(table)) is not None:
        columns = [chosen]
    elif settings.multi_label:
        columns = _usual_label_sets(table, stream, taken)
    else:
        columns = [_usual_single_label(table, taken)]
    for column in columns:
        if column in taken:
            raise DataError(f"{table.source}: column {table.columns[column]!r} cannot be both the text and the label.")
    return columns


def has_labels(table: Table, stream: Stream | None, settings: DataSettings, taken: list[int]) -> bool:
    """Says whether `find_labels` has any column to go by."""
    if settings.label_columns:
        return bool(table.matching(settings.label_columns))
    if table.marked_label or prodigy.chosen_column(table) is not None:
        return True
    if settings.scores and table.matching(SCORE_NAMES):
        return True
    if table.numbered:
        return bool(_repeating_columns(table, taken, MOST_DISTINCT_LABELS))
    if set(table.matching(_usual_label_names(table))) - set(taken):
        return True
    return settings.multi_label and len(flag_columns(stream.parts() if stream else [], taken)) > 1


def _named_labels(table: Table, name: str, settings: DataSettings) -> list[int]:
    """Jira exports a field that has several values as that many columns of one name."""
    if settings.multi_label and (repeats := table.repeats_of([name])):
        return repeats
    return [table.find_column("label", name)]


def _usual_label_sets(table: Table, stream: Stream | None, taken: list[int]) -> list[int]:
    flags = flag_columns(stream.parts() if stream else [], taken)
    if len(flags) > 1 and set(table.matching(_usual_label_names(table))) <= set(flags):
        return flags
    repeats = table.repeats_of(_usual_label_names(table))
    return repeats or [_usual_label(table, taken, MOST_DISTINCT_LABEL_SETS)]


def _usual_single_label(table: Table, taken: list[int]) -> int:
    flags = [] if _usual_label_names(table) else flag_columns([table], taken)
    if len(flags) > 1:
        names = some([table.columns[column] for column in flags], 10)
        raise DataError(
            f"{table.source}: {names} look like one 0/1 column for each label. "
            f"Add {option('--multi-label')} to train on them all, or choose one with {option('--label-column')}."
        )
    return _usual_label(table, taken, MOST_DISTINCT_LABELS)


def _usual_label(table: Table, taken: list[int], most_distinct: float) -> int:
    if table.numbered and (guess := _likely_label(table, taken, most_distinct)) is not None:
        return guess
    return table.find_column("label", None, _usual_label_names(table))


def _usual_label_names(table: Table) -> Sequence[str]:
    if table.matching(LABEL_NAMES):
        return LABEL_NAMES
    # A workbook's sheet is chosen before its rows are read, and by the plain names alone.
    if table.rows and table.matching(MORE_LABEL_NAMES):
        return MORE_LABEL_NAMES
    return ()


def _usual_text(table: Table, taken: list[int]) -> int:
    if table.numbered and (guess := likely_text(table, taken)) is not None:
        return guess
    usual = [column for column in table.matching(TEXT_NAMES) if column not in taken]
    if taken and len(usual) == 1:
        return usual[0]
    return table.find_column("text", None, TEXT_NAMES if usual or not table.rows else MORE_TEXT_NAMES)


def likely_text(table: Table, taken: Sequence[int] = ()) -> int | None:
    """Finds the only column whose cells vary and have far more words than those of any other."""
    free = _free_samples(table, taken)
    varied = {column: cells for column, cells in free.items() if _varies(cells)}
    words = {column: _mean_words(cells) for column, cells in (varied or free).items()}
    if not words:
        return None
    wordiest = max(words, key=words.__getitem__)
    stands_out = all(1.5 * count < words[wordiest] for column, count in words.items() if column != wordiest)
    return wordiest if stands_out else None


def holds_words(table: Table, column: int) -> bool:
    cells = _samples(table)[column]
    return bool(cells) and _mean_words(cells) > 1.5


def _likely_label(table: Table, taken: Sequence[int], most_distinct: float) -> int | None:
    """Finds the only other column, or else the only one whose values repeat."""
    free = list(_free_samples(table, taken, rows=None))
    if len(free) == 1:
        return free[0]
    repeating = _repeating_columns(table, taken, most_distinct)
    return repeating[0] if len(repeating) == 1 else None


def _repeating_columns(table: Table, taken: Sequence[int], most_distinct: float) -> list[int]:
    free = _free_samples(table, taken, rows=None)
    distinct = {column: len({as_text(row[column]) for row in table.rows}) for column in free}
    return [column for column, count in distinct.items() if 1 < count <= most_distinct * len(table.rows)]


def unused_notes(table: Table, used: list[int], settings: DataSettings) -> Iterator[str]:
    """Names the columns that may have been meant to play a part."""
    unused = _free_samples(table, used)
    named_like_text = table.matching([*TEXT_NAMES, *MORE_TEXT_NAMES])

    def looks_like_text(column: int) -> bool:
        if column in named_like_text:
            return _mean_words(unused[column]) >= 1
        return _mean_words(unused[column]) >= PROSE_WORDS and _varies(unused[column])

    texts = [table.columns[column] for column in unused if looks_like_text(column)]
    if texts:
        verb, pronoun = ("look", "them") if len(texts) > 1 else ("looks", "it")
        yield (
            f"{table.source}: {some(texts)} {verb} like text, and the model will not see {pronoun}. "
            f"Repeat {option('--text-column')} to join columns, or use {option('--pair-column')} for a pair."
        )
    for column in table.matching(SPLIT_NAMES):
        if column in unused and not settings.split_column and all(map(side_of, unused[column])):
            name = table.columns[column]
            yield (
                f"{table.source}: {name!r} seems to hold splits of your own. "
                f"Keep them with {option('--split-column', name)}."
            )


def numeric_text_notes(table: Table, text_columns: list[int]) -> Iterator[str]:
    samples = _samples(table)
    for column in text_columns:
        numbers = numbers_in(samples[column])
        if sum(cell in numbers for cell in samples[column]) > MOSTLY * len(samples[column]):
            yield (
                f"{table.source}: {table.columns[column]!r} holds numbers, which a model reads as words. "
                "It cannot tell which of two is larger, so put such values into words, or leave the column out."
            )


def unused_flags_notes(stream: Stream, used: list[int]) -> Iterator[str]:
    """Names the columns that had too many other numbers to be taken for 0/1 columns."""
    for column, tally in tally_columns(stream.parts(), used).items():
        if tally.resembles_flags:
            yield (
                f"{stream.head.source}: {stream.head.columns[column]!r} is not used as a label, "
                f"since besides 0 and 1 it holds {some(sorted(tally.strays), 3)}."
            )


@contextmanager
def explaining_a_missing_header(table: Table, *, for_training: bool) -> Iterator[None]:
    """Replaces an error that offers the first row's cells as names, since taking its advice would cost that row."""
    try:
        yield
    except DataError:
        if not table.may_lack_header or not starts_with_data(table):
            raise
        advice = option("--no-header")
        if for_training:
            advice = " ".join([advice, *_options_for_likely_columns(table)]) + ", or data.no_header in rungway.yaml"
        raise DataError(
            f"{table.source}: there seems to be no header row. Use {advice}. "
            "The columns are then called 1, 2 and so on."
        ) from None


def _options_for_likely_columns(table: Table) -> Iterator[str]:
    numbered = replace(table, columns=numbers(len(table.columns)))
    text = likely_text(numbered)
    if text is None:
        return
    yield option("--text-column", numbered.columns[text])
    label = _likely_label(numbered, [text], MOST_DISTINCT_LABEL_SETS)
    if label is not None:
        yield option("--label-column", numbered.columns[label])


def starts_with_data(table: Table) -> bool:
    """Tells whether the header has a value that recurs in its column, or a number above numbers beside a sentence."""
    has_prose = any(len(WORD.findall(name)) >= PROSE_WORDS for name in table.columns)
    for name, cells in zip(table.columns, _samples(table, rows=None), strict=True):
        # A class may be called "topic", like its column.
        if name in cells and (has_prose or column_key(name) not in LABEL_NAMES):
            return True
        if cells and has_prose and all(cell[:1].isdigit() for cell in (name, *cells)):
            return True
    return False


def _free_samples(table: Table, taken: Sequence[int], rows: int | None = SAMPLE_ROWS) -> dict[int, list[str]]:
    return {column: cells for column, cells in enumerate(_samples(table, rows)) if cells and column not in taken}


def _samples(table: Table, rows: int | None = SAMPLE_ROWS) -> list[list[str]]:
    """Gives the filled cells of each column's first rows. A list or an object is spelled as one word."""
    samples: list[list[str]] = [[] for _ in table.columns]
    for row in table.rows[:rows]:
        for sample, cell in zip(samples, row, strict=True):
            text = as_text(cell)[:1000].strip()
            if text:
                sample.append(_as_one_word(text) if isinstance(cell, list | dict) else text)
    return samples


def _as_one_word(json_text: str) -> str:
    return "json" + re.sub(r"""[\s"'(]""", "_", json_text)


def _mean_words(cells: list[str]) -> float:
    return fmean(len(WORD.findall(cell)) for cell in cells)


def _varies(cells: list[str]) -> bool:
    return 2 * len(set(cells)) > len(cells)
