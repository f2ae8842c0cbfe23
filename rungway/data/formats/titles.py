"""What stands above a table, and is skipped. It must not be some of the table's own rows."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from rungway.data.errors import DataError
from rungway.data.table import SAMPLE_ROWS, TITLE_ROWS, Stream

NumberedRows = Sequence[tuple[int, Sequence[str]]]


def filled_count(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def check_titles(stream: Stream, titles: NumberedRows) -> None:
    """`titles` are the lines above the header, where sorting a sheet together with its header leaves rows."""
    head = stream.head
    named_columns = sum(1 for name in head.columns if name)
    full_titles = [(line, cells) for line, cells in titles if filled_count(cells) >= named_columns]
    if not full_titles:
        return
    known_values: set[tuple[int, object]] = set()
    with suppress(DataError):  # Reading the rows will name the line.
        for _, row, _ in islice(stream.records(), SAMPLE_ROWS):
            known_values.update((column, cell) for column, cell in enumerate(row) if cell)
    for line, cells in full_titles:
        if not known_values.isdisjoint(enumerate(cells)):
            raise DataError(
                f"{head.source}, {head.unit} {line}: this looks like a row, but it stands above the header. "
                "Move the header to the top."
            )
    first_line, _ = full_titles[0]
    head.note(f"{head.source}, {head.unit} {first_line} was skipped as a title, with all else above the header.")


def titles_without_header(rows: NumberedRows) -> int:
    """Counts the titles among the first rows. `rows` has those that are not blank, each with its line.

    A title fills one cell. So does a text with no label, and therefore an empty row must follow it, or else it must
    lack the separators that all of a long table's rows have.
    """
    lines = [line for line, _ in rows]
    table = [cells for _, cells in rows]
    first_wide = next((index for index, cells in enumerate(table[:TITLE_ROWS]) if filled_count(cells) > 1), 0)
    above, below = table[:first_wide], table[first_wide:]
    is_long = len(below) > TITLE_ROWS // 2
    if is_long and all(len(cells) <= 1 for cells in above) and all(len(cells) > 1 for cells in below):
        return first_wide
    after_empty_rows = [index for index in range(1, first_wide + 1) if lines[index] > lines[index - 1] + 1]
    return max(after_empty_rows, default=0)
