"""`inputs.json`: the inputs that a run knows by their hashes, and of which it keeps no copy."""

import hashlib
import json
import stat
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rungway.errors import ConfigError
from rungway.files import write_text
from rungway.jobs.run import INPUTS_FILE, Run
from rungway.ledger.home import HASHES
from rungway.providers.staging import Content, Data, DataFolder, measured

Stamps = Mapping[str, str]
"""For each file, something that changes whenever its content does. An empty one says nothing."""


def stamp_of(path: Path) -> str:
    facts = path.stat()
    return f"{facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns} {facts.st_ino}"


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hashed(run: Run, address: str, stamps: Stamps) -> DataFolder:
    """Reads only the files whose stamps have changed since the project last hashed them."""
    folder = DataFolder(address, {})
    cache = run.books.home.path / HASHES / f"{digest_of(address)[:24]}.json"
    known: dict[str, list[Any]] = {}  # each file has its stamp, and then the fields of its `Content`
    with suppress(OSError, ValueError, TypeError):
        known = dict(json.loads(cache.read_bytes()))
    changed = [path for path, stamp in stamps.items() if not stamp or path not in known or known[path][0] != stamp]
    try:
        for path in changed:
            content = measured(folder.read(path))
            is_executable = folder.is_local and bool(Path(address, path).stat().st_mode & stat.S_IXUSR)
            known[path] = [stamps[path], content.size, content.sha256, is_executable]
    finally:
        if changed:
            with suppress(OSError):
                write_text(cache, json.dumps(known))
    return replace(folder, files={path: Content(*known[path][1:]) for path in stamps})


def digest_of(value: object) -> str:
    """Hashes a value by its JSON. Stored ids are made of it, so it must never change."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def require_unchanged(run: Run, folder: DataFolder) -> None:
    """It comes before any machine is rented. A bucket would have to be read, so it is checked as it is uploaded."""
    if not folder.is_local:
        return
    try:
        now = hashed(run, folder.address, {path: stamp_of(Path(folder.address, path)) for path in folder.files})
    except OSError as error:
        raise ConfigError(f"{error.filename} is an input of run {run.run_id}, and is gone. Restore it.") from None
    for name, content in folder.files.items():
        if now.files[name] != content:
            path = Path(folder.address, name)
            raise ConfigError(f"{path} has changed since the run began. Restore it, or start a new run.")


def save_inputs(run: Run, data: Data, in_place: DataFolder) -> None:
    """`in_place` are the project's files that are uploaded with the command's code."""

    def described(folder: DataFolder) -> dict[str, Any]:
        address = folder.address
        if folder.is_local and Path(address).is_relative_to(run.project):  # the project may be moved
            address = str(Path(address).relative_to(run.project))
        return {"address": address, "files": folder.files, "only": folder.only}

    if data or in_place.files:
        stored = {"data": {name: described(folder) for name, folder in data.items()}, "in_place": described(in_place)}
        run.write_json(INPUTS_FILE, stored)
    else:
        (run.path / INPUTS_FILE).unlink(missing_ok=True)


def data_of(run: Run) -> Data:
    if run.data is None:
        command = run.record.command
        stored = run.read_json(INPUTS_FILE)["data"] if command and command.data else {}
        run.data = {name: _folder(run, **described) for name, described in stored.items()}
    return run.data


def left_in_place(run: Run) -> DataFolder:
    if not (run.path / INPUTS_FILE).exists():
        return DataFolder(str(run.project), {})
    return _folder(run, **run.read_json(INPUTS_FILE)["in_place"])


def _folder(run: Run, address: str, files: dict[str, list[Any]], only: str) -> DataFolder:
    contents = {path: Content(*content) for path, content in files.items()}
    return DataFolder(address if "://" in address else str(run.project / address), contents, only)
