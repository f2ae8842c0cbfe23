"""Replaces a file or a folder in one step, so that a reader, a kill or a power cut finds the old one or the new one."""

import ctypes
import glob
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

AT_FDCWD = -100
EXCHANGE = 2
"""Linux's RENAME_EXCHANGE, and macOS's RENAME_SWAP."""


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """Yields a draft's path, which is never downloaded. The file or folder written there then replaces `path`."""
    path = path.resolve()  # a link stays a link
    path.parent.mkdir(parents=True, exist_ok=True)
    recover(path)
    _delete_abandoned_drafts(path)
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        draft.touch()
        usual_mode = draft.stat().st_mode  # safetensors ignores the umask, so we set the mode ourselves
        draft.unlink()
        yield draft
        for written in [*draft.rglob("*"), draft]:
            if written.is_file():
                written.chmod(usual_mode)
            _sync(written)
        if not path.is_dir():
            draft.replace(path)
        elif not _exchange(draft, path):
            _exchange_in_steps(draft, path)
        _sync(path.parent)
    finally:
        _delete(draft)


def set_aside(path: Path) -> Path:
    """Gives where the old folder is while `path` is missing, on a file system that cannot exchange two names."""
    return path.parent / f".{path.name}.replaced"


def recover(path: Path) -> None:
    """Puts the old folder back, if a kill came between the steps of an exchange."""
    if set_aside(path).exists() and not path.exists():
        set_aside(path).rename(path)


def _exchange(first: Path, second: Path) -> bool:
    """Says whether the two names were exchanged. NFS and FAT are among the file systems that cannot do it."""
    library = ctypes.CDLL(None)
    one, other = os.fsencode(first), os.fsencode(second)
    if sys.platform == "darwin":
        return bool(library.renamex_np(one, other, EXCHANGE) == 0)
    return hasattr(library, "renameat2") and library.renameat2(AT_FDCWD, one, AT_FDCWD, other, EXCHANGE) == 0


def _exchange_in_steps(draft: Path, path: Path) -> None:
    _delete(set_aside(path))
    try:
        path.rename(set_aside(path))
        draft.rename(path)
    finally:
        recover(path)
    set_aside(path).rename(draft)


def _delete_abandoned_drafts(path: Path) -> None:
    for draft in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        writer = draft.name.removeprefix(f".{path.name}.").removesuffix(".partial")
        if writer.isdecimal() and not _is_another_live_process(int(writer)):
            _delete(draft)


def _is_another_live_process(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        return True
    return pid != os.getpid()


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.unlink()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError:
        if not path.is_dir():  # some network file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)
