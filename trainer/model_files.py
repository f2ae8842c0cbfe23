"""Checks the files of a model before they are read, since the folder may be damaged or come from anyone."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from .errors import SetupError
from .linear import NEVER
from .runtime.file_names import HEAD_FILE
from .runtime.file_names import MODEL_FILE as MODEL_FILE
from .runtime.file_names import PARTS_FOLDER as PARTS_FOLDER
from .runtime.model_spec import SHIP
from .runtime.neighbours import NEIGHBOURS_FILE

CARD_FILE = "README.md"
SCRIPT_FILE = "predict.py"
BYTECODE_FOLDER = "__pycache__"
"""Python leaves it when the script is imported."""
FOR_READERS = (CARD_FILE, SCRIPT_FILE, BYTECODE_FOLDER)
"""These may be edited. Rungway never reads or runs them, and never copies them into a model that it builds."""
ZEROED_TAIL = 16
"""A fitted layer does not end in so many exact zeros."""


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksum_of_content(about: dict[str, Any]) -> str:
    """This is for a JSON file that holds its own checksum. How the file is indented makes no difference."""
    content = {key: value for key, value in about.items() if key != "checksums"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def checksums_of(folder: Path, about: dict[str, Any]) -> dict[str, str]:
    """Covers what the answers depend on. A card may be edited, and a shipped model's evidence may be left behind."""
    files = [path.relative_to(folder) for path in _without_hidden(folder) if path.is_file()]
    names = [name for name in files if set(name.parts).isdisjoint(FOR_READERS)]
    if about["rung"] == SHIP:
        covered = [name for name in names if name.parts[0] in (PARTS_FOLDER, NEIGHBOURS_FILE)]
    else:
        covered = [name for name in names if name != Path(MODEL_FILE)]
    return {MODEL_FILE: checksum_of_content(about)} | {name.as_posix(): sha256_of(folder / name) for name in covered}


def check_stays_inside(folder: Path, description_file: str = MODEL_FILE) -> None:
    """Refuses links that leave the folder, except to files beside the real description, as in the Hub's cache."""
    real_folder = folder.resolve()
    download_folder = (folder / description_file).resolve().parent
    for path in _without_hidden(folder):
        if not path.exists():
            raise _damage(path, "is a link to nothing")
        target = path.resolve()
        is_inside = target.is_relative_to(real_folder) or (target.is_file() and target.parent == download_folder)
        if not is_inside:
            raise SetupError(
                f"{path} is a link that leads out of the model's folder, and Rungway does not follow it. "
                "If you trust it, copy the model with `cp -RL`."
            )
        if not (path.is_file() or path.is_dir()):
            raise _damage(path, "is not an ordinary file")


def check_checksums(folder: Path) -> bool:
    """Raises if a file does not match its checksum. Gives False for a model of version 1, which has none.

    This finds accidents. It is no signature, since whoever edits a file can edit its checksum too.
    """
    about = json.loads((folder / MODEL_FILE).read_bytes())
    if about.get("checksums") is None:
        return False
    present = {path.relative_to(folder).as_posix() for path in _without_hidden(folder) if path.is_file()}
    for name, checksum in about["checksums"].items():
        if name not in present:
            raise _damage(folder / name, "is missing")
        found = checksum_of_content(about) if name == MODEL_FILE else sha256_of(folder / name)
        if found != checksum:
            raise _damage(folder / name, "has been damaged or changed since the model was saved")
    return True


def check_weights(folder: Path) -> None:
    """Finds the damage that shows without checksums, such as the zeros of an unfinished download."""
    for path in _without_hidden(folder):
        if path.suffix == ".safetensors":
            try:
                _check_tensors(path)
            except (SafetensorError, TypeError, IndexError) as error:
                raise _damage(path, f"is damaged ({error})") from None


def _check_tensors(path: Path) -> None:
    with safe_open(path, "numpy") as file:
        for name in file.keys():  # noqa: SIM118  # the file is no mapping
            tensor = file.get_tensor(name)
            if not np.isfinite(tensor).all():
                raise _damage(path, f"holds values of {name} that are not finite")
            if path.name == HEAD_FILE and name == "weight":
                is_zeroed = _has_zeroed_label(tensor, file.get_tensor("bias"))
            else:  # LoRA's B matrices begin as zeros, and stay so in a layer that is not used
                is_zeroed = tensor.ndim == 2 and "lora_B" not in name and not tensor.any()
            if is_zeroed:
                raise _damage(path, f"holds zeros instead of {name}")


def _has_zeroed_label(weight: Any, bias: Any) -> bool:
    """A label that no training row had, or that all had, rightly has no weights."""
    learned = weight[np.abs(bias) < abs(NEVER) / 2]
    has_empty_row = not learned.any(axis=1).all()
    ends_in_zeros = len(learned) > 0 and not learned[-1, -ZEROED_TAIL:].any()
    return has_empty_row or ends_in_zeros


def _without_hidden(folder: Path) -> Iterator[Path]:
    """Nothing hidden is ever loaded, and a clone of a model has all of `.git`. Links are given, and not followed."""
    for path in sorted(folder.iterdir()):
        if not path.name.startswith("."):
            yield path
            if path.is_dir() and not path.is_symlink():
                yield from _without_hidden(path)


def _damage(path: Path, what: str) -> SetupError:
    return SetupError(f"{path} {what}. Copy the model again. `rungway resume RUN` rebuilds a run's shipped model.")
