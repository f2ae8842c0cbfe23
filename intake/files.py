"""Opens a file of any supported format as a table, and writes one in the format that its name asks for."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from intake.decoding import OLD_OFFICE, ZIP, open_bytes, open_text
from intake.errors import DataError
from intake.formats.delimited import DelimitedWriter, open_delimited
from intake.formats.json_rows import JsonWriter, open_json
from intake.limits import MAX_DATASET_BYTES, MAX_ROWS, check_rows, spell
from intake.table import ReadOptions, Stream, Table
from intake.writing import replacing

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SUFFIXES = (".parquet", *JSON_SUFFIXES, ".csv", ".tsv")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
WITH_SHEET = re.compile(r"(.+?\.xls[xm])#(.+)", re.IGNORECASE)
LOOKS_LIKE_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
LOOKS_LIKE_MARKUP = re.compile(r"\s*<(!doctype|html|\?xml|table)\b", re.IGNORECASE)


def split_sheet(path: Path) -> tuple[Path, str | None]:
    """FILE.xlsx#SHEET as the file and the sheet."""
    match = WITH_SHEET.fullmatch(path.name)
    return (path.with_name(match[1]), match[2]) if match and not path.exists() else (path, None)


def open_table(path: Path, options: ReadOptions, source: str | None = None) -> Stream:
    """`source` is what messages call the file."""
    path, sheet = split_sheet(path)
    source, suffix = source or str(path), path.suffix.lower()
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "a pipe or a device, which cannot be read twice"
        raise DataError(f"{source}: this is {kind}. Name a file.")
    with open_bytes(path, source) as raw:
        magic = raw.read(4)
    if options.in_memory and path.stat().st_size > MAX_DATASET_BYTES:
        raise DataError(
            f"{source}: the file is larger than {spell(MAX_DATASET_BYTES)}, the limit for training. Use a sample."
        )
    _check_name(source, suffix, magic)

    # These two import their libraries, which the other formats should not wait for.
    if suffix in WORKBOOK_SUFFIXES:
        from intake.formats.workbook import open_workbook

        return open_workbook(path, source, sheet, options)
    if suffix == ".parquet" or magic == b"PAR1":
        from intake.formats.parquet import open_parquet

        return open_parquet(path, source, options)

    file = open_text(path, source, options.encoding)
    start = file.start(1000)
    if LOOKS_LIKE_MARKUP.match(start):
        raise DataError(f"{source}: this is a web page or XML, not a table; download or save the data as CSV or .xlsx.")
    if suffix in JSON_SUFFIXES or LOOKS_LIKE_JSON.match(start):
        if options.in_memory and file.line_count > MAX_ROWS:  # far sooner than parsing them would
            check_rows(source, sum(line.startswith("{") for line in file.lines()))
        stream = open_json(file.open, source, in_memory=options.in_memory)
        stream.head.notes += file.notes
        return stream
    return open_delimited(file, options, prefer="\t" if suffix == ".tsv" else ",")[0]


def _check_name(source: str, suffix: str, magic: bytes) -> None:
    if magic == OLD_OFFICE:
        cause = "this is an old .xls Excel workbook, or one with a password; save it as .xlsx without one, or as CSV"
    elif magic == ZIP and suffix in (".ods", ".numbers", ".xlsb"):
        cause = f"{suffix} files cannot be read; save it as .xlsx or CSV"
    elif magic == ZIP and suffix not in WORKBOOK_SUFFIXES:
        cause = "this is an Excel workbook or a zip archive; end its name with .xlsx, or unpack it"
    elif magic != ZIP and suffix in WORKBOOK_SUFFIXES:
        cause = "this is not an Excel workbook, despite its name; if it is CSV, end its name with .csv"
    else:
        return
    raise DataError(f"{source}: {cause}.")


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
