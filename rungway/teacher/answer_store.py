"""Every answer that a project has bought. They are kept beside its journal, where git cannot reach, without texts."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import Timeout

from rungway.leasing.controller import Controller
from rungway.leasing.errors import Cancelled
from rungway.ledger.books import Books
from rungway.ledger.errors import LedgerError
from rungway.providers.machine.layout import sha256_of
from rungway.teacher.prompt import Label

LOOK_EVERY_S = 1
VERSION = 1
TABLES = f"""
    CREATE TABLE IF NOT EXISTS answers (row_key TEXT PRIMARY KEY, answer TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS failed (row_key TEXT PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS sheets (sha256 TEXT, data TEXT, PRIMARY KEY (sha256, data));
    PRAGMA user_version = {VERSION};
"""


@dataclass(frozen=True)
class Bought:
    label: Label | None
    picked: str
    examples: list[str]
    usd: float
    """What the call cost; or if its host did not say, our guess."""
    booked_usd: float
    guessed_usd: float
    ran_out_at: int | None = None
    """The limit on its output, if it had not finished reasoning by then."""


class AnswerStore:
    """It has the answers of one teacher to one question, each as the JSON of a `Bought` under its `row_key`.

    An answer is stored as it arrives, so only the calls that were under way at a kill are sent again. The store is on
    this computer alone, and another one reuses the answers through a sheet.
    """

    def __init__(self, books: Books, identity: str, reasoning_tokens: int) -> None:
        self.path = books.home.path / "answers" / f"{identity}.sqlite"
        self.answers: dict[str, Bought] = {}
        self.failed_before: set[str] = set()
        """These texts have stopped a command or been refused, so another failure of theirs says nothing new."""
        self._books = books
        self._identity = identity
        self._reasoning_tokens = reasoning_tokens
        self.refresh()

    @contextmanager
    def held(self, controller: Controller) -> Iterator[None]:
        """Whoever buys holds the store, or two commands would pay for the same rows."""
        lock = self._books.lock(f"answers-{self._identity}")
        has_waited = False
        while not lock.is_held:
            try:
                lock.acquire(timeout=0)
            except Timeout:
                if controller.cancelled():
                    raise Cancelled from None
                if not has_waited:
                    controller.warn("Another command is buying labels from this teacher. Waiting for its answers.")
                has_waited = True
                controller.pause(LOOK_EVERY_S)
        with lock:
            self.refresh()
            yield

    def refresh(self) -> None:
        if not self.path.exists():
            return
        with self._connected() as connection:
            self.failed_before.update(key for (key,) in connection.execute("SELECT row_key FROM failed"))
            for key, text in connection.execute("SELECT row_key, answer FROM answers"):
                stored = json.loads(text)
                label = stored["label"]
                bought = Bought(**stored | {"label": tuple(label) if isinstance(label, list) else label})
                if bought.ran_out_at is None or bought.ran_out_at >= self._reasoning_tokens:
                    self.answers[key] = bought

    def add(self, key: str, bought: Bought) -> None:
        """An answer that the disk refuses still reaches this command's sheet."""
        self.answers[key] = bought
        with self._connected() as connection:
            connection.execute("INSERT OR REPLACE INTO answers VALUES (?, ?)", (key, json.dumps(asdict(bought))))

    def note_failure(self, key: str) -> None:
        self.failed_before.add(key)
        with self._connected() as connection:
            connection.execute("INSERT OR IGNORE INTO failed VALUES (?)", (key,))

    @property
    def has_a_label(self) -> bool:
        return any(bought.label is not None for bought in self.answers.values())

    def forget(self, keys: Iterable[str]) -> None:
        for key in keys:
            self.answers.pop(key, None)
            self.note_failure(key)
            with self._connected() as connection:
                connection.execute("DELETE FROM answers WHERE row_key = ?", (key,))

    @property
    def booked_over_guessed(self) -> float | None:
        """Says how far off our guesses of its cost have been."""
        guessed = sum(bought.guessed_usd for bought in self.answers.values())
        booked = sum(bought.booked_usd for bought in self.answers.values() if bought.guessed_usd)
        return booked / guessed if booked else None

    def note_sheet(self, sheet: Path, data: str) -> None:
        with self._connected() as connection:
            connection.execute("INSERT OR IGNORE INTO sheets VALUES (?, ?)", (sha256_of(sheet), data))

    def has_written(self, sheet: Path, data: str) -> bool:
        """If so, the sheet holds nothing but answers for this data that are here too."""
        if not (self.path.exists() and sheet.is_file()):
            return False
        with self._connected() as connection:
            found = connection.execute("SELECT 1 FROM sheets WHERE sha256 = ? AND data = ?", (sha256_of(sheet), data))
            return bool(found.fetchone())

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=60)) as connection, connection:
                [version] = connection.execute("PRAGMA user_version").fetchone()
                if version > VERSION:
                    raise LedgerError(f"{self.path} was written by a newer Rungway. Upgrade to use it.")
                if not version:
                    connection.executescript(TABLES)
                yield connection
        except (sqlite3.Error, OSError) as error:
            raise LedgerError(
                f"The teacher's answers in {self.path} cannot be used ({error}), so no more are bought. If its disk is "
                "full, make room. If it is damaged, move it away, and give your sheets to --labels so that their rows "
                "are not paid for again."
            ) from None
