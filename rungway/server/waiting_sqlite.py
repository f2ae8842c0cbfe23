"""Makes the writers of Prefect's SQLite database wait for each other."""

from contextlib import AbstractAsyncContextManager

from prefect.server.database.configurations import AioSqliteConfiguration
from prefect.server.database.dependencies import set_database_config
from prefect.settings import PREFECT_API_DATABASE_CONNECTION_URL
from sqlalchemy.ext.asyncio import AsyncSession, AsyncSessionTransaction


class WaitingSqlite(AioSqliteConfiguration):
    """Takes the write lock as a transaction begins, which is when SQLite can wait for it.

    Most of Prefect's transactions read before they write. If another one writes in between, SQLite fails them at once,
    whatever its timeout, and the UI does not try again.
    Requests that only read begin no transaction, and wait for nothing.
    """

    def begin_transaction(  # type: ignore[override]
        self, session: AsyncSession, with_for_update: bool = False
    ) -> AbstractAsyncContextManager[AsyncSessionTransaction]:
        return super().begin_transaction(session, with_for_update=True)


def make_writers_wait() -> None:
    database = PREFECT_API_DATABASE_CONNECTION_URL.value()
    if database.startswith("sqlite"):
        set_database_config(WaitingSqlite(connection_url=database))
