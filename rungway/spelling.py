"""Names an option, or the way to resume a run, as the reader of a message would enter it.

A message calls these while it is being written. At the terminal they give flags, and under a deployment the form's
fields.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Spelling:
    """The terminal's way. Other surfaces override it."""

    def option(self, flag: str, value: str | None) -> str:
        return flag if value is None else f"{flag} {value}"

    def resume(self, run_id: str, higher_cap: bool, rung: str | None) -> str:
        words = ["rungway", "resume", run_id]
        if higher_cap:
            words += ["--cap", "USD"]
        if rung:
            words += ["--rungs", rung]
        return f"`{' '.join(words)}`"


TERMINAL = Spelling()
_spelling: ContextVar[Spelling] = ContextVar("spelling", default=TERMINAL)


@contextmanager
def spelt_for(surface: Spelling) -> Iterator[None]:
    token = _spelling.set(surface)
    try:
        yield
    finally:
        _spelling.reset(token)


def option(flag: str, value: str | None = None) -> str:
    """Takes the flag as it is typed, such as `--label-column`."""
    return _spelling.get().option(flag, value)


def resume(run_id: str, *, higher_cap: bool = False, rung: str | None = None) -> str:
    """Gives a noun phrase, for a sentence such as "Go on with ..."."""
    return _spelling.get().resume(run_id, higher_cap, rung)
