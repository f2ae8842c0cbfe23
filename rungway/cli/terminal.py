"""Writing to the terminal. Results go to standard output, everything else to standard error."""

import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table

COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class PlainConsole(Console):
    """No markup, emoji codes or highlighting: users' text stays text."""

    def __init__(self, *, stderr: bool = False, width: int | None = None) -> None:
        super().__init__(markup=False, emoji=False, highlight=False, stderr=stderr, width=width)

    def on_broken_pipe(self) -> None:
        """rich would exit, and `rungway run | head` must not cancel a paid job."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())
        self.quiet = True


out, err = PlainConsole(), PlainConsole(stderr=True)


def printable(text: str) -> str:
    return CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def log_line(line: str) -> str:
    """A line of a job's output without its colours, and as a progress bar last drew it."""
    return COLOURS.sub("", line.rstrip("\r").rpartition("\r")[2])


def say(text: str = "", style: str | None = None) -> None:
    out.print(printable(text), style=style, soft_wrap=True)


def note(text: str, style: str | None = None) -> None:
    with suppress(OSError):  # the terminal has hung up
        err.print(printable(text), style=style, soft_wrap=True)


@cache
def warn(text: str) -> None:
    """Each note is said once."""
    note(f"Note: {text}", "yellow")


def show_table(rows: Sequence[Sequence[str]], right: Sequence[int] = (), bold: int | None = None) -> None:
    """The first row is the header. Cells are never cut or wrapped when the output is not a terminal."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for index, name in enumerate(rows[0]):
        table.add_column(name, justify="right" if index in right else "left", overflow="fold")
    for index, row in enumerate(rows[1:]):
        table.add_row(*map(printable, row), style="bold green" if index == bold else None)
    if out.is_terminal:
        out.print(table)
    else:
        PlainConsole(width=1000).print(table)


def show_json(document: dict[str, Any]) -> None:
    def encode(value: object) -> float | str:
        if isinstance(value, datetime):
            return value.isoformat()
        return float(value) if isinstance(value, Decimal) else str(value)

    print(json.dumps(document, indent=2, default=encode), flush=True)


def short(path: str | Path) -> str:
    """Relative to the current folder, if it is beneath it."""
    return os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else str(path)


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def ask(question: str) -> bool:
    err.print(f"{question} [y/N] ", end="")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


@contextmanager
def explaining_errors(as_json: bool = False) -> Iterator[None]:
    """Turns a failure into its message and exit code. Only our own bugs get a traceback."""
    from rungway_core.errors import describe, exit_code, is_explained

    try:
        yield
    except (typer.Exit, typer.BadParameter, BrokenPipeError):
        raise
    except Exception as error:
        if not is_explained(error) and not isinstance(error, OSError):
            err.print_exception(max_frames=10)
        note(f"Error: {describe(error)}", "red")
        if as_json:
            show_json({"error": describe(error), "exit_code": exit_code(error)})
        raise typer.Exit(exit_code(error)) from None
