"""What a cloud provider writes down about one lease, on this side."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from providers.errors import AccountError
from providers.machine import runner

Notes = TypeVar("Notes", bound=BaseModel)


class NoteKeeper(Generic[Notes]):
    """A note is written before the call that it describes, so a crash leaves too much to check and not too little."""

    def __init__(self, path: Path, kind: type[Notes]) -> None:
        self._path, self._kind = path, kind
        self.read_notes()

    def read_notes(self) -> None:
        try:
            self.notes = self._kind.model_validate_json(self._path.read_bytes() if self._path.exists() else "{}")
        except ValueError:
            raise AccountError(f"{self._path} is damaged. The machine still keeps its own deadline.") from None

    def note(self, **changes: Any) -> None:
        self.notes = self.notes.model_copy(update=changes)
        self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        runner.write_json(self._path, self.notes.model_dump(mode="json"), durable=True)

    def note_if_possible(self, **changes: Any) -> None:
        with suppress(OSError):  # a full disk must not stand in the way of teardown
            self.note(**changes)
