"""JSON and JSON Lines, with numbers kept in their own spelling."""

import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from intake.decoding import CHUNK
from intake.errors import DataError
from intake.limits import (
    MAX_COLUMNS,
    MAX_FIELD_CHARACTERS,
    MAX_JSON_OBJECT_CHARACTERS,
    MAX_NESTING,
    check_columns,
    check_field,
    check_rows,
)
from intake.table import Number, Record, Stream, Table, as_text, plain

DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=lambda _: None)
# Files joined with `cat` have byte order marks and DOS end marks between their rows.
BLANK = re.compile(r"[\s\ufeff\x1a]*")
SEPARATOR = re.compile(r"[\s\ufeff\x1a]*,?[\s\ufeff\x1a]*")
LONE_SURROGATE = re.compile("[\ud800-\udfff]")
LONGEST_TOKEN = 16
"""An error this near the end of what has been read may only mean that a literal or an escape was cut in two."""
TOO_DEEP = f"the JSON is nested more than {MAX_NESTING} levels deep, the limit"

Opener = Callable[[], AbstractContextManager[TextIO]]
Value = tuple[int, Any, int]
"""The line that a value starts on, the value, and its length."""


def parse_json(text: str, source: str, *, unwrap: bool = True) -> Table:
    return open_json(partial(io.StringIO, text), source, unwrap=unwrap).whole()


def open_json(open_text: Opener, source: str, *, unwrap: bool = True, in_memory: bool = True) -> Stream:
    """Reads objects one after another, a list of objects, or one object that wraps the rows or the columns."""
    values: Callable[[], Iterable[Value]] = partial(_values, open_text, source)
    if unwrap and (wrapped := _wrapped(open_text, source)) is not None:
        values = wrapped.__iter__

    # Any row may bring a new key, so the columns are known only after a first pass.
    columns: dict[str, object] = {}
    head, previous = Table(source, [], [], []), 0
    for count, (line, record, _) in enumerate(values(), 1):
        if line == previous:
            head.unit = "record"
        previous = line
        if isinstance(record, dict):
            columns.update(record)
            if len(columns) > MAX_COLUMNS:
                check_columns(source, len(columns))
        if in_memory:
            check_rows(source, count)
    head.columns = list(columns)
    _check_cells(head.columns, source)
    return Stream(head, partial(_records, values, head))


def _records(values: Callable[[], Iterable[Value]], head: Table) -> Iterator[Record]:
    for count, (line, record, length) in enumerate(values(), 1):
        place = line if head.unit == "line" else count
        where = f"{head.source}, {head.unit} {place}"
        if not isinstance(record, dict):
            raise DataError(f'{where}: expected an object such as {{"text": ..., "label": ...}}.')
        _check_cells(record.values(), where)
        yield place, list(map(record.get, head.columns)), length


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


def _wrapped(open_text: Opener, source: str) -> list[Value] | None:
    """The rows of a file that is one object around them all."""
    with open_text() as file:
        if _Cursor(file, source).skip(BLANK) != "{":
            return None
    first, *more = islice(_values(open_text, source), 2)
    if more or (records := _unwrap(first[1])) is None:
        return None
    return [(0, record, first[2] // len(records)) for record in records]


def _values(open_text: Opener, source: str) -> Iterator[Value]:
    """The top-level values, or the items of a top-level list."""
    with open_text() as file:
        cursor = _Cursor(file, source)
        in_list = cursor.skip(BLANK) == "["
        cursor.position += in_list
        following = cursor.skip(BLANK)
        while following:
            if in_list and following == "]":
                cursor.position += 1
                if cursor.skip(BLANK):
                    raise cursor.invalid("more follows the list; each row must be an object")
                return
            yield cursor.value()
            following = cursor.skip(SEPARATOR)
        if in_list:
            raise cursor.invalid("the list is never closed; the file may be cut off")


class _Cursor:
    """A place in a file, of which only the current value and what follows it in the same chunk are held."""

    def __init__(self, file: TextIO, source: str) -> None:
        self._file, self._source = file, source
        self._text = file.read(CHUNK)
        self._line_end = "\r" if "\r" in self._text and "\n" not in self._text else "\n"
        self.position, self._counted, self._line = 0, 0, 1

    def skip(self, pattern: re.Pattern[str]) -> str:
        """Returns the character that follows, or nothing at the end of the file."""
        while True:
            match = pattern.match(self._text, self.position)
            self.position = match.end() if match else self.position
            if self.position < len(self._text) or not self._read_more():
                return self._text[self.position : self.position + 1]

    def value(self) -> Value:
        line = self._count_lines()
        while True:
            try:
                value, end = DECODER.raw_decode(self._text, self.position)
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - LONGEST_TOKEN
                if cut and self._read_more():
                    continue
                self.position = error.pos
                found = self._text[error.pos : error.pos + 20].splitlines()[:1]
                raise self.invalid(error.msg.removesuffix(" at") + (f" at {found[0]!r}" if found else "")) from None
            except RecursionError:
                raise DataError(f"{self._source}, line {line}: {TOO_DEEP}.") from None
            length, self.position = end - self.position, end
            return line, value, length

    def invalid(self, cause: str) -> DataError:
        return DataError(f"{self._source}, line {self._count_lines()}: not valid JSON ({cause}).")

    def _count_lines(self) -> int:
        self._line += self._text.count(self._line_end, self._counted, self.position)
        self._counted = self.position
        return self._line

    def _read_more(self) -> bool:
        line, held = self._count_lines(), len(self._text) - self.position
        if held > MAX_JSON_OBJECT_CHARACTERS:
            raise DataError(
                f"{self._source}, line {line}: one JSON value is longer than {MAX_JSON_OBJECT_CHARACTERS:,} "
                "characters, the limit. Save the rows as JSON Lines."
            )
        # A value is parsed again from its start, so growing fourfold keeps the total work linear.
        more = self._file.read(max(CHUNK, min(3 * held, MAX_JSON_OBJECT_CHARACTERS + 1 - held)))
        if more:
            self._text, self.position, self._counted = self._text[self.position :] + more, 0, 0
        return bool(more)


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
