"""Writes files whole or not at all, and without letting a spreadsheet mistake text for a formula."""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

FORMULA = re.compile(r"[\t\r ]*[=+\-@].", re.DOTALL)
SIGNED_NUMBER = re.compile(r"\s*[+-]\d*[.,]?\d+([eE][+-]?\d+)?\s*")


def defuse(text: str) -> str:
    """Puts the apostrophe that means "this is text" before anything a spreadsheet would evaluate."""
    return f"'{text}" if FORMULA.match(text) and not SIGNED_NUMBER.fullmatch(text) else text


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that replaces `path` once it is whole and on disk. A kill or a full disk harms nothing."""
    path = path.resolve()  # a symlinked file stays a link
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield scratch
        _sync(scratch)
        if path.exists():
            scratch.chmod(path.stat().st_mode)
        scratch.replace(path)
        _sync(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str, encoding: str = "utf-8") -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode(encoding))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
