"""Runs a run's flow from the command line, and reports how it ended."""

import json
import os
import signal
import subprocess
import sys
import time
import traceback
from datetime import UTC, datetime
from types import FrameType
from typing import Any

import typer
from filelock import Timeout

from flows.signals import HELD
from leasing.errors import StillBillingError
from leasing.folders import RunFolder
from ledger.books import Books
from ledger.money import usd
from rungway.cli.live import LiveView
from rungway.cli.terminal import err, note, say, short, show_json, show_table, warn
from rungway.server import api_is_away, prefect_api
from tasks.command_work import TARGET
from tasks.errors import JobError, describe, exit_code, is_explained, worst
from tasks.progress import listening
from tasks.results import RESULT_FILE
from tasks.rung_work import unfinished_cells
from tasks.runs import CONTROLLER_LOG, RunRecord, busy, controller_lock, leases_of, load_run
from tasks.scoreboard import duration, scoreboard

STATUSES = {0: "completed", 1: "failed", 2: "invalid", 3: "over-budget", 4: "no-capacity", 5: "still-billing"}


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
            LiveView(folder.run_id, show_output=record.command is not None) as view,
            listening(view),
            prefect_api(),
        ):
            _run_flow(folder, record)
    except BaseException as raised:
        error = raised
    for number in HELD:  # only the closing words are left
        signal.signal(number, signal.SIG_IGN)

    if outage := api_is_away(error):
        error = _outcome_without_api(folder, record, attempts)
    code, message = _ending(folder, record, error, interruptions)
    document = {
        **_results(folder, record),
        "status": STATUSES.get(code, "cancelled"),
        "exit_code": code,
        "error": message,
    }
    if as_json:
        show_json(document)
    elif record.command:
        _show_command(document)
    elif document["recommended"]:
        _show_ladder(document)
    if message:
        note(message if code > 128 else f"Error: {message}", "red")
    if outage:  # at a normal exit, Prefect would go on trying to deliver its logs for minutes
        sys.stdout.flush()
        os._exit(code)
    raise typer.Exit(code)


def _outcome_without_api(
    folder: RunFolder, record: RunRecord, attempts: list[list[BaseException]]
) -> BaseException | None:
    """The steps need no API, so what they did decides the exit code, and not what Prefect could record."""
    from tasks.report import report

    warn("The Prefect API stopped answering, so its record of this run is incomplete.")
    report.fn(folder, None)
    if attempts and attempts[-1]:
        return worst(attempts[-1])
    if attempts and _all_done(folder, record):
        return None
    return JobError(f"The run cannot go on without the Prefect API. To finish it: rungway resume {folder.run_id}")


def _all_done(folder: RunFolder, record: RunRecord) -> bool:
    training = record.training
    return training is None or not any(unfinished_cells(folder, training, rung) for rung in training.experiment.rungs)


def _run_flow(folder: RunFolder, record: RunRecord) -> None:
    if record.command:
        from flows.run_command import run_command

        run_command(project=str(folder.project), run_id=folder.run_id)
    else:
        from flows.ladder import ladder

        ladder(project=str(folder.project), run_id=folder.run_id)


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


def _ending(
    folder: RunFolder, record: RunRecord, error: BaseException | None, interruptions: list[int]
) -> tuple[int, str | None]:
    if error is None:
        return 0, None
    books = Books(folder.project)
    abandoned = [lease.name for lease in leases_of(folder) if lease.is_open and not books.is_locked(lease.name)]
    if abandoned and not isinstance(error, StillBillingError):
        billing = StillBillingError(f"{', '.join(abandoned)} may still be billing. Run `rungway reap --now`.")
        error = billing if interruptions else worst([billing, error])
    elif interruptions and not abandoned:
        resumable = record.command is None or record.command.resumable
        advice = f" To go on:\n  rungway resume {folder.run_id}" if resumable else ""
        return 128 + interruptions[0], f"Stopped, with nothing left running.{advice}"
    if not is_explained(error) and not isinstance(error, OSError):
        err.print("".join(traceback.format_exception(error)), soft_wrap=True)
    return exit_code(error), describe(error)


def _results(folder: RunFolder, record: RunRecord) -> dict[str, Any]:
    now, leases = datetime.now(UTC), leases_of(folder)
    common = {"run_id": folder.run_id, "cost_usd": float(sum(lease.cost(now) for lease in leases))}
    if record.command:
        return {**common, "seconds": sum(lease.seconds(now) for lease in leases), "outputs": folder.outputs(TARGET)}
    if not (folder.path / RESULT_FILE).exists():
        return {**common, "recommended": None, "report": None, "rungs": []}
    result: dict[str, Any] = json.loads((folder.path / RESULT_FILE).read_bytes())
    result["report"] = folder.path / result["report"]
    for rung in result["rungs"]:
        rung["model_dir"] = rung["model_dir"] and folder.path / rung["model_dir"]
    return result


def _show_ladder(result: dict[str, Any]) -> None:
    chosen = [rung["rung"] for rung in result["rungs"]].index(result["recommended"])
    say()
    show_table(scoreboard(result), right=(3, 4), bold=chosen)
    say(f"\n{result['verdict']}", "bold")
    say(f"Model   {short(result['rungs'][chosen]['model_dir'])}")
    say(f"Report  {short(result['report'])}")


def _show_command(result: dict[str, Any]) -> None:
    if result["seconds"]:
        took = f"{duration(result['seconds'])} and {usd(result['cost_usd'])}"
        say(f"Run {result['run_id']}: {result['status']}, after {took}.")
        say(f"Outputs  {short(result['outputs'])}")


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
        show_json({**_results(folder, record), "status": "detached", "pid": controller.pid})
    else:
        say(f"Run {folder.run_id} goes on in the background; `kill {controller.pid}` stops it and tears down.")
        say(f"Follow it with `rungway logs -f {folder.run_id}`. Its result will be in {short(log.name)}.")
