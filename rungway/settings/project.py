"""Finds the project: the folder whose ledger and caps a command counts against."""

from pathlib import Path

from rungway.errors import ConfigError
from rungway.spelling import option

CONFIG_FILE = "rungway.yaml"


def is_project(folder: Path) -> bool:
    return (folder / CONFIG_FILE).is_file()


def require_project(folder: Path) -> None:
    if not is_project(folder):
        raise ConfigError(
            f"A paid run needs a project, so that its cap does not reset with a change of folder, and {folder} "
            f"has no {CONFIG_FILE}. Create one with `rungway init`, or name one with {option('--project')}."
        )


def find_project(given: str | Path | None = None, start: Path | None = None, *, may_be_new: bool = False) -> Path:
    """Gives the named folder, else the nearest one upwards that has a rungway.yaml, else the current one."""
    if given:
        root = Path(given).expanduser().resolve()
        if root.exists() and not root.is_dir():
            raise ConfigError(
                f"The project must be a folder, and {root} is a file. For a file, use {option('--config')}."
            )
        # "Nothing to reap" in a mistyped folder would be a false all-clear.
        if not root.exists() and not may_be_new:
            raise ConfigError(f"There is no project folder {root}.")
        return root
    start = (start or Path.cwd()).resolve()
    for folder in (start, *start.parents):
        if is_project(folder):
            return folder
    return start
