"""Locks that the kernel releases when their holder dies."""

from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout


class Lock:
    """One lock with files in several places, so that it holds while any of them is left.

    The file in the state folder outlasts `git clean`. The file in the project is seen by other users of that folder.
    """

    def __init__(self, paths: list[Path]) -> None:
        self._locks = [FileLock(path, thread_local=False) for path in paths]

    @property
    def is_held(self) -> bool:
        return any(lock.is_locked for lock in self._locks)

    def acquire(self, timeout: float = -1) -> Self:
        """Raises filelock's Timeout."""
        failure = None
        for lock in self._locks:
            try:
                lock.acquire(timeout=timeout)
            except Timeout:
                self.release()
                raise
            except OSError as error:  # A full disk must not keep a machine from being torn down.
                failure = error
        if failure and not self.is_held:
            raise failure
        return self

    def release(self) -> None:
        for lock in reversed(self._locks):
            lock.release(force=True)

    def remove(self) -> None:
        """Deletes the files of a lock that is released, and that nobody will come back to."""
        for lock in self._locks:
            Path(lock.lock_file).unlink(missing_ok=True)

    def __enter__(self) -> Self:
        return self if self.is_held else self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()
