"""Files wherever they lie: on disk, compressed, or in a zip archive. What they unpack to counts against the limits."""

import bz2
import gzip
import io
import lzma
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path, PurePosixPath
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import Any, BinaryIO, Self, cast

from rungway.data.decoding import CHUNK, open_bytes
from rungway.data.errors import DataError
from rungway.data.limits import ARCHIVE_ALLOWANCE_BYTES, check_expansion, check_size

COMPRESSIONS: dict[bytes, Callable[[BinaryIO], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError, ValueError)
UNPACK_IT = "unpack it first"


@dataclass(frozen=True)
class Entry:
    source: str
    """What messages call it."""
    name: str
    size: int
    open: Callable[[], BinaryIO]
    path: Path | None = None

    @classmethod
    def on_disk(cls, path: Path, source: str) -> Self:
        size = path.stat().st_size if path.is_file() else 0
        return cls(source, path.name, size, partial(open_bytes, path, source), path)

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()

    def start(self, size: int) -> bytes:
        with self.open() as file:
            return file.read(size)

    def as_path(self) -> Path:
        """For the formats that are not read from front to back. A copy lasts as long as the process."""
        if self.path:
            return self.path
        with self.open() as packed, NamedTemporaryFile(dir=_scratch().name, suffix=self.suffix, delete=False) as copy:
            shutil.copyfileobj(packed, copy)
        return Path(copy.name)


def decompressed(entry: Entry, in_memory: bool) -> Entry:
    """Gives the entry itself if it is not compressed."""
    start = entry.start(10)
    if not (method := next((each for magic, each in COMPRESSIONS.items() if re.match(magic, start)), None)):
        return entry
    opener, size = partial(_Unpacking.of, entry.source, entry.open, method), 0
    with opener() as file:  # these formats do not say how much they hold
        while piece := file.read(CHUNK):
            size += len(piece)
            _check(entry, size, in_memory)
    return replace(entry, name=re.sub(r"(?i)\.(gz|gzip|bz2|xz)$", "", entry.name), size=size, open=opener, path=None)


def members(entry: Entry, in_memory: bool) -> dict[PurePosixPath, Entry]:
    try:
        archive = zipfile.ZipFile(entry.as_path())
    except DAMAGE as error:
        raise DataError(
            f"{entry.source}: this is an Excel workbook or a damaged zip archive ({error}). "
            "If it is a workbook, end its name with .xlsx."
        ) from None
    files = [member for member in archive.infolist() if not member.is_dir()]
    _check(entry, sum(member.file_size for member in files), in_memory)  # none yields more than it declares
    found = {}
    for member in files:
        name = PurePosixPath(member.filename.replace("\\", "/"))
        if name in found:
            raise DataError(f"{entry.source}: it holds two files called {str(name)!r}.")
        source = f"{entry.source}/{name}"
        opener = partial(_Unpacking.of, source, partial(archive.open, member), lambda file: file)
        found[name] = Entry(source, name.name, member.file_size, opener)
    return found


def _check(entry: Entry, unpacked: int, in_memory: bool) -> None:
    check_expansion(entry.source, entry.size, unpacked, ARCHIVE_ALLOWANCE_BYTES, UNPACK_IT)
    if in_memory:
        check_size(f"{entry.source}, unpacked", unpacked)


@cache
def _scratch() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="rungway-")


class _Unpacking(io.RawIOBase):
    """Turns the errors of a damaged archive, which can come with any read, into ours."""

    def __init__(self, source: str, opener: Callable[[], Any], method: Callable[[BinaryIO], Any]) -> None:
        self._source, self._files = source, list[BinaryIO]()
        self._files.append(self._explained(opener))
        self._files.append(method(self._files[0]))

    @classmethod
    def of(cls, source: str, opener: Callable[[], Any], method: Callable[[BinaryIO], Any]) -> BinaryIO:
        return cast(BinaryIO, io.BufferedReader(cls(source, opener, method)))

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._explained(partial(self._files[-1].read, len(buffer)))
        buffer[: len(piece)] = piece
        return len(piece)

    def close(self) -> None:
        for file in reversed(self._files):
            file.close()
        super().close()

    def _explained(self, action: Callable[[], Any]) -> Any:
        try:
            return action()
        except DAMAGE as error:
            cause = "it has a password" if "password" in str(error) else error
            raise DataError(f"{self._source}: it cannot be unpacked ({cause}).") from None
