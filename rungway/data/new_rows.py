"""New rows for a saved model to be scored or checked on."""

from collections.abc import Iterator
from typing import NamedTuple

from rungway.data.columns import header_names
from rungway.data.errors import DataError, some
from rungway.data.labels import label_name
from rungway.data.reading import open_source
from rungway.data.rows import Row, RowReader
from rungway.data.settings import DataSettings
from rungway.data.source import WHOLE
from rungway.data.table import ReadOptions, Stream, Table, as_text
from rungway.data.text_finder import TextFinder
from rungway.trainer.runtime.inputs import Text


class _Opened(NamedTuple):
    streams: list[Stream]
    first_part: Table
    notes: list[str]


def load_labelled(settings: DataSettings, finder: TextFinder) -> tuple[list[Row], list[str]]:
    """Reads `settings.train`, or its test split if it has splits. Gives notes for the user too."""
    streams, first_part, notes = _open(settings, finder)
    text_columns = [first_part.columns[column] for column in finder.columns(first_part)]
    pair_column = text_columns.pop() if finder.trained.pair_column else None
    settings = settings.model_copy(update={"text_column": text_columns, "pair_column": pair_column})
    reader = RowReader(settings, finder.trained.normal_form)
    rows = reader.read(streams)[None]
    reader.settle_labels(rows)
    return rows, list(dict.fromkeys([*notes, *reader.notes]))


def load_texts(settings: DataSettings, finder: TextFinder) -> list[Text]:
    """Reads the same rows as `load_labelled`, but needs no labels."""
    return [text for text, _ in texts_with_origins(settings, finder) if text]


def texts_with_origins(settings: DataSettings, finder: TextFinder) -> Iterator[tuple[Text | None, str]]:
    """Holds only a part of the file at a time."""
    has_any = False
    for stream in _open(settings, finder).streams:
        for part in stream.parts():
            for index, text in enumerate(finder.texts(part, finder.columns(part))):
                has_any |= bool(text)
                yield text, part.where(index)
    if not has_any:
        raise DataError(f"{settings.train}: no row has a text.")


def text_columns_in(settings: DataSettings, finder: TextFinder) -> list[str]:
    """Names the columns that the texts are read from, with a pair's second last."""
    first_part = _open(settings, finder).first_part
    return [first_part.columns[column] for column in finder.columns(first_part)]


def load_column(settings: DataSettings, finder: TextFinder, name: str) -> dict[str, str]:
    """Gives what the rows of `load_labelled` have in another column, by their origins. A blank cell gives ""."""
    values = {}
    for stream in _open(settings, finder).streams:
        for part in stream.parts():
            columns = [part.columns.index(name)] if part.columns.count(name) == 1 else part.matching([name])
            if len(columns) != 1:
                cause = f"{len(columns)} columns could be {name!r}" if columns else f"there is no column {name!r}"
                raise DataError(f"{part.source}: {cause}. Its columns are {some(part.columns, 30)}.")
            for index, cells in enumerate(part.rows):
                values[part.where(index)] = label_name(as_text(cells[columns[0]]), finder.trained.normal_form)
    return values


def _open(settings: DataSettings, finder: TextFinder) -> _Opened:
    address = str(settings.train)
    names = [*header_names(settings), *finder.trained.columns]
    source = open_source(address, ReadOptions(names, finder.columns, settings.encoding, no_header=settings.no_header))
    streams = source.tables("test")
    first_part = next((part for stream in streams for part in stream.parts()), None)
    if first_part is None:
        raise DataError(f"{address}: there are no rows.")
    notes = list(source.notes)
    if WHOLE not in source.sides:
        notes.append(f"{address}: its test split was read. Name another after a # sign.")
    return _Opened(streams, first_part, notes)
