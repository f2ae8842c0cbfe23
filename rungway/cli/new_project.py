"""`rungway init` and `rungway demo`, which write new projects."""

import json
import os
from importlib.resources import files
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rungway.cli import options, runs
from rungway.cli.terminal import answer, note, warn
from rungway.files import write_text
from rungway.wording import short

DEMO_FOLDER, EXAMPLE_DATA = "rungway-demo", "messages.csv"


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
    words = f"Created {short(path)}. Next: rungway run{'' if data else ' DATA.csv'}"
    answer(as_json, {"project": root, "config": path}, words)


def demo(
    project: Annotated[Path | None, Option(metavar="DIR", help=f"Where to put it. Default: ./{DEMO_FOLDER}.")] = None,
    config: options.ConfigFile = None,
    as_json: options.Json = False,
    name: options.Name = None,
) -> None:
    """Train all four rungs on the bundled example, for free."""
    from rungway.errors import ConfigError
    from rungway.settings.project import CONFIG_FILE, is_project

    root = (project or Path(DEMO_FOLDER)).resolve()
    if is_project(root) and not (root / EXAMPLE_DATA).exists():
        raise ConfigError(f"{root} is a project of yours. Give the example a folder of its own with --project.")
    for file in (EXAMPLE_DATA, CONFIG_FILE):
        if not (root / file).exists():  # an example that is already there is kept, with any edits
            write_text(root / file, (files("rungway") / "example" / file).read_text(encoding="utf-8"))
    note(f"The example is in {short(root)}. Its texts are model-written and model-labelled.")
    runs.run(options.Ladder(), options.Spending(name=name), options.Common(root, config, as_json))


def create_project(root: Path, data: str | None = None, starting_from: Path | None = None) -> Path:
    from rungway.data.decoding import read_text
    from rungway.errors import ConfigError
    from rungway.ledger.books import Books
    from rungway.ledger.rollup import roll_up
    from rungway.settings.loading import load_config
    from rungway.settings.project import CONFIG_FILE, is_project

    if is_project(root):
        raise ConfigError(f"{root / CONFIG_FILE} already exists, and is left as it is.")
    if starting_from and data:
        raise ConfigError("Give either a data file or --config to start from, not both.")
    if starting_from:
        load_config(starting_from.resolve().parent, starting_from)
    text = read_text(starting_from) if starting_from else (files("rungway") / "template.yaml").read_text()
    if data:  # a JSON string is a YAML string, whatever the name holds
        text = text.replace("  train: null", f"  train: {json.dumps(data, ensure_ascii=False)}")
    write_text(root / CONFIG_FILE, text)
    if not (books := Books(root)).csv.exists():
        if books.is_in_use():
            warn("This folder was a project before, and its costs still count. `rungway ledger restart` starts afresh.")
        roll_up(books)
    return root / CONFIG_FILE
