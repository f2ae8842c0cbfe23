"""Staged data on Modal: a folder of the Volume for each hash."""

import asyncio
import tempfile
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ledger.money import rounded_up
from providers.errors import AccountError
from providers.modal.account import Account
from providers.modal.prices import BILLED_AFTER_DELETION_HOURS, storage_hourly_usd
from providers.staging import FOLDER, Data, DataFolder, Staged, Staging, distinct, keys_of, measured


class VolumeStaging:
    def __init__(self, account: Account, owner: str) -> None:
        self._account, self._root = account, f"{FOLDER}/{owner}"

    def path_of(self, digest: str) -> str:
        return f"{self._root}/{digest}"

    def lacking(self, folder: DataFolder) -> list[str]:
        """A Volume shows a file only once it is whole, so its size will do."""
        top = self.path_of(folder.digest)
        there = {entry.path.partition(f"{top}/")[2]: entry.size for entry in self._account.files_in(top)}
        return [path for path, content in folder.files.items() if there.get(path) != content.size]

    def needed_for(self, data: Data) -> Staging:
        missing = sum(folder.size(self.lacking(folder)) for folder in distinct(data))
        rate = storage_hourly_usd(sum(folder.size() for folder in distinct(data)))
        return Staging(missing, keys_of(data), hourly_usd=rounded_up(rate))

    async def put(self, volume: Any, folder: DataFolder, paths: list[str]) -> None:
        """Modal's client gets paths. For a v2 Volume it reads a file object in several threads, at one position."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            files = [await asyncio.to_thread(_on_disk, folder, path, scratch) for path in paths]
            async with volume.batch_upload.aio(force=True) as batch:
                for path, file in zip(paths, files, strict=True):
                    batch.put_file(file, f"{self.path_of(folder.digest)}/{path}", folder.files[path].mode)

    def listed(self, place: str) -> list[Staged]:
        by_digest = defaultdict(list)
        for entry in self._account.files_in(self._root):
            by_digest[entry.path.partition(f"{self._root}/")[2].partition("/")[0]].append(entry)
        found = []
        for digest, entries in by_digest.items():
            size, since = sum(each.size for each in entries), min(each.mtime for each in entries)
            rate, when = (
                rounded_up(storage_hourly_usd(size)),
                datetime.fromtimestamp(since or self._account.clock.time(), UTC),
            )
            found.append(
                Staged(digest, self.path_of(digest), place, size, when, rate, rate * BILLED_AFTER_DELETION_HOURS)
            )
        return found


def _on_disk(folder: DataFolder, path: str, scratch: str) -> Path:
    """The checked file itself, or a copy of one that is in a bucket."""
    if folder.is_local:
        folder.check(path, measured(folder.read(path)).sha256)
        return Path(folder.address, path)
    try:
        with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy:
            folder.check(path, measured(folder.read(path), copy.write).sha256)
    except OSError as error:
        raise AccountError(
            f"{folder.address}/{path} cannot be kept in {tempfile.gettempdir()} on its way to Modal "
            f"({error.strerror}). Set TMPDIR to a folder with more room."
        ) from None
    return Path(copy.name)
