"""`rungway report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rungway.cli import options
from rungway.cli.terminal import explaining_errors, say, short, show_json, warn


def report(
    run: Annotated[str | None, Argument(help="A run's id or folder. Default: the whole project.")] = None,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="Where to write. Default: report.html in runs/ or in the run's folder."),
    ] = None,
    project: options.Project = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Write one HTML page about the whole project, or about one run."""
    with explaining_errors(as_json):
        from rungway_core.config.loading import load_config
        from rungway_core.config.project import find_project
        from rungway_core.errors import ConfigError
        from rungway_core.reports.pages import write_project_page, write_run_page
        from rungway_core.runs.run import choose_run, run_ids

        found = find_project(project)
        loaded = load_config(found, config)
        for message in loaded.notes:
            warn(message)
        out = out and out.expanduser().resolve()
        if out and (out.is_dir() or out.suffix.lower() not in (".html", ".htm")):  # such as the data, by a slip
            raise ConfigError(f"--out takes a file whose name ends in .html, and {out} is not one.")
        if run is not None:
            folder = choose_run(found.root, run)
            run, page = folder.run_id, write_run_page(folder, None, loaded.config.budget, out)
        elif found.is_real or run_ids(found.root):
            page = write_project_page(found.root, loaded.config.budget, out)
        else:
            raise ConfigError(f"{found.root} has no rungway.yaml and no runs. Name the project with --project.")
        if as_json:
            show_json({"run_id": run, "report": page})
        else:
            say(f"Report  {short(page)}")
