"""Writes a table a part at a time, in the format that the file's name asks for."""

from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from intake.errors import DataError
from intake.formats.delimited import DelimitedWriter
from intake.formats.json_rows import JsonWriter
from intake.reading import JSON_SUFFIXES, SUFFIXES
from intake.table import Table
from intake.writing import replacing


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
        from intake.formats.parquet import ParquetWriter

        return ParquetWriter()
    if suffix == ".xlsx":
        from intake.formats.workbook import WorkbookWriter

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
