"""`rungway serve`: a server with its UI, or the user's own, and a process that runs the deployments."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from rungway.errors import ConfigError, JobError
from rungway.jobs.run import SERVED_RUNS
from rungway.leasing.errors import StillBillingError
from rungway.leasing.reap import reap_and_book
from rungway.ledger.books import Books
from rungway.providers.machine.runner import process_table
from rungway.server.embedded import (
    NO_TELEMETRY,
    SERVE_FILE,
    SERVE_LOCK,
    check_reachable,
    controller_for,
    new_password,
    running_server,
)
from rungway.wording import in_turn

SERVE_LOG = "serve.log"
STOP_LIMIT_S = 90
CANCEL_FIRST_S = 3


@dataclass(frozen=True)
class Api:
    url: str
    ui: str | None
    password: str | None
    """None for the user's own server, whose settings are in their environment already."""


@dataclass
class Registered:
    """What the process of the deployments reports, once it has registered them."""

    deployments: list[str] = field(default_factory=list)
    did_not_fit: list[str] = field(default_factory=list)
    upkeep: list[str] = field(default_factory=list)
    """Those of `reap` and `reconcile` whose schedules are on."""
    schedules: list[str] = field(default_factory=list)
    """Those of rungway.yaml that are on."""
    notes: list[str] = field(default_factory=list)
    refusal: str | None = None


def prefect_file() -> Path:
    """The file is in the package once that is installed, and beside it in a clone."""
    package = Path(__file__).parent.parent
    return next(
        path for path in (package / "prefect.yaml", package.parent / "deployments/prefect.yaml") if path.exists()
    )


@contextmanager
def serving_api(port: int) -> Iterator[Api]:
    os.environ.update(NO_TELEMETRY)
    from prefect.settings import get_current_settings

    settings = get_current_settings()
    if settings.api.url:
        check_reachable(settings.api.url)
        yield Api(settings.api.url, settings.ui_url, None)
        return
    settings.home.mkdir(parents=True, exist_ok=True)
    lock, path = FileLock(settings.home / SERVE_LOCK), settings.home / SERVE_FILE
    try:
        lock.acquire(timeout=0.5)
    except Timeout:
        raise ConfigError(
            f"`rungway serve` is already running on {settings.home}. For a second project, set another PREFECT_HOME "
            "and --port."
        ) from None
    password = new_password()
    with suppress(OSError, ValueError, KeyError):  # the same one each time, so that a browser stays logged in
        password = json.loads(path.read_bytes())["password"]
    path.touch(mode=0o600)
    path.write_text(json.dumps({"format_version": 1, "url": None, "password": password}))
    try:
        with running_server(settings.home, password, port) as url:
            path.write_text(json.dumps({"format_version": 1, "url": url, "password": password}))
            yield Api(url, url.removesuffix("/api"), password)
    finally:
        lock.release()


@contextmanager
def running_deployments(
    project: Path, api: Api, chosen: Sequence[str] | None = None
) -> Iterator[tuple[Registered, Callable[[], bool]]]:
    """Also yields a function that says whether they are still being run. At the end, it tears their machines down."""
    log_path = Books(project).private() / SERVE_LOG
    environment = {**os.environ, **NO_TELEMETRY, "PREFECT_API_URL": api.url}
    environment |= {"PREFECT_API_AUTH_STRING": api.password} if api.password else {}
    environment.setdefault("PREFECT_RUNNER_POLL_FREQUENCY", "3")
    environment.setdefault("PREFECT_RUNNER_PROCESS_LIMIT", "32")  # or five long runs would keep `reap` waiting
    if api.password is None:  # our own server has one `serve` at a time, and is that one's
        from rungway.deployments import refuse_another_projects_server

        refuse_another_projects_server(str(project))
    reader, writer = os.pipe()
    arguments = str(project), str(writer), json.dumps(chosen)
    with tempfile.NamedTemporaryFile("r") as served, log_path.open("wb") as log, open(reader, "rb") as ready:  # noqa: PTH123
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "rungway.server.deployments_process", *arguments],
            env={**environment, SERVED_RUNS: served.name},
            cwd=project,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[writer],
            start_new_session=True,  # Prefect kills its runs within seconds of a Ctrl-C, teardown or not
        )
        os.close(writer)
        try:
            if not (report := ready.readline()):
                raise JobError(f"The deployments could not be registered. See {log_path}")
            if (registered := Registered(**json.loads(report))).refusal:
                raise ConfigError(registered.refusal)
            yield registered, lambda: process.poll() is None
        finally:
            _stop(process, lambda: {pid for *_, pid in _served_runs(served.name)})
            tear_down_runs({(place, run_id) for place, run_id, _ in _served_runs(served.name)})


def _served_runs(path: str) -> list[tuple[str, str, int]]:
    return [tuple(json.loads(line)) for line in Path(path).read_text().splitlines()]


def _stop(process: subprocess.Popen[bytes], flow_pids: Callable[[], set[int]]) -> None:
    """Prefect cancels its runs one after another, and the last would go on renting meanwhile. So each is told here."""

    def living() -> set[int]:
        return {pid for pid, (_, group) in process_table().items() if group == process.pid}

    assert process.stdin is not None
    process.stdin.close()
    began, told = time.monotonic(), set[int]()
    while (pids := living()) and time.monotonic() < began + STOP_LIMIT_S:
        time.sleep(0.2)
        for pid in (pids & flow_pids()) - told if time.monotonic() > began + CANCEL_FIRST_S else ():
            told.add(pid)
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def tear_down_runs(runs: set[tuple[str, str]]) -> None:
    """Ends whatever the runs' own teardown left."""
    left: dict[str, str] = {}
    for project in {project for project, _ in runs}:
        controller = controller_for(Path(project))
        found, _ = reap_and_book(controller, now=True, only=lambda lease: (project, lease.run_id) in runs)  # noqa: B023
        left |= {finding.lease: str(finding.run_id) for finding in found if finding.action == "still-billing"}
    if left:
        commands = in_turn([f"`rungway cancel {run_id}`" for run_id in sorted(set(left.values()))])
        raise StillBillingError(f"{', '.join(left)} may still be billing. To stop that safely, run {commands}.")
