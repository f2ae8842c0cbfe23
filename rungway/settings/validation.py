"""Turns pydantic's findings into sentences that name the key, and suggest the nearest known one."""

import dataclasses
import difflib
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from rungway.errors import ConfigError
from rungway.spelling import options_title

Model = TypeVar("Model", bound=BaseModel)

FLAGS = "<flags>"
"""The source of values that come from no file."""
UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")
NOT_A_SECTION = ("model_type", "dataclass_type", "dict_type")
# Likeness is on difflib's scale, from 0 to 1.
LIKENESS_OF_A_PART = 0.8
BONUS_IN_THE_SAME_SECTION = 0.1
LEAST_LIKENESS = 0.7


def validated(
    model: type[Model], values: dict[str, Any], source: str = FLAGS, prefix: str = "", context: object = None
) -> Model:
    """`source` names the file that the values are from, and `prefix` their section."""
    try:
        return model.model_validate(values, context=context)
    except ValidationError as error:
        sentences = [_sentence(problem, model, prefix) for problem in error.errors()]
        title = title_of(source)
        lines = [sentence if sentence.startswith(title) else f"{title}: {sentence}" for sentence in sentences]
        raise ConfigError("\n".join(lines)) from None


def title_of(source: str) -> str:
    """Gives the word with which a message about these values begins."""
    return options_title() if source == FLAGS else source


def _sentence(problem: Mapping[str, Any], model: type[BaseModel], prefix: str) -> str:
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    if problem["type"] in UNKNOWN_KEY:
        nearest = _nearest(key, list(_keys(model)))
        suggestion = f" Did you mean {prefix}{nearest}?" if nearest else ""
        return f"unknown key {prefix}{key}.{suggestion}"
    place = (prefix + key).rstrip(".")
    complaint = _complaint(problem)
    return f"{place}: {complaint}." if place else f"{complaint}."


def _complaint(problem: Mapping[str, Any]) -> str:
    message: str = problem["msg"]
    if problem["type"] == "value_error":
        return message.removeprefix("Value error, ")
    if problem["type"] in NOT_A_SECTION:
        message = "should hold keys and values, as in {key: value}"
    else:
        message = message.replace("Input should", "should").partition(", unable to")[0]
    if isinstance(problem["input"], str | int | float):
        return f"{message}, not {problem['input']!r}"
    return message


def _nearest(key: str, known: list[str]) -> str | None:
    """Finds a sibling that is spelled nearly the same, or the same key in the section where it belongs."""
    section, _, name = key.lower().rpartition(".")

    def likeness(candidate: str) -> float:
        other_section, _, other_name = candidate.rpartition(".")
        score = difflib.SequenceMatcher(None, name, other_name).ratio()
        if len(name) > 2 and (name in other_name or other_name in name):
            score = max(score, LIKENESS_OF_A_PART)
        if other_section == section:
            score += BONUS_IN_THE_SAME_SECTION
        return score

    best = max(known, key=likeness, default=None)
    return best if best and likeness(best) >= LEAST_LIKENESS else None


def fields_of(shape: Any) -> dict[str, Any]:
    """Gives the keys of a section with their types, and nothing for a type that is not a section."""
    if isinstance(shape, type) and issubclass(shape, BaseModel):
        return {name: field.annotation for name, field in shape.model_fields.items()}
    if dataclasses.is_dataclass(shape):
        return {field.name: field.type for field in dataclasses.fields(shape)}
    return {}


def _keys(shape: Any, prefix: str = "") -> Iterator[str]:
    for name, inner in fields_of(shape).items():
        yield prefix + name
        yield from _keys(inner, f"{prefix}{name}.")
    for inner in get_args(shape):
        yield from _keys(inner, prefix)
