"""A project's folder as a thing, and not as a path: it is the same folder after a rename."""

import ctypes
import fcntl
import os
import struct
import sys
import weakref
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

AT_FDCWD, STATX_BTIME, BTIME_OFFSET = -100, 0x800, 80


def fingerprint(path: Path) -> str | None:
    """Tells a folder from every other, also from one that is made later and given the same inode."""
    try:
        facts = path.stat()
    except OSError:
        return None
    born = getattr(facts, "st_birthtime", None) or _birth_on_linux(path)
    return f"{facts.st_ino}-{born or f'device-{facts.st_dev}'}"


def _birth_on_linux(path: Path) -> int | None:
    answer, statx = ctypes.create_string_buffer(256), getattr(ctypes.CDLL(None), "statx", None)
    if not statx or statx(AT_FDCWD, os.fsencode(path), 0, STATX_BTIME, answer):
        return None
    seconds, nanoseconds = struct.unpack_from("qI", answer, BTIME_OFFSET)
    return int(seconds * 10**9 + nanoseconds) if struct.unpack_from("I", answer)[0] & STATX_BTIME else None


class Folder:
    """Holds the folder open, so that a long run finds it again, and never writes to where it used to be."""

    _open: ClassVar["weakref.WeakValueDictionary[tuple[int, int], Folder]"] = weakref.WeakValueDictionary()

    def __init__(self, path: Path) -> None:
        self._path = path
        self._handle: int | None = None
        self.shelter: Path | None = None
        """Stands in for the folder once that is deleted, or moved to another file system."""

    @classmethod
    def at(cls, path: Path) -> "Folder":
        """One object for each folder, however many runs are looked at."""
        try:
            facts = path.stat()
        except OSError:
            return cls(path)
        folder = cls._open.setdefault((facts.st_dev, facts.st_ino), cls(path))
        return folder if folder.path == path else cls(path)

    @property
    def path(self) -> Path:
        return self.shelter if self.is_lost and self.shelter else self._path

    @property
    def is_lost(self) -> bool:
        if self._handle is None:
            with suppress(OSError):  # it may not have been created yet
                self._handle = os.open(self._path, os.O_RDONLY)
                weakref.finalize(self, os.close, self._handle)
        elif not self._is_at(self._path):
            if not self._is_at(moved := _path_of(self._handle)):
                return True
            self._path = moved
        return False

    def _is_at(self, path: Path) -> bool:
        with suppress(OSError):
            return self._handle is not None and os.path.samestat(path.stat(), os.fstat(self._handle))
        return False


def _path_of(handle: int) -> Path:
    with suppress(OSError):
        if sys.platform == "darwin":
            return Path(os.fsdecode(fcntl.fcntl(handle, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0")))
        return Path(f"/proc/self/fd/{handle}").readlink()
    return Path(os.devnull)
