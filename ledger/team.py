"""One budget for several hosts: a PostgreSQL journal with which each member's own journal is merged, both ways.

Everything is written at home first. So nothing but renting waits for the database, and what happens while it is down
reaches it with the next exchange.
"""

import hashlib
import json
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import sqlalchemy as sql
from sqlalchemy.exc import DBAPIError

from ledger.errors import JournalError
from ledger.journal import Journal, Record

PASSWORD_VARIABLE = "RUNGWAY_STORE_PASSWORD"
MEMBER, DECISION, VOID = "member", "decision", "void"
RESTART_GRACE_S = 60
TRY_AGAIN_S = 10
# No peer that has frozen or vanished may hold a lock, or hold us up, for long.
CLIENT_LIMITS = {"connect_timeout": 5, "tcp_user_timeout": 15_000, "keepalives_idle": 10, "keepalives_interval": 5}
SERVER_LIMITS = {
    "lock_timeout": "90s",
    "idle_in_transaction_session_timeout": "60s",
    "tcp_keepalives_idle": 20,
    "tcp_keepalives_interval": 10,
    "tcp_keepalives_count": 4,
}
# A restart drops every claim. So each notes when the server had started, and an older one is respected for a while.
NOTE_CLAIM = sql.text("""
    INSERT INTO rungway_facts VALUES (:name, extract(epoch FROM pg_postmaster_start_time())::text)
    ON CONFLICT (name) DO UPDATE SET value = excluded.value
    WHERE rungway_facts.value = excluded.value OR extract(epoch FROM now() - pg_postmaster_start_time()) >= :grace_s
    RETURNING true
""")


class Team:
    def __init__(self, address: str, password: Callable[[], str | None], member: str, own: Journal) -> None:
        self.address, self._password, self._member, self._own = address, password, member, own
        options = " ".join(f"-c {name}={value}" for name, value in SERVER_LIMITS.items())
        engine = sql.create_engine(
            sql.make_url(address).set(drivername="postgresql+psycopg"),
            poolclass=sql.NullPool,
            connect_args={**CLIENT_LIMITS, "options": options},
        )
        sql.event.listen(engine, "do_connect", self._add_password)
        trouble = (
            f"The budget store {address} cannot be used ({{cause}}). Nothing is rented until it can; teardown goes on, "
            f"and is booked there afterwards. Its password comes from {PASSWORD_VARIABLE} or budget.store_block."
        )
        self._shared = Journal(engine, trouble)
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

    def members(self, journal: Journal) -> set[str]:
        """Those of this database, and not of one that a member used before."""
        token = json.loads(journal.fact("team") or '[""]')[0]
        return {key.partition(" ")[2] for (key,) in journal.columns("key", kind=MEMBER) if key.startswith(f"{token} ")}

    def claim(self, lease: str) -> "Claim":
        return Claim(self._shared, lease)

    def _receive(self) -> int:
        """Gives the `seq` of our own journal up to which the database has our records."""
        token, sent, received = json.loads(self._own.fact("team") or '["", 0, 0]')
        head = self._shared.head()
        if token != head.token or received > head.seq:  # it is new, or was restored from a backup
            sent = received = 0
            self._own.merge([Record(MEMBER, f"{head.token} {self._member}", "0", "")])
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

    def _add_password(self, _dialect: object, _record: object, _arguments: object, options: dict[str, Any]) -> None:
        """Without one, libpq looks at PGPASSWORD and ~/.pgpass."""
        try:
            password = os.environ.get(PASSWORD_VARIABLE) or self._password()
        except Exception as error:
            raise self._shared.error(str(error).rstrip(".")) from None
        options.update({"password": password} if password else {})


class Claim:
    """Tells other hosts that a lease has a live controller. The server drops it when that one's connection ends."""

    def __init__(self, shared: Journal, lease: str) -> None:
        self._shared, self._number = shared, int.from_bytes(hashlib.sha256(lease.encode()).digest()[:8], signed=True)
        self._fact = f"claim:{lease}"
        self._connection: sql.Connection | None = None
        self._renewed_at = time.monotonic()

    def take(self, *, own: bool) -> bool:
        """False while another has it, or may be about to renew it. Raises JournalError if that cannot be told."""
        self.release()
        try:
            self._connection = self._shared.engine.connect().execution_options(isolation_level="AUTOCOMMIT")
            if taken := self._connection.scalar(sql.select(sql.func.pg_try_advisory_lock(self._as_bigint()))):
                values = {"name": self._fact, "grace_s": 0 if own else RESTART_GRACE_S}
                taken = self._connection.scalar(NOTE_CLAIM, values)
            if not taken:
                self.release()
        except DBAPIError as error:
            self.release()
            raise self._shared.error(error.orig) from None
        return bool(taken)

    def renew(self) -> None:
        """Takes it again after the server was restarted."""
        if time.monotonic() > self._renewed_at + TRY_AGAIN_S and not self._is_connected():
            with suppress(JournalError):
                self.take(own=True)
            self._renewed_at = time.monotonic()

    def release(self) -> None:
        if self._connection:
            with suppress(DBAPIError):
                self._connection.close()
        self._connection = None

    def _is_connected(self) -> bool:
        self._renewed_at = time.monotonic()
        with suppress(DBAPIError):
            return bool(self._connection and self._connection.scalar(sql.select(1)))
        return False

    def _as_bigint(self) -> sql.Cast[int]:
        return sql.cast(self._number, sql.BigInteger)
