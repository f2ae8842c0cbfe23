"""The process of a Prefect server that we start. It lives until its standard input closes, however its parent ends.

It first imports the server, which is most of its start and touches no database. It serves once a line on its standard
input has named its log.
"""

import gc
import os
import socket
import sys
import threading
import time
from contextlib import suppress
from importlib import import_module

SHUTDOWN_LIMIT_S = 15


def serve(listener: socket.socket) -> None:
    import uvicorn

    from rungway.server.waiting_sqlite import make_writers_wait

    make_writers_wait()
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


def main() -> None:
    # Prefect is a great many objects that live to the end. Searching them for cycles takes seconds.
    gc.set_threshold(200_000)
    with suppress(Exception):  # it fails again in `serve`, when there is a log to say why
        import_module("prefect.server.api.server")
    log_path = sys.stdin.buffer.readline().removesuffix(b"\n")
    if not log_path:
        return
    log = os.open(log_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(log, stream.fileno())
    gc.freeze()
    serve(socket.socket(fileno=int(sys.argv[1])))
    gc.freeze()  # the command waits for this process, whose exit would search for cycles too


if __name__ == "__main__":
    main()
