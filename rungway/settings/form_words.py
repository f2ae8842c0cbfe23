"""Messages are written for the terminal. Under a deployment, this names the form's fields in place of the flags."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rungway.data.settings import DataSettings
from rungway.settings.project import CONFIG_FILE
from rungway.settings.schema import Settings
from rungway.settings.validation import FLAGS

COMMAND_OR_FLAG = re.compile(
    r"`rungway resume (?P<run>[\w.-]+)(?P<cap> --cap USD)?`"
    r"|`rungway resume (?P<ladder>[\w.-]+) --rungs (?P<rung>[a-z-]+)`"
    r"|`rungway [^`]*`"
    r"|`--(?P<quoted>[a-z][a-z-]*)(?: (?P<quoted_value>[^`]+))?`"
    r"|(?<![^\s(])--(?P<bare>[a-z][a-z-]*)(?:(?:=| (?=\d))(?P<bare_value>\S*[^\s.,;]))?"
)

_fields: ContextVar[Collection[str]] = ContextVar("fields", default=())


@contextmanager
def speaking_of(fields: Collection[str]) -> Iterator[None]:
    """`fields` are the parameters of the flow that the user started. With none, the user is at the terminal."""
    token = _fields.set(fields)
    try:
        yield
    finally:
        _fields.reset(token)


def for_the_form(message: str) -> str:
    """The flags of a command in backticks stay, since that command is for the terminal wherever it is read."""
    if not _fields.get():
        return message
    return COMMAND_OR_FLAG.sub(_reworded, re.sub(rf"(?m)^{FLAGS}: ", "Parameters: ", message))


def _reworded(found: re.Match[str]) -> str:
    if found["run"] and "run_id" in _fields.get():
        is_a_step = (
            found.string.endswith((": ", "then "), 0, found.start()) and found.string[found.end() :][:1] in ".\n"
        )
        cap = " and a higher `cap_usd`" * bool(found["cap"])
        return f"{'start ' * is_a_step}a run with `run_id` set to {found['run']}{cap}"
    if found["ladder"]:
        return f"start `train-rung/{found['rung']}` with `run_id` set to {found['ladder']}"
    flag, given = found["quoted"] or found["bare"] or "", found["quoted_value"] or found["bare_value"]
    if not (setting := _setting(flag.replace("-", "_"), f": {given}" if given else "")):
        return found[0]
    return setting + "," * found.string.startswith(" --", found.end())


def _setting(name: str, value: str) -> str | None:
    """A flag that has no field has a key in the project's file."""
    if field := next((each for each in (name, f"{name}_usd") if each in _fields.get()), None):
        return f"`{field}{value}`"
    if name in DataSettings.model_fields:
        return f"`data.{name}{value}` in {CONFIG_FILE}"
    return f"`{name}{value}` in {CONFIG_FILE}" if name in Settings.model_fields else None
