"""How much a file may hold. Each limit lies well above real use, and turns an exhausted machine into a sentence."""

from rungway.data.errors import DataError

KIB = 2**10
MIB = 2**20
GIB = 2**30

# Training holds its rows in memory. `predict` streams, so these two do not apply to it.
# A million short texts take about 0.8 GiB, so a file within these limits can still be too large for a small machine.
MAX_DATASET_BYTES = 8 * GIB
MAX_ROWS = 10_000_000

MAX_CLASSES = 10_000
MAX_COLUMNS = 20_000
MAX_SHEET_CELLS = 200_000_000
"""This counts rows times columns, since the empty cells between filled ones take time too."""
MAX_FIELD_CHARACTERS = 10_000_000
MAX_LINE_CHARACTERS = 20_000_000
"""This applies to CSV and TSV."""
MAX_JSON_DOCUMENT_CHARACTERS = 500_000_000
"""This applies to what is parsed in one piece: a JSON file, or a line of JSON Lines."""
MAX_NESTING = 64
"""This applies to JSON and to the configuration."""

MAX_EXPANSION = 100
"""Past its format's allowance, a workbook, Parquet file or archive may unpack to this many times its own size."""
WORKBOOK_ALLOWANCE_BYTES = 64 * MIB
PARQUET_ALLOWANCE_BYTES = 256 * MIB
ARCHIVE_ALLOWANCE_BYTES = 256 * MIB

MAX_TEXT_BYTES = 256 * MIB
"""This applies to a file that is read in one piece: the ledger, or a log of costs."""
MAX_CONFIG_BYTES = 256 * KIB
MAX_CONFIG_VALUES = 100_000
"""Values are counted with every alias written out."""


def spell(size: int) -> str:
    if size >= GIB:
        amount, unit = size / GIB, "GiB"
    elif size >= MIB:
        amount, unit = size / MIB, "MiB"
    else:
        amount, unit = size / KIB, "KiB"
    digits = f"{amount:,.1f}".removesuffix(".0")
    return f"{digits} {unit}"


def check_size(source: str, size: int) -> None:
    if size > MAX_DATASET_BYTES:
        raise DataError(
            f"{source}: it is larger than {spell(MAX_DATASET_BYTES)}, the limit for training. Use a sample."
        )


def check_rows(source: str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise DataError(f"{source}: there are more than {MAX_ROWS:,} rows, the limit for training. Use a sample.")


def check_columns(where: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise DataError(f"{where}: there are more than {MAX_COLUMNS:,} columns, the limit. Keep those that you need.")


def check_field(where: str, characters: int) -> None:
    if characters > MAX_FIELD_CHARACTERS:
        raise DataError(f"{where}: a value is longer than {MAX_FIELD_CHARACTERS:,} characters, the limit. Shorten it.")


def check_expansion(
    source: str, packed: int, unpacked: int, allowance: int, remedy: str = "save it as CSV or JSON Lines"
) -> None:
    limit = max(allowance, MAX_EXPANSION * packed)
    if unpacked > limit:
        raise DataError(
            f"{source}: its {spell(packed)} unpack to more than {spell(limit)}, the limit for a file of that size. "
            f"If the data is real, {remedy}."
        )
