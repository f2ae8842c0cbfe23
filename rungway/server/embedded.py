"""Gives the command line a Prefect API: the user's, that of `rungway serve`, or an embedded one for this command.

Prefect's own temporary server has no password, dies with the first Ctrl-C, outlives a SIGTERM, and drops task runs.
"""

import json
import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from uuid import UUID

from filelock import FileLock, Timeout

from rungway.errors import ConfigError, JobError
from rungway.events import Event, announce, listening
from rungway.failures import is_explained
from rungway.jobs.events import StepEnded
from rungway.leasing.controller import Controller
from rungway.ledger.books import Books
from rungway.providers.errors import AccountError
from rungway.server.launching import NO_TELEMETRY, ServerProcess, bypass_proxies

# Only the console is silenced: run logs still reach the API. With Prefect's own 5 retries, each call to an API
# that has gone away would take a minute.
QUIET = {
    "PREFECT_CLIENT_MAX_RETRIES": "2",
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_INTERNAL_LEVEL": "CRITICAL",
}
SERVE_LOCK = "rungway-serve.lock"
SERVE_FILE = "rungway-serve.json"
START_LIMIT_S = 240
FLUSH_LIMIT_S = 15


@contextmanager
def prefect_api(needed_later: Sequence[str] = ()) -> Iterator[None]:
    """Enter this before anything imports Prefect, which reads its settings once."""
    os.environ.update(NO_TELEMETRY)
    # Otherwise Python would complain about each batch of logs that cannot be sent.
    logging.raiseExceptions = False
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, get_current_settings, temporary_settings

    settings = get_current_settings()
    if settings.api.url:
        ServerProcess.drop_spare()
        check_reachable(settings.api.url)
        yield
        return
    task_runs: set[UUID] = set()

    def note_task_run(event: Event, target: str) -> None:
        if isinstance(event, StepEnded) and event.task_run_id:
            task_runs.add(event.task_run_id)

    bypass_proxies()
    with ExitStack() as stack:
        if served := _served(settings.home):
            ServerProcess.drop_spare()
            url, password = served["url"], served["password"]
        else:
            server = ServerProcess.embedded()
            url, password = server.url, server.password
            stack.enter_context(running_server(settings.home, server, needed_later))
            stack.enter_context(listening(note_task_run))
        stack.enter_context(temporary_settings({PREFECT_API_URL: url, PREFECT_API_AUTH_STRING: password}))
        try:
            yield
        finally:
            # A failure here must not hide the run's own outcome.
            with suppress(Exception):
                _wait_until_recorded(task_runs)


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


@contextmanager
def running_server(home: Path, server: ServerProcess, needed_later: Sequence[str] = ()) -> Iterator[None]:
    """The modules that are `needed_later` are imported while the server starts."""
    try:
        home.mkdir(parents=True, exist_ok=True)
        log_path = home / "rungway-server.log"
        # Servers start one at a time, because two that both find a new database would both migrate it.
        with FileLock(home / "rungway-server.lock"):
            server.serve(log_path)
            for name in needed_later:
                import_module(name)
            _wait_until_healthy(server, log_path)
        yield
    finally:
        server.stop()


def _wait_until_healthy(server: ServerProcess, log_path: Path) -> None:
    import httpx

    give_up_at = time.monotonic() + START_LIMIT_S
    with httpx.Client(trust_env=False, timeout=5) as client:
        while server.process.poll() is None and time.monotonic() < give_up_at:
            with suppress(httpx.TransportError):
                if client.get(f"{server.url}/health").is_success:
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
