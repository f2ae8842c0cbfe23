"""What the shell offers for a flag's value or an argument. typer itself completes the commands and the flags."""

from collections.abc import Callable
from typing import TYPE_CHECKING, get_args

import typer

from rungway.errors import ConfigError
from rungway.settings.project import find_project
from rungway.trainer.rungs.table import RUNGS

if TYPE_CHECKING:
    from rungway.settings.options import Option


def run_names(context: typer.Context) -> list[str]:
    """A run's name is a link beside the folders, which are named for the ids."""
    try:
        project = find_project(context.params.get("project"))
    except ConfigError:
        return []
    return sorted(record.parent.name for record in project.glob("runs/*/run.json"))


def rung_names(incomplete: str) -> list[str]:
    """Completes the last name of a list with commas."""
    earlier, comma, _ = incomplete.rpartition(",")
    return [f"{earlier}{comma}{name}" for name in RUNGS]


def export_formats() -> list[str]:
    from rungway.models.export.build import FORMATS

    return list(FORMATS)


def values_of(option: "Option") -> Callable[..., list[str]] | None:
    """Gives None if the option takes any value, and the shell then offers the names of files."""
    from rungway.settings.options import Shape

    if option.shape is Shape.CHOICE:
        return lambda: list(get_args(option.type))
    by_name: dict[str, Callable[..., list[str]]] = {
        "provider": _provider_names,
        "rung": rung_names,
        "rungs": rung_names,
        "extends": run_names,
    }
    return by_name.get(option.name)


def _provider_names() -> list[str]:
    """The providers take a while to import, so a command that merely has this flag must not wait for them."""
    from rungway.providers.registry import PROVIDERS

    return list(PROVIDERS)
