"""Tells a team's other hosts that a lease has a live controller: a row that runs out unless it is renewed.

Every time here is by the database's clock.
"""

import hashlib
import math
import threading
import time
import weakref
from contextlib import suppress
from typing import Literal

import sqlalchemy as sql

from rungway.ledger.errors import JournalError
from rungway.ledger.store import TeamJournal

LASTS_S = 45.0
RENEW_EVERY_S = 5.0
SECOND_CHANCE_S = 12.0
"""An outage lets every claim run out. Once the database answers again, a live controller renews within this time."""
RELEASED = "released"

# A row's value is its holder and the time at which it runs out.
NOW = "extract(epoch FROM clock_timestamp())::float8"
READ = sql.text(f"SELECT (SELECT value FROM rungway_facts WHERE name = :name), {NOW}")
WRITE = sql.text(f"""
    INSERT INTO rungway_facts VALUES (:name, CAST(:holder AS text) || ' ' || {NOW} + :lasts_s)
    ON CONFLICT (name) DO UPDATE SET value = excluded.value
    WHERE split_part(rungway_facts.value, ' ', 1) IN (:holder, '{RELEASED}')
        OR split_part(rungway_facts.value, ' ', 2)::float8 < least({NOW}, :given_up_before)
    RETURNING true
""")
RELEASE = sql.text(f"""
    UPDATE rungway_facts SET value = '{RELEASED} 0' WHERE name = :name AND split_part(value, ' ', 1) = :holder
""")
# A controller of the store's version 1 holds an advisory lock instead, and may still be running after the upgrade.
HAS_NO_SESSION_LOCK = sql.text("SELECT pg_try_advisory_xact_lock_shared(CAST(:number AS bigint))")

State = Literal["free", "held", "run-out"]


class Claims:
    """One thread renews all that this process holds, whatever else its controllers are busy with."""

    def __init__(self, store: TeamJournal, store_for_renewals: TeamJournal, holder: str) -> None:
        """`holder` names the place whose file locks tell whether a controller of ours is alive."""
        self._store = store
        self._store_for_renewals = store_for_renewals
        self._holder = holder
        self._held: weakref.WeakSet[Claim] = weakref.WeakSet()
        self._held_lock = threading.Lock()
        self._renewal_lock = threading.Lock()
        self._is_renewing = False
        self._given_up_before = 0.0
        """A claim that ran out before this time has had its second chance."""

    def is_held(self, lease: str) -> bool:
        """Says whether a controller elsewhere has it. Raises JournalError if that cannot be told."""
        with self._store.connected() as connection:
            state, _ = self._state_and_time(connection, lease, is_ours=True)
            return state == "held"

    def take(self, lease: str, *, is_ours: bool) -> "Claim | None":
        """Gives None while another has the claim, or may be about to renew it. The caller has the lease's file lock.

        With the database down, a lease that we rented is ours all the same, and is claimed once the database is back.
        """
        try:
            if not self._take(lease, is_ours):
                return None
        except JournalError:
            if not is_ours:
                return None
        claim = Claim(self, lease)
        with self._held_lock:
            self._held.add(claim)
            if not self._is_renewing:
                threading.Thread(target=self._keep_renewing, name="rungway-claims", daemon=True).start()
                self._is_renewing = True
        return claim

    def release(self, claim: "Claim") -> None:
        with self._held_lock:
            self._held.discard(claim)
        # We wait for a renewal that is under way, since it would write the row again.
        with self._renewal_lock, suppress(JournalError), self._store_for_renewals.connected() as connection:
            connection.execute(RELEASE, self._row(claim.lease))

    def _take(self, lease: str, is_ours: bool) -> bool:
        with self._store.connected() as connection:
            state, now = self._state_and_time(connection, lease, is_ours)
            if state == "held":
                return False
            if state == "free":
                return self._write(connection, lease, self._given_up_before)
        time.sleep(SECOND_CHANCE_S)
        with self._store.connected() as connection:
            self._given_up_before = now
            state, _ = self._state_and_time(connection, lease, is_ours)
            return state == "free" and self._write(connection, lease, self._given_up_before)

    def _state_and_time(self, connection: sql.Connection, lease: str, is_ours: bool) -> tuple[State, float]:
        value, now = connection.execute(READ, self._row(lease)).one()
        if value:
            holder, runs_out_at = value.split()
        elif is_ours:
            holder, runs_out_at = RELEASED, 0
        else:
            # Another's lease has no row if the database was replaced, or was down when the lease began.
            holder, runs_out_at = "", 0
        lock_number = int.from_bytes(hashlib.sha256(lease.encode()).digest()[:8], signed=True)
        if not connection.scalar(HAS_NO_SESSION_LOCK, {"number": lock_number}):
            return "held", now
        if holder in (RELEASED, self._holder) or float(runs_out_at) < self._given_up_before:
            return "free", now
        if float(runs_out_at) >= now:
            return "held", now
        return "run-out", now

    def _write(self, connection: sql.Connection, lease: str, given_up_before: float) -> bool:
        times = {"lasts_s": LASTS_S, "given_up_before": given_up_before}
        return bool(connection.scalar(WRITE, {**self._row(lease), **times}))

    def _row(self, lease: str) -> dict[str, str]:
        return {"name": f"hold:{lease}", "holder": self._holder}

    def _keep_renewing(self) -> None:
        while True:
            time.sleep(RENEW_EVERY_S)
            with self._renewal_lock:
                with self._held_lock:
                    leases = sorted(claim.lease for claim in self._held)
                    if not leases:
                        self._is_renewing = False
                        return
                with suppress(JournalError), self._store_for_renewals.connected() as connection:
                    for lease in leases:
                        self._write(connection, lease, given_up_before=math.inf)


class Claim:
    """A claim is renewed until it is released, or until nothing refers to it."""

    def __init__(self, claims: Claims, lease: str) -> None:
        self._claims = claims
        self.lease = lease

    def release(self) -> None:
        self._claims.release(self)
