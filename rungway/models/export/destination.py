"""What an export records of its own files, so that a later one can tell whether replacing it would lose anything."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rungway.data.errors import some
from rungway.disk import require_a_place_for_a_folder
from rungway.errors import ConfigError
from rungway.trainer import versions
from rungway.trainer.model_files import BYTECODE_FOLDER, checksum_of_content, sha256_of
from rungway.trainer.runtime.file_names import EXPORT_FILE
from rungway.wording import short

EXPORT_VERSION = 2
VERSION_1_CODE = {
    "predict.py": "7c6195f26972f52590a15151659732296664bc3bec9622cc56484890ec56b232",
    "modeling_pooled.py": "3cd8f62301ec1623e0ea56233f63fefae432e0138055a012459013561cb64d7a",
}
"""Version 1 recorded no checksums, but its code was the same in every export."""
SAME_MOMENT_S = 5
"""A copy or a checkout gives its files times that lie this close together."""


@dataclass(frozen=True)
class EarlierExport:
    folder: Path
    files: list[str]
    checksums: dict[str, str]
    description: dict[str, Any]
    """Its export.json, without the version."""

    def is_edited(self, name: str) -> bool:
        path = self.folder / name
        if name not in self.checksums:
            return path.stat().st_mtime > (self.folder / EXPORT_FILE).stat().st_mtime + SAME_MOMENT_S
        found = checksum_of_content(self.description) if name == EXPORT_FILE else sha256_of(path)
        return found != self.checksums[name]


def checksums_of_files(folder: Path) -> dict[str, str]:
    return {name: sha256_of(folder / name) for name in _files_in(folder)}


def write_export_file(folder: Path, description: dict[str, Any], checksums: dict[str, str]) -> None:
    """Takes the checksums of all the folder's other files."""
    description = description | {"files": sorted([*checksums, EXPORT_FILE])}
    checksums = checksums | {EXPORT_FILE: checksum_of_content(description)}
    content = {versions.KEY: EXPORT_VERSION, **description, "checksums": checksums}
    (folder / EXPORT_FILE).write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")


def refuse_to_lose(out: Path, *, overwrite: bool) -> None:
    """Only the files of an earlier export may go, and those that were edited only if that is asked for."""
    require_a_place_for_a_folder(out)
    earlier = _earlier_export(out)
    present = _files_in(out)
    foreign = [name for name in present if name not in earlier.files]
    if foreign:
        raise ConfigError(f"{short(out)} holds {some(foreign)}, which no export wrote. Move that, or change --out.")
    if overwrite:
        return
    edited = [name for name in present if earlier.is_edited(name)]
    if edited:
        raise ConfigError(
            f"In {short(out)}, {some(edited)} changed after the export was written. Give --out a new folder to keep "
            "those edits, or add --overwrite to lose them."
        )


def _earlier_export(folder: Path) -> EarlierExport:
    """If the folder has no export.json that can be read, none of its files counts as an export's."""
    try:
        description = json.loads((folder / EXPORT_FILE).read_bytes())
        version = versions.version_of(description, EXPORT_VERSION, short(folder))
        del description[versions.KEY]
        checksums = VERSION_1_CODE if version == 1 else dict(description["checksums"])
        return EarlierExport(folder, list(description["files"]), checksums, description)
    except versions.NewerVersionError as error:
        raise ConfigError(f"{error} Or give --out a new folder.") from None
    except (OSError, ValueError, KeyError, TypeError):
        return EarlierExport(folder, [], {}, {})


def _files_in(folder: Path) -> list[str]:
    paths = (path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir())
    return sorted(path.as_posix() for path in paths if BYTECODE_FOLDER not in path.parts)
