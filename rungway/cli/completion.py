"""What the shell offers for a flag's value or an argument. typer itself completes the commands and the flags."""

from collections.abc import Callable
from typing import TYPE_CHECKING, get_args

import typer

from rungway.errors import ConfigError
from rungway.settings.project import find_project

if TYPE_CHECKING:
    from rungway.settings.options import Option


def run_names(context: typer.Context) -> list[str]:
    """A run's name is a link beside the folders, which are named for the ids."""
    try:
        project = find_project(context.params.get("project"))
    except ConfigError:
        return []
    return sorted(record.parent.name for record in project.glob("runs/*/run.json"))


def values_of(option: "Option") -> Callable[..., list[str]] | None:
    """Gives None if the option takes any value, and the shell then offers the names of files."""
    from rungway.settings.options import Shape
    from rungway.trainer.rungs.table import RUNGS

    if option.name == "provider":
        return _provider_names
    known = {"rung": RUNGS, "rungs": RUNGS}
    choices = get_args(option.type) if option.shape is Shape.CHOICE else known.get(option.name)
    if not choices:
        return None

    def complete(incomplete: str) -> list[str]:
        earlier, comma, _ = incomplete.rpartition(",")
        return [f"{earlier}{comma}{choice}" for choice in choices]

    return complete


def _provider_names() -> list[str]:
    """The providers take a while to import, so a command that merely has this flag must not wait for them."""
    from rungway.providers.registry import PROVIDERS

    return list(PROVIDERS)
