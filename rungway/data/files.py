"""Opens a file of any supported format as a table, and writes one in the format that its name asks for."""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Protocol

from rungway.data.archives import Entry, decompressed, members
from rungway.data.decoding import OLD_OFFICE, ZIP, examine
from rungway.data.errors import DataError
from rungway.data.folders import files_in, open_folder
from rungway.data.formats.delimited import DelimitedWriter, open_delimited
from rungway.data.formats.fasttext import is_fasttext, open_fasttext
from rungway.data.formats.json_rows import JsonWriter, open_json
from rungway.data.limits import MAX_ROWS, check_rows, check_size
from rungway.data.source import WHOLE, Source
from rungway.data.table import ReadOptions, Stream, Table
from rungway.files import replacing

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SUFFIXES = (".parquet", *JSON_SUFFIXES, ".csv", ".tsv")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
WITH_PART = re.compile(r"(.+?\.(?:xls[xm]|json|zip|gz|bz2|xz))#(.+)", re.IGNORECASE)
LOOKS_LIKE_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
LOOKS_LIKE_MARKUP = re.compile(r"\s*<(!doctype|html|\?xml|table)\b", re.IGNORECASE)
MOST_NESTED_ARCHIVES = 3


def split_part(path: Path) -> tuple[Path, str | None]:
    """FILE#PART as the file, and its sheet or split."""
    match = WITH_PART.fullmatch(path.name)
    return (path.with_name(match[1]), match[2]) if match and not path.exists() else (path, None)


def open_path(path: Path, options: ReadOptions, source: str | None = None) -> Source:
    """`source` is what messages call the file or folder."""
    path, part = split_part(path)
    source = source or str(path)
    if path.is_dir():
        return open_folder(source, files_in(path, source), options, part, _open_entry)
    if path.exists() and not path.is_file():
        raise DataError(f"{source}: this is a pipe or a device, which cannot be read twice. Name a file.")
    return _open_entry(Entry.on_disk(path, source), options, part)


def open_table(path: Path, options: ReadOptions, source: str | None = None) -> Stream:
    """For a file that is to hold one table."""
    if WHOLE not in (found := open_path(path, options, source)).sides:
        raise DataError(f"{found.name}: this file holds several splits. Download it, and name it on its own.")
    [stream] = found.tables(WHOLE)
    stream.head.notes += found.notes
    return stream


def _open_entry(entry: Entry, options: ReadOptions, part: str | None, depth: int = 0) -> Source:
    if options.in_memory:
        check_size(entry.source, entry.size)
    entry = decompressed(entry, options.in_memory)
    source, suffix, start = entry.source, entry.suffix, entry.start(262)
    _check_name(source, suffix, start)
    # These two import their libraries, which the other formats should not wait for.
    if suffix in WORKBOOK_SUFFIXES:
        from rungway.data.formats.workbook import open_workbook

        return Source.whole(source, open_workbook(entry.as_path(), source, part, options))
    if start.startswith(ZIP):
        if PurePosixPath("[Content_Types].xml") in (files := members(entry, options.in_memory)):
            raise DataError(
                f"{source}: this is an Office document. If it is an Excel workbook, end its name with .xlsx."
            )
        if depth == MOST_NESTED_ARCHIVES:
            raise DataError(f"{source}: there are too many archives inside each other. Unpack them.")
        return open_folder(source, files, options, part, partial(_open_entry, depth=depth + 1))
    if suffix == ".parquet" or start.startswith(b"PAR1"):
        from rungway.data.formats.parquet import open_parquet

        found = Source.whole(source, open_parquet(entry.as_path(), source, options))
    else:
        found = _open_text(entry, options, part)
    if part and suffix not in JSON_SUFFIXES:
        raise DataError(f"{source}: it is one table, and has no part {part!r}.")
    return found


def _open_text(entry: Entry, options: ReadOptions, part: str | None) -> Source:
    file = examine(source := entry.source, entry.open, options.encoding)
    if LOOKS_LIKE_MARKUP.match(start := file.start(20_000)):
        raise DataError(f"{source}: this is a web page or XML, not a table; download or save the data as CSV or .xlsx.")
    if entry.suffix in JSON_SUFFIXES or LOOKS_LIKE_JSON.match(start):
        if options.in_memory and file.line_count > MAX_ROWS:  # far sooner than parsing them would
            check_rows(source, sum(line.startswith("{") for line in file.lines()))
        found = open_json(file.open, source, options, part)
        found.notes.extend(file.notes)
        return found
    if is_fasttext(start, options):
        return Source.whole(source, open_fasttext(file))
    return Source.whole(source, open_delimited(file, options, {".tsv": "\t", ".csv": ","}.get(entry.suffix))[0])


def _check_name(source: str, suffix: str, start: bytes) -> None:
    if start.startswith(OLD_OFFICE):
        cause = "this is an old .xls Excel workbook, or one with a password; save it as .xlsx without one, or as CSV"
    elif start.startswith(ZIP) and suffix in (".ods", ".numbers", ".xlsb"):
        cause = f"{suffix} files cannot be read; save it as .xlsx or CSV"
    elif not start.startswith(ZIP) and suffix in WORKBOOK_SUFFIXES:
        cause = "this is not an Excel workbook, despite its name; if it is CSV, end its name with .csv"
    elif start[257:] == b"ustar" and b"\0" in start:
        cause = "this is a tar archive; unpack it, and name its folder"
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
        from rungway.data.formats.parquet import ParquetWriter

        return ParquetWriter()
    if suffix == ".xlsx":
        from rungway.data.formats.workbook import WorkbookWriter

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


def refuse_to_overwrite(out: Path, addresses: list[str]) -> None:
    files = (split_part(Path(address))[0] for address in addresses)
    if out.exists() and any(file.exists() and out.samefile(file) for file in files):
        raise DataError(f"{out}: --out would overwrite the input. Choose another name.")
