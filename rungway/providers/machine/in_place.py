"""Notices edits to data that a job reads where its user keeps it, and of which it has no copy."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

VARIABLE = "RUNGWAY_READ_IN_PLACE"
"""Holds, as JSON, the `fingerprint` that each such file or folder had when it was last known to be the run's data."""


def fingerprint(path: str) -> str:
    """Hashes names, sizes and times, and reads no file. Hidden files, such as an editor's, make no difference."""
    digest = hashlib.sha256()
    try:
        for file in visible_files(Path(path)):
            status = file.stat()
            digest.update(json.dumps([str(file), status.st_size, status.st_mtime_ns, status.st_ino]).encode())
    except OSError:
        return "unreadable"
    return digest.hexdigest()


def visible_files(path: Path, ancestors: tuple[str, ...] = ()) -> Iterator[Path]:
    """Follows links, except one that leads back to a folder among its `ancestors`."""
    if not path.is_dir():
        yield path
        return
    real = os.path.realpath(path)
    if real in ancestors:
        return
    for child in sorted(path.iterdir()):
        if not child.name.startswith((".", "__pycache__")):
            yield from visible_files(child, (*ancestors, real))


def complaint(environment: Mapping[str, str]) -> str | None:
    """Names the data that is no longer as it was, if there is any."""
    for path, known in json.loads(environment.get(VARIABLE, "{}")).items():
        if fingerprint(path) != known:
            return f"{path} has changed while the command was reading it."
    return None
