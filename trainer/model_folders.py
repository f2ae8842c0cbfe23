"""A base model that is a folder: its hash, and where it is after its project has moved."""

import hashlib
from pathlib import Path

from .errors import SetupError
from .runtime.model_spec import ModelRef


def revision_of(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for path in folder.iterdir() if path.is_file()):
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{digest.hexdigest()}"


def find_folder(model: ModelRef, near: Path) -> tuple[Path, bool]:
    """Also says whether its files are as they were. It may have moved with the project, which `near` is in."""
    was = Path(model.name)
    tails = [Path(*was.parts[start:]) for start in range(1, len(was.parts))]
    places = dict.fromkeys([was, *(root / tail for root in near.resolve().parents for tail in tails)])
    models = [place for place in places if (place / "config.json").is_file()]
    for place in models:
        if revision_of(place) == model.revision:
            return place, True
    if was not in models:
        raise SetupError(f"The base model is no longer in {was}, nor unchanged in the project. Put it back there.")
    return was, False
