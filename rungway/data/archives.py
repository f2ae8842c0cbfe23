"""Files wherever they lie: on disk, compressed, or in a zip archive. What they unpack to counts against the limits."""

import bz2
import gzip
import lzma
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path, PurePosixPath
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import IO, Any, Self

from rungway.data.decoding import CHUNK, BytesOpener, open_bytes
from rungway.data.errors import DataError
from rungway.data.limits import ARCHIVE_ALLOWANCE_BYTES, check_expansion, check_size

# A name does not tell: pandas' own example calls a plain Parquet file `df.parquet.gzip`.
OPENERS_BY_SIGNATURE: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
COMPRESSED_SUFFIX = re.compile(r"\.(gz|gzip|bz2|xz)$", re.IGNORECASE)
DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError, ValueError)


@dataclass(frozen=True)
class DataFile:
    source: str
    """Messages call the file this."""
    name: str
    size: int
    open: BytesOpener
    path: Path | None = None

    @classmethod
    def on_disk(cls, path: Path, source: str) -> Self:
        size = path.stat().st_size if path.is_file() else 0
        return cls(source, path.name, size, partial(open_bytes, path, source), path)

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()

    def read(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def as_path(self) -> Path:
        """Some formats are not read from front to back. They get an unpacked copy, which lasts with the process."""
        if self.path:
            return self.path
        with self.open() as packed, NamedTemporaryFile(dir=_scratch().name, suffix=self.suffix, delete=False) as copy:
            shutil.copyfileobj(packed, copy)
        return Path(copy.name)


def decompressed(file: DataFile, in_memory: bool) -> DataFile:
    """Gives the file itself if it is not compressed."""
    start = file.read(10)
    openers = [opener for signature, opener in OPENERS_BY_SIGNATURE.items() if re.match(signature, start)]
    if not openers:
        return file

    @contextmanager
    def open_unpacked() -> Iterator[IO[bytes]]:
        with file.open() as packed, openers[0](packed) as stream:
            yield stream

    unpacked = DataFile(file.source, COMPRESSED_SUFFIX.sub("", file.name), 0, open_unpacked)
    size = 0
    for chunk in _verified_chunks(unpacked):  # These formats do not say how much they hold.
        size += len(chunk)
        _check_unpacked_size(file, size, in_memory)
    return replace(unpacked, size=size)


def zip_members(file: DataFile, in_memory: bool) -> dict[PurePosixPath, DataFile]:
    """Refuses the archive if any file in it is damaged or has a password, even one that is not data."""
    try:
        archive = zipfile.ZipFile(file.as_path())
    except DAMAGE as error:
        raise DataError(
            f"{file.source}: this is an Excel workbook or a damaged zip archive ({error}). "
            "If it is a workbook, end its name with .xlsx."
        ) from None
    listing = [member for member in archive.infolist() if not member.is_dir()]
    # `zipfile` never yields more than a member declares.
    _check_unpacked_size(file, sum(member.file_size for member in listing), in_memory)

    members = {}
    for member in listing:
        name = PurePosixPath(member.filename.replace("\\", "/"))
        if name in members:
            raise DataError(f"{file.source}: it holds two files called {str(name)!r}.")
        members[name] = DataFile(f"{file.source}/{name}", name.name, member.file_size, partial(archive.open, member))
        for _ in _verified_chunks(members[name]):
            pass
    return members


def _verified_chunks(file: DataFile) -> Iterator[bytes]:
    """Each packed file is read through here once, so that no later read has to expect damage."""
    try:
        with file.open() as stream:
            yield from iter(partial(stream.read, CHUNK), b"")
    except DAMAGE as error:
        cause = "it has a password" if "password" in str(error) else error
        raise DataError(f"{file.source}: it cannot be unpacked ({cause}).") from None


def _check_unpacked_size(file: DataFile, unpacked: int, in_memory: bool) -> None:
    check_expansion(file.source, file.size, unpacked, ARCHIVE_ALLOWANCE_BYTES, remedy="unpack it first")
    if in_memory:
        check_size(f"{file.source}, unpacked", unpacked)


@cache
def _scratch() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="rungway-")
