"""Runs a run's flow from the command line, here or detached."""

import os
import signal
import subprocess
import sys
import time
from importlib import import_module
from types import FrameType

import typer
from filelock import Timeout

from leasing.folders import RunFolder
from leasing.signals import HELD
from ledger.books import Books
from rungway.cli.ending import judge_ending, outcome_without_api, results_of, show_ending
from rungway.cli.live import view_for
from rungway.cli.terminal import say, short, show_json
from rungway.prefect_server.embedded import api_is_away, prefect_api
from rungway_core.errors import JobError
from rungway_core.events import listening
from rungway_core.runs.run import CONTROLLER_LOG, RunRecord, busy, controller_lock, load_run
from rungway_core.verdict.recommendation import RESULT_FILE

# By name, because Prefect may be imported only once its settings are in place.
FLOWS = {
    "ladder": ("flows.ladder", "ladder"),
    "command": ("flows.run_command", "run_command"),
    "smoke": ("flows.smoke", "smoke"),
    "sweep": ("flows.series", "sweep"),
    "map": ("flows.series", "map_items"),
}


def control(folder: RunFolder, *, detach: bool, as_json: bool) -> None:
    record, books = load_run(folder), Books(folder.project)
    lock = books.lock(controller_lock(folder))
    try:
        lock.acquire(timeout=0.5)
    except Timeout:
        raise busy(folder) from None
    if detach:
        lock.release()
        return _detach(folder, record, as_json)
    interruptions = _interrupt_once()
    error: BaseException | None = None
    (folder.path / RESULT_FILE).unlink(missing_ok=True)
    attempts: list[list[BaseException]] = []
    try:
        with (
            listening(lambda event: attempts.append(event["errors"]) if event["event"] == "attempt_ended" else None),
            view_for(record) as view,
            listening(view),
            prefect_api(),
        ):
            _run_flow(folder, record)
    except BaseException as raised:
        error = raised
    for number in HELD:  # only the closing words are left
        signal.signal(number, signal.SIG_IGN)

    if outage := api_is_away(error):
        error = outcome_without_api(folder, record, attempts)
    code, message = judge_ending(folder, record, error, interruptions)
    show_ending(folder, record, code, message, as_json=as_json)
    if outage:  # at a normal exit, Prefect would go on trying to deliver its logs for minutes
        sys.stdout.flush()
        os._exit(code)
    raise typer.Exit(code)


def _run_flow(folder: RunFolder, record: RunRecord) -> None:
    module, name = FLOWS[record.kind]
    getattr(import_module(module), name)(project=str(folder.project), run_id=folder.run_id)


def _interrupt_once() -> list[int]:
    """The first signal unwinds the command like Ctrl-C. Later ones would only cut its clean-up short."""
    received: list[int] = []

    def handle(number: int, _: FrameType | None) -> None:
        received.append(number)
        if len(received) == 1:
            raise KeyboardInterrupt

    for number in HELD:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, handle)
    return received


def _detach(folder: RunFolder, record: RunRecord, as_json: bool) -> None:
    with (folder.path / CONTROLLER_LOG).open("ab") as log:
        controller = subprocess.Popen(
            [sys.executable, "-P", "-m", "rungway", "resume", folder.run_id, "--yes", "--project", folder.project],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    # Until it holds the run's lock, `logs -f` and `resume` would take the run for abandoned.
    while controller.poll() is None and not Books(folder.project).is_locked(controller_lock(folder)):
        time.sleep(0.1)
    if controller.poll():
        raise JobError(f"The detached controller did not start. Its log: {log.name}")
    if as_json:
        show_json({**results_of(folder, record), "status": "detached", "pid": controller.pid})
    else:
        say(f"Run {folder.run_id} goes on in the background; `kill {controller.pid}` stops it and tears down.")
        say(f"Follow it with `rungway logs -f {folder.run_id}`. Its result will be in {short(log.name)}.")
