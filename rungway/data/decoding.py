"""Turns bytes into text. charset-normalizer picks the encoding, and a file that it would garble is refused."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, BinaryIO, TextIO

from charset_normalizer import from_bytes

from rungway.data.errors import DataError
from rungway.data.limits import MAX_TEXT_BYTES, MIB, spell
from rungway.spelling import option

CHUNK = MIB
WINDOWS_WESTERN = "cp1252"
ENCODINGS = ["utf_8", "utf_16", "utf_32", WINDOWS_WESTERN]
BYTE_ORDER_MARK = "\ufeff"
"""Decoding removes only one, and two programs may each have added one."""
DOS_END_MARK = "\x1a"
"""Windows' `copy` appends this to the files that it joins."""

ZIP = b"PK\x03\x04"
OLD_OFFICE = b"\xd0\xcf\x11\xe0"
NOT_TEXT = {
    ZIP: "an Excel workbook or a zip archive",
    OLD_OFFICE: "an Excel workbook",
    b"\x1f\x8b": "a gzip archive",
    b"%PDF": "a PDF",
    b"{\\rtf": "rich text",
}

# Python's `surrogateescape` stands for each byte that is not valid with a character of this range.
INVALID_BYTE = re.compile("[\udc80-\udcff]")
VALID_NON_ASCII = re.compile("[^\0-\x7f\udc80-\udcff]")
LETTER_AND_PUNCTUATION = re.compile(
    rb"[\xc9\xcd\xd3\xdc\xdf][\x85\x91-\x97\xa0\xab\xae\xbb]"  # One of ÉÍÓÜß, and one mark.
    rb"|[\xe0\xe9\xed][\x85\x94\xa0\xbb][\x85\x94\x96\x97\xa0\xbb]"  # One of àéí, and two closing marks.
)
"""The end of "Spaß…" in Windows-1252 is valid UTF-8 by chance, and is no sign that encodings are mixed.

Other letters are left out, since they would hide real UTF-8, such as that of "Nguyễn" or "București".
"""
NON_ASCII_RUN = re.compile(rb"[\x80-\xff]+")

BytesOpener = Callable[[], AbstractContextManager[IO[bytes]]]


@dataclass
class TextFile:
    """A file that is known to decode from end to end. It can be read any number of times, a piece at a time."""

    source: str
    open_bytes: BytesOpener
    encoding: str = "utf-8"
    notes: list[str] = field(default_factory=list)
    characters: int = 0
    line_count: int = 1
    longest_line_length: int = 0
    """Only the lines that reach the edge of a `CHUNK` are measured, since no shorter line can pass a limit."""
    longest_line_number: int = 1
    has_end_mark: bool = False

    @contextmanager
    def open(self, *, errors: str = "strict", newline: str | None = "") -> Iterator[TextIO]:
        with self.open_bytes() as stream, io.TextIOWrapper(stream, self.encoding, errors, newline) as text:
            yield text

    def lines(self) -> Iterator[str]:
        with self.open() as text:
            first_line = text.readline().lstrip(BYTE_ORDER_MARK)
            lines = chain([first_line], text) if first_line else text
            if self.has_end_mark:
                yield from (line.removesuffix(DOS_END_MARK) for line in lines)
            else:
                yield from lines

    def read(self, characters: int = -1) -> str:
        """Gives the start of the text, or all of it."""
        with self.open() as text:
            return text.read(characters).lstrip(BYTE_ORDER_MARK).removesuffix(DOS_END_MARK)


def open_bytes(path: Path, source: str) -> BinaryIO:
    try:
        return path.open("rb")
    except FileNotFoundError:
        raise DataError(f"{source}: no such file.") from None
    except OSError as error:
        raise DataError(f"{source}: cannot be read ({error.strerror}).") from None


