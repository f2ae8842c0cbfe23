"""The version of each format that the trainer stores. One rises whenever an older release would misread its files."""

from .errors import SetupError

KEY = "format_version"

MODEL = 2
CHECKPOINT = 1
EMBEDDINGS = 1
RECORD = 1
"""This is the version of a cell's record and metrics, a smoke run's measurements and the shipped model's evidence."""
SPEC = 1


class NewerVersionError(SetupError):
    """The file is whole, and a later release is needed to open it."""


def version_of(stored: object, newest: int, where: object) -> int:
    """Any earlier version opens. Raises ValueError if the file is damaged."""
    version = stored.get(KEY) if isinstance(stored, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError(f"it is not a JSON object with a {KEY}")
    if version > newest:
        raise NewerVersionError(f"{where} was written by a newer Rungway. Upgrade to open it.")
    return version
