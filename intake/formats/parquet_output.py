"""Writes Parquet, where a column's type must suit every row and be known before the first is written."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from intake.errors import DataError
from intake.table import Table, as_text, plain


class ParquetWriter:
    def __init__(self) -> None:
        self._types: dict[str, Any] = {}
        self._as_text: set[str] = set()
        """Columns that mix types, as JSON and workbooks may."""
        self._beyond_float: set[str] = set()

    def plan(self, part: Table) -> None:
        part.require_distinct_names()
        for name, cells in zip(part.columns, zip(*part.rows, strict=True), strict=True):
            if name in self._as_text:
                continue
            try:
                values = pa.array(list(map(plain, cells)))
                kinds = [pa.schema([(name, kind)]) for kind in (self._types.get(name, pa.null()), values.type)]
                self._types[name] = pa.unify_schemas(kinds, promote_options="permissive").types[0]
            except (pa.ArrowException, OverflowError, TypeError):
                self._as_text.add(name)
                continue
            if pa.types.is_integer(values.type) and any(abs(each or 0) > 2**53 for each in values.to_pylist()):
                self._beyond_float.add(name)
            if name in self._beyond_float and pa.types.is_floating(self._types[name]):
                self._as_text.add(name)

    def write(self, columns: list[str], parts: Iterable[Table], path: Path) -> list[str]:
        schema = pa.schema([(name, pa.string() if name in self._as_text else self._types[name]) for name in columns])
        try:
            with pq.ParquetWriter(path, schema) as writer:
                for part in parts:
                    arrays = list(map(self._array, schema, zip(*part.rows, strict=True)))
                    writer.write_table(pa.Table.from_arrays(arrays, schema=schema))
        except pa.ArrowException as error:
            raise DataError(f"Parquet cannot hold these rows ({error}). Write JSON Lines or CSV instead.") from None
        return []

    def _array(self, field: Any, cells: Iterable[object]) -> Any:
        convert = as_text if field.name in self._as_text else plain
        return pa.array([None if cell is None else convert(cell) for cell in cells], field.type)
