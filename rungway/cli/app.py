"""The `rungway` command."""

import gc
import os
from typing import Annotated

import typer

from rungway import __version__
from rungway.cli import clouds, data, leases, ledger, plan, report, series, serve, train
from rungway.cli import new_project as start

app = typer.Typer(
    help="Train a ladder of text classifiers under a dollar cap, and learn which rung is worth its price.",
    epilog="Exit codes: 0 done, 1 the job failed, 2 bad configuration, data or ledger, 3 budget, 4 no capacity, "
    "5 a machine may still be billing.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command()(start.demo)
app.command()(start.init)
app.command()(data.inspect)
app.command()(plan.plan)
app.command()(train.run)
app.command()(data.predict)
app.command()(report.report)
app.command("exec", context_settings={"allow_interspersed_args": False})(train.execute)
app.command()(train.smoke)
app.command()(series.sweep)
app.command("map")(series.map_items)
app.command()(serve.serve)
app.command()(train.resume)
app.command()(leases.status)
app.command()(leases.logs)
app.command()(leases.reap)
app.command()(clouds.gpus)
app.command()(clouds.doctor)
app.add_typer(ledger.app, name="ledger")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"rungway {__version__}")
        raise typer.Exit


@app.callback()
def _options(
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
