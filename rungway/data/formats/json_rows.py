"""JSON and JSON Lines, in the shapes that rows come in."""

import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from rungway.data.errors import DataError, some
from rungway.data.formats.json_values import BLANK, TOO_DEEP, Cursor, Opener, Value, values_in
from rungway.data.formats.label_studio import is_task, questions_of, task_as_row, unanswered
from rungway.data.limits import MAX_COLUMNS, MAX_FIELD_CHARACTERS, MAX_NESTING, check_columns, check_field, check_rows
from rungway.data.source import Source, side_of
from rungway.data.table import ReadOptions, Record, Stream, Table, as_text, column_key, numbers, plain

LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def parse_json(text: str, source: str) -> Table:
    """Each object as a row, with none taken for a wrapping of others."""
    return _stream(partial(values_in, partial(io.StringIO, text), source), source, ReadOptions()).whole()


def open_json(open_text: Opener, source: str, options: ReadOptions, part: str | None = None) -> Source:
    """Reads rows one after another, a list of rows, or one object that wraps the rows, the columns or the splits."""
    document, length = _only_object(open_text, source)

    def held(records: list[Any], name: str = source) -> list[Stream]:
        return [_stream([(0, record, length // len(records)) for record in records].__iter__, name, options)]

    tables = {key: rows for key, value in document.items() if (rows := _rows_in(value))}
    if part is not None or (len(tables) > 1 and any(map(side_of, tables))):
        return Source.of_parts(
            source, {key: partial(held, rows, f"{source}#{key}") for key, rows in tables.items()}, part
        )
    if (records := _unwrap(document)) is not None:
        return Source.whole(source, *held(records))
    return Source.whole(source, _stream(partial(values_in, open_text, source), source, options))


def _stream(values: Callable[[], Iterable[Value]], source: str, options: ReadOptions) -> Stream:
    """Any row may bring a new key, so the columns are known only after a first pass."""
    columns, questions = dict[str, object](), dict[str, None]()
    head, previous, names = Table(source, [], [], []), 0, None
    for count, (line, record, _) in enumerate(values(), 1):
        if line == previous:
            head.unit = "record"
        previous = line
        if count == 1 and _is_header(record, options):
            names = record
        if is_task(record):
            questions |= dict.fromkeys(questions_of(record))
        columns.update(_as_object(record, names) or {})
        if len(columns) > MAX_COLUMNS:
            check_columns(source, len(columns))
        if options.in_memory:
            check_rows(source, count)
    head.columns = list(columns | questions)
    if len(questions) == 1:
        head.marked_label = next(iter(questions))
    elif questions:
        head.note(f"{source}: its annotations answer several questions, {some(questions)}. Each is a column.")
    _check_cells(head.columns, source)
    return Stream(head, partial(_records, values, head, names, questions))


def _records(
    values: Callable[[], Iterable[Value]], head: Table, names: list[str] | None, questions: Iterable[str]
) -> Iterator[Record]:
    for count, (line, record, length) in islice(enumerate(values(), 1), bool(names), None):
        place = line if head.unit == "line" else count
        where = f"{head.source}, {head.unit} {place}"
        if (row := _as_object(record, names)) is None:
            raise DataError(f'{where}: expected an object such as {{"text": ..., "label": ...}}.')
        if questions and is_task(record):
            row = dict.fromkeys(questions, unanswered(record)) | row
        _check_cells(row.values(), where)
        yield place, list(map(row.get, head.columns)), length


def _is_header(record: object, options: ReadOptions) -> bool:
    names = record if isinstance(record, list) and all(type(cell) is str for cell in record) else []
    return not options.no_header and len(options.keys.intersection(map(column_key, names))) > 1


def _as_object(record: object, names: list[str] | None) -> dict[str, Any] | None:
    """The columns of a row that is a list are numbered, beyond those that a first row has named."""
    if isinstance(record, list):
        return dict(zip([*(names or []), *numbers(len(record))[len(names or []) :]], record, strict=False))
    if isinstance(record, dict):
        return task_as_row(record) if is_task(record) else record
    return None


def _check_cells(cells: Iterable[object], where: str, depth: int = 1) -> None:
    if depth > MAX_NESTING:
        raise DataError(f"{where}: {TOO_DEEP}.")
    for cell in cells:
        if isinstance(cell, str):
            if len(cell) > MAX_FIELD_CHARACTERS:
                check_field(where, len(cell))
            if not cell.isascii() and LONE_SURROGATE.search(cell):
                raise DataError(f"{where}: a \\u escape is half of a character, as when an emoji is cut off.")
        elif isinstance(cell, list | dict):
            _check_cells(cell if isinstance(cell, list) else [*cell, *cell.values()], where, depth + 1)


def _only_object(open_text: Opener, source: str) -> tuple[dict[str, Any], int]:
    """The object that is the whole file, and its length. Empty for any other file."""
    with open_text() as file:
        if Cursor(file, source).skip(BLANK) != "{":
            return {}, 0
    first, *more = islice(values_in(open_text, source), 2)
    return ({}, 0) if more or is_task(first[1]) else first[1:]


def _rows_in(value: Any) -> list[Any] | None:
    return value if isinstance(value, list) and value and isinstance(value[0], dict | list) else _unwrap(value)


def _unwrap(document: Any) -> list[Any] | None:
    """The records inside `{"data": [...]}`, or inside the column-wise shapes that pandas writes."""
    if not isinstance(document, dict) or not document:
        return None
    if isinstance(document.get("columns"), list) and isinstance(rows := document.get("data"), list):
        names = document["columns"]
        if all(isinstance(row, list) and len(row) == len(names) for row in rows):
            return [dict(zip(map(str, names), row, strict=True)) for row in rows]
    parts = list(document.values())
    lists = [part for part in parts if isinstance(part, list) and part and isinstance(part[0], dict)]
    if len(lists) == 1:
        return lists[0]
    if len(parts) == 1 and isinstance(parts[0], list) and parts[0] and isinstance(parts[0][0], list):
        return parts[0]
    if all(isinstance(part, list) for part in parts) and len(set(map(len, parts))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*parts, strict=True)]
    if all(isinstance(part, dict) for part in parts):
        if all(key.isdigit() for key in document):
            return parts
        if all(part.keys() == parts[0].keys() for part in parts):
            return [{column: part[key] for column, part in document.items()} for key in parts[0]]
    return None


@dataclass(frozen=True)
class JsonWriter:
    as_list: bool

    def plan(self, part: Table) -> None:
        part.require_distinct_names()

    def write(self, columns: list[str], parts: Iterable[Table], path: Path) -> list[str]:
        encode = json.JSONEncoder(ensure_ascii=False, default=as_text).encode
        opening, separator, closing = ("[\n", ",\n", "\n]\n") if self.as_list else ("", "\n", "\n")
        with path.open("w", encoding="utf-8") as file:
            file.write(opening)
            for index, row in enumerate(row for part in parts for row in part.rows):
                cells = map(_json_value, row)
                file.write((separator if index else "") + encode(dict(zip(columns, cells, strict=True))))
            file.write(closing)
        return []


def _json_value(cell: object) -> object:
    """JSON has neither NaN nor infinity."""
    return (as_text(cell) or None) if isinstance(cell, float) and not math.isfinite(cell) else plain(cell)
