"""One budget for several hosts: a PostgreSQL journal with which each member's own journal is merged, both ways.

Everything is written at home first. So nothing but renting waits for the database, and what happens while it is down
reaches it with the next exchange.
"""

import hashlib
import json
import math
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rungway.ledger.claims import Claims
from rungway.ledger.errors import JournalError
from rungway.ledger.folder import fingerprint
from rungway.ledger.home import Home
from rungway.ledger.journal import Journal, Record
from rungway.ledger.store import Store

MEMBER, DECISION, VOID = "member", "decision", "void"
TRY_AGAIN_S = 10


class Team:
    def __init__(self, address: str, password: Callable[[], str | None], home: Home, own: Journal) -> None:
        self._member, self._own, self._shared = home.id, own, Store(address, password)
        place = hashlib.sha256(f"{socket.gethostname()} {home.path} {fingerprint(home.path)}".encode()).hexdigest()
        # A new lease is claimed in its reservation's transaction. Renewals have a connection that waits for none.
        self.claims = Claims(self._shared, Store(address, password), place[:16])
        self._turn, self._inside = threading.RLock(), False
        self._failed_at = -math.inf
        self.problem: str | None = None
        """Why the last exchange failed."""

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        """Brings our journal level, and holds every other member off until what is written meanwhile is shared."""
        with self._turn:
            if self._inside:
                yield
                return
            try:
                self._inside = True
                with self._shared.writing():
                    sent = self._receive()
                    yield
                    upto = self._own.head().seq
                    self._shared.merge(self._own.records(after=sent))
                    token, received = self._shared.head()
                self._own.set_facts({"team": json.dumps([token, upto, received])})
                self.problem = None
            except JournalError as error:
                self.problem, self._failed_at = str(error), time.monotonic()
                raise
            finally:
                self._inside = False

    def exchange(self) -> None:
        """Never raises, and does not wait for a database that has just failed."""
        if not self.problem or time.monotonic() > self._failed_at + TRY_AGAIN_S:
            with suppress(JournalError), self.exclusively():
                pass

    def token(self, journal: Journal) -> str:
        """Tells this database from one that a member used before. It is empty until the first exchange."""
        return str(json.loads(journal.fact("team") or '[""]')[0])

    def is_newcomer(self, journal: Journal) -> bool:
        """Whether this journal met the team after it had other members."""
        return journal.fact("newcomer-to") == self.token(journal)

    def members(self, journal: Journal) -> set[str]:
        token = self.token(journal)
        return {key.partition(" ")[2] for (key,) in journal.columns("key", kind=MEMBER) if key.startswith(f"{token} ")}

    def _receive(self) -> int:
        """Gives the `seq` of our own journal up to which the database has our records."""
        token, sent, received = json.loads(self._own.fact("team") or '["", 0, 0]')
        head = self._shared.head()
        if token != head.token or received > head.seq:  # it is new, or was restored from a backup
            sent = received = 0
            self._own.merge([Record(MEMBER, f"{head.token} {self._member}", "0", "")])
            if token != head.token and self._shared.columns("key", kind=MEMBER):
                self._own.set_facts({"newcomer-to": head.token})
            if token != head.token and not self._has_member(head.token):
                self._void_private_decisions()
        self._own.merge(self._shared.records(after=received))
        return int(sent)

    def _has_member(self, token: str) -> bool:
        return bool(self._shared.columns("key", kind=MEMBER, key=f"{token} {self._member}"))

    def _void_private_decisions(self) -> None:
        """What a newcomer decided alone must not free money that the others have spent."""
        if self._shared.columns("key", kind=MEMBER):
            shared = {key for (key,) in self._shared.columns("key", kind=DECISION)}
            private = (each for each in self._own.records(kind=DECISION) if each.key not in shared)
            self._own.merge([each._replace(rank=f"{each.rank}0", summary=VOID) for each in private])
