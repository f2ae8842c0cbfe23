"""The authority on what was rented and spent: the same tables in SQLite for one project and in PostgreSQL for a team.

A record is never deleted, and is replaced only by one of higher rank. So journals can be merged in any order, any
number of times, and an old copy takes nothing back.
"""

import secrets
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import sqlalchemy as sql
from sqlalchemy.exc import DBAPIError
from sqlalchemy.schema import CreateIndex, CreateTable

from rungway.ledger.errors import JournalError

tables = sql.MetaData()
HEAD = sql.Table(
    "rungway_head",
    tables,
    sql.Column("id", sql.Integer, primary_key=True, autoincrement=False),
    sql.Column("version", sql.Integer, nullable=False),
    sql.Column("token", sql.Text, nullable=False),
    sql.Column("seq", sql.BigInteger, nullable=False),
)
RECORDS = sql.Table(
    "rungway_records",
    tables,
    sql.Column("kind", sql.Text, primary_key=True),
    sql.Column("key", sql.Text, primary_key=True),
    sql.Column("rank", sql.Text, nullable=False),
    sql.Column("run_id", sql.Text, nullable=False, index=True),
    sql.Column("live", sql.Boolean, nullable=False, index=True),
    sql.Column("summary", sql.Text, nullable=False),
    sql.Column("seq", sql.BigInteger, nullable=False, index=True),
    sql.Column("body", sql.Text, nullable=False),
)
FACTS = sql.Table(
    "rungway_facts",
    tables,
    sql.Column("name", sql.Text, primary_key=True),
    sql.Column("value", sql.Text, nullable=False),
)

# Building a statement takes longer than SQLite takes to run it, so each is built once.
READ_HEAD = sql.select(HEAD.c.token, HEAD.c.seq)
TAKE_TURN = sql.update(HEAD).values(seq=HEAD.c.seq)
COUNT_MERGE = sql.update(HEAD).values(seq=HEAD.c.seq + 1)
READ_FACTS = sql.select(FACTS).where(FACTS.c.name.between(sql.bindparam("first"), sql.bindparam("last")))


@cache
def _select(names: tuple[str, ...], filters: tuple[str, ...]) -> sql.Select[Any]:
    values = {name: sql.bindparam(name, type_=RECORDS.c[name].type) for name in filters}
    tests = (RECORDS.c.seq > value if name == "seq" else RECORDS.c[name] == value for name, value in values.items())
    return sql.select(*(RECORDS.c[name] for name in names)).where(*tests)


def _insert(dialect: str, table: sql.Table) -> Any:
    return import_module(f"sqlalchemy.dialects.{dialect}").insert(table)


@cache
def _merge_records(dialect: str, ties_too: bool) -> Any:
    insert = _insert(dialect, RECORDS)
    new, old = insert.excluded, RECORDS.c
    wins = new.rank > old.rank
    return insert.on_conflict_do_update(
        index_elements=["kind", "key"],
        set_={name: new[name] for name in ("rank", "run_id", "live", "summary", "seq", "body")},
        where=wins | ((new.rank == old.rank) & (new.body != old.body)) if ties_too else wins,
    )


@cache
def _set_facts(dialect: str) -> Any:
    insert = _insert(dialect, FACTS)
    return insert.on_conflict_do_update(index_elements=["name"], set_={"value": insert.excluded.value})


class Record(NamedTuple):
    kind: str
    key: str
    rank: str
    """Digits, of one length for each kind."""
    body: str
    run_id: str = ""
    live: bool = False
    summary: str = ""
    """What a total needs, so that it does not have to read every body."""


class Head(NamedTuple):
    token: str
    """Tells this journal from another at the same address."""
    seq: int
    """Counts the merges. Each record bears the count at which it last changed."""


