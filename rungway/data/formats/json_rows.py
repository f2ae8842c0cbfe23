"""JSON and JSON Lines, in the shapes that rows come in. Numbers keep their own spelling."""

import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from rungway.data.decoding import TextFile
from rungway.data.errors import DataError, some
from rungway.data.formats.label_studio import is_task, questions_of, task_as_row, unanswered
from rungway.data.limits import (
    MAX_FIELD_CHARACTERS,
    MAX_JSON_DOCUMENT_CHARACTERS,
    MAX_NESTING,
    check_columns,
    check_field,
    check_rows,
)
from rungway.data.source import Source, side_of
from rungway.data.table import Number, ReadOptions, Record, Stream, Table, as_text, column_key, numbers, plain

DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=lambda _: None)
PADDING = " \t\r\n\ufeff"
"""Files that were joined with `cat` have byte order marks between their lines."""
VALUE_START = re.compile(f"[^{PADDING},]")
LONE_SURROGATE = re.compile("[\ud800-\udfff]")
TOO_DEEP = f"the JSON is nested more than {MAX_NESTING} levels deep, the limit"


class Parsed(NamedTuple):
    place: int
    """This is the value's line, or its position in a list, counted from 1."""
    value: Any
    characters: int


def parse_json(text: str, source: str) -> Table:
    """Takes each object as a row, and none as a wrapping of others."""
    file = TextFile(source, partial(io.BytesIO, text.encode()))
    return _plain_rows(file, _read_document(file), ReadOptions()).whole()


def open_json(file: TextFile, options: ReadOptions, part: str | None = None) -> Source:
    """Reads a row on each line, a list of rows, or one object that wraps the rows, the columns or the splits."""
    source = file.source
    document = _read_document(file)
    may_wrap = document is not None and isinstance(document.value, dict) and not is_task(document.value)
    wrapper = document.value if document and may_wrap else {}

    def open_list(records: list[Any], name: str) -> list[Stream]:
        return [_stream_of_list(records, file.characters, name, options)]

    tables = {key: rows for key, value in wrapper.items() if (rows := _rows_in(value))}
    if part is not None or (len(tables) > 1 and any(map(side_of, tables))):
        parts = {key: partial(open_list, rows, f"{source}#{key}") for key, rows in tables.items()}
        return Source.of_parts(source, parts, part)
    records = _unwrap(wrapper)
    if records is not None:
        return Source.whole(source, *open_list(records, source))
    return Source.whole(source, _plain_rows(file, document, options))


def _read_document(file: TextFile) -> Parsed | None:
    """Gives the one value that is the whole file, or None if the file has several."""
    _check_length(f"{file.source}, line {file.longest_line_number}", file.longest_line_length)
    top = list(islice(_values(file), 2))
    return top[0] if len(top) == 1 else None


def _values(file: TextFile) -> Iterator[Parsed]:
    """JSON Lines is read a line at a time. If the first value does not end with its line, the file is read whole."""
    for index, (number, line) in enumerate(_filled_lines(file)):
        try:
            values = list(_parse(line, file.source, number))
        except DataError:
            if index > 0:
                raise
            break
        yield from values
    else:
        return
    _check_length(file.source, file.characters)
    yield from _parse(file.read().rstrip(PADDING), file.source, 1)


def _filled_lines(file: TextFile) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(file.lines(), start=1):
        content = line.strip(PADDING)
        if content.strip():
            yield number, content


def _parse(text: str, source: str, first_line: int) -> Iterator[Parsed]:
    """Values may follow each other, as `jq` prints them, or as `cat` joins files that have no last line end."""
    line = first_line
    previous_start = end = 0
    try:
        while (start := _next_value(text, end)) < len(text):
            line += text.count("\n", previous_start, start)
            value, end = DECODER.raw_decode(text, start)
            yield Parsed(line, value, end - start)
            previous_start = start
    except json.JSONDecodeError as error:
        found = text[error.pos : error.pos + 20].splitlines()
        place = f"at {found[0]!r}" if found else "where it ends, so it may be cut off"
        cause = f"{error.msg.removesuffix(' at')} {place}"
        raise DataError(f"{source}, line {first_line + error.lineno - 1}: not valid JSON ({cause}).") from None
    except RecursionError:
        raise DataError(f"{source}, line {line}: {TOO_DEEP}.") from None


def _next_value(text: str, position: int) -> int:
    match = VALUE_START.search(text, position)
    return match.start() if match else len(text)


def _check_length(where: str, characters: int) -> None:
    if characters > MAX_JSON_DOCUMENT_CHARACTERS:
        raise DataError(
            f"{where}: one JSON value is longer than {MAX_JSON_DOCUMENT_CHARACTERS:,} characters, the limit. "
            "Save the rows as JSON Lines."
        )


def _plain_rows(file: TextFile, document: Parsed | None, options: ReadOptions) -> Stream:
    """Reads the rows of a file in which no object wraps them."""

    def rows() -> Iterator[Parsed]:
        for row in _values(file):
            if _is_list_of(row.value, dict) and all(isinstance(cell, dict) for cell in row.value):
                raise DataError(
                    f"{file.source}, line {row.place}: this list of rows is not the whole file. "
                    "Save all the rows as one list, or as one object on each line."
                )
            yield row

    if document is None:
        return _stream(rows, file.source, "line", options)
    if isinstance(document.value, list):
        return _stream_of_list(document.value, document.characters, file.source, options)
    return _stream(lambda: [document], file.source, "line", options)


