"""What a provider writes down about one lease, on this side."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError

from rungway.ledger.leases import WHOLE_NOTES
from rungway.providers.protocol import Notebook

Notes = TypeVar("Notes", bound=BaseModel)


class NoteKeeper(Generic[Notes]):
    """A note is written before the call that it describes, so a crash leaves too much to check and not too little.

    Notes that were lost say nothing about the machine: `assumed` stands in for them, and has it looked for by name.
    """

    def __init__(self, name: str, notebook: Notebook, assumed: Notes, former_file: Path | None = None) -> None:
        """`former_file` is where a release without a journal kept them."""
        self.name, self._notebook, self._assumed, self._former_file = name, notebook, assumed, former_file
        self.read_notes()

    def read_notes(self) -> None:
        kind, written = type(self._assumed), self._notebook.notes(self.name)
        beneath: Any = {} if WHOLE_NOTES.items() <= written.items() else self._assumed.model_dump()
        if beneath and self._former_file:
            with suppress(OSError, ValueError):
                beneath = kind.model_validate(json.loads(self._former_file.read_bytes())).model_dump()
        try:
            self.notes = kind.model_validate(beneath | written)
        except ValidationError:
            self.notes = self._assumed

    def begin_notes(self) -> None:
        self._notebook.note(self.name, WHOLE_NOTES, surely=True)
        self.read_notes()

    def note(self, **changes: Any) -> None:
        """Raises LedgerError unless whoever may take the lease over can read it."""
        self._write(changes, surely=True)

    def note_if_possible(self, **changes: Any) -> None:
        """For teardown, which neither a full disk nor a database that is down may hold up."""
        self._write(changes, surely=False)

    def _write(self, changes: dict[str, Any], surely: bool) -> None:
        notes = self.notes.model_copy(update=changes)
        self._notebook.note(self.name, notes.model_dump(mode="json", include=set(changes)), surely=surely)
        self.notes = notes
