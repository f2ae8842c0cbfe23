"""Names an option, or the way to resume a run, as the reader of a message would enter it.

A message calls these while it is being written. At the terminal they give flags, and under a deployment the form's
fields. What a run stores is read at the terminal later, so it goes through `at_the_terminal` first.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


class Spelling:
    """The terminal's way. Other surfaces override it."""

    options_title = "Options"

    def option(self, flag: str, value: str | None) -> str:
        return flag if value is None else f"{flag} {value}"

    def resume(self, run_id: str, higher_cap: bool, rung: str | None) -> str:
        words = ["rungway", "resume", run_id]
        if higher_cap:
            words += ["--cap", "USD"]
        if rung:
            words += ["--rungs", rung]
        return f"`{' '.join(words)}`"

    def as_instruction(self, phrase: str) -> str:
        """Turns what `resume` gave into a clause that can stand alone. A command is one already."""
        return phrase


TERMINAL = Spelling()


@dataclass(frozen=True)
class _Reader:
    spelling: Spelling
    terminal_words: dict[str, str] = field(default_factory=dict)
    """For each phrase that was spelled for this reader, what the terminal's reader would have been told."""


_AT_THE_TERMINAL = _Reader(TERMINAL)
_reader: ContextVar[_Reader] = ContextVar("reader", default=_AT_THE_TERMINAL)


@contextmanager
def spelt_for(surface: Spelling) -> Iterator[None]:
    """A thread that does not copy its caller's context gets the terminal's words, which work anywhere."""
    token = _reader.set(_Reader(surface))
    try:
        yield
    finally:
        _reader.reset(token)


def option(flag: str, value: str | None = None, *, quoted: bool = False) -> str:
    """Takes the flag as it is typed, such as `--label-column`. `quoted` puts it in backticks, if it has none."""

    def spell(spelling: Spelling) -> str:
        phrase = spelling.option(flag, value)
        return f"`{phrase}`" if quoted and not phrase.startswith("`") else phrase

    return _spelt(spell)


def resume(run_id: str, *, higher_cap: bool = False, rung: str | None = None, instruction: bool = False) -> str:
    """Gives a noun phrase, as for "Go on with ...". An `instruction` stands alone, as after "To go on:" or "then"."""

    def spell(spelling: Spelling) -> str:
        phrase = spelling.resume(run_id, higher_cap, rung)
        return spelling.as_instruction(phrase) if instruction else phrase

    return _spelt(spell)


def options_title() -> str:
    """Says where a refused value came from, if not from a file."""
    return _reader.get().spelling.options_title


def at_the_terminal(message: str) -> str:
    """Puts the terminal's words back for each phrase that `option` or `resume` has spelled for the present reader."""
    terminal_words = dict(_reader.get().terminal_words)  # another thread may add to it
    for phrase in sorted(terminal_words, key=len, reverse=True):
        message = message.replace(phrase, terminal_words[phrase])
    return message


def document_at_the_terminal(document: Any) -> Any:
    """Does so for every text in a JSON document."""
    if isinstance(document, dict):
        return {key: document_at_the_terminal(value) for key, value in document.items()}
    if isinstance(document, list):
        return [document_at_the_terminal(value) for value in document]
    return at_the_terminal(document) if isinstance(document, str) else document


def _spelt(spell: Callable[[Spelling], str]) -> str:
    reader = _reader.get()
    phrase, terminal_phrase = spell(reader.spelling), spell(TERMINAL)
    if phrase != terminal_phrase:
        reader.terminal_words[phrase] = terminal_phrase
    return phrase
