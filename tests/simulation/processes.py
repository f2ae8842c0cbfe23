"""Controllers that run side by side in simulated time, each of which can be killed between any two of its actions."""

import heapq
import itertools
import sqlite3
from contextlib import nullcontext
from datetime import timedelta
from functools import cached_property, lru_cache

import sqlalchemy
from filelock import Timeout
from greenlet import GreenletExit, getcurrent, greenlet

from rungway.ledger.books import Books
from rungway.ledger.journal import Journal
from rungway.ledger.locks import Lock
from tests.support import no_file_larger_than


class Scheduler:
    """It is also the true clock, which the cloud keeps."""

    def __init__(self, start):
        self.time, self.processes = start, []
        self.skew = timedelta(0)
        """How far the controllers' wall clock is ahead."""
        self.largest_file = None
        """Past this size, the kernel fails a controller's writes as on a full disk."""
        self._due, self._order = [], itertools.count()

    def now(self):
        return self.time

    def sleep(self, seconds):
        process = getcurrent()
        process.check()
        self.after(seconds, lambda: self.resume(process))
        process.parent.switch()

    def after(self, seconds, action):
        heapq.heappush(self._due, (self.time + timedelta(seconds=seconds), next(self._order), action))

    def resume(self, process):
        if process.is_running:
            with no_file_larger_than(self.largest_file) if self.largest_file else nullcontext():
                process.switch()

    def run(self):
        """Returns when nothing more is due."""
        give_up_at = self.time + timedelta(days=3)
        while self._due:
            self.time, _, action = heapq.heappop(self._due)
            assert self.time < give_up_at, "a controller never ends"
            action()

    def running(self):
        return [process for process in self.processes if process.is_running]

    def close(self):
        for process in self.processes:
            process.kill()
            process.throw(GreenletExit)
        for process in self.processes:  # the collector frees no cycle through a greenlet, and its files would stay open
            vars(process).clear()


class Process(greenlet):
    """It is its controller's clock too. Once killed it never runs again, so no `finally` of its does."""

    def __init__(self, scheduler, name, work):
        super().__init__()
        self.scheduler, self.name, self._work = scheduler, name, work
        self.is_running, self.signalled, self.locks = True, False, []
        self.fuse = None
        """How many more actions it has before it is killed."""
        self._skew_at_start = scheduler.skew
        scheduler.processes.append(self)
        scheduler.after(0, lambda: scheduler.resume(self))

    def run(self):
        self._work(self)
        self.kill()

    def kill(self):
        self.is_running = False
        for lock in self.locks:
            lock.release()

    def check(self):
        if not self.is_running:
            raise GreenletExit

    def act(self):
        self.check()
        if self.fuse is not None:
            self.fuse -= 1
            if self.fuse < 0:
                self.kill()
                self.parent.switch()

    def now(self):
        return self.scheduler.time + self._skew_at_start

    def wall(self):
        return self.scheduler.time + self.scheduler.skew

    def sleep(self, seconds):
        self.scheduler.sleep(max(seconds, 0))


class InstantLock(Lock):
    """Nobody else runs while one process waits in real time, so the wait would change nothing."""

    def acquire(self, timeout=-1):
        return super().acquire(timeout=0)


# One engine for all journals, since compiling the same statements for each would take most of a history's time.
ENGINE = sqlalchemy.create_engine(
    "sqlite://", creator=lambda: sqlite3.connect(getcurrent().journal_file, timeout=0), poolclass=sqlalchemy.NullPool
)


@lru_cache(2)
def journal_in(path):
    return Journal(ENGINE, "the journal cannot be used ({cause})", path)


class MortalBooks(Books):
    """The real books, on real files, of a process that may die on either side of a write."""

    @cached_property
    def journal(self):
        getcurrent().journal_file = self.home.journal
        return journal_in(self.home.journal)

    def lock(self, name="ledger"):
        (lock := super().lock(name)).__class__ = InstantLock
        getcurrent().locks.append(lock)
        return lock

    def is_locked(self, name):
        try:
            with InstantLock([path for path in self.lock_files(name) if path.exists()]):
                return False
        except Timeout:
            return True

    def create(self, lease):
        getcurrent().act()
        super().create(lease)
        getcurrent().act()

    def save(self, lease, **changes):
        getcurrent().act()
        saved = super().save(lease, **changes)
        getcurrent().act()
        return saved
