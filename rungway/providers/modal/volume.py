"""Lists and reads one of the workspace's Volumes, without creating it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rungway.providers.errors import ProviderError
from rungway.providers.modal.account import BLOCK_LIMIT_S, Account, call, call_listing, stream

UNLISTABLE_BYTES = 100 << 30
"""What a folder is booked as if Modal will not list even its own files, since unknown must not count as nothing."""


@dataclass(frozen=True)
class Measure:
    size: int
    changed_at: float
    """The time of its oldest file, or 0 if that is not known."""


class Volume:
    def __init__(self, account: Account, name: str) -> None:
        self._account, self.name = account, name

    def names_in(self, folder: str) -> list[str]:
        return [entry.path.rpartition("/")[2] for entry in self.entries(folder)]

    def entries(self, folder: str) -> list[Any]:
        try:
            return list(call_listing(lambda: self._handle().listdir.aio(folder)))
        except FileNotFoundError:
            return []

    def measure(self, folder: str) -> Measure:
        parts = list(self._parts(folder))
        times = [part.changed_at for part in parts if part.changed_at]
        return Measure(sum(part.size for part in parts), min(times, default=0))

    def read(self, path: str) -> bytes:
        return b"".join(stream(self._handle().read_file.aio(path)))

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            call(self._handle().remove_file.aio(path, recursive=True))

    def _parts(self, folder: str) -> Iterator[Measure]:
        """A tree that is too large to be listed at once is gone through folder by folder."""
        from modal.types import FileEntryType

        whole = self._listed(folder, recursive=True)
        entries = self._listed(folder, recursive=False) if whole is None else whole
        if entries is None:
            yield Measure(UNLISTABLE_BYTES, 0)
            return
        for entry in entries:
            if entry.type == FileEntryType.FILE:
                yield Measure(entry.size, entry.mtime)
            elif entry.type == FileEntryType.DIRECTORY and whole is None:
                yield from self._parts(entry.path)

    def _listed(self, folder: str, recursive: bool) -> list[Any] | None:
        """Gives None if Modal finds it too large."""
        try:
            return list(call_listing(lambda: self._handle().listdir.aio(folder, recursive=recursive), BLOCK_LIMIT_S))
        except FileNotFoundError:
            return []
        except ProviderError as error:
            if "too many files" not in str(error).lower():
                raise
            return None

    def _handle(self) -> Any:
        import modal

        return modal.Volume.from_name(self.name, **self._account.where)
