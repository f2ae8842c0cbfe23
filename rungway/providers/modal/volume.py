"""Lists and reads one of the workspace's Volumes, without creating it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rungway.providers.errors import ProviderError
from rungway.providers.modal.account import BLOCK_LIMIT_S, ModalAccount, call, call_listing, modal_said, stream

UNLISTABLE_BYTES = 100 << 30
"""A folder that Modal will not list at all is booked at this size, since unknown must not count as nothing."""


@dataclass(frozen=True)
class Usage:
    size: int
    oldest_at: float
    """The time of its oldest file, or 0 if that is not known."""


class Volume:
    def __init__(self, account: ModalAccount, name: str) -> None:
        self.name = name
        self._account = account

    def names_in(self, folder: str) -> list[str]:
        return [entry.path.rpartition("/")[2] for entry in self.entries(folder)]

    def entries(self, folder: str) -> list[Any]:
        try:
            return list(call_listing(lambda: self._handle().listdir.aio(folder)))
        except FileNotFoundError:
            return []

    def measure(self, folder: str) -> Usage:
        parts = list(self._parts(folder))
        times = [part.oldest_at for part in parts if part.oldest_at]
        return Usage(sum(part.size for part in parts), min(times, default=0))

    def read(self, path: str) -> bytes:
        return b"".join(stream(self._handle().read_file.aio(path)))

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            call(self._handle().remove_file.aio(path, recursive=True))

    def _parts(self, folder: str) -> Iterator[Usage]:
        """A tree that is too large to be listed at once is gone through folder by folder."""
        from modal.types import FileEntryType

        whole_tree = self._listed(folder, recursive=True)
        entries = self._listed(folder, recursive=False) if whole_tree is None else whole_tree
        if entries is None:
            yield Usage(UNLISTABLE_BYTES, 0)
            return
        for entry in entries:
            if entry.type == FileEntryType.FILE:
                yield Usage(entry.size, entry.mtime)
            elif entry.type == FileEntryType.DIRECTORY and whole_tree is None:
                yield from self._parts(entry.path)

    def _listed(self, folder: str, recursive: bool) -> list[Any] | None:
        """Gives None if Modal finds the folder too large to list."""
        try:
            return list(call_listing(lambda: self._handle().listdir.aio(folder, recursive=recursive), BLOCK_LIMIT_S))
        except FileNotFoundError:
            return []
        except ProviderError as error:
            if not modal_said(error, "too many files"):
                raise
            return None

    def _handle(self) -> Any:
        import modal

        return modal.Volume.from_name(self.name, **self._account.where)
