"""Opens a file of any supported format as a table."""

import json
from collections.abc import Collection
from pathlib import Path

from intake.decoding import read_bytes, read_text
from intake.delimited import parse_delimited
from intake.errors import DataError
from intake.json_rows import parse_json
from intake.table import Table

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SUFFIXES = (".parquet", *JSON_SUFFIXES, ".csv", ".tsv")


def read_table(path: Path, usual: Collection[str], encoding: str | None = None, source: str | None = None) -> Table:
    """`usual` are likely column names, and `source` is what messages call the file."""
    source = source or str(path)
    suffix = path.suffix.lower()
    if suffix == ".parquet" or read_bytes(path, source, 4) == b"PAR1":
        return _read_parquet(path, source)
    text, _, notes = read_text(path, source, encoding)
    if suffix in JSON_SUFFIXES or text.lstrip().startswith(('{"', '[{"')):
        table = parse_json(text, source)
    else:
        table, _ = parse_delimited(text, source, usual, prefer="\t" if suffix == ".tsv" else ",")
    table.notes += notes
    return table


def _read_parquet(path: Path, source: str) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    read_bytes(path, source, 0)  # a missing file gets the same message as in other formats
    try:
        data = pq.ParquetFile(path).read()
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{source}: not a readable Parquet file ({error}).") from None
    # Hub datasets store a class as its position, and the names in the file's metadata.
    features = json.loads((data.schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    columns = []
    for name, column in zip(data.column_names, data.columns, strict=True):
        values = column.to_pylist()
        feature = features.get(name)
        if isinstance(feature, dict) and feature.get("names") and pa.types.is_integer(column.type):
            names = dict(enumerate(feature["names"]))
            values = [names.get(value) for value in values]
        columns.append(values)
    rows = [list(row) for row in zip(*columns, strict=True)]
    return Table(source, list(data.column_names), rows, list(range(1, len(rows) + 1)), unit="row")
