"""What an export records of its own files, so that a later one can tell whether replacing it would lose anything."""

import json
from pathlib import Path
from typing import Any

from rungway.data.errors import some
from rungway.errors import ConfigError
from rungway.ledger.formats import Format, NewerFormatError
from rungway.models.export.standalone.runtime import EXPORT_FILE
from rungway.trainer.model_files import checksum_of_content, sha256_of
from rungway.wording import short

VERSION_1_CODE = {
    "predict.py": "7c6195f26972f52590a15151659732296664bc3bec9622cc56484890ec56b232",
    "modeling_pooled.py": "3cd8f62301ec1623e0ea56233f63fefae432e0138055a012459013561cb64d7a",
}
"""Version 1 recorded no checksums, but its code was the same in every export."""
SAME_MOMENT_S = 5
"""A copy or a checkout gives its files times that lie this close together."""


def _from_version_1(about: dict[str, Any]) -> dict[str, Any]:
    return about | {"checksums": VERSION_1_CODE}


EXPORT_FORMAT = Format([_from_version_1])


def write_export_file(folder: Path, about: dict[str, Any]) -> None:
    """Comes after the files that it is to cover."""
    checksums = {name: sha256_of(folder / name) for name in _files(folder) if name != EXPORT_FILE}
    about = about | {"files": sorted([*checksums, EXPORT_FILE])}
    content = EXPORT_FORMAT.stamped(about | {"checksums": checksums | {EXPORT_FILE: checksum_of_content(about)}})
    (folder / EXPORT_FILE).write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")


def refuse_to_lose(out: Path, *, overwrite: bool) -> None:
    """Only the files of an earlier export may go, and those that were edited only if that is asked for."""
    if out.exists() and not out.is_dir():
        raise ConfigError(f"{short(out)} is a file. Give --out a folder.")
    try:
        about = EXPORT_FORMAT.upgrade(json.loads((out / EXPORT_FILE).read_bytes()), short(out))
        ours, checksums = list(about["files"]), dict(about["checksums"])
    except NewerFormatError as error:
        raise ConfigError(f"{error} Or give --out a new folder.") from None
    except (OSError, ValueError, KeyError, TypeError):
        about, ours, checksums = {}, [], {}
    if others := [name for name in _files(out) if name not in ours]:
        raise ConfigError(f"{short(out)} holds {some(others)}, which no export wrote. Move that, or change --out.")

    def is_edited(name: str) -> bool:
        if name not in checksums:
            return (out / name).stat().st_mtime > (out / EXPORT_FILE).stat().st_mtime + SAME_MOMENT_S
        found = checksum_of_content(about) if name == EXPORT_FILE else sha256_of(out / name)
        return bool(found != checksums[name])

    if not overwrite and (edited := list(filter(is_edited, _files(out)))):
        raise ConfigError(
            f"In {short(out)}, {some(edited)} changed after the export was written. Give --out a new folder to keep "
            "those edits, or add --overwrite to lose them."
        )


def _files(folder: Path) -> list[str]:
    paths = (path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir())
    return sorted(path.as_posix() for path in paths if "__pycache__" not in path.parts)
