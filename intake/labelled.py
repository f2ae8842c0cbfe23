"""Labelled rows for a saved model to be scored on."""

from intake.columns import header_names
from intake.errors import DataError
from intake.reading import open_source
from intake.rows import Row, RowReader
from intake.settings import DataSettings
from intake.source import WHOLE
from intake.table import ReadOptions
from intake.text_finder import TextFinder


def load_labelled(settings: DataSettings, finder: TextFinder) -> tuple[list[Row], list[str]]:
    """Reads `settings.train`; of data that has splits, the test split. Gives notes for the user too."""
    names = [*header_names(settings), *finder.trained.columns]
    options = ReadOptions(names, finder.columns, settings.encoding, no_header=settings.no_header)
    source = open_source(address := str(settings.train), options)
    streams = source.tables("test")
    if (first := next((part for stream in streams for part in stream.parts()), None)) is None:
        raise DataError(f"{address}: there are no rows.")
    columns = [first.columns[at] for at in finder.columns(first)]
    pair = columns.pop() if finder.trained.pair_column else None
    reader = RowReader(settings.model_copy(update={"text_column": columns, "pair_column": pair}))
    reader.settle_labels(rows := reader.read(streams)[None])
    split = [f"{address}: its test split was read. Name another after a # sign."] * (WHOLE not in source.sides)
    return rows, list(dict.fromkeys([*source.notes, *reader.notes, *split]))
