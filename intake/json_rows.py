"""JSON and JSON Lines, with numbers kept in their own spelling."""

import json
import re
from collections.abc import Iterator
from typing import Any

from intake.errors import DataError
from intake.table import Number, Table

DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=lambda _: None)
WHITESPACE = re.compile(r"\s*")
SEPARATOR = re.compile(r"\s*,?\s*")
LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def parse_json(text: str, source: str, *, unwrap: bool = True) -> Table:
    """Reads objects one after another, a list of objects, or one object that wraps the rows or the columns."""
    if "\n" not in text:
        text = text.replace("\r", "\n")
    try:
        values = list(_values(text))
    except json.JSONDecodeError as error:
        raise DataError(f"{source}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise DataError(f"{source}: the JSON is nested too deeply to be a table.") from None
    unit = "line" if len({line for line, _ in values}) == len(values) else "record"
    alone = len(values) == 1 and text.lstrip().startswith("{")
    if unwrap and alone and (wrapped := _unwrap(values[0][1])) is not None:
        unit, values = "record", [(0, record) for record in wrapped]

    lines = [line for line, _ in values] if unit == "line" else list(range(1, len(values) + 1))
    table = Table(source, [], [], lines, unit)
    for index, (_, record) in enumerate(values):
        if not isinstance(record, dict):
            raise DataError(f'{table.where(index)}: expected an object such as {{"text": ..., "label": ...}}.')
        if any(isinstance(cell, str) and LONE_SURROGATE.search(cell) for cell in record.values()):
            raise DataError(f"{table.where(index)}: a \\u escape is half of a character, as when an emoji is cut off.")
    table.columns = list(dict.fromkeys(key for _, record in values for key in record))
    table.rows = [[record.get(column) for column in table.columns] for _, record in values]
    return table


def _values(text: str) -> Iterator[tuple[int, Any]]:
    """The top-level values, or the items of a top-level list, each with the line it starts on."""
    position = _skip(WHITESPACE, text, 0)
    in_list = text.startswith("[", position)
    position = _skip(WHITESPACE, text, position + in_list)
    line, counted = 1, 0
    while position < len(text):
        if in_list and text[position] == "]":
            if text[position + 1 :].strip():
                raise json.JSONDecodeError("more follows the list; each row must be an object", text, position)
            return
        line, counted = line + text.count("\n", counted, position), position
        value, position = DECODER.raw_decode(text, position)
        yield line, value
        position = _skip(SEPARATOR, text, position)
    if in_list:
        raise json.JSONDecodeError("the list is never closed; the file may be cut off", text, position)


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position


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
        return [{column: part.get(key) for column, part in document.items()} for key in parts[0]]
    return None
