"""`rungway init`, which writes a new project."""

import json
import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rungway.cli import options
from rungway.cli.terminal import answer, warn
from rungway.errors import ConfigError
from rungway.files import write_text
from rungway.settings.project import CONFIG_FILE, is_project
from rungway.wording import short


def init(
    data: Annotated[str | None, Argument(help="Your labelled file, to name in the new configuration.")] = None,
    project: Annotated[Path | None, Option(metavar="DIR", help="Where to create it. Default: here.")] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="Start from a copy of this file.")] = None,
    as_json: options.Json = False,
) -> None:
    """Create a project: a commented rungway.yaml and an empty ledger."""
    root = (project or Path()).resolve()
    if data and not data.startswith("hf://"):
        if not Path(data).exists():
            warn(f"{data} does not exist yet.")
        data = os.path.relpath(Path(data).resolve(), root)
    path = create_project(root, data, config)
    next_command = "rungway run" if data else "rungway run DATA.csv"
    answer(as_json, {"project": root, "config": path}, f"Created {short(path)}. Next: {next_command}")


def create_project(root: Path, data: str | None = None, starting_from: Path | None = None) -> Path:
    from rungway.ledger.books import Books
    from rungway.ledger.rollup import roll_up

    if is_project(root):
        raise ConfigError(f"{root / CONFIG_FILE} already exists, and is left as it is.")
    if starting_from and data:
        raise ConfigError("Give either a data file or --config to start from, not both.")
    write_text(root / CONFIG_FILE, _checked_copy(starting_from) if starting_from else _template_naming(data))
    books = Books(root)
    if not books.csv.exists():
        if books.is_in_use():
            warn("This folder was a project before, and its costs still count. `rungway ledger restart` starts afresh.")
        roll_up(books)
    return root / CONFIG_FILE


def _checked_copy(config: Path) -> str:
    from rungway.data.decoding import read_text
    from rungway.settings.loading import load_config

    load_config(config.resolve().parent, config)
    return read_text(config)


def _template_naming(data: str | None) -> str:
    from rungway.settings.template import template_text

    if not data:
        return template_text()
    # A JSON string is a YAML string, whatever the name holds.
    return template_text().replace("  train: null", f"  train: {json.dumps(data, ensure_ascii=False)}")
