"""What a provider writes down about one lease, on the controller's side."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError

from rungway.ledger.leases import WHOLE_NOTES
from rungway.providers.protocol import Notebook

Notes = TypeVar("Notes", bound=BaseModel)


def are_whole(written: dict[str, Any]) -> bool:
    """Says whether these notes go back to the start of the lease, so that what they lack never happened."""
    return WHOLE_NOTES.items() <= written.items()


class NoteKeeper(Generic[Notes]):
    """A note is written before the call that it describes, so a crash leaves too much to check and not too little.

    Notes that were lost say nothing about the machine: `assumed` stands in for them, and its values make the provider
    look for the machine by name.
    """

    def __init__(self, name: str, notebook: Notebook, assumed: Notes, former_file: Path | None = None) -> None:
        """`former_file` is where a release without a journal kept the notes."""
        self.name = name
        self._notebook = notebook
        self._assumed = assumed
        self._former_file = former_file
        self.read_notes()

    def read_notes(self) -> None:
        written = self._notebook.notes(self.name)
        defaults = {} if are_whole(written) else self._in_place_of_lost_notes().model_dump()
        try:
            self.notes = self._assumed.model_validate(defaults | written)
        except ValidationError:
            self.notes = self._assumed

    def _in_place_of_lost_notes(self) -> Notes:
        if self._former_file:
            with suppress(OSError, ValueError):
                return self._assumed.model_validate(json.loads(self._former_file.read_bytes()))
        return self._assumed

    def begin_notes(self) -> None:
        self._notebook.note(self.name, WHOLE_NOTES, surely=True)
        self.read_notes()

    def note(self, **changes: Any) -> None:
        """Raises LedgerError unless whoever may take the lease over can read the note."""
        self._write(changes, surely=True)

    def note_if_possible(self, **changes: Any) -> None:
        """Teardown uses this, since neither a full disk nor a database that is down may hold it up."""
        self._write(changes, surely=False)

    def _write(self, changes: dict[str, Any], surely: bool) -> None:
        notes = self.notes.model_copy(update=changes)
        self._notebook.note(self.name, notes.model_dump(mode="json", include=set(changes)), surely=surely)
        self.notes = notes
