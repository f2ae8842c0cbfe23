"""`rungway init`, which writes a new project."""

import csv
import io
import json
import os
from importlib.resources import files
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rungway.cli import options
from rungway.cli.terminal import answer, warn
from rungway.errors import ConfigError
from rungway.files import write_text
from rungway.settings.project import CONFIG_FILE, is_project
from rungway.wording import short

EXAMPLE_DATA = "messages.csv"
INBOX = "inbox.csv"


def init(
    data: Annotated[str | None, Argument(help="Your labelled file, to name in the new configuration.")] = None,
    project: Annotated[Path | None, Option(metavar="DIR", help="Where to create it. Default: here.")] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="Start from a copy of this file.")] = None,
    example: Annotated[
        bool, Option("--example", help=f"Add the bundled {EXAMPLE_DATA}, and its texts without labels as {INBOX}.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Create a project: a commented rungway.yaml and an empty ledger.

    A paid run needs a project, so that a change of folder cannot reset its cap.

    Examples:
        rungway init tickets.csv
        rungway init --example
    """
    root = (project or Path()).resolve()
    if example:
        if data or config:
            raise ConfigError("--example brings its own data, so leave out the file and --config.")
        path = create_example(root)
        answer(
            as_json,
            {"project": root, "config": path},
            f"Created {short(path)}, {EXAMPLE_DATA} and {INBOX}. Next: rungway run",
        )
        return
    if data and not data.startswith("hf://"):
        if not Path(data).exists():
            warn(f"{data} does not exist yet.")
        data = os.path.relpath(Path(data).resolve(), root)
    path = create_project(root, data, config)
    next_command = "rungway run" if data else "rungway run DATA.csv"
    answer(as_json, {"project": root, "config": path}, f"Created {short(path)}. Next: {next_command}")


def create_example(root: Path) -> Path:
    in_the_way = [name for name in (EXAMPLE_DATA, INBOX) if (root / name).exists()]
    if in_the_way:
        raise ConfigError(f"{root / in_the_way[0]} already exists, and is left as it is. Use an empty folder.")
    path = create_project(root, EXAMPLE_DATA)
    labelled = example_file(EXAMPLE_DATA)
    unlabelled = io.StringIO()
    csv.writer(unlabelled, lineterminator="\n").writerows([text] for text, _ in csv.reader(io.StringIO(labelled)))
    write_text(root / EXAMPLE_DATA, labelled)
    write_text(root / INBOX, unlabelled.getvalue())
    return path


def example_file(name: str) -> str:
    return (files("rungway") / "example" / name).read_text(encoding="utf-8")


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
            warn("This folder was a project before, and its costs count until you run `rungway ledger restart`.")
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