def _stream_of_list(records: list[Any], characters: int, source: str, options: ReadOptions) -> Stream:
    def numbered() -> Iterator[Parsed]:
        for number, record in enumerate(records, start=1):
            yield Parsed(number, record, characters // len(records))

    return _stream(numbered, source, "record", options)


def _stream(read: Callable[[], Iterable[Parsed]], source: str, unit: str, options: ReadOptions) -> Stream:
    """Any row may bring a new key, so the columns are known only after a first pass."""
    columns: dict[str, None] = {}
    questions: dict[str, None] = {}
    header = None
    for count, (_, record, _) in enumerate(read(), start=1):
        if count == 1 and _is_header(record, options):
            header = record
        if is_task(record):
            questions |= dict.fromkeys(questions_of(record))
        columns |= dict.fromkeys(_as_object(record, header) or ())
        check_columns(source, len(columns))
        if options.in_memory:
            check_rows(source, count)

    head = Table(source, list(columns | questions), [], [], unit=unit)
    if len(questions) == 1:
        head.marked_label = next(iter(questions))
    elif questions:
        head.note(f"{source}: its annotations answer several questions, {some(questions)}. Each is a column.")
    _check_cells(head.columns, source)
    return Stream(head, partial(_records, read, head, header, list(questions)))


def _records(
    read: Callable[[], Iterable[Parsed]], head: Table, header: list[str] | None, questions: list[str]
) -> Iterator[Record]:
    for place, record, characters in islice(read(), 1 if header else 0, None):
        where = f"{head.source}, {head.unit} {place}"
        row = _as_object(record, header)
        if row is None:
            raise DataError(f'{where}: expected an object such as {{"text": ..., "label": ...}}.')
        if questions and is_task(record):
            row = dict.fromkeys(questions, unanswered(record)) | row
        _check_cells(row.values(), where)
        yield place, [row.get(column) for column in head.columns], characters


def _is_header(record: object, options: ReadOptions) -> bool:
    if options.no_header or not isinstance(record, list) or not all(type(cell) is str for cell in record):
        return False
    return len(options.keys.intersection(map(column_key, record))) > 1


def _as_object(record: object, header: list[str] | None) -> dict[str, Any] | None:
    """The columns of a row that is a list are numbered, beyond those that the header names."""
    if isinstance(record, list):
        named = header or []
        return dict(zip([*named, *numbers(len(record))[len(named) :]], record, strict=False))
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
        elif isinstance(cell, list):
            _check_cells(cell, where, depth + 1)
        elif isinstance(cell, dict):
            _check_cells([*cell, *cell.values()], where, depth + 1)


def _rows_in(value: Any) -> list[Any] | None:
    return value if _is_list_of(value, dict) or _is_list_of(value, list) else _unwrap(value)


def _is_list_of(value: object, kind: type) -> bool:
    return isinstance(value, list) and len(value) > 0 and isinstance(value[0], kind)


def _unwrap(document: Any) -> list[Any] | None:
    """Gives the records inside `{"data": [...]}`, or inside the shapes that pandas writes."""
    if not isinstance(document, dict) or not document:
        return None
    names, rows = document.get("columns"), document.get("data")
    if (  # pandas calls this shape "split".
        isinstance(names, list)
        and isinstance(rows, list)
        and all(isinstance(row, list) and len(row) == len(names) for row in rows)
    ):
        return [dict(zip(map(str, names), row, strict=True)) for row in rows]

    values: list[Any] = list(document.values())
    lists_of_objects: list[list[Any]] = [value for value in values if _is_list_of(value, dict)]
    if len(lists_of_objects) == 1:
        return lists_of_objects[0]
    if len(values) == 1 and _is_list_of(values[0], list):
        return list(values[0])
    return _transposed(document)


def _transposed(document: dict[str, Any]) -> list[Any] | None:
    """Gives the records of an object that has a list or an object for each column, or an object for each row."""
    values = list(document.values())
    if all(isinstance(value, list) for value in values) and len(set(map(len, values))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if not all(isinstance(value, dict) for value in values):
        return None
    if all(key.isdigit() for key in document):
        return values
    if all(value.keys() == values[0].keys() for value in values):
        return [{column: cells[index] for column, cells in document.items()} for index in values[0]]
    return None


@dataclass(frozen=True)
class JsonWriter:
    as_list: bool

    def plan(self, part: Table) -> None:
        part.require_distinct_names()

    def write(self, columns: list[str], parts: Iterable[Table], path: Path) -> list[str]:
        encoder = json.JSONEncoder(ensure_ascii=False, default=as_text)
        opening, separator, closing = ("[\n", ",\n", "\n]\n") if self.as_list else ("", "\n", "\n")
        rows = (row for part in parts for row in part.rows)
        with path.open("w", encoding="utf-8") as file:
            file.write(opening)
            for index, row in enumerate(rows):
                if index > 0:
                    file.write(separator)
                file.write(encoder.encode(dict(zip(columns, map(_json_value, row), strict=True))))
            file.write(closing)
        return []


def _json_value(cell: object) -> object:
    """JSON has neither NaN nor infinity."""
    if isinstance(cell, float) and not math.isfinite(cell):
        return as_text(cell) or None
    return plain(cell)
