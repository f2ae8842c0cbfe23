"""Writes files whole or not at all, and without letting a spreadsheet mistake text for a formula."""

import ctypes
import os
import re
import secrets
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

FRAME_FILE = "{side}-frame.parquet"
"""`rungway.run` hands a DataFrame to the command in a temporary file of this name."""
MANY_FILES = 200
FORMULA = re.compile(r"[\t\r ]*[=+\-@].", re.DOTALL)
GUARD = re.compile(f"^ *'(?={FORMULA.pattern})", re.DOTALL | re.MULTILINE)
SIGNED_NUMBER = re.compile(r"\s*[+-]\d*[.,]?\d+([eE][+-]?\d+)?\s*")


def defuse(text: str) -> str:
    """Puts the apostrophe that means "this is text" before anything a spreadsheet would evaluate."""
    if FORMULA.match(text) and not SIGNED_NUMBER.fullmatch(text):
        return f"'{text}"
    return text


def without_guard(text: str) -> str:
    """Takes off the apostrophe that `defuse` has put on. Cells may have been joined since, one on each line."""
    return GUARD.sub("", text)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that replaces `path` once it is whole and on disk. A kill or a full disk harms nothing."""
    path = path.resolve()  # A symlinked file stays a link.
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        scratch.touch()
        default_mode = scratch.stat().st_mode  # The umask decides this, and safetensors does not heed it.
        yield scratch
        _sync(scratch)
        scratch.chmod(path.stat().st_mode if path.exists() else default_mode)
        scratch.replace(path)
        _sync(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str, encoding: str = "utf-8") -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode(encoding))


def sync_files(paths: Sequence[Path | str]) -> None:
    """Returns once these files are on disk. For thousands, one flush of their file system is far quicker."""
    if len(paths) > MANY_FILES and sys.platform == "linux":
        with Path(paths[0]).open("rb") as file:
            if ctypes.CDLL(None).syncfs(file.fileno()) == 0:
                return
    for path in paths:
        _sync(path)


def _sync(path: Path | str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
