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
from typing import NamedTuple

from filelock import FileLock, Timeout

from rungway.errors import ConfigError, JobError
from rungway.jobs.run import SERVED_RUNS
from rungway.leasing.errors import StillBillingError
from rungway.leasing.reap import reap_and_book
from rungway.ledger.books import Books
from rungway.providers.machine.runner import process_table
from rungway.server.embedded import SERVE_FILE, SERVE_LOCK, check_reachable, controller_for, running_server
from rungway.server.launching import NO_TELEMETRY, ServerProcess, new_password
from rungway.wording import in_turn

SERVE_LOG = "serve.log"
STOP_LIMIT_S = 90
CANCEL_FIRST_S = 3


@dataclass(frozen=True)
class Api:
    url: str
    ui: str | None
    password: str | None
    """It is None for the user's own server, whose settings are in their environment already."""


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


class ServedRun(NamedTuple):
    """A line of the file in which each flow of `rungway serve` notes its run."""

    project: str
    run_id: str
    pid: int


def prefect_file() -> Path:
    """The file is in the package once that is installed, and beside it in a clone."""
    package = Path(__file__).parent.parent
    installed = package / "prefect.yaml"
    return installed if installed.exists() else package.parent / "deployments" / "prefect.yaml"


def refuse_another_projects_server(project: str) -> None:
    """The names are the same for every project, and the other's machines would no longer be reaped."""
    from prefect import get_client
    from prefect.exceptions import ObjectNotFound

    with get_client(sync_client=True) as client:
        try:
            reap = client.read_deployment_by_name("reap/default")
        except ObjectNotFound:
            return
    owner = reap.parameters.get("project")
    if owner != project and not reap.paused:
        raise ConfigError(
            f"This Prefect server runs the deployments of {owner}. Use another server or workspace, or pause "
            "reap/default there to hand them over."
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
    lock = FileLock(settings.home / SERVE_LOCK)
    path = settings.home / SERVE_FILE
    try:
        lock.acquire(timeout=0.5)
    except Timeout:
        raise ConfigError(
            f"`rungway serve` is already running on {settings.home}. For a second project, set another PREFECT_HOME "
            "and --port."
        ) from None
    password = new_password()
    # The password stays the same from one start to the next, so that a browser stays logged in.
    with suppress(OSError, ValueError, KeyError):
        password = json.loads(path.read_bytes())["password"]
    path.touch(mode=0o600)
    path.write_text(json.dumps({"format_version": 1, "url": None, "password": password}))
    try:
        server = ServerProcess(password, port)
        url = server.url
        with running_server(settings.home, server):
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
    # Our own server has one `serve` at a time, so only the user's server can belong to another project.
    if api.password is None:
        refuse_another_projects_server(str(project))
    reader, writer = os.pipe()
    arguments = str(project), str(writer), json.dumps(chosen)
    with tempfile.NamedTemporaryFile("r") as served, log_path.open("wb") as log, open(reader, "rb") as ready:  # noqa: PTH123
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "rungway.server.deployments_process", *arguments],
            env={**_runner_environment(api), SERVED_RUNS: served.name},
            cwd=project,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[writer],
            # Prefect would kill its runs within seconds of a Ctrl-C, even in the middle of a teardown.
            start_new_session=True,
        )
        os.close(writer)
        try:
            registered = _read_report(ready.readline(), log_path)
            yield registered, lambda: process.poll() is None
        finally:
            _stop(process, Path(served.name))
            tear_down_runs({(run.project, run.run_id) for run in _served_runs(Path(served.name))})


def _runner_environment(api: Api) -> dict[str, str]:
    environment = {**os.environ, **NO_TELEMETRY, "PREFECT_API_URL": api.url}
    if api.password:
        environment["PREFECT_API_AUTH_STRING"] = api.password
    environment.setdefault("PREFECT_RUNNER_POLL_FREQUENCY", "3")
    # With Prefect's own limit, five long runs would keep `reap` waiting.
    environment.setdefault("PREFECT_RUNNER_PROCESS_LIMIT", "32")
    return environment


def _read_report(line: bytes, log_path: Path) -> Registered:
    if not line:
        raise JobError(f"The deployments could not be registered. See {log_path}")
    registered = Registered(**json.loads(line))
    if registered.refusal:
        raise ConfigError(registered.refusal)
    return registered


def _served_runs(path: Path) -> list[ServedRun]:
    return [ServedRun(*json.loads(line)) for line in path.read_text().splitlines()]


def _stop(process: subprocess.Popen[bytes], served_runs_file: Path) -> None:
    """Prefect cancels its runs one after another, and the last would go on renting meanwhile. So each is told here."""

    def living() -> set[int]:
        return {pid for pid, (_, group) in process_table().items() if group == process.pid}

    assert process.stdin is not None
    process.stdin.close()
    began = time.monotonic()
    told: set[int] = set()
    while (living_pids := living()) and time.monotonic() < began + STOP_LIMIT_S:
        time.sleep(0.2)
        if time.monotonic() <= began + CANCEL_FIRST_S:
            continue
        flow_pids = {run.pid for run in _served_runs(served_runs_file)}
        for pid in (living_pids & flow_pids) - told:
            told.add(pid)
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def tear_down_runs(runs: set[tuple[str, str]]) -> None:
    """Ends whatever the runs' own teardown left. Each run is given as its project and its id."""
    left: dict[str, str] = {}
    for project in {project for project, _ in runs}:
        left |= _tear_down_in(Path(project), {run_id for its_project, run_id in runs if its_project == project})
    if left:
        commands = in_turn([f"`rungway cancel {run_id}`" for run_id in sorted(set(left.values()))])
        raise StillBillingError(f"{', '.join(left)} may still be billing. To stop that safely, run {commands}.")


def _tear_down_in(project: Path, run_ids: set[str]) -> dict[str, str]:
    """Gives the leases that may still be billing, each with the id of its run."""
    findings, _ = reap_and_book(controller_for(project), now=True, only=lambda lease: lease.run_id in run_ids)
    return {finding.lease: str(finding.run_id) for finding in findings if finding.action == "still-billing"}