def hold_text(path: Path, limit: int = MAX_TEXT_BYTES) -> TextFile:
    """Reads the bytes once, so that the file may be a pipe, or be replaced meanwhile."""
    source = str(path)
    too_large = DataError(f"{source}: the file is larger than {spell(limit)}, the limit for a file of this kind.")
    with open_bytes(path, source) as stream:
        if path.stat().st_size > limit:
            raise too_large
        # A pipe has no size, so it is cut off past the limit.
        content = b"".join(islice(iter(partial(stream.read, CHUNK), b""), limit // CHUNK + 1))
    if len(content) > limit:
        raise too_large
    return open_text(source, partial(io.BytesIO, content))


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    return hold_text(path, limit).read()


def open_text(source: str, opener: BytesOpener, stated_encoding: str | None = None) -> TextFile:
    """A byte order mark outranks the stated encoding, since one setting covers all the files of a dataset."""
    sample = _sample(source, opener)
    # With nothing to score, the library takes the first encoding that fits: a mark's, UTF-8, then Windows-1252. Its
    # scores of how natural a text looks would read "€5" in UTF-8 as Windows-1252, and turn down rows of accents.
    match = from_bytes(sample, cp_isolation=ENCODINGS, steps=1, chunk_size=0, preemptive_behaviour=False).best()

    file = TextFile(source, opener)
    if stated_encoding and not (match and match.bom):
        file.encoding = stated_encoding
    elif match is None:
        raise _undecodable(file)
    elif match.encoding == WINDOWS_WESTERN:
        _refuse_unless_western(file)
        file.encoding = WINDOWS_WESTERN
        file.notes.append(
            f"{source} is not UTF-8 and was read as Windows-1252; if accents look wrong, use {option('--encoding')}."
        )
    elif match.encoding == "utf_8" and match.bom:
        file.encoding = "utf-8-sig"
    else:
        file.encoding = codecs.lookup(match.encoding).name

    try:
        _measure(file)
    except UnicodeError:
        raise _undecodable(file) from None
    return file


def _sample(source: str, opener: BytesOpener) -> bytes:
    """Gives the first chunk that is not plain ASCII, which reads alike in every encoding without a mark."""
    with opener() as stream:
        sample = stream.read(CHUNK)
        for signature, kind in NOT_TEXT.items():
            if sample.startswith(signature):
                raise DataError(
                    f"{source}: this is {kind}, not a text file. Save or unpack it as CSV or plain text (UTF-8)."
                )
        while sample and sample.isascii():
            sample = stream.read(CHUNK)
        # A sample that ended inside a character would not decode. Four bytes are a whole unit in each encoding.
        extended = bytearray(sample)
        while not extended[-2:].isascii() and len(extended) < 3 * CHUNK and (more := stream.read(4)):
            extended += more
    return bytes(extended)


def _measure(file: TextFile) -> None:
    """Reads the whole file, so that a fault at its end shows before any row is used."""
    carried_length = 0
    last_line = ""
    with file.open(newline=None) as text:
        while chunk := text.read(CHUNK):
            if "\0" in chunk:
                raise _nul_byte(file.source, file.line_count + chunk.count("\n", 0, chunk.index("\0")))
            first_line, line_end, rest = chunk.partition("\n")
            length = carried_length + len(first_line)
            if length > file.longest_line_length:
                file.longest_line_length = length
                file.longest_line_number = file.line_count
            carried_length = len(rest.rpartition("\n")[2]) if line_end else length
            file.characters += len(chunk)
            file.line_count += chunk.count("\n")
            file.has_end_mark = chunk.endswith(DOS_END_MARK)
            last_line = chunk.rpartition("\n")[2]
    if file.encoding == "utf-16" and _is_appended_bytes(last_line):
        raise DataError(
            f"{file.source}, line {file.line_count}: the file is UTF-16 only up to here, so encodings are mixed. "
            "Save each part of the file as UTF-8 before joining them."
        )


def _is_appended_bytes(last_line: str) -> bool:
    """PowerShell writes UTF-16, and other programs then append single bytes, any two of which decode as a character.

    Such rows end in the byte of a line end. Real UTF-16 would also have a NUL byte in each space and separator.
    """
    as_bytes = last_line.encode("utf-16-le")
    return as_bytes.endswith(b"\n") and b"\0" not in as_bytes


def _nul_byte(source: str, line: int) -> DataError:
    message = f"{source}, line {line}: there is a NUL byte, so the file is damaged or is not text."
    if line == 1:
        message += (
            " If it is UTF-16, it is cut off, has rows in another encoding, or has no byte order mark. "
            f"Without a mark, use {option('--encoding', 'utf-16-le')}."
        )
    return DataError(message)


@dataclass
class _Faults:
    """What does not decode in a file, and whether other text beyond ASCII does."""

    first_invalid_line: int | None = None
    first_valid_line: int | None = None
    non_ascii_bytes: int = 0
    """This counts only the lines that do not decode."""
    bytes_in_long_runs: int = 0

    @property
    def is_another_script(self) -> bool:
        """Western text hardly ever has three accents in a row, while a Cyrillic or Asian word is one such run."""
        return 2 * self.bytes_in_long_runs >= self.non_ascii_bytes


def _find_faults(file: TextFile) -> _Faults:
    faults = _Faults()
    number = 1
    # Damaged UTF-16 raises even with this handler, and then has no line to name.
    with suppress(UnicodeError), file.open(errors="surrogateescape", newline=None) as text:
        while line := text.readline(CHUNK):
            if "\0" in line:
                raise _nul_byte(file.source, number)
            if INVALID_BYTE.search(line):
                faults.first_invalid_line = faults.first_invalid_line or number
                runs = [len(run) for run in NON_ASCII_RUN.findall(line.encode(errors="surrogateescape"))]
                faults.non_ascii_bytes += sum(runs)
                faults.bytes_in_long_runs += sum(length for length in runs if length >= 3)
            if faults.first_valid_line is None and _holds_utf8(line):
                faults.first_valid_line = number
            if line.endswith("\n"):
                number += 1
    return faults


def _holds_utf8(line: str) -> bool:
    return any(not LETTER_AND_PUNCTUATION.fullmatch(character.encode()) for character in VALID_NON_ASCII.findall(line))


def _refuse_unless_western(file: TextFile) -> None:
    """Nearly any bytes decode as Windows-1252, and nobody should pay to train on the garbage."""
    faults = _find_faults(file)
    if faults.first_valid_line or faults.is_another_script:
        raise _undecodable(file, faults)


def _undecodable(file: TextFile, faults: _Faults | None = None) -> DataError:
    faults = faults or _find_faults(file)
    where = f"{file.source}, line {faults.first_invalid_line}" if faults.first_invalid_line else file.source
    name = file.encoding.removesuffix("-sig").upper()
    if name == "UTF-8" and faults.first_valid_line and not faults.is_another_script:
        # No single encoding reads such a file rightly, so the message does not offer the option.
        return DataError(
            f"{where}: the text is not valid UTF-8, though line {faults.first_valid_line} holds UTF-8, so encodings "
            "are mixed. Save each part of the file as UTF-8 before joining them, or retype the lines that differ."
        )
    return DataError(
        f"{where}: the text is not valid {name}. "
        f"Save the file as UTF-8, or name a dataset's encoding with {option('--encoding')}."
    )
