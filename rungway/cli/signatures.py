"""Makes a command from a function, whose parameters may stand for options of the table or for groups of flags.

The table is made of pydantic models, which are slow to import. So a command gets its flags only when it is used.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer
from typer.core import TyperCommand

from rungway.cli.completion import values_of
from rungway.cli.help_pages import CommandHelp
from rungway.cli.terminal import explaining_errors
from rungway.settings.about import FlagGroup

if TYPE_CHECKING:
    from rungway.settings.options import Option

Flags = dict[str, Any]
"""The values of options by their names, as `flag_layer` takes them. One that was not given is None."""


@dataclass(frozen=True)
class TableFlag:
    """Marks a parameter that takes its flag and its help from this option of the table."""

    name: str


class TableFlags:
    """Marks a parameter of the type `Flags`, which receives these groups and options of the table."""

    def __init__(self, *wanted: FlagGroup | str) -> None:
        self.wanted = wanted

    def options(self) -> list["Option"]:
        options = []
        for wanted in self.wanted:
            if isinstance(wanted, FlagGroup):
                options += [option for option in _table().values() if option.about.flag_group is wanted]
            else:
                options.append(_table()[wanted])
        return options


def add_command(
    app: typer.Typer, function: Callable[..., None], purpose: str | None = None, **context_settings: Any
) -> None:
    """The command has the function's name, without any underscore at its end."""

    class DeferredCommand(TyperCommand):
        page = CommandHelp.of(function)

        def __init__(self, *arguments: Any, **named: Any) -> None:
            super().__init__(*arguments, **named)
            del self.params  # This lets the property below take over.

        @cached_property
        def whole_command(self) -> Any:
            alone = typer.Typer(add_completion=False, rich_markup_mode=None)
            alone.command()(_callback_for(function))
            return typer.main.get_command(alone)

        @cached_property
        def params(self) -> Any:  # type: ignore[override]
            return self.whole_command.params

        def invoke(self, ctx: Any) -> Any:
            return self.whole_command.invoke(ctx)

        def format_help_text(self, ctx: Any, formatter: Any) -> None:
            self.page.write(formatter)

    name = function.__name__.rstrip("_")
    register = app.command(
        name,
        cls=DeferredCommand,
        short_help=DeferredCommand.page.summary,
        rich_help_panel=purpose,
        context_settings=context_settings,
    )
    register(lambda: None)


def _callback_for(function: Callable[..., None]) -> Callable[..., None]:
    """Gives typer one parameter for each flag, and turns the function's failures into messages and exit codes."""
    parameters = inspect.signature(function).parameters
    flags_of = {name: _flags_for(parameter) for name, parameter in parameters.items()}

    def callback(**values: Any) -> None:
        with explaining_errors(values.get("as_json", False)):
            arguments = {}
            for name, parameter in parameters.items():
                given = {flag.name: values[flag.name] for flag in flags_of[name]}
                arguments[name] = _argument_for(parameter, given)
            function(**arguments)

    all_flags = [flag.replace(kind=flag.KEYWORD_ONLY) for flags in flags_of.values() for flag in flags]
    callback.__signature__ = inspect.Signature(all_flags)  # type: ignore[attr-defined]
    callback.__annotations__ = {flag.name: flag.annotation for flag in all_flags}
    return callback


def _flags_for(parameter: inspect.Parameter) -> list[inspect.Parameter]:
    marker = _marker_of(parameter)
    if isinstance(marker, TableFlags):
        return [_flag_for(option) for option in marker.options()]
    if isinstance(marker, TableFlag):
        declared_type = get_args(parameter.annotation)[0]
        return [parameter.replace(annotation=Annotated[declared_type, _declaration(_table()[marker.name])])]
    if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation):
        fields = inspect.signature(parameter.annotation).parameters.values()
        return [flag for field in fields for flag in _flags_for(field)]
    return [parameter]


def _argument_for(parameter: inspect.Parameter, given: Flags) -> Any:
    if isinstance(_marker_of(parameter), TableFlags):
        return given
    if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation):
        return parameter.annotation(**given)
    return given[parameter.name]


def _marker_of(parameter: inspect.Parameter) -> object:
    metadata = getattr(parameter.annotation, "__metadata__", [None])
    return metadata[0]


def _table() -> dict[str, "Option"]:
    from rungway.settings.schema import OPTIONS

    return OPTIONS


def _flag_for(option: "Option") -> inspect.Parameter:
    """The settings check bounds and choices, so that a flag is refused in the same words as a key."""
    from rungway.settings.options import Shape

    types = {Shape.SWITCH: bool, Shape.NUMBER: option.type, Shape.TEXT_OR_TEXTS: list[str]}
    flag_type = types.get(option.shape, str) | None
    annotation = Annotated[flag_type, _declaration(option)]  # type: ignore[valid-type]
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _declaration(option: "Option") -> Any:
    from rungway.settings.options import Shape

    text = option.help(lambda name: _table()[name].flag)
    if option.about.is_argument:
        return typer.Argument(help=text)
    if option.shape is Shape.SWITCH:
        spellings = f"{option.flag}/{option.about.opposite}" if option.about.opposite else option.flag
        return typer.Option(spellings, help=text)
    if option.shape is Shape.TEXT_OR_TEXTS:
        text += " Repeat it to give several."
    return typer.Option(option.flag, metavar=option.about.metavar, help=text, autocompletion=values_of(option))
