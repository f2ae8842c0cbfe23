"""Notices edits to data that a job reads where its user keeps it, and of which it has no copy.

It runs on the machine, so it uses the standard library only.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

VARIABLE = "RUNGWAY_READ_IN_PLACE"
"""Holds, as JSON, the `fingerprint` that each such file or folder had when it was last known to be the run's data."""


def fingerprint(path: str) -> str:
    """It reads no file. Hidden files that come and go, as an editor's do, make no difference."""
    digest = hashlib.sha256()
    try:
        for file in visible_files(Path(path)):
            facts = file.stat()
            digest.update(json.dumps([str(file), facts.st_size, facts.st_mtime_ns, facts.st_ino]).encode())
    except OSError:
        return "unreadable"
    return digest.hexdigest()


def visible_files(path: Path, above: tuple[str, ...] = ()) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    real = os.path.realpath(path)
    if real in above:
        return
    for inner in sorted(path.iterdir()):
        if not inner.name.startswith((".", "__pycache__")):
            yield from visible_files(inner, (*above, real))


def complaint(environment: Mapping[str, str]) -> str | None:
    """Names the data that is no longer as it was, if there is any."""
    for path, known in json.loads(environment.get(VARIABLE, "{}")).items():
        if fingerprint(path) != known:
            return f"{path} has changed while the command was reading it."
    return None
