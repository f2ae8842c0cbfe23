"""The process of a Prefect server that we start. It lives until its standard input closes, however its parent ends."""

import os
import socket
import sys
import threading
import time

import uvicorn

SHUTDOWN_LIMIT_S = 15


def serve(listener: socket.socket) -> None:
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
