"""Starts the process of a Prefect server. A command does that first of all, so this module is quick to import."""

import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ClassVar

from rungway.errors import ConfigError

LOOPBACK = "127.0.0.1"
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}
EMBEDDED = {
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT__SERVER_EPHEMERAL": "1",
}
WITH_UI = {
    "PREFECT_SERVER_UI_ENABLED": "true",
    "PREFECT_SERVER_UI_API_URL": "/api",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}
# The server writes task runs and events in batches, and a command waits for them before it ends.
PROMPT = {
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "1",
}


def new_password() -> str:
    """Our servers need one even on loopback, since a run costs money and any web page can send requests there."""
    return f"rungway:{secrets.token_urlsafe(24)}"


def bypass_proxies() -> None:
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or LOOPBACK
    if listed != "*" and LOOPBACK not in listed.split(","):
        listed += f",{LOOPBACK}"
    os.environ.update(no_proxy=listed, NO_PROXY=listed)


class ServerProcess:
    """It gets ready at once, and serves when it is told to. With a port, it has its UI and its scheduler too."""

    spare: ClassVar["ServerProcess | None"] = None
    """It was launched before the command knew whether it would need one."""

    def __init__(self, password: str, port: int | None = None) -> None:
        bypass_proxies()
        self.password = password
        self.is_serving = False
        kind = EMBEDDED if port is None else WITH_UI
        # The socket is bound here and handed over, so that no other process can take the port in between.
        with socket.socket() as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                listener.bind((LOOPBACK, port or 0))
            except OSError as error:
                raise ConfigError(
                    f"Port {port} cannot be used ({error.strerror}). Choose another with --port."
                ) from None
            self.url = f"http://{LOOPBACK}:{listener.getsockname()[1]}/api"
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "rungway.server.api_process", str(listener.fileno())],
                env={**os.environ, **NO_TELEMETRY, **PROMPT, **kind, "PREFECT_SERVER_API_AUTH_STRING": password},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
                # Ctrl-C must not reach the server, which has to outlast the teardown.
                start_new_session=True,
            )

    @classmethod
    def embedded(cls) -> "ServerProcess":
        spare, cls.spare = cls.spare, None
        return spare or cls(new_password())

    @classmethod
    def drop_spare(cls) -> None:
        if cls.spare:
            cls.embedded().stop()

    def serve(self, log_path: Path) -> None:
        assert self.process.stdin is not None
        self.is_serving = True
        with suppress(BrokenPipeError):  # whoever waits for its health will find that it has died
            os.write(self.process.stdin.fileno(), os.fsencode(log_path) + b"\n")

    def stop(self) -> None:
        """One that serves is waited for, since it may be writing to its database."""
        if not self.is_serving:
            self.process.kill()
        self.process.communicate()


@contextmanager
def server_getting_ready() -> Iterator[None]:
    """Lets an embedded server import Prefect on another core, while the command reads its data."""
    if not os.environ.get("PREFECT_API_URL"):
        ServerProcess.spare = ServerProcess(new_password())
    try:
        yield
    finally:
        ServerProcess.drop_spare()
