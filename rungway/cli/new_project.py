"""`rungway init` and `rungway demo`: the first commands."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rungway.cli import options, train
from rungway.cli.terminal import explaining_errors, note, say, short, show_json, warn

DEMO_FOLDER = "rungway-demo"


def init(
    data: Annotated[str | None, Argument(help="Your labelled file, to name in the new configuration.")] = None,
    project: Annotated[Path | None, Option(metavar="DIR", help="Where to create it. Default: here.")] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="Start from a copy of this file.")] = None,
    as_json: options.Json = False,
) -> None:
    """Create a project: a commented rungway.yaml and an empty ledger."""
    with explaining_errors(as_json):
        from rungway.scaffold import create_project

        root = (project or Path()).resolve()
        if data and not data.startswith("hf://"):
            if not Path(data).exists():
                warn(f"{data} does not exist yet.")
            data = os.path.relpath(Path(data).resolve(), root)
        path = create_project(root, data, config)
        if as_json:
            show_json({"project": root, "config": path})
        else:
            say(f"Created {short(path)}. Next: rungway run{'' if data else ' DATA.csv'}")


def demo(
    project: Annotated[Path | None, Option(metavar="DIR", help=f"Where to put it. Default: ./{DEMO_FOLDER}.")] = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Train all four rungs on the bundled example, for free."""
    root = (project or Path(DEMO_FOLDER)).resolve()
    with explaining_errors(as_json):
        from rungway.scaffold import copy_example

        copy_example(root)
        note(f"The example is in {short(root)}. Its texts are model-written and model-labelled.")
    train.run(project=root, config=config, as_json=as_json)
