"""Bytes to text, for files saved by any editor or spreadsheet."""

import codecs
import re
from pathlib import Path
from typing import NamedTuple

from intake.errors import DataError

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
NOT_TEXT = {
    b"PK\x03\x04": "an Excel workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "a gzip archive",
    b"%PDF": "a PDF",
}
WINDOWS_WESTERN = "cp1252"


class Decoded(NamedTuple):
    text: str
    encoding: str
    notes: list[str]


def read_bytes(path: Path, source: str, limit: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(limit)
    except FileNotFoundError:
        raise DataError(f"{source}: no such file.") from None
    except OSError as error:
        raise DataError(f"{source}: cannot be read ({error.strerror}).") from None


def read_text(path: Path, source: str, encoding: str | None = None) -> Decoded:
    raw = read_bytes(path, source)
    for magic, kind in NOT_TEXT.items():
        if raw.startswith(magic):
            raise DataError(f"{source}: this is {kind}, not a text file. Save or unpack it as CSV (UTF-8).")
    marked = next((name for mark, name in BYTE_ORDER_MARKS if raw.startswith(mark)), None)
    stated = marked or encoding or _unmarked_utf16(raw)
    chosen = stated or "utf-8"
    notes = []
    try:
        text = raw.decode(chosen)
    except UnicodeDecodeError as error:
        if stated or not _looks_western(raw):
            line = raw[: error.start].decode(chosen, errors="replace").count("\n") + 1
            raise DataError(
                f"{source}, line {line}: the text is not valid {chosen.removesuffix('-sig').upper()}. "
                "Save the file as UTF-8, or name a dataset's encoding with --encoding."
            ) from None
        chosen, text = WINDOWS_WESTERN, raw.decode(WINDOWS_WESTERN)
        notes.append(f"{source} is not UTF-8 and was read as Windows-1252; if accents look wrong, use --encoding.")
    if (position := text.find("\0")) >= 0:
        line = text.count("\n", 0, position) + 1
        raise DataError(f"{source}, line {line}: there is a NUL byte, so the file is damaged or is not text.")
    return Decoded(text.lstrip("\ufeff").removesuffix("\x1a"), chosen, notes)


def _unmarked_utf16(raw: bytes) -> str | None:
    start = raw[:8]
    if len(start) == 8 and not any(start[1::2]) and all(start[::2]):
        return "utf-16-le"
    if len(start) == 8 and not any(start[::2]) and all(start[1::2]):
        return "utf-16-be"
    return None


def _looks_western(raw: bytes) -> bool:
    """Western text has lone accents among ASCII letters. Other scripts, and damaged UTF-8, have runs of high bytes."""
    try:
        raw.decode(WINDOWS_WESTERN)
    except UnicodeDecodeError:
        return False
    runs = re.findall(rb"[\x80-\xff]+", raw)
    valid_utf8 = sum(len(run) for run in runs if "\ufffd" not in run.decode(errors="replace"))
    long_runs = sum(len(run) for run in runs if len(run) > 2)
    total = sum(map(len, runs))
    return valid_utf8 < 0.2 * total and long_runs < 0.3 * total