class Journal:
    """Every method raises JournalError when the database cannot be used."""

    upgrades: ClassVar[Sequence[Callable[[sql.Connection], None]]] = ()
    """The first turns the tables of version 1 into those of version 2, and so on."""

    def __init__(self, engine: sql.Engine, trouble: str, file: Path | None = None) -> None:
        """`trouble` is the message of its errors, with the {cause} in braces."""
        self.engine, self._trouble, self._file = engine, trouble, file
        self._turn = threading.RLock()
        self._connection: sql.Connection | None = None
        self._inode: int | None = None

    @staticmethod
    @lru_cache(8)
    def in_file(path: Path) -> "Journal":
        """One connection for each process, however many runs it looks at."""
        url, options = sql.URL.create("sqlite", database=str(path)), {"timeout": 60, "check_same_thread": False}
        engine = sql.create_engine(url, poolclass=sql.NullPool, connect_args=options)
        trouble = (
            f"The journal {path} cannot be used ({{cause}}). If its disk is full or read-only, make room, or set "
            "XDG_STATE_HOME. If it is damaged, move it away: `rungway reap` rebuilds it from ledger/ and the clouds."
        )
        return Journal(engine, trouble, path)

    @classmethod
    def in_memory(cls) -> "Journal":
        options = {"check_same_thread": False}
        return cls(sql.create_engine("sqlite://", poolclass=sql.StaticPool, connect_args=options), "{cause}")

    def error(self, cause: object) -> JournalError:
        return JournalError(self._trouble.replace("{cause}", str(cause).strip().partition("\n")[0]))

    @contextmanager
    def connected(self) -> Iterator[sql.Connection]:
        """One transaction, which the calls inside it join."""
        with self._turn:
            if self._connection and self._connection.in_transaction():
                yield self._connection
                return
            try:
                with (connection := self._connect()).begin():
                    yield connection
            except DBAPIError as error:
                self._disconnect()
                raise self.error(error.orig) from None
            finally:
                if not self._file:  # a server may have restarted by the next time
                    self._disconnect()

    @contextmanager
    def writing(self) -> Iterator[sql.Connection]:
        """One transaction that has the journal to itself: every writer begins by updating the same row."""
        with self.connected() as connection:
            connection.execute(TAKE_TURN)
            yield connection

    def head(self) -> Head:
        with self.connected() as connection:
            return Head(*connection.execute(READ_HEAD).one())

    def merge(self, records: Iterable[Record], *, ties_too: bool = False) -> None:
        if rows := [record._asdict() for record in records]:
            with self.connected() as connection:
                connection.execute(COUNT_MERGE)
                seq = connection.execute(READ_HEAD).one().seq
                connection.execute(_merge_records(self.engine.name, ties_too), [{**row, "seq": seq} for row in rows])

    def records(self, after: int = 0, **only: object) -> list[Record]:
        """Those that changed after that `seq`, and whose fields are as in `only`."""
        return [Record(*row) for row in self.columns(*Record._fields, after=after, **only)]

    def columns(self, *names: str, after: int = 0, **only: object) -> list[Any]:
        filters = {**only, "seq": after} if after else only
        with self.connected() as connection:
            return list(connection.execute(_select(names, tuple(filters)), filters).all())

    def facts(self, prefix: str) -> dict[str, str]:
        """Facts describe this copy of the project, and are not shared."""
        return self._facts_between(prefix, f"{prefix}\U0010ffff")

    def fact(self, name: str) -> str | None:
        return self._facts_between(name, name).get(name)

    def set_facts(self, facts: dict[str, str]) -> None:
        if rows := [{"name": name, "value": value} for name, value in facts.items()]:
            with self.connected() as connection:
                connection.execute(_set_facts(self.engine.name), rows)

    def _facts_between(self, first: str, last: str) -> dict[str, str]:
        with self.connected() as connection:
            return {name: value for name, value in connection.execute(READ_FACTS, {"first": first, "last": last}).all()}  # noqa: C416

    def _connect(self) -> sql.Connection:
        """A file that was deleted or moved away is begun afresh."""
        if self._connection and self._inode == _inode_of(self._file):
            return self._connection
        self._disconnect()
        try:
            if self._file:
                self._file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        except OSError as error:
            raise self.error(error.strerror) from None
        connection = self._connection = self.engine.connect()
        try:
            with connection.begin():
                if self._file:  # the rollback file stays allocated, so a lease can be closed on a disk that is full
                    connection.exec_driver_sql("PRAGMA journal_mode = PERSIST")
                self._prepare(connection)
        except BaseException:
            self._disconnect()
            raise
        self._inode = _inode_of(self._file)
        return connection

    def _disconnect(self) -> None:
        if self._connection:
            with suppress(DBAPIError):
                self._connection.close()
        self._connection = None

    def _prepare(self, connection: sql.Connection) -> None:
        """Creates the tables, or brings them up to today's version."""
        latest = len(self.upgrades) + 1
        if self._stored_version(connection) == latest:
            return
        self._take_turn_to_upgrade(connection)
        if (version := self._stored_version(connection)) is None:
            self._create(connection)
            version = 1
        if version > latest:
            raise JournalError(f"{self._file or self.engine.url} was written by a newer Rungway. Upgrade to use it.")
        connection.execute(sql.update(HEAD).values(version=latest))  # first, since every writer begins with this row
        for upgrade in self.upgrades[version - 1 :]:
            upgrade(connection)

    def _take_turn_to_upgrade(self, connection: sql.Connection) -> None:
        """SQLite has one writer at a time."""

    def _create(self, connection: sql.Connection) -> None:
        for table in (RECORDS, FACTS, HEAD):
            connection.execute(CreateTable(table, if_not_exists=True))
            for index in table.indexes:
                connection.execute(CreateIndex(index, if_not_exists=True))
        head = _insert(self.engine.name, HEAD).values(id=1, version=1, token=secrets.token_hex(8), seq=0)
        connection.execute(head.on_conflict_do_nothing())

    def _stored_version(self, connection: sql.Connection) -> int | None:
        return connection.scalar(sql.select(HEAD.c.version)) if sql.inspect(connection).has_table(HEAD.name) else None


def _inode_of(path: Path | None) -> int | None:
    with suppress(OSError):
        return path.stat().st_ino if path else None
    return None
