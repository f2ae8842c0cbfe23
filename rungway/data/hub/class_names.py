"""Hub datasets store a class as its position among the README's names, and a row that has no label as -1."""

import re
from collections.abc import Iterator

from rungway.data.errors import DataError, some
from rungway.data.table import Record, Stream, as_text, class_name

INTEGER = re.compile(r"-1|0|[1-9][0-9]{0,17}")


def with_class_names(stream: Stream, names: dict[str, list[str]]) -> Stream:
    head = stream.head
    by_position = {column: dict(enumerate(known)) for column, known in names.items()}
    numeric = {column for column, known in names.items() if any(map(INTEGER.fullmatch, known))}

    def named(column: str, cell: object) -> object:
        items = cell if isinstance(cell, list) else [cell]
        if not items or not all(INTEGER.fullmatch(as_text(item)) for item in items):
            return cell
        numbers, known = [int(as_text(item)) for item in items], names[column]
        # Where the names are themselves numbers, text may be a name rather than a position.
        if column in numeric and type(items[0]) is str and (-1 not in numbers or "-1" in known):
            return cell
        if max(numbers) >= len(known):
            cause = f"column {column!r} holds {max(numbers)}, but the README only names {some(known)}, from 0"
            raise DataError(f"{head.source}: {cause}. Download the file and name that, to read its numbers as typed.")
        return class_name(numbers if cell is items else numbers[0], by_position[column])

    def records() -> Iterator[Record]:
        for line, cells, size in stream.records():
            pairs = zip(head.columns, cells, strict=True)
            yield line, [named(name, cell) if names.get(name) else cell for name, cell in pairs], size

    return Stream(head, records)
