"""Gives each flow the parameters that the table of options offers in its form."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any, TypeVar, get_args

from pydantic import Field

from rungway.flows.current_run import this_run
from rungway.jobs.run import Run
from rungway.settings.about import Form
from rungway.settings.loading import Layer
from rungway.settings.options import Option, Shape
from rungway.settings.schedules import is_empty
from rungway.settings.schema import OPTIONS

R = TypeVar("R")


@dataclass(frozen=True)
class FilledForm:
    """What a flow was given for the options of its form."""

    project: str
    config: str
    run_id: str
    name: str
    schedule: str
    flags: dict[str, Any]
    """The other options, as `flag_layer` takes them. Whatever is missing is left to rungway.yaml."""

    def open_run(self, admit: Callable[[Run, Layer], object] | None = None, **other_flags: Any) -> Run:
        return this_run(self.project, self.config, self.name, admit, **self.flags | other_flags)


def with_form(form: Form, order: Sequence[str] = ()) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """Replaces the function's first parameter, a `FilledForm`, by a parameter for each option of the form.

    A caller may pass parameters by position, so `order` pins those that a release has had. Any others follow them.
    """
    options = [option for option in OPTIONS.values() if form in option.about.forms]

    def decorate(body: Callable[..., R]) -> Callable[..., R]:
        _, *written_out = inspect.signature(body).parameters.values()
        parameters = {parameter.name: parameter for parameter in (*written_out, *map(_parameter_for, options))}
        pinned = [parameters.pop(name) for name in order]
        signature = inspect.Signature([*pinned, *parameters.values()])

        @wraps(body)
        def with_filled_form(*arguments: Any, **named: Any) -> R:
            values = signature.bind(*arguments, **named).arguments
            given = {option.name: values.pop(option.form_name, None) for option in options}
            return body(_filled_form(given), **values)

        with_filled_form.__signature__ = signature  # type: ignore[attr-defined]
        with_filled_form.__annotations__ = {name: field.annotation for name, field in signature.parameters.items()}
        return with_filled_form

    return decorate


def _filled_form(given: dict[str, Any]) -> FilledForm:
    """A box that is not ticked is left to rungway.yaml, as an empty field is."""
    flags = {name: value for name, value in given.items() if value is not False and not is_empty(value)}
    return FilledForm(
        project=flags.pop("project", ""),
        config=flags.pop("config", ""),
        run_id=flags.pop("run_id", ""),
        name=flags.pop("name", ""),
        schedule=flags.pop("schedule", ""),
        flags=flags,
    )


def _parameter_for(option: Option) -> inspect.Parameter:
    field_type, empty_value = _type_and_empty_value(option)
    description = f"{option.help(lambda name: OPTIONS[name].form_name)} {option.about.form_note}".strip()
    return inspect.Parameter(
        option.form_name,
        inspect.Parameter.POSITIONAL_OR_KEYWORD,
        default=empty_value,
        annotation=Annotated[field_type, Field(description=description)],
    )


def _type_and_empty_value(option: Option) -> tuple[Any, Any]:
    """Text is optional by being empty, because the form hides any field that may be None behind a tab."""
    if option.shape is Shape.SWITCH:
        return bool, False
    if option.shape in (Shape.TEXT, Shape.TEXT_OR_TEXTS):
        return option.type, ""
    if option.shape is Shape.LIST:
        [member] = get_args(option.type)
        holds_numbers = getattr(member, "__origin__", member) in (int, float)
        return (str | member | option.type if holds_numbers else str | option.type), ""
    return option.bounded_type | None, None
