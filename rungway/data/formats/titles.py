"""What stands above a table, and is skipped. It must not be some of the table's own rows."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from rungway.data.errors import DataError
from rungway.data.table import SAMPLE_ROWS, TITLE_ROWS, Stream


def check_titles(stream: Stream, titles: Sequence[tuple[int, Sequence[str]]]) -> None:
    """`titles` are the lines above the header, where sorting a sheet together with its header leaves rows."""
    head, seen = stream.head, Counter[tuple[int, object]]()
    named = sum(map(bool, head.columns))
    if not (full := [(line, cells) for line, cells in titles if sum(map(bool, map(str.strip, cells))) >= named]):
        return
    with suppress(DataError):  # reading the rows will name the line
        for _, row, _ in islice(stream.records(), SAMPLE_ROWS):
            seen.update(each for each in enumerate(row) if each[1])
    for line, cells in full:
        if any(map(seen.__contains__, enumerate(cells))):
            raise DataError(
                f"{head.source}, {head.unit} {line}: this looks like a row, but it stands above the header. "
                "Move the header to the top."
            )
    head.note(f"{head.source}, {head.unit} {full[0][0]} was skipped as a title, with all else above the header.")


def titles_without_header(rows: Sequence[tuple[int, Sequence[str]]]) -> int:
    """How many of the first rows are titles. `rows` has those that are not blank, each with its line.

    A title fills one cell. So does a text with no label, and therefore an empty row must follow it, or else it must
    lack the separators that all of a long table's rows have.
    """
    lone = next((at for at, (_, cells) in enumerate(rows[:TITLE_ROWS]) if sum(map(bool, map(str.strip, cells))) > 1), 0)
    if all(bool(cells[1:]) == (at >= lone) for at, (_, cells) in enumerate(rows)) and rows[lone + TITLE_ROWS // 2 :]:
        return lone
    return max((at for at in range(1, lone + 1) if rows[at][0] > rows[at - 1][0] + 1), default=0)
