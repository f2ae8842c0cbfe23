"""New rows for a saved model to be scored or checked on."""

from rungway.data.columns import header_names
from rungway.data.errors import DataError
from rungway.data.reading import open_source
from rungway.data.rows import Row, RowReader
from rungway.data.settings import DataSettings
from rungway.data.source import WHOLE
from rungway.data.table import ReadOptions, Stream, Table
from rungway.data.text_finder import TextFinder


def load_labelled(settings: DataSettings, finder: TextFinder) -> tuple[list[Row], list[str]]:
    """Reads `settings.train`; of data that has splits, the test split. Gives notes for the user too."""
    streams, first, notes = _open(settings, finder)
    columns = [first.columns[at] for at in finder.columns(first)]
    pair = columns.pop() if finder.trained.pair_column else None
    reader = RowReader(settings.model_copy(update={"text_column": columns, "pair_column": pair}))
    reader.settle_labels(rows := reader.read(streams)[None])
    return rows, list(dict.fromkeys([*notes, *reader.notes]))


def load_texts(settings: DataSettings, finder: TextFinder) -> list[str | tuple[str, str]]:
    """The same rows' texts, which need no labels."""
    parts = (part for stream in _open(settings, finder)[0] for part in stream.parts())
    if not (texts := [text for part in parts for text in finder.texts(part, finder.columns(part)) if text]):
        raise DataError(f"{settings.train}: no row has a text.")
    return texts


def _open(settings: DataSettings, finder: TextFinder) -> tuple[list[Stream], Table, list[str]]:
    names = [*header_names(settings), *finder.trained.columns]
    options = ReadOptions(names, finder.columns, settings.encoding, no_header=settings.no_header)
    source = open_source(address := str(settings.train), options)
    streams = source.tables("test")
    if (first := next((part for stream in streams for part in stream.parts()), None)) is None:
        raise DataError(f"{address}: there are no rows.")
    split = [f"{address}: its test split was read. Name another after a # sign."] * (WHOLE not in source.sides)
    return streams, first, [*source.notes, *split]
