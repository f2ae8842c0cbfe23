"""Turns pydantic's findings into sentences that name the key, and suggest the nearest known one."""

import dataclasses
import difflib
from collections.abc import Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from rungway.errors import ConfigError

Model = TypeVar("Model", bound=BaseModel)

FLAGS = "Options"
UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")


def validated(
    model: type[Model], values: dict[str, Any], source: str = FLAGS, prefix: str = "", context: object = None
) -> Model:
    """`source` names the file that the values are from, and `prefix` their section."""
    try:
        return model.model_validate(values, context=context)
    except ValidationError as error:
        raise ConfigError(_explain(error, model, source, prefix)) from None


def _explain(error: ValidationError, model: type[BaseModel], source: str, prefix: str) -> str:
    lines = []
    for problem in error.errors():
        key = ".".join(part for part in problem["loc"] if isinstance(part, str))
        if problem["type"] in UNKNOWN_KEY:
            nearest = _nearest(key, list(_keys(model)))
            lines.append(f"unknown key {prefix}{key}." + (f" Did you mean {prefix}{nearest}?" if nearest else ""))
            continue
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] in ("model_type", "dataclass_type", "dict_type"):
            message = "should hold keys and values, as in {key: value}"
        elif problem["type"] != "value_error":
            message = message.replace("Input should", "should").partition(", unable to")[0]
        given = f", not {problem['input']!r}" if isinstance(problem["input"], str | int | float) else ""
        given = "" if problem["type"] == "value_error" else given
        lines.append(f"{(prefix + key).rstrip('.')}: {message}{given}.".removeprefix(": "))
    return "\n".join(line if line.startswith(source) else f"{source}: {line}" for line in lines)


def _nearest(key: str, known: list[str]) -> str | None:
    """A sibling that is spelt nearly the same, or the same key in the section where it belongs."""
    section, _, name = key.lower().rpartition(".")

    def likeness(candidate: str) -> float:
        other_section, _, other = candidate.rpartition(".")
        similar = difflib.SequenceMatcher(None, name, other).ratio()
        contained = 0.8 if len(name) > 2 and (name in other or other in name) else 0
        return max(similar, contained) + (0.1 if other_section == section else 0)

    best = max(known, key=likeness, default=None)
    return best if best and likeness(best) >= 0.7 else None


def fields_of(shape: Any) -> dict[str, Any]:
    """The keys of a section with their types. Empty for anything that is not a section."""
    if isinstance(shape, type) and issubclass(shape, BaseModel):
        return {name: field.annotation for name, field in shape.model_fields.items()}
    return {field.name: field.type for field in dataclasses.fields(shape)} if dataclasses.is_dataclass(shape) else {}


def _keys(shape: Any, prefix: str = "") -> Iterator[str]:
    for name, inner in fields_of(shape).items():
        yield prefix + name
        yield from _keys(inner, f"{prefix}{name}.")
    for inner in get_args(shape):
        yield from _keys(inner, prefix)
