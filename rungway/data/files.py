"""Opens a file of any supported format as a table, and writes one in the format that its name asks for."""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Protocol

from rungway.data.archives import DataFile, decompressed, zip_members
from rungway.data.decoding import OLD_OFFICE, ZIP, open_text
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
DELIMITERS_BY_SUFFIX = {".csv": ",", ".tsv": "\t"}
SUFFIXES = (".parquet", *JSON_SUFFIXES, *DELIMITERS_BY_SUFFIX)
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
WITH_PART = re.compile(r"(.+?\.(?:xls[xm]|json|zip|gz|bz2|xz))#(.+)", re.IGNORECASE)
LOOKS_LIKE_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
LOOKS_LIKE_MARKUP = re.compile(r"\s*<(!doctype|html|\?xml|table)\b", re.IGNORECASE)
SAMPLE_CHARACTERS = 20_000
TAR_SIGNATURE = b"ustar"
TAR_SIGNATURE_OFFSET = 257
MAX_NESTED_ARCHIVES = 3


def split_part(path: Path) -> tuple[Path, str | None]:
    """Splits FILE#PART into the file and its sheet or split."""
    match = WITH_PART.fullmatch(path.name)
    if match is None or path.exists():
        return path, None
    return path.with_name(match[1]), match[2]


def open_path(path: Path, options: ReadOptions, source: str | None = None) -> Source:
    """`source` is what messages call the file or folder."""
    path, part = split_part(path)
    source = source or str(path)
    if path.is_dir():
        return open_folder(source, files_in(path, source), options, part, _open_file)
    if path.exists() and not path.is_file():
        raise DataError(f"{source}: this is a pipe or a device, which cannot be read twice. Name a file.")
    return _open_file(DataFile.on_disk(path, source), options, part)


def open_table(path: Path, options: ReadOptions, source: str | None = None) -> Stream:
    """Opens a file that must hold one table."""
    opened = open_path(path, options, source)
    if WHOLE not in opened.sides:
        raise DataError(f"{opened.name}: this file holds several splits. Download it, and name it on its own.")
    [stream] = opened.tables(WHOLE)
    stream.head.notes += opened.notes
    return stream


def _open_file(file: DataFile, options: ReadOptions, part: str | None, depth: int = 0) -> Source:
    """`depth` is the number of zip archives that the file lies in."""
    if options.in_memory:
        check_size(file.source, file.size)
    file = decompressed(file, options.in_memory)
    start = file.read(TAR_SIGNATURE_OFFSET + len(TAR_SIGNATURE))
    _refuse_unsupported(file, start)

    if file.suffix in WORKBOOK_SUFFIXES:
        from rungway.data.formats.workbook import open_workbook  # This imports openpyxl.

        return Source.whole(file.source, open_workbook(file.as_path(), file.source, part, options))
    if start.startswith(ZIP):
        return _open_zip(file, options, part, depth)
    if file.suffix == ".parquet" or start.startswith(b"PAR1"):
        from rungway.data.formats.parquet import open_parquet  # This imports pyarrow.

        opened = Source.whole(file.source, open_parquet(file.as_path(), file.source, options))
    else:
        opened = _open_text_table(file, options, part)
    if part and file.suffix not in JSON_SUFFIXES:
        raise DataError(f"{file.source}: it is one table, and has no part {part!r}.")
    return opened


def _open_zip(file: DataFile, options: ReadOptions, part: str | None, depth: int) -> Source:
    members = zip_members(file, options.in_memory)
    if PurePosixPath("[Content_Types].xml") in members:
        raise DataError(
            f"{file.source}: this is an Office document. If it is an Excel workbook, end its name with .xlsx."
        )
    if depth == MAX_NESTED_ARCHIVES:
        raise DataError(f"{file.source}: there are too many archives inside each other. Unpack them.")
    return open_folder(file.source, members, options, part, partial(_open_file, depth=depth + 1))


def _open_text_table(file: DataFile, options: ReadOptions, part: str | None) -> Source:
    source = file.source
    text = open_text(source, file.open, options.encoding)
    start = text.read(SAMPLE_CHARACTERS)
    if LOOKS_LIKE_MARKUP.match(start):
        raise DataError(f"{source}: this is a web page or XML, not a table; download or save the data as CSV or .xlsx.")
    if file.suffix in JSON_SUFFIXES or LOOKS_LIKE_JSON.match(start):
        if options.in_memory and text.line_count > MAX_ROWS:  # Counting rows is far faster than parsing them.
            check_rows(source, sum(line.startswith("{") for line in text.lines()))
        opened = open_json(text, options, part)
        opened.notes.extend(text.notes)
        return opened
    if is_fasttext(start, options):
        return Source.whole(source, open_fasttext(text))
    stream, _ = open_delimited(text, options, DELIMITERS_BY_SUFFIX.get(file.suffix))
    return Source.whole(source, stream)


def _refuse_unsupported(file: DataFile, start: bytes) -> None:
    if start.startswith(OLD_OFFICE):
        cause = "this is an old .xls Excel workbook, or one with a password; save it as .xlsx without one, or as CSV"
    elif start.startswith(ZIP) and file.suffix in (".ods", ".numbers", ".xlsb"):
        cause = f"{file.suffix} files cannot be read; save it as .xlsx or CSV"
    elif not start.startswith(ZIP) and file.suffix in WORKBOOK_SUFFIXES:
        cause = "this is not an Excel workbook, despite its name; if it is CSV, end its name with .csv"
    elif start[TAR_SIGNATURE_OFFSET:] == TAR_SIGNATURE and b"\0" in start:
        cause = "this is a tar archive; unpack it, and name its folder"
    else:
        return
    raise DataError(f"{file.source}: {cause}.")


class Writer(Protocol):
    def plan(self, part: Table) -> None:
        """Sees every part before any is written, and raises DataError for what the format cannot hold."""

    def write(self, columns: list[str], parts: Iterable[Table], path: Path) -> list[str]:
        """Returns notes for the user."""


def writer_for(path: Path, *, verbatim: bool = False) -> Writer:
    suffix = path.suffix.lower()
    if suffix in DELIMITERS_BY_SUFFIX:
        return DelimitedWriter(DELIMITERS_BY_SUFFIX[suffix], verbatim)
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
            return writer.write(columns, parts, scratch)
    except OSError as error:
        raise DataError(f"{path}: cannot be written ({error.strerror or error}).") from None


def refuse_to_overwrite(out: Path, addresses: list[str]) -> None:
    for address in addresses:
        file, _ = split_part(Path(address))
        if out.exists() and file.exists() and out.samefile(file):
            raise DataError(f"{out}: --out would overwrite the input. Choose another name.")
