"""Parquet files, read and written a few rows at a time."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rungway.data.errors import DataError
from rungway.data.limits import (
    MAX_FIELD_CHARACTERS,
    MIB,
    PARQUET_ALLOWANCE_BYTES,
    check_columns,
    check_expansion,
    check_field,
    check_rows,
)
from rungway.data.table import PART_ROWS, PART_SIZE, ReadOptions, Record, Stream, Table, as_text, class_name, plain


def open_parquet(path: Path, source: str, options: ReadOptions) -> Stream:
    with _opened(path, source) as file:
        metadata = file.metadata
        schema = file.schema_arrow
        check_columns(source, len(schema.names))
        if options.in_memory:
            check_rows(source, metadata.num_rows)
        declared = sum(_declared_bytes(metadata.row_group(group)) for group in range(metadata.num_row_groups))
    check_expansion(source, path.stat().st_size, declared, PARQUET_ALLOWANCE_BYTES)
    head = Table(source, list(schema.names), [], [], unit="row")
    return Stream(head, partial(_records, path, source, [_class_names(schema, field) for field in schema]))


@contextmanager
def _opened(path: Path, source: str, **options: Any) -> Iterator[Any]:
    try:
        # Without a buffer size, a row group's columns are read whole, and one row group can be the whole file.
        with pq.ParquetFile(path, buffer_size=MIB, pre_buffer=False, **options) as file:
            yield file
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise DataError(f"{source}: not a readable Parquet file ({error}).") from None


def _records(path: Path, source: str, class_names: list[dict[int, str] | None]) -> Iterator[Record]:
    packed = path.stat().st_size
    unpacked = 0
    number = 0
    for batch in _batches(path, source):
        size = batch.nbytes
        unpacked += size
        check_expansion(source, packed, unpacked, PARQUET_ALLOWANCE_BYTES)
        columns = [
            [class_name(cell, names) for cell in column.to_pylist()] if names else column.to_pylist()
            for column, names in zip(batch.columns, class_names, strict=True)
        ]
        for cells in zip(*columns, strict=True):
            number += 1
            if size > MAX_FIELD_CHARACTERS:
                longest = max((len(cell) for cell in cells if isinstance(cell, str)), default=0)
                check_field(f"{source}, row {number}", longest)
            yield number, cells, size // len(batch)


def _batches(path: Path, source: str) -> Iterator[Any]:
    with _opened(path, source) as file:
        for group in range(file.num_row_groups):
            group_metadata = file.metadata.row_group(group)
            if not group_metadata.num_rows:
                continue
            row_bytes = _declared_bytes(group_metadata) // group_metadata.num_rows
            row_bytes += _repeatable_bytes(path, source, file.metadata, group)
            rows_that_fit = PART_SIZE // max(row_bytes, 1)
            batch_rows = min(max(rows_that_fit, 1), PART_ROWS)
            for batch in file.iter_batches(batch_rows, [group], use_threads=False):
                batch.validate(full=True)  # This is where text that is not UTF-8 shows.
                yield pa.record_batch([_written_out(column) for column in batch.columns], names=batch.schema.names)


def _repeatable_bytes(path: Path, source: str, metadata: Any, group: int) -> int:
    """A dictionary stores a text once however many rows repeat it, so any row may be as long as its longest."""
    columns = map(metadata.row_group(group).column, range(metadata.num_columns))
    coded = [
        index
        for index, column in enumerate(columns)
        if column.physical_type == "BYTE_ARRAY" and column.has_dictionary_page
    ]
    with _opened(path, source, metadata=metadata, read_dictionary=coded) as file:
        try:
            first_row = next(file.iter_batches(1, [group], use_threads=False))
            return sum(map(_longest_entry, first_row.columns))
        except (pa.ArrowNotImplementedError, StopIteration):  # A writer may give up on its dictionary at once.
            return 0


def _declared_bytes(group: Any) -> int:
    """A run of equal values takes almost no room, but each of them will."""
    columns = map(group.column, range(group.num_columns))
    return sum(max(column.total_uncompressed_size, column.num_values) for column in columns)


def _longest_entry(column: Any) -> int:
    if not pa.types.is_dictionary(column.type) or pa.types.is_primitive(column.type.value_type):
        return 0
    return pc.max(pc.binary_length(column.dictionary)).as_py() or 0


def _written_out(column: Any) -> Any:
    """Replaces categories by their values, so that the size that is counted is the size that they take."""
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _class_names(schema: Any, field: Any) -> dict[int, str] | None:
    """Hub datasets store a class as its position, and the names in the file's metadata."""
    try:
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][field.name]
        # `datasets` has two ways to describe a list of classes.
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        kind = getattr(field.type, "value_type", field.type)
        return dict(enumerate(feature["names"])) if pa.types.is_integer(kind) else None
    except (LookupError, AttributeError, TypeError, ValueError, RecursionError):
        return None


class ParquetWriter:
    """A column's type must suit every row, and be known before the first is written."""

    def __init__(self) -> None:
        self._types: dict[str, Any] = {}
        self._as_text: set[str] = set()
        """Columns that mix types, as JSON and workbooks may."""
        self._beyond_float: set[str] = set()
        """Columns with an integer that a float would round."""

    def plan(self, part: Table) -> None:
        part.require_distinct_names()
        for name, cells in zip(part.columns, _by_column(part), strict=True):
            if name in self._as_text:
                continue
            try:
                values = pa.array(list(map(plain, cells)))
                self._types[name] = _common_type(self._types.get(name, pa.null()), values.type)
            except (pa.ArrowException, OverflowError, TypeError):
                self._as_text.add(name)
                continue
            if pa.types.is_integer(values.type) and any(abs(value or 0) > 2**53 for value in values.to_pylist()):
                self._beyond_float.add(name)
            if name in self._beyond_float and pa.types.is_floating(self._types[name]):
                self._as_text.add(name)

    def schema(self, columns: list[str]) -> Any:
        return pa.schema([(name, pa.string() if name in self._as_text else self._types[name]) for name in columns])

    def write(self, columns: list[str], parts: Iterable[Table], path: Path) -> list[str]:
        schema = self.schema(columns)
        try:
            with pq.ParquetWriter(path, schema) as writer:
                for part in parts:
                    arrays = list(map(self.array, schema, _by_column(part)))
                    writer.write_table(pa.Table.from_arrays(arrays, schema=schema))
        except pa.ArrowException as error:
            raise DataError(f"Parquet cannot hold these rows ({error}). Write JSON Lines or CSV instead.") from None
        return []

    def array(self, field: Any, cells: Iterable[object]) -> Any:
        convert = as_text if field.name in self._as_text else plain
        return pa.array([None if cell is None else convert(cell) for cell in cells], field.type)


def _common_type(first: Any, second: Any) -> Any:
    schemas = [pa.schema([("column", first)]), pa.schema([("column", second)])]
    return pa.unify_schemas(schemas, promote_options="permissive").types[0]


def as_stored(cells: list[object]) -> list[object]:
    """Gives the cells of a column as they would read after being written to a Parquet file."""
    writer = ParquetWriter()
    writer.plan(Table("", ["column"], [[cell] for cell in cells], []))
    stored: list[object] = writer.array(writer.schema(["column"])[0], cells).to_pylist()
    return stored


def _by_column(part: Table) -> list[tuple[object, ...]]:
    if not part.rows:
        return [() for _ in part.columns]
    return list(zip(*part.rows, strict=True))
