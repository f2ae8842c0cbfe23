"""Writes tables back out, without letting a spreadsheet mistake text for a formula."""

import csv
import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from intake.errors import DataError
from intake.reading import SUFFIXES
from intake.table import Table, as_text, plain

FORMULA = re.compile(r"[\t\r ]*[=+\-@].", re.DOTALL)
SIGNED_NUMBER = re.compile(r"\s*[+-]\d*[.,]?\d+([eE][+-]?\d+)?\s*")


def defuse(text: str) -> str:
    """Puts the apostrophe that means "this is text" before anything a spreadsheet would evaluate."""
    return f"'{text}" if FORMULA.match(text) and not SIGNED_NUMBER.fullmatch(text) else text


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that replaces `path` once it is whole and on disk. A kill or a full disk harms nothing."""
    path = path.resolve()  # a symlinked file stays a link
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield scratch
        _sync(scratch)
        if path.exists():
            scratch.chmod(path.stat().st_mode)
        scratch.replace(path)
        _sync(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str, encoding: str = "utf-8") -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode(encoding))


def check_format(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise DataError(f"{path}: cannot tell which format to write. End the name with one of {', '.join(SUFFIXES)}.")


def write_table(table: Table, path: Path, *, verbatim: bool = False) -> int:
    """Writes in the format that the suffix names, and returns how many CSV cells were defused."""
    check_format(path)
    suffix = path.suffix.lower()
    try:
        with replacing(path) as scratch:
            if suffix in (".csv", ".tsv"):
                return _write_delimited(table, scratch, "\t" if suffix == ".tsv" else ",", verbatim)
            if len(set(table.columns)) < len(table.columns):
                raise DataError(f"{table.source}: two columns share a name, which only CSV and TSV can hold.")
            if suffix == ".parquet":
                _write_parquet(table, scratch)
            else:
                _write_json(table, scratch, as_list=suffix == ".json")
            return 0
    except OSError as error:
        raise DataError(f"{path}: cannot be written ({error.strerror}).") from None


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _write_delimited(table: Table, path: Path, delimiter: str, verbatim: bool) -> int:
    defused = 0
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        for row in [list[object](table.columns), *table.rows]:
            cells = [as_text(cell) for cell in row]
            safe = cells if verbatim else [defuse(cell) for cell in cells]
            defused += sum(before != after for before, after in zip(cells, safe, strict=True))
            writer.writerow(safe)
    return defused


def _write_json(table: Table, path: Path, as_list: bool) -> None:
    records = (dict(zip(table.columns, map(plain, row), strict=True)) for row in table.rows)
    lines = [json.dumps(record, ensure_ascii=False, default=str) for record in records]
    path.write_text("[\n" + ",\n".join(lines) + "\n]\n" if as_list else "\n".join(lines) + "\n", encoding="utf-8")


def _write_parquet(table: Table, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = {}
    for index, name in enumerate(table.columns):
        try:
            columns[name] = pa.array([plain(row[index]) for row in table.rows])
        except (pa.ArrowException, OverflowError):  # a JSON column may mix types
            columns[name] = pa.array([as_text(row[index]) for row in table.rows])
    pq.write_table(pa.table(columns), path)
