"""Writes new projects."""

import json
from importlib.resources import files
from pathlib import Path

from intake.decoding import read_text
from intake.writing import write_text
from ledger.books import Books
from ledger.rollup import roll_up
from rungway_core.config.loading import load_config
from rungway_core.config.project import CONFIG_FILE, Project
from rungway_core.errors import ConfigError

EXAMPLE_DATA = "messages.csv"


def create_project(root: Path, data: str | None = None, starting_from: Path | None = None) -> Path:
    project = Project(root)
    if project.is_real:
        raise ConfigError(f"{project.config_file} already exists, and is left as it is.")
    if starting_from:
        if data:
            raise ConfigError("Give either a data file or --config to start from, not both.")
        load_config(Project(starting_from.resolve().parent), starting_from)
        text = read_text(starting_from)
    else:
        text = (files("rungway") / "template.yaml").read_text()
        if data:  # a JSON string is a YAML string, whatever the name holds
            text = text.replace("  train: null", f"  train: {json.dumps(data, ensure_ascii=False)}")
    write_text(project.config_file, text)
    if not Books(root).csv.exists():
        roll_up(Books(root))
    return project.config_file


def copy_example(root: Path) -> None:
    """An example that is already there is kept, with any edits. Any other project is refused."""
    if Project(root).is_real and not (root / EXAMPLE_DATA).exists():
        raise ConfigError(f"{root} is a project of yours. Give the example a folder of its own with --project.")
    for name in (EXAMPLE_DATA, CONFIG_FILE):
        if not (root / name).exists():
            write_text(root / name, (files("rungway") / "example" / name).read_text(encoding="utf-8"))
