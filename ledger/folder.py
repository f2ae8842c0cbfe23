"""Identifies a project's folder by more than its path, so that it is still known after a rename."""

import ctypes
import fcntl
import os
import struct
import sys
import weakref
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

# These are from Linux's statx(2), for which Python has no function.
AT_FDCWD = -100
STATX_BTIME = 0x800
STATX_BYTES = 256
BTIME_OFFSET = 80


def fingerprint(path: Path) -> str | None:
    """Tells a folder from every other, also from one that is made later and given the same inode."""
    try:
        status = path.stat()
    except OSError:
        return None
    birth_time = getattr(status, "st_birthtime", None) or _birth_time_on_linux(path)
    if birth_time:
        return f"{status.st_ino}-{birth_time}"
    return f"{status.st_ino}-device-{status.st_dev}"


def _birth_time_on_linux(path: Path) -> int | None:
    statx = getattr(ctypes.CDLL(None), "statx", None)
    answer = ctypes.create_string_buffer(STATX_BYTES)
    if statx is None or statx(AT_FDCWD, os.fsencode(path), 0, STATX_BTIME, answer) != 0:
        return None
    [fields_filled] = struct.unpack_from("I", answer)
    if not fields_filled & STATX_BTIME:
        return None
    seconds, nanoseconds = struct.unpack_from("qI", answer, BTIME_OFFSET)
    return int(seconds * 10**9 + nanoseconds)


class Folder:
    """Holds the folder open, so that a long run finds it again, and never writes to its old path."""

    _open: ClassVar["weakref.WeakValueDictionary[tuple[int, int], Folder]"] = weakref.WeakValueDictionary()

    def __init__(self, path: Path) -> None:
        self._path = path
        self._handle: int | None = None
        self.shelter: Path | None = None
        """Stands in for the folder once that is deleted, or moved to another file system."""

    @classmethod
    def at(cls, path: Path) -> "Folder":
        """Gives the same object for the same folder, so that looking at many runs does not open many handles."""
        try:
            status = path.stat()
        except OSError:
            return cls(path)
        folder = cls._open.setdefault((status.st_dev, status.st_ino), cls(path))
        return folder if folder.path == path else cls(path)

    @property
    def path(self) -> Path:
        return self.shelter if self.is_lost and self.shelter else self._path

    @property
    def is_lost(self) -> bool:
        """Asking this opens the folder the first time, and afterwards follows it to a new path."""
        if self._handle is None:
            with suppress(OSError):  # The folder may not have been created yet.
                self._handle = os.open(self._path, os.O_RDONLY)
                weakref.finalize(self, os.close, self._handle)
        elif not self._is_at(self._path):
            new_path = _path_of(self._handle)
            if not self._is_at(new_path):
                return True
            self._path = new_path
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
