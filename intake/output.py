"""Writes a table a part at a time, in the format that the file's name asks for."""

import csv
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from operator import ne
from pathlib import Path
from typing import Protocol

from intake.errors import DataError
from intake.reading import JSON_SUFFIXES, SUFFIXES
from intake.table import Table, as_text, plain
from intake.writing import defuse, replacing


class Writer(Protocol):
    def plan(self, part: Table) -> None:
        """Is shown every part before any is written. Raises DataError for what the format cannot hold."""

    def write(self, columns: list[str], parts: Iterable[Table], path: Path) -> list[str]:
        """Returns notes for the user."""


def writer_for(path: Path, *, verbatim: bool = False) -> Writer:
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        return DelimitedWriter("\t" if suffix == ".tsv" else ",", verbatim)
    if suffix in JSON_SUFFIXES:
        return JsonWriter(as_list=suffix == ".json")
    if suffix == ".parquet":
        from intake.formats.parquet_output import ParquetWriter

        return ParquetWriter()
    if suffix == ".xlsx":
        from intake.formats.workbook_output import WorkbookWriter

        return WorkbookWriter()
    raise DataError(f"{path}: cannot tell which format to write. End the name with {', '.join(SUFFIXES)} or .xlsx.")


def write_table(writer: Writer, columns: list[str], parts: Iterable[Table], path: Path) -> list[str]:
    """`path` changes only once the last part is written."""
    try:
        with replacing(path) as scratch:
            scratch.touch()  # a folder that cannot be written to shows before any work is done
            return writer.write(columns, parts, scratch)
    except OSError as error:
        raise DataError(f"{path}: cannot be written ({error.strerror or error}).") from None


@dataclass(frozen=True)
class DelimitedWriter:
    delimiter: str
    verbatim: bool

    def plan(self, part: Table) -> None:
        """Anything fits."""

    def write(self, columns: list[str], parts: Iterable[Table], path: Path) -> list[str]:
        defused = 0
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter=self.delimiter)
            for row in chain([list[object](columns)], (row for part in parts for row in part.rows)):
                cells = list(map(as_text, row))
                safe = cells if self.verbatim else list(map(defuse, cells))
                defused += sum(map(ne, cells, safe))
                writer.writerow(safe)
        note = (
            f"Cells that a spreadsheet would run as a formula were given a leading apostrophe: {defused:,}. "
            "Use --verbatim or another format to keep them as they are."
        )
        return [note] if defused else []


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
