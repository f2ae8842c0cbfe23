"""Staged data on Modal: a folder for each hash, on a Volume of its own, so that it cannot crowd out results.

Modal may refuse to list a large folder. So each has a manifest, which is written ahead of the files that it counts.
The layout is `staged/PROJECT/HASH/`, with `manifest.json` and `files/`. The Volume for results may hold only 500,000
files. Any data in its own `staged/` has no manifest, and is booked and pruned, but no job uses it.

A bucket's files wait in the temporary folder on their way, which needs room for the largest one plus 256 MiB.
"""

import asyncio
import io
import json
import posixpath
import tempfile
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rungway.ledger.formats import Format, NewerFormatError
from rungway.ledger.money import rounded_up
from rungway.providers.errors import AccountError
from rungway.providers.modal.account import ModalAccount, call
from rungway.providers.modal.prices import BILLED_AFTER_DELETION_HOURS, storage_hourly_usd
from rungway.providers.modal.settings import ModalSettings
from rungway.providers.modal.volume import Volume
from rungway.providers.staging import (
    FOLDER,
    Data,
    DataFolder,
    Staged,
    Staging,
    distinct_folders,
    keys_of,
    measured,
    staging_phase,
)

MANIFEST = "manifest.json"
FILES = "files"
MANIFEST_FORMAT = Format()
FILES_A_BATCH = 200
MOST_IN_A_FOLDER = 262_144
# Earlier releases staged beside the results, under the bare hash. Such a copy must expire even while this one is used.
KEY_PREFIX = "data-"


@dataclass(frozen=True)
class StagingManifest:
    since: float
    size: int = 0
    """The bytes that may be there, with those of a batch that is on its way."""
    whole_files: int = 0
    """How many files have certainly arrived. They are sent in the order of their paths."""


class VolumeStaging:
    def __init__(self, account: ModalAccount, settings: ModalSettings, owner: str) -> None:
        self._account = account
        self._root = f"{FOLDER}/{owner}"
        self._data = Volume(account, settings.data_volume)
        self._results = Volume(account, settings.volume)

    def needed_for(self, data: Data) -> Staging:
        missing = 0
        for folder in distinct_folders(data):
            _check_folder_sizes(folder)
            manifest = self._manifest(self._folder_of(folder))
            arrived = manifest.whole_files if manifest else 0
            missing += folder.size(sorted(folder.files)[arrived:])
        rate = storage_hourly_usd(sum(folder.size() for folder in distinct_folders(data)))
        keys = tuple((KEY_PREFIX + digest, name) for digest, name in keys_of(data))
        return Staging(missing, keys, hourly_usd=rounded_up(rate))

    def stage(
        self, folder: DataFolder, run_upload: Callable[[Awaitable[None]], None], on_phase: Callable[[str], None]
    ) -> str:
        """Gives the path of its files on the Volume. `run_upload` runs the upload of one batch."""
        top = self._folder_of(folder)
        paths = sorted(folder.files)
        manifest = self._manifest(top) or StagingManifest(self._account.clock.time())
        arrived = manifest.whole_files
        missing = paths[arrived:]
        size_before = folder.size(paths[:arrived])
        missing_size = folder.size(missing)
        sent = 0
        for batch in folder.in_batches(missing, FILES_A_BATCH):
            on_phase(staging_phase(sent, missing_size))
            sent += folder.size(batch)
            self._advance(top, StagingManifest(manifest.since, size_before + sent, arrived))
            run_upload(_put(self._account.data_volume, folder, batch, f"{top}/{FILES}"))
            arrived += len(batch)
        if missing:
            self._advance(top, StagingManifest(manifest.since, size_before + sent, arrived))
        return f"{top}/{FILES}"

    def listed(self, place: str) -> list[Staged]:
        found = []
        for volume, prefix in ((self._data, KEY_PREFIX), (self._results, "")):
            for entry in volume.entries(self._root):
                digest = posixpath.basename(entry.path)
                top = f"{self._root}/{digest}"
                manifest = self._manifest(top) if volume is self._data else None
                if manifest is None:
                    usage = volume.measure(top)
                    manifest = StagingManifest(usage.oldest_at or entry.mtime or self._account.clock.time(), usage.size)
                rate = rounded_up(storage_hourly_usd(manifest.size))
                since = datetime.fromtimestamp(manifest.since, UTC)
                parting_usd = rate * BILLED_AFTER_DELETION_HOURS
                found.append(Staged(prefix + digest, top, place, manifest.size, since, rate, parting_usd))
        return found

    def remove(self, staged: Staged) -> None:
        """A deletion that is cut short leaves a manifest that still books the files, and counts none as whole."""
        if not staged.key.startswith(KEY_PREFIX):
            self._results.remove(staged.handle)
            return
        if manifest := self._manifest(staged.handle):
            self._write(staged.handle, replace(manifest, whole_files=0))
        self._data.remove(f"{staged.handle}/{FILES}")
        self._data.remove(staged.handle)

    def _folder_of(self, folder: DataFolder) -> str:
        return f"{self._root}/{folder.digest}"

    def _manifest(self, top: str) -> StagingManifest | None:
        path = f"{top}/{MANIFEST}"
        try:
            stored = MANIFEST_FORMAT.upgrade(json.loads(self._data.read(path)), f"{path} on {self._data.name}")
            return StagingManifest(float(stored["since"]), int(stored["size"]), int(stored["whole_files"]))
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
        except NewerFormatError as error:
            raise AccountError(str(error)) from None

    def _advance(self, top: str, ours: StagingManifest) -> None:
        """Another member of a team may be sending the same data, and be further on."""
        theirs = self._manifest(top) or ours
        size = max(ours.size, theirs.size)
        whole_files = max(ours.whole_files, theirs.whole_files)
        self._write(top, StagingManifest(theirs.since, size, whole_files))

    def _write(self, top: str, manifest: StagingManifest) -> None:
        volume = self._account.data_volume
        content = json.dumps(MANIFEST_FORMAT.stamped(asdict(manifest))).encode()

        async def put() -> None:
            async with volume.batch_upload.aio(force=True) as batch:
                batch.put_file(io.BytesIO(content), f"{top}/{MANIFEST}")

        call(put())


def _check_folder_sizes(folder: DataFolder) -> None:
    for parent, count in Counter(map(posixpath.dirname, folder.files)).most_common(1):
        if count > MOST_IN_A_FOLDER:
            raise AccountError(
                f"{posixpath.join(folder.address, parent).rstrip('/')} has {count:,} files, and Modal keeps at most "
                f"{MOST_IN_A_FOLDER:,} in one folder. Spread them over subfolders, or pack them into archives."
            )


async def _put(volume: Any, folder: DataFolder, paths: list[str], top: str) -> None:
    """Modal's client is handed paths. It would read a large file object in several threads that share one position."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        files = [await asyncio.to_thread(_on_disk, folder, path, scratch) for path in paths]
        async with volume.batch_upload.aio(force=True) as batch:
            for path, file in zip(paths, files, strict=True):
                batch.put_file(file, f"{top}/{path}", folder.files[path].mode)


def _on_disk(folder: DataFolder, path: str, scratch: str) -> Path:
    """Checks the file and gives its path. One that is in a bucket is copied into `scratch` first."""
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
