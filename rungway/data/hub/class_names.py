"""Hub datasets store a class as its position among the README's names, and a row that has no label as -1."""

import re
from collections.abc import Iterator

from rungway.data.errors import DataError, some
from rungway.data.table import Record, Stream, as_text, class_name

INTEGER = re.compile(r"-1|0|[1-9][0-9]{0,17}")


def with_class_names(stream: Stream, names: dict[str, list[str]]) -> Stream:
    head = stream.head
    by_position = {column: dict(enumerate(classes)) for column, classes in names.items()}
    named_by_numbers = {column for column, classes in names.items() if any(map(INTEGER.fullmatch, classes))}

    def named(column: str, cell: object) -> object:
        items = cell if isinstance(cell, list) else [cell]
        if not items or not all(INTEGER.fullmatch(as_text(item)) for item in items):
            return cell
        positions = [int(as_text(item)) for item in items]
        classes = names[column]
        is_unlabelled = -1 in positions and "-1" not in classes
        # Where the names are themselves numbers, text may be a name rather than a position.
        if column in named_by_numbers and type(items[0]) is str and not is_unlabelled:
            return cell
        if max(positions) >= len(classes):
            cause = f"column {column!r} holds {max(positions)}, but the README only names {some(classes)}, from 0"
            raise DataError(f"{head.source}: {cause}. Download the file and name that, to read its numbers as typed.")
        return class_name(positions if isinstance(cell, list) else positions[0], by_position[column])

    def records() -> Iterator[Record]:
        for line, cells, size in stream.records():
            by_column = zip(head.columns, cells, strict=True)
            yield line, [named(column, cell) if names.get(column) else cell for column, cell in by_column], size

    return Stream(head, records)
