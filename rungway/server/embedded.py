"""Gives the command line a Prefect API: the user's, that of `rungway serve`, or an embedded one for this command.

Prefect's own temporary server has no password, dies with the first Ctrl-C, outlives a SIGTERM, and drops task runs.
"""

import json
import logging
import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from filelock import FileLock, Timeout

from rungway.errors import ConfigError, JobError
from rungway.events import Event, announce, listening
from rungway.failures import is_explained
from rungway.jobs.events import StepEnded
from rungway.leasing.controller import Controller
from rungway.ledger.books import Books
from rungway.providers.errors import AccountError

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}
# Only the console is silenced: run logs still reach the API. With Prefect's own 5 retries, each call to an API
# that has gone away would take a minute.
QUIET = {
    "PREFECT_CLIENT_MAX_RETRIES": "2",
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_INTERNAL_LEVEL": "CRITICAL",
}
EMBEDDED = {
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT__SERVER_EPHEMERAL": "1",
}
WITH_UI = {"PREFECT_SERVER_UI_ENABLED": "true", "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false"}
# The server writes task runs and events in batches, and a command waits for them before it ends.
PROMPT = {
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "1",
}
SERVE_LOCK = "rungway-serve.lock"
SERVE_FILE = "rungway-serve.json"
START_LIMIT_S = 240
FLUSH_LIMIT_S = 15


@contextmanager
def prefect_api() -> Iterator[None]:
    """Enter this before anything imports Prefect, which reads its settings once."""
    os.environ.update(NO_TELEMETRY)
    # Otherwise Python would complain about each batch of logs that cannot be sent.
    logging.raiseExceptions = False
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, get_current_settings, temporary_settings

    settings = get_current_settings()
    if settings.api.url:
        check_reachable(settings.api.url)
        yield
        return
    task_runs: set[UUID] = set()

    def note_task_run(event: Event, target: str) -> None:
        if isinstance(event, StepEnded) and event.task_run_id:
            task_runs.add(event.task_run_id)

    _bypass_proxies()
    with ExitStack() as stack:
        if served := _served(settings.home):
            url = served["url"]
            password = served["password"]
        else:
            password = new_password()
            url = stack.enter_context(running_server(settings.home, password))
            stack.enter_context(listening(note_task_run))
        stack.enter_context(temporary_settings({PREFECT_API_URL: url, PREFECT_API_AUTH_STRING: password}))
        try:
            yield
        finally:
            # A failure here must not hide the run's own outcome.
            with suppress(Exception):
                _wait_until_recorded(task_runs)


def new_password() -> str:
    return f"rungway:{secrets.token_urlsafe(24)}"


def controller_for(project: Path) -> Controller:
    """Gives a controller for use outside a flow. It starts Prefect only if a key is in a block and nowhere else."""

    def load_block(name: str) -> str:
        try:
            with prefect_api():
                from rungway.tasks.attempt import load_secret

                return load_secret(name)
        except (ConfigError, JobError) as error:
            raise AccountError(f"The Prefect Secret block {name!r} could not be read. {error}") from None

    return Controller(Books(project, load_block), notify=announce, load_secret=load_block)


def api_is_away(error: BaseException | None) -> bool:
    """Providers and the Hub raise errors of their own, so a bare one from httpx is Prefect's."""
    import httpx

    while error and not is_explained(error):
        if isinstance(error, httpx.HTTPError):
            return True
        error = error.__cause__ or error.__context__
    return False


def check_reachable(url: str) -> None:
    from prefect import get_client

    with get_client(sync_client=True) as client:
        try:
            client.hello().raise_for_status()
        except Exception as error:
            raise ConfigError(
                f"The Prefect API at {url} does not answer ({str(error).splitlines()[0]}). "
                "Start it, or unset PREFECT_API_URL to use an embedded one."
            ) from None


def _served(home: Path) -> dict[str, str] | None:
    """Gives the address and the password of a `rungway serve` that is running."""
    try:
        with FileLock(home / SERVE_LOCK).acquire(timeout=0):
            return None
    except Timeout:
        with suppress(OSError, ValueError):
            served: dict[str, str] = json.loads((home / SERVE_FILE).read_bytes())
            return served if served["url"] else None
    return None


def _bypass_proxies() -> None:
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    for name in ("no_proxy", "NO_PROXY"):
        os.environ[name] = f"{listed},127.0.0.1" if listed else "127.0.0.1"


@contextmanager
def running_server(home: Path, password: str, port: int | None = None) -> Iterator[str]:
    """With a port, it has its UI and its scheduler too."""
    _bypass_proxies()
    home.mkdir(parents=True, exist_ok=True)
    log_path = home / "rungway-server.log"
    # The socket is bound here and handed over, so that no other process can take the port in between.
    with socket.socket() as listener, log_path.open("ab") as log:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind(("127.0.0.1", port or 0))
        except OSError as error:
            raise ConfigError(f"Port {port} cannot be used ({error.strerror}). Choose another with --port.") from None
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
        kind = EMBEDDED if port is None else {"PREFECT_SERVER_UI_API_URL": "/api", **WITH_UI}
        # Servers start one at a time, because two that both find a new database would both migrate it.
        starting = FileLock(home / "rungway-server.lock")
        starting.acquire()
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "rungway.server.api_process", str(listener.fileno())],
            env={**os.environ, **PROMPT, **kind, "PREFECT_SERVER_API_AUTH_STRING": password},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            # Ctrl-C must not reach the server, which has to outlast the teardown.
            start_new_session=True,
        )
    try:
        _wait_until_healthy(process, url, log_path)
        starting.release()
        yield url
    finally:
        starting.release(force=True)
        process.communicate()


def _wait_until_healthy(process: subprocess.Popen[Any], url: str, log_path: Path) -> None:
    import httpx

    give_up_at = time.monotonic() + START_LIMIT_S
    with httpx.Client(trust_env=False, timeout=5) as client:
        while process.poll() is None and time.monotonic() < give_up_at:
            with suppress(httpx.TransportError):
                if client.get(f"{url}/health").is_success:
                    return
            time.sleep(0.05)
    raise JobError(f"The Prefect server did not start. Its log: {log_path}")


def _wait_until_recorded(task_runs: set[UUID]) -> None:
    """Task runs reach the database as events, some time after they end."""
    from prefect import get_client
    from prefect.client.schemas.filters import TaskRunFilter, TaskRunFilterId
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    give_up_at = time.monotonic() + FLUSH_LIMIT_S
    for worker in (EventsWorker, APILogWorker):
        worker.drain_all(timeout=FLUSH_LIMIT_S / 3)
    with get_client(sync_client=True) as client:
        while task_runs and time.monotonic() < give_up_at:
            wanted = TaskRunFilter(id=TaskRunFilterId(any_=list(task_runs)[:200]))
            recorded = client.read_task_runs(task_run_filter=wanted)
            task_runs -= {run.id for run in recorded if run.state and run.state.is_final()}
            time.sleep(0.1)
