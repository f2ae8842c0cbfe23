"""How messages name options under a deployment, whose user has a form and no flags."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rungway.data.settings import DataSettings
from rungway.settings.project import CONFIG_FILE
from rungway.settings.schema import Settings
from rungway.spelling import Spelling, spelt_for


class FormSpelling(Spelling):
    options_title = "Parameters"

    def __init__(self, fields: Collection[str]) -> None:
        """`fields` are the parameters of the flow that the user started."""
        self._fields = fields

    def option(self, flag: str, value: str | None) -> str:
        name, _, joined_value = flag.partition("=")
        return self.setting_for(name, value or joined_value) or super().option(flag, value)

    def resume(self, run_id: str, higher_cap: bool, rung: str | None) -> str:
        what = f"`train-rung/{rung}`" if rung else "a run"
        phrase = f"{what} with `run_id` set to {run_id}"
        return f"{phrase} and a higher `cap_usd`" if higher_cap else phrase

    def as_instruction(self, phrase: str) -> str:
        return f"start {phrase}"

    def setting_for(self, flag: str, value: str | None) -> str | None:
        """Names the flag's field or, if the form has none, its key in the project's file."""
        name = flag.removeprefix("--").replace("-", "_")
        assignment = f": {value}" if value else ""
        for field in (name, f"{name}_usd"):
            if field in self._fields:
                return f"`{field}{assignment}`"
        if name in DataSettings.model_fields:
            return f"`data.{name}{assignment}` in {CONFIG_FILE}"
        if name in Settings.model_fields:
            return f"`{name}{assignment}` in {CONFIG_FILE}"
        return None


# transitional:start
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
        with spelt_for(FormSpelling(fields)):
            yield
    finally:
        _fields.reset(token)


def for_the_form(message: str) -> str:
    """The flags of a command in backticks stay, since that command is for the terminal wherever it is read."""
    if not _fields.get():
        return message
    return COMMAND_OR_FLAG.sub(_reworded, re.sub(r"(?m)^Options: ", "Parameters: ", message))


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
    if not (setting := FormSpelling(_fields.get()).setting_for(flag, given)):
        return found[0]
    return setting + "," * found.string.startswith(" --", found.end())


# transitional:end
