"""Bytes to text, for files saved by any editor or spreadsheet."""

import codecs
import io
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from charset_normalizer import from_bytes

from rungway.data.errors import DataError
from rungway.data.limits import MAX_TEXT_BYTES, MIB, spell

WINDOWS_WESTERN = "cp1252"
NARROW = ["utf_8", WINDOWS_WESTERN, "utf_16", "utf_32"]
WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
OTHER_SCRIPT = re.compile(rb"[\x80-\xff]{3,}|[\xc2-\xdf][\x80-\xbf]")
"""What Western text hardly ever holds, and Cyrillic, Asian or damaged UTF-8 text is full of."""
UNDECODABLE = "\udfff"
"""Stands for bytes that are not valid. No valid text holds half of a surrogate pair."""
codecs.register_error("rungway-mark", lambda error: (UNDECODABLE, cast(UnicodeDecodeError, error).end))
ZIP, OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
NOT_TEXT = {
    ZIP: "an Excel workbook or a zip archive",
    OLD_OFFICE: "an Excel workbook",
    b"\x1f\x8b": "a gzip archive",
    b"%PDF": "a PDF",
    b"{\\rtf": "rich text",
}
DOS_END_MARK = "\x1a"
CHUNK = MIB


@dataclass
class TextFile:
    """A file that is known to decode from end to end. It can be read any number of times, a piece at a time."""

    source: str
    open_bytes: Callable[[], BinaryIO]
    encoding: str = "utf-8"
    notes: list[str] = field(default_factory=list)
    line_count: int = 1
    longest_line: tuple[int, int] = (0, 1)
    """Its length and number. Lines shorter than `CHUNK` may be passed over."""
    extra_marks: int = 0
    """Byte order marks that decoding leaves at the start, as when two programs each added one."""
    has_end_mark: bool = False

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        with io.TextIOWrapper(self.open_bytes(), self.encoding, newline="") as file:
            file.read(self.extra_marks)
            yield file

    def lines(self) -> Iterator[str]:
        with self.open() as file:
            yield from (line.removesuffix(DOS_END_MARK) for line in file) if self.has_end_mark else file

    def start(self, characters: int = -1) -> str:
        with self.open() as file:
            return file.read(characters).removesuffix(DOS_END_MARK)


def open_bytes(path: Path, source: str) -> BinaryIO:
    try:
        return path.open("rb")
    except FileNotFoundError:
        raise DataError(f"{source}: no such file.") from None
    except OSError as error:
        raise DataError(f"{source}: cannot be read ({error.strerror}).") from None


def hold_text(path: Path, limit: int = MAX_TEXT_BYTES) -> TextFile:
    """Reads the bytes once, so that the file may be a pipe, or be replaced meanwhile."""
    with open_bytes(path, source := str(path)) as file:
        too_large = path.stat().st_size > limit  # a pipe has no size, and is cut off instead
        raw = b"" if too_large else b"".join(islice(iter(partial(file.read, CHUNK), b""), limit // CHUNK + 1))
    if too_large or len(raw) > limit:
        raise DataError(f"{source}: the file is larger than {spell(limit)}, the limit for a file of this kind.")
    return examine(source, partial(io.BytesIO, raw), None)


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    return hold_text(path, limit).start()


def examine(source: str, opener: Callable[[], BinaryIO], stated: str | None) -> TextFile:
    with opener() as stream:
        sample = _sample(stream)
    for magic, kind in NOT_TEXT.items():
        if sample.startswith(magic):
            raise DataError(
                f"{source}: this is {kind}, not a text file. Save or unpack it as CSV or plain text (UTF-8)."
            )
    file = TextFile(source, opener, _encoding_of(sample, stated))
    if file.encoding == WINDOWS_WESTERN != stated:
        file.notes.append(f"{source} is not UTF-8 and was read as Windows-1252; if accents look wrong, use --encoding.")
    _measure(file)
    return file


def _sample(stream: BinaryIO) -> bytes:
    """The file's start and its first piece that is not plain ASCII, which ends between two characters."""
    pieces = iter(partial(stream.read, CHUNK), b"")
    if (sample := bytearray(next(pieces, b""))).isascii():
        sample += next((piece for piece in pieces if not piece.isascii()), b"")
    while not sample[-2:].isascii() and len(sample) < 3 * CHUNK and (more := stream.read(4)):
        sample += more
    return bytes(sample)


def _encoding_of(sample: bytes, stated: str | None) -> str:
    """A byte order mark outranks the stated encoding. UTF-8 is also the answer when none fits, to name the bad line."""
    candidates = WIDE if sample[:8].count(0) > 1 else NARROW
    # The library's limit on how odd a text may look would turn away sound rows of symbols, or of accents.
    matches = from_bytes(sample, cp_isolation=candidates, steps=1, chunk_size=64, threshold=math.inf)
    match = min(matches, key=lambda each: (each.encoding != "utf_8", each.encoding != WINDOWS_WESTERN), default=None)
    if match and match.bom:
        return "utf-8-sig" if match.encoding == "utf_8" else codecs.lookup(match.encoding).name
    if stated or match is None or (match.encoding == WINDOWS_WESTERN and _is_another_script(sample)):
        return stated or "utf-8"
    return codecs.lookup(match.encoding).name


def _is_another_script(sample: bytes) -> bool:
    """Nearly any bytes decode as Windows-1252, and nobody should pay to train on the garbage."""
    return 2 * sum(map(len, OTHER_SCRIPT.findall(sample))) >= len(re.findall(rb"[\x80-\xff]", sample))


def _measure(file: TextFile) -> None:
    length = 0
    for index, text in enumerate(_pieces(file)):
        if bad := min((position for mark in ("\0", UNDECODABLE) if (position := text.find(mark) + 1)), default=0):
            cause = (
                "there is a NUL byte, so the file is damaged or is not text."
                if text[bad - 1] == "\0"
                else f"the text is not valid {file.encoding.removesuffix('-sig').upper()}. "
                "Save the file as UTF-8, or name a dataset's encoding with --encoding."
            )
            raise DataError(f"{file.source}, line {file.line_count + text.count(chr(10), 0, bad)}: {cause}")
        if not index:
            file.extra_marks = len(text) - len(text.lstrip("\ufeff"))
        first, last = text.find("\n"), text.rfind("\n")
        file.longest_line = max(file.longest_line, (length + (len(text) if first < 0 else first), file.line_count))
        length = length + len(text) if last < 0 else len(text) - last - 1
        file.line_count += text.count("\n")
        file.has_end_mark = text.endswith(DOS_END_MARK)


def _pieces(file: TextFile) -> Iterator[str]:
    """The text, with every kind of line end as a line feed."""
    with io.TextIOWrapper(file.open_bytes(), file.encoding, "rungway-mark") as text:
        try:
            yield from iter(partial(text.read, CHUNK), "")
        except UnicodeError:  # UTF-16 was stated, and the file has no byte order mark
            yield UNDECODABLE
