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

COUNT_DIGITS = 9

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
    conditions = []
    for name in filters:
        column = RECORDS.c[name]
        value = sql.bindparam(name, type_=column.type)
        conditions.append(column > value if name == "seq" else column == value)
    return sql.select(*(RECORDS.c[name] for name in names)).where(*conditions)


def _insert(dialect: str, table: sql.Table) -> Any:
    return import_module(f"sqlalchemy.dialects.{dialect}").insert(table)


@cache
def _merge_records(dialect: str, ties_too: bool) -> Any:
    insert = _insert(dialect, RECORDS)
    new, old = insert.excluded, RECORDS.c
    wins = new.rank > old.rank
    if ties_too:
        wins |= (new.rank == old.rank) & (new.body != old.body)
    return insert.on_conflict_do_update(
        index_elements=["kind", "key"],
        set_={name: new[name] for name in ("rank", "run_id", "live", "summary", "seq", "body")},
        where=wins,
    )


@cache
def _set_facts(dialect: str) -> Any:
    insert = _insert(dialect, FACTS)
    return insert.on_conflict_do_update(index_elements=["name"], set_={"value": insert.excluded.value})


def counted_rank(count: int) -> str:
    """Ranks are compared as text, so a count in one is padded with zeros."""
    return f"{count:0{COUNT_DIGITS}}"


class Record(NamedTuple):
    kind: str
    key: str
    rank: str
    """A rank is made of digits, and has one length for each kind."""
    body: str
    run_id: str = ""
    live: bool = False
    """Whether this is a lease that is not settled."""
    summary: str = ""
    """What a total needs, so that it does not have to read every body."""


class JournalHead(NamedTuple):
    token: str
    """Tells this journal from another at the same address."""
    seq: int
    """Counts the merges. Each record bears the count at which it last changed."""


class Journal:
    """Every method raises JournalError when the database cannot be used."""

    upgrades: ClassVar[Sequence[Callable[[sql.Connection], None]]] = ()
    """The first upgrade turns the tables of version 1 into those of version 2, and so on."""

    def __init__(self, engine: sql.Engine, error_template: str, file: Path | None = None) -> None:
        """`error_template` is the message of its errors, with `{cause}` where the cause belongs."""
        self.engine = engine
        self._error_template = error_template
        self._file = file
        self._connection_lock = threading.RLock()
        self._connection: sql.Connection | None = None
        self._inode: int | None = None

    @staticmethod
    @lru_cache(8)
    def in_file(path: Path) -> "Journal":
        """The cache keeps a process to one connection, however many runs it looks at."""
        url = sql.URL.create("sqlite", database=str(path))
        options = {"timeout": 60, "check_same_thread": False}
        engine = sql.create_engine(url, poolclass=sql.NullPool, connect_args=options)
        error_template = (
            f"The journal {path} cannot be used ({{cause}}). If its disk is full or read-only, make room, or set "
            "XDG_STATE_HOME. If it is damaged, move it away: `rungway reap` rebuilds it from ledger/ and the clouds."
        )
        return Journal(engine, error_template, path)

    @classmethod
    def in_memory(cls) -> "Journal":
        options = {"check_same_thread": False}
        return cls(sql.create_engine("sqlite://", poolclass=sql.StaticPool, connect_args=options), "{cause}")

    def error(self, cause: object) -> JournalError:
        first_line, _, _ = str(cause).strip().partition("\n")
        return JournalError(self._error_template.replace("{cause}", first_line))

    @contextmanager
    def connected(self) -> Iterator[sql.Connection]:
        """Opens one transaction, which the calls inside it join."""
        with self._connection_lock:
            if self._connection and self._connection.in_transaction():
                yield self._connection
                return
            try:
                connection = self._connect()
                with connection.begin():
                    yield connection
            except DBAPIError as error:
                self._disconnect()
                raise self.error(error.orig) from None
            finally:
                if not self._file:  # A server may have restarted before the next transaction.
                    self._disconnect()

    @contextmanager
    def writing(self) -> Iterator[sql.Connection]:
        """Opens one transaction that has the journal to itself, since every writer begins by updating the same row."""
        with self.connected() as connection:
            connection.execute(TAKE_TURN)
            yield connection

    def head(self) -> JournalHead:
        with self.connected() as connection:
            return JournalHead(*connection.execute(READ_HEAD).one())

    def merge(self, records: Iterable[Record], *, ties_too: bool = False) -> None:
        """Keeps each record that outranks the stored one. With `ties_too`, an equal rank with a new body wins too."""
        rows = [record._asdict() for record in records]
        if not rows:
            return
        with self.connected() as connection:
            connection.execute(COUNT_MERGE)
            seq = connection.execute(READ_HEAD).one().seq
            connection.execute(_merge_records(self.engine.name, ties_too), [{**row, "seq": seq} for row in rows])

    def records(self, after: int = 0, **only: object) -> list[Record]:
        """Gives the records that changed after that `seq`, and whose fields are as in `only`."""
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
        if facts:
            rows = [{"name": name, "value": value} for name, value in facts.items()]
            with self.connected() as connection:
                connection.execute(_set_facts(self.engine.name), rows)

    def _facts_between(self, first: str, last: str) -> dict[str, str]:
        with self.connected() as connection:
            rows = connection.execute(READ_FACTS, {"first": first, "last": last}).all()
            return {row.name: row.value for row in rows}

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
                if self._file:
                    # The rollback file then stays allocated, so that a lease can be closed on a disk that is full.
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
        version = self._stored_version(connection)  # Another host may have gone first.
        if version is None:
            self._create(connection)
            version = 1
        if version > latest:
            raise JournalError(f"{self._file or self.engine.url} was written by a newer Rungway. Upgrade to use it.")
        # Every writer begins with this row, so updating it first keeps them out during the upgrade.
        connection.execute(sql.update(HEAD).values(version=latest))
        for upgrade in self.upgrades[version - 1 :]:
            upgrade(connection)

    def _take_turn_to_upgrade(self, connection: sql.Connection) -> None:
        """SQLite needs nothing here, since it has one writer at a time."""

    def _create(self, connection: sql.Connection) -> None:
        for table in (RECORDS, FACTS, HEAD):
            connection.execute(CreateTable(table, if_not_exists=True))
            for index in table.indexes:
                connection.execute(CreateIndex(index, if_not_exists=True))
        head = _insert(self.engine.name, HEAD).values(id=1, version=1, token=secrets.token_hex(8), seq=0)
        connection.execute(head.on_conflict_do_nothing())

    def _stored_version(self, connection: sql.Connection) -> int | None:
        if not sql.inspect(connection).has_table(HEAD.name):
            return None
        version: int | None = connection.scalar(sql.select(HEAD.c.version))
        return version


def _inode_of(path: Path | None) -> int | None:
    with suppress(OSError):
        return path.stat().st_ino if path else None
    return None
