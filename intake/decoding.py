"""Bytes to text, for files saved by any editor or spreadsheet."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple, TextIO

from intake.errors import DataError
from intake.limits import MAX_TEXT_BYTES, MIB, spell

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
ZIP, OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
NOT_TEXT = {
    ZIP: "an Excel workbook or a zip archive",
    OLD_OFFICE: "an Excel workbook",
    b"\x1f\x8b": "a gzip archive",
    b"%PDF": "a PDF",
    b"{\\rtf": "rich text",
}
WINDOWS_WESTERN = "cp1252"
DOS_END_MARK = "\x1a"
CHUNK = MIB


class Decoded(NamedTuple):
    text: str
    encoding: str
    notes: list[str]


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


def open_text(path: Path, source: str, encoding: str | None = None) -> TextFile:
    return _examine(source, partial(open_bytes, path, source), encoding)


def hold_text(path: Path, source: str, limit: int = MAX_TEXT_BYTES) -> TextFile:
    """Reads the bytes once, so that the file may be a pipe, or be replaced meanwhile."""
    with open_bytes(path, source) as file:
        too_large = path.stat().st_size > limit  # a pipe has no size, and is cut off instead
        raw = b"" if too_large else b"".join(islice(iter(partial(file.read, CHUNK), b""), limit // CHUNK + 1))
    if too_large or len(raw) > limit:
        raise DataError(f"{source}: the file is larger than {spell(limit)}, the limit for a file of this kind.")
    return _examine(source, partial(io.BytesIO, raw), None)


def read_text(path: Path, source: str, limit: int = MAX_TEXT_BYTES) -> Decoded:
    file = hold_text(path, source, limit)
    return Decoded(file.start(), file.encoding, file.notes)


def _examine(source: str, opener: Callable[[], BinaryIO], encoding: str | None) -> TextFile:
    with opener() as file:
        start = file.read(8)
    for magic, kind in NOT_TEXT.items():
        if start.startswith(magic):
            raise DataError(
                f"{source}: this is {kind}, not a text file. Save or unpack it as CSV or plain text (UTF-8)."
            )
    marked = next((name for mark, name in BYTE_ORDER_MARKS if start.startswith(mark)), None)
    stated = marked or encoding or _unmarked_utf16(start)
    try:
        return _measure(TextFile(source, opener, stated or "utf-8"))
    except _Undecodable as error:
        if stated or not _looks_western(opener):
            name = (stated or "utf-8").removesuffix("-sig").upper()
            raise DataError(
                f"{source}, line {error.args[0]}: the text is not valid {name}. "
                "Save the file as UTF-8, or name a dataset's encoding with --encoding."
            ) from None
    note = f"{source} is not UTF-8 and was read as Windows-1252; if accents look wrong, use --encoding."
    return _measure(TextFile(source, opener, WINDOWS_WESTERN, [note]))


class _Undecodable(Exception):
    """Carries the line."""


def _measure(file: TextFile) -> TextFile:
    length = 0
    for index, text in enumerate(_decoded(file)):
        if (position := text.find("\0")) >= 0:
            line = file.line_count + text.count("\n", 0, position)
            raise DataError(f"{file.source}, line {line}: there is a NUL byte, so the file is damaged or is not text.")
        if not index:
            file.extra_marks = len(text) - len(text.lstrip("\ufeff"))
        first, last = text.find("\n"), text.rfind("\n")
        file.longest_line = max(file.longest_line, (length + (len(text) if first < 0 else first), file.line_count))
        length = length + len(text) if last < 0 else len(text) - last - 1
        file.line_count += text.count("\n")
        if text:
            file.has_end_mark = text.endswith(DOS_END_MARK)
    return file


def _decoded(file: TextFile) -> Iterator[str]:
    """The text in pieces, with every kind of line end as a line feed."""
    decoder = codecs.getincrementaldecoder(file.encoding)()
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    with file.open_bytes() as stream:
        while True:
            raw, state = stream.read(CHUNK), decoder.getstate()
            try:
                yield newlines.decode(decoder.decode(raw, final=not raw), final=not raw)
            except UnicodeError:
                decoder.setstate(state)
                sound = newlines.decode(_sound_start(decoder, raw), final=True)
                raise _Undecodable(file.line_count + sound.count("\n")) from None
            if not raw:
                return


def _sound_start(decoder: codecs.IncrementalDecoder, raw: bytes) -> str:
    """Found byte by byte, since decoders differ in what an error's position counts from."""
    pieces = []
    for index in range(len(raw)):
        try:
            pieces.append(decoder.decode(raw[index : index + 1]))
        except UnicodeError:
            break
    return "".join(pieces)


def _unmarked_utf16(start: bytes) -> str | None:
    if len(start) == 8 and not any(start[1::2]) and all(start[::2]):
        return "utf-16-le"
    if len(start) == 8 and not any(start[::2]) and all(start[1::2]):
        return "utf-16-be"
    return None


def _looks_western(opener: Callable[[], BinaryIO]) -> bool:
    """Western text has lone accents among ASCII letters. Other scripts, and damaged UTF-8, have runs of high bytes."""
    valid_utf8 = long_runs = total = 0
    with opener() as file:
        while raw := file.read(CHUNK):
            try:
                raw.decode(WINDOWS_WESTERN)
            except UnicodeDecodeError:
                return False
            runs = re.findall(rb"[\x80-\xff]+", raw)
            valid_utf8 += sum(len(run) for run in runs if "\ufffd" not in run.decode(errors="replace"))
            long_runs += sum(len(run) for run in runs if len(run) > 2)
            total += sum(map(len, runs))
    return valid_utf8 < 0.2 * total and long_runs < 0.3 * total
