"""Writing to the terminal. Results go to standard output, everything else to standard error.

Every command loads this module, so what takes a second to import is imported where it is used.
"""

import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from decimal import Decimal
from functools import cache
from typing import Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from rungway.errors import ConfigError
from rungway.wording import printable

COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class PlainConsole(Console):
    """It has no markup, emoji codes or highlighting, so that users' text stays text."""

    def __init__(self, *, stderr: bool = False, width: int | None = None) -> None:
        super().__init__(markup=False, emoji=False, highlight=False, stderr=stderr, width=width)

    def on_broken_pipe(self) -> None:
        """rich would exit, and `rungway run | head` must not cancel a paid job."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())
        self.quiet = True


out = PlainConsole()
err = PlainConsole(stderr=True)


def log_line(line: str) -> str:
    """Gives a line of a job's output without its colours, and as a progress bar last drew it."""
    return COLOURS.sub("", line.rstrip("\r").rpartition("\r")[2])


def say(line: str | Table = "", style: str | None = None) -> None:
    """A table's cells are never cut or wrapped when the output is not a terminal."""
    if isinstance(line, Table):
        console = out if out.is_terminal else PlainConsole(width=1000)
        console.print(line)
    else:
        out.print(printable(line), style=style, soft_wrap=True)


def note(text: str, style: str | None = None) -> None:
    with suppress(OSError):  # the terminal has hung up
        err.print(printable(text), style=style, soft_wrap=True)


@cache
def warn(text: str) -> None:
    """Each note is said once."""
    note(f"Note: {text}", "yellow")


def table_of(rows: Sequence[Sequence[str]], right: Sequence[int] = (), bold: int | None = None) -> Table:
    """The first row is the header."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for index, name in enumerate(rows[0]):
        table.add_column(name, justify="right" if index in right else "left", overflow="fold")
    for index, row in enumerate(rows[1:]):
        table.add_row(*map(printable, row), style="bold green" if index == bold else None)
    return table


def answer(as_json: bool, document: dict[str, Any], *lines: str | Table) -> None:
    """Prints a command's result: the document for a program, or the lines for a person."""

    def encode(value: object) -> float | str:
        if isinstance(value, datetime):
            return value.isoformat()
        return float(value) if isinstance(value, Decimal) else str(value)

    if as_json:
        print(json.dumps(document, indent=2, default=encode), flush=True)
        return
    for line in lines:
        say(line)


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def ask(question: str) -> bool:
    err.print(f"{question} [y/N] ", end="")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def confirm(yes: bool, what_it_does: str = "costs money") -> None:
    if not yes and not can_ask():
        raise ConfigError(f"This run {what_it_does}, and there is no terminal to ask. Pass --yes to go ahead.")
    if not yes and not ask("Go ahead?"):
        note("Nothing was started.")
        raise typer.Exit(1)


@contextmanager
def explaining_errors(as_json: bool = False) -> Iterator[None]:
    """Shows notes as they come, and turns a failure into its message and exit code. Only our bugs get a traceback."""
    from rungway.events import Info, Notice, listening
    from rungway.failures import describe, exit_code, is_explained
    from rungway.jobs.events import BudgetLevel

    def show(event: object, target: str) -> None:
        if isinstance(event, Notice) or (isinstance(event, BudgetLevel) and event.level != "hard-cap"):
            warn(event.message)
        elif isinstance(event, Info):
            note(event.message)

    try:
        with listening(show):
            yield
    except (typer.Exit, typer.BadParameter, BrokenPipeError):
        raise
    except Exception as error:
        if not is_explained(error) and not isinstance(error, OSError):
            err.print_exception(max_frames=10)
        note(f"Error: {describe(error)}", "red")
        answer(as_json, {"error": describe(error), "exit_code": exit_code(error)})
        raise typer.Exit(exit_code(error)) from None
