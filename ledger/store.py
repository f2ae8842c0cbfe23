"""A team's journal, in PostgreSQL.

A pooler may give each transaction to another server session. So nothing here outlasts a transaction: there are no
start-up options, session settings, session locks or prepared statements.
"""

import os
import re
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import sqlalchemy as sql

from rungway.ledger.errors import JournalError
from rungway.ledger.journal import FACTS, HEAD, READ_HEAD, RECORDS, Journal

PASSWORD_VARIABLE = "RUNGWAY_STORE_PASSWORD"
SCHEMA_LOCK = 0x72756E67
# No peer that has frozen or vanished may hold a lock, or hold us up, for long.
CLIENT_LIMITS = {"connect_timeout": 5, "tcp_user_timeout": 15_000, "keepalives_idle": 10, "keepalives_interval": 5}
SERVER_LIMITS = {"lock_timeout": "90s", "idle_in_transaction_session_timeout": "60s"}
FIRST_ANSWER_S = 20
# In libpq's `options`, a setting is `-c name=value` or `--name=value`, and a backslash escapes a space.
SETTING = re.compile(r"(?<!\S)(?:-c\s*|--)([\w.-]+)=((?:\\.|\S)*)")
USED_AT_VERSION_1 = "used-at-version-1"
SCHEMA_OF_HEAD = sql.text(
    "SELECT relnamespace::regnamespace::text FROM pg_class "
    f"WHERE oid = to_regclass('{HEAD.name}') AND has_table_privilege(oid, 'SELECT')"
)


def _shut_out_session_claims(connection: sql.Connection) -> None:
    """Version 1 sees only advisory locks, and claims a lease without reading the version. This makes that fail."""
    connection.exec_driver_sql(
        f"ALTER TABLE {FACTS.name} ADD CONSTRAINT rungway_must_be_upgraded CHECK (name !~ '^claim:') NOT VALID"
    )
    if connection.execute(READ_HEAD).one().seq:
        connection.execute(sql.insert(FACTS).values(name=USED_AT_VERSION_1, value=""))


def _settings_in(options: str) -> dict[str, str]:
    settings = {}
    for name, escaped_value in SETTING.findall(options):
        settings[name.replace("-", "_").lower()] = re.sub(r"\\(.)", r"\1", escaped_value)
    return settings


class TeamJournal(Journal):
    upgrades = (_shut_out_session_claims,)

    def __init__(self, address: str, password: Callable[[], str | None]) -> None:
        self._address = address
        self._password = password
        url = sql.make_url(address).set(drivername="postgresql+psycopg")
        options = " ".join(url.normalized_query.get("options", ()))
        self._settings = _settings_in(options) | SERVER_LIMITS
        # An option that is not a setting, such as the endpoint by which a proxy routes, is still sent at start-up.
        other_options = SETTING.sub("", options).strip()
        arguments = {**CLIENT_LIMITS, "options": other_options, "prepare_threshold": None}
        engine = sql.create_engine(url, poolclass=sql.NullPool, connect_args=arguments, use_native_hstore=False)
        sql.event.listen(engine, "do_connect", self._open)
        sql.event.listen(engine, "begin", self._apply_settings)
        error_template = (
            f"The budget store {address} cannot be used ({{cause}}). Nothing is rented until it can. "
            "Teardown still works, and is booked there afterwards. "
            f"Its password comes from {PASSWORD_VARIABLE} or budget.store_block."
        )
        super().__init__(engine, error_template)

    def _open(self, dialect: Any, _record: object, arguments: list[Any], options: dict[str, Any]) -> Any:
        """Without a password, libpq looks at PGPASSWORD and ~/.pgpass."""
        try:
            password = os.environ.get(PASSWORD_VARIABLE) or self._password()
        except Exception as error:
            raise self.error(str(error).rstrip(".")) from None
        if password:
            options = {**options, "password": password}
        connection = dialect.connect(*arguments, **options)
        try:
            _await_first_answer(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _apply_settings(self, connection: sql.Connection) -> None:
        """`set_config` with `true` is SET LOCAL."""
        settings = (sql.func.set_config(name, value, True) for name, value in self._settings.items())
        connection.execute(sql.select(*settings))

    def _take_turn_to_upgrade(self, connection: sql.Connection) -> None:
        """Several hosts may be here at once. One that made its indexes again could deadlock with a writer."""
        connection.execute(sql.select(sql.func.pg_advisory_xact_lock(SCHEMA_LOCK, 0)))

    def _create(self, connection: sql.Connection) -> None:
        if "search_path" in self._settings and not sql.inspect(connection).has_table(FACTS.name):
            self._refuse_to_leave_a_budget_behind(connection)
        super()._create(connection)

    def _refuse_to_leave_a_budget_behind(self, connection: sql.Connection) -> None:
        """Version 1 ignored the address's schema, so this team's records may be in the database's default one."""
        named = connection.scalar(sql.select(sql.func.quote_ident(sql.func.current_schema())))
        if named is None:
            raise JournalError(
                f"The budget store {self._address} has no schema {self._settings['search_path']} that you may use. "
                "Create it with CREATE SCHEMA, or correct budget.store in rungway.yaml."
            )
        connection.exec_driver_sql("SET LOCAL search_path TO DEFAULT")
        default = connection.scalar(SCHEMA_OF_HEAD)
        if default and (self._stored_version(connection) == 1 or self.fact(USED_AT_VERSION_1) is not None):
            tables = (HEAD, RECORDS, FACTS)
            moves = " ".join(f"ALTER TABLE {default}.{table} SET SCHEMA {named};" for table in tables)
            raise JournalError(
                f"The budget store {self._address} has no budget in the schema {named}, but one in {default}, where "
                "an earlier Rungway put it whatever the address said. Nothing is rented until you say whose it is.\n"
                f"If it is your team's, upgrade every member, and then run in the database: {moves}\n"
                f"If it is another team's, start yours at $0 with: CREATE TABLE {named}.{FACTS} "
                "(name text PRIMARY KEY, value text NOT NULL);"
            )
        self._apply_settings(connection)


def _await_first_answer(connection: Any) -> None:
    """A pooler accepts a client while its database is down, and would then keep teardown waiting for minutes."""
    with socket.socket(fileno=os.dup(connection.fileno())) as wire:

        def hang_up() -> None:
            with suppress(OSError):
                wire.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(FIRST_ANSWER_S, hang_up)
        timer.start()
        try:
            connection.execute("SELECT 1")
            connection.rollback()
        finally:
            timer.cancel()
            timer.join()
