"""Reads the options off the fields of the settings. `rungway.settings.schema.OPTIONS` is the whole table."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, auto
from string import Formatter
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, Field
from pydantic.fields import FieldInfo

from rungway.settings.about import About, Form

BOUNDS = ("gt", "ge", "lt", "le", "allow_inf_nan")


class Shape(Enum):
    """How an option's value is entered."""

    SWITCH = auto()
    NUMBER = auto()
    DOLLARS = auto()
    TEXT = auto()
    CHOICE = auto()
    TEXT_OR_TEXTS = auto()
    """A comma may be part of such a text, so its flag is repeated to give several."""
    LIST = auto()
    """It is written with commas."""
    OTHER = auto()
    """Only rungway.yaml can hold it."""


@dataclass(frozen=True)
class Option:
    section: str | None
    field: str
    about: About
    shape: Shape
    type: Any
    """The field's type without None, and without the field's own bounds and validators."""
    bounds: dict[str, Any]

    @property
    def name(self) -> str:
        return self.about.name or self.field

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def form_name(self) -> str:
        return self.about.form_name or self.name

    @property
    def in_schedules(self) -> bool:
        return Form.TRAIN_RUNG in self.about.forms and self.about.schedulable

    @property
    def bounded_type(self) -> Any:
        """This is the type for JSON, which has no Decimal."""
        plain = float if self.shape is Shape.DOLLARS else self.type
        return Annotated[plain, Field(**self.bounds)] if self.bounds else plain

    def help(self, spell: Callable[[str], str] = str) -> str:
        """`spell` takes the name of another option that the help mentions, and gives the surface's word for it."""
        mentioned = [name for _, name, _, _ in Formatter().parse(self.about.help) if name]
        return self.about.help.format_map({name: spell(name) for name in mentioned})


def options_of(model: type[BaseModel], section: str | None = None) -> list[Option]:
    """Gives an option for each field of the model, and for each field of its sections."""
    options = []
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            options += options_of(field.annotation, name)
        else:
            options.append(option_of(section, name, field))
    return options


def table_of_options(options: Iterable[Option]) -> dict[str, Option]:
    """Flags and forms have no sections, so each option needs a name of its own."""
    table: dict[str, Option] = {}
    for option in options:
        if option.name in table:
            raise TypeError(f"Two options are called {option.name}. Give one of them another `About.name`.")
        table[option.name] = option
    return table


def option_of(section: str | None, name: str, field: FieldInfo) -> Option:
    plain_type, inner_metadata = _unwrapped(field.annotation)
    metadata = [*field.metadata, *inner_metadata]
    about = next((entry for entry in metadata if isinstance(entry, About)), About())
    if about.is_one_text:
        plain_type = str
    return Option(section, name, about, _shape_of(plain_type), plain_type, _bounds_in(metadata))


def _unwrapped(annotation: Any) -> tuple[Any, list[Any]]:
    """Takes `| None` and `Annotated` off a type, and gives what the latter held as well."""
    if get_origin(annotation) is Annotated:
        inner, *metadata = get_args(annotation)
        plain_type, inner_metadata = _unwrapped(inner)
        return plain_type, [*metadata, *inner_metadata]
    if get_origin(annotation) in (Union, UnionType) and NoneType in get_args(annotation):
        members = tuple(member for member in get_args(annotation) if member is not NoneType)
        return _unwrapped(Union[members])  # noqa: UP007
    return annotation, []


def _bounds_in(metadata: Sequence[Any]) -> dict[str, Any]:
    bounds: dict[str, Any] = {}
    for entry in metadata:
        if isinstance(entry, FieldInfo):
            bounds |= _bounds_in(entry.metadata)
        else:
            bounds |= {name: getattr(entry, name) for name in BOUNDS if hasattr(entry, name)}
    return bounds


def _shape_of(plain_type: Any) -> Shape:
    if plain_type == str | list[str]:
        return Shape.TEXT_OR_TEXTS
    shapes: dict[Any, Shape] = {
        bool: Shape.SWITCH,
        int: Shape.NUMBER,
        float: Shape.NUMBER,
        Decimal: Shape.DOLLARS,
        str: Shape.TEXT,
        Literal: Shape.CHOICE,
        list: Shape.LIST,
    }
    return shapes.get(get_origin(plain_type) or plain_type, Shape.OTHER)
