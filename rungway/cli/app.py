"""The `rungway` command."""

import gc
import os
from typing import Annotated

import typer

from rungway import __version__
from rungway.cli import (
    clouds,
    data,
    housekeeping,
    labelling,
    leases,
    ledger,
    models,
    new_project,
    prune,
    runs,
    serve,
    shell,
)
from rungway.cli.help_pages import GroupedCommands
from rungway.cli.signatures import add_command

MONEY = "Machines and money"

app = typer.Typer(
    cls=GroupedCommands,
    help="Train a ladder of text classifiers under a dollar cap, and get the best model for the money.",
    epilog="`rungway COMMAND --help` has examples.\n\n"
    "Exit codes: 0 done, 1 the job failed, 2 bad configuration, data or ledger, 3 budget, 4 no capacity, "
    "5 a machine may still be billing.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
COMMANDS = {
    "Start here": (runs.demo, new_project.init),
    "Prepare data": (data.inspect, labelling.label, data.audit),
    "Train": (runs.run, runs.plan, runs.smoke, runs.sweep, runs.resume),
    "Use a model": (data.predict, models.threshold, models.evaluate, models.export, models.drift),
    "Run your own command": (runs.exec_, runs.map_, shell.shell),
    "Follow runs": (housekeeping.runs, leases.logs, housekeeping.cancel, runs.report, prune.prune, serve.serve),
    MONEY: (clouds.gpus, clouds.doctor, leases.status, leases.reap),
}
for purpose, functions in COMMANDS.items():
    for function in functions:
        # Whatever follows the user's command in `exec` belongs to that command, even without a `--`.
        add_command(app, function, purpose, allow_interspersed_args=function is not runs.exec_)
app.add_typer(ledger.app, name="ledger", rich_help_panel=MONEY)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"rungway {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    for name in ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_PROGRESS_BARS"):
        os.environ.setdefault(name, "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")


def main() -> None:
    # Prefect and pandas are a great many objects that live to the end. Searching them for cycles takes a second.
    gc.set_threshold(200_000)
    try:
        app(prog_name="rungway")
    finally:
        gc.freeze()
