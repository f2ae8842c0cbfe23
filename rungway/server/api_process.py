"""The process of a Prefect server that we start. It lives until its standard input closes, however its parent ends."""

import os
import socket
import sys
import threading
import time
from contextlib import AbstractAsyncContextManager

import uvicorn
from prefect.server.database.configurations import AioSqliteConfiguration
from prefect.server.database.dependencies import set_database_config
from prefect.settings import PREFECT_API_DATABASE_CONNECTION_URL
from sqlalchemy.ext.asyncio import AsyncSession, AsyncSessionTransaction

SHUTDOWN_LIMIT_S = 15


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


def serve(listener: socket.socket) -> None:
    database = PREFECT_API_DATABASE_CONNECTION_URL.value()
    if database.startswith("sqlite"):
        set_database_config(WaitingSqlite(connection_url=database))
    config = uvicorn.Config(
        "prefect.server.api.server:create_app",
        factory=True,
        log_level="error",
        lifespan="on",
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(config)

    def stop_with_parent() -> None:
        while os.read(0, 1024):
            pass
        server.should_exit = True
        time.sleep(SHUTDOWN_LIMIT_S)
        os._exit(1)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    server.run(sockets=[listener])


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
