"""One budget for several hosts: a PostgreSQL journal with which each member's own journal is merged, both ways.

A member writes to its own journal first. So nothing but renting waits for the database, and what happens while that
is down reaches it with the next exchange.
"""

import hashlib
import json
import math
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, Self

from rungway.ledger.claims import Claims
from rungway.ledger.errors import JournalError
from rungway.ledger.folder import fingerprint
from rungway.ledger.home import Home
from rungway.ledger.journal import Journal, Record
from rungway.ledger.store import TeamJournal

# These are kinds of the journal's records.
MEMBER = "member"
DECISION = "decision"
VOID = "void"
"""Is the summary of a decision that does not count."""

EXCHANGE_FACT = "team"
"""Holds the `LastExchange`, as a JSON list."""
NEWCOMER_FACT = "newcomer-to"
"""Holds the token of a database that had other members when this journal first met it."""
TRY_AGAIN_S = 10


class LastExchange(NamedTuple):
    token: str = ""
    """The token of the team's database."""
    sent: int = 0
    """The `seq` of our own journal up to which the database has our records."""
    received: int = 0
    """The `seq` of the database up to which our journal has its records."""

    @classmethod
    def of(cls, journal: Journal) -> Self:
        stored = journal.fact(EXCHANGE_FACT)
        return cls(*json.loads(stored)) if stored else cls()


class Team:
    def __init__(self, address: str, password: Callable[[], str | None], home: Home, journal: Journal) -> None:
        self._member = home.id
        self._local = journal
        self._shared = TeamJournal(address, password)
        place = hashlib.sha256(f"{socket.gethostname()} {home.path} {fingerprint(home.path)}".encode()).hexdigest()
        # A new lease is claimed in its reservation's transaction. Renewals have their own connection, and never wait.
        self.claims = Claims(self._shared, TeamJournal(address, password), holder=place[:16])
        self.problem: str | None = None
        """Why the last exchange failed."""
        self._failed_at = -math.inf
        self._exchange_lock = threading.RLock()
        self._is_exchanging = False

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        """Brings our journal up to date, and holds every other member off until what is written meanwhile is shared."""
        with self._exchange_lock:
            if self._is_exchanging:
                yield
                return
            try:
                self._is_exchanging = True
                with self._shared.writing():
                    sent_before = self._receive()
                    yield
                    sent = self._local.head().seq
                    self._shared.merge(self._local.records(after=sent_before))
                    head = self._shared.head()
                self._local.set_facts({EXCHANGE_FACT: json.dumps(LastExchange(head.token, sent, received=head.seq))})
                self.problem = None
            except JournalError as error:
                self.problem = str(error)
                self._failed_at = time.monotonic()
                raise
            finally:
                self._is_exchanging = False

    def exchange(self) -> None:
        """Never raises, and does not wait for a database that has just failed."""
        if not self.problem or time.monotonic() > self._failed_at + TRY_AGAIN_S:
            with suppress(JournalError), self.exclusively():
                pass

    def token(self, journal: Journal) -> str:
        """The token tells this database from one that a member used before. It is empty until the first exchange."""
        return LastExchange.of(journal).token

    def is_newcomer(self, journal: Journal) -> bool:
        """Says whether this journal met the team after it had other members."""
        return journal.fact(NEWCOMER_FACT) == self.token(journal)

    def members(self, journal: Journal) -> set[str]:
        prefix = _member_key(self.token(journal), "")
        return {key.removeprefix(prefix) for (key,) in journal.columns("key", kind=MEMBER) if key.startswith(prefix)}

    def _receive(self) -> int:
        """Takes in the team's records. Gives the `seq` of our own journal up to which the database has ours."""
        last = LastExchange.of(self._local)
        head = self._shared.head()
        is_new_database = last.token != head.token
        was_restored_from_backup = last.received > head.seq
        if is_new_database or was_restored_from_backup:
            last = LastExchange()
            self._local.merge([Record(MEMBER, _member_key(head.token, self._member), rank="0", body="")])
        if is_new_database:
            if self._has_members():
                self._local.set_facts({NEWCOMER_FACT: head.token})
            if not self._knows_us(head.token):
                self._void_private_decisions()
        self._local.merge(self._shared.records(after=last.received))
        return last.sent

    def _has_members(self) -> bool:
        return bool(self._shared.columns("key", kind=MEMBER))

    def _knows_us(self, token: str) -> bool:
        return bool(self._shared.columns("key", kind=MEMBER, key=_member_key(token, self._member)))

    def _void_private_decisions(self) -> None:
        """What a newcomer decided alone must not free money that the others have spent."""
        if not self._has_members():
            return
        shared = {key for (key,) in self._shared.columns("key", kind=DECISION)}
        private = [decision for decision in self._local.records(kind=DECISION) if decision.key not in shared]
        # One more digit makes the void record outrank the one that it replaces.
        self._local.merge([decision._replace(rank=f"{decision.rank}0", summary=VOID) for decision in private])


def _member_key(token: str, member: str) -> str:
    return f"{token} {member}"
