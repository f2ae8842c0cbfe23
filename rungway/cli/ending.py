"""How a run ended: its exit code, its JSON document and its closing words."""

import json
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from leasing.errors import StillBillingError
from leasing.folders import RunFolder
from ledger.books import Books
from ledger.money import usd
from rungway.cli.terminal import err, note, say, short, show_json, show_table, warn
from rungway_core.errors import ConfigError, JobError, describe, exit_code, is_explained, worst
from rungway_core.runs.run import RunRecord, leases_of
from rungway_core.verdict.recommendation import RESULT_FILE
from rungway_core.verdict.scoreboard import duration, scoreboard
from rungway_core.work.command import TARGET
from rungway_core.work.ladder import unfinished_cells
from rungway_core.work.series.summary import series_table, shortfall, summarise_series
from rungway_core.work.smoke import smoke_result, smoke_table

SHOWN_TRIALS = 20
STATUSES = {0: "completed", 1: "failed", 2: "invalid", 3: "over-budget", 4: "no-capacity", 5: "still-billing"}


def show_ending(folder: RunFolder, record: RunRecord, code: int, message: str | None, *, as_json: bool) -> None:
    document = {
        **results_of(folder, record),
        "status": STATUSES.get(code, "cancelled"),
        "exit_code": code,
        "error": message,
    }
    if as_json:
        show_json(document)
    else:
        SHOWS[record.kind](document)
    if message:
        note(message if code > 128 else f"Error: {message}", "red")


def outcome_without_api(
    folder: RunFolder, record: RunRecord, attempts: list[list[BaseException]]
) -> BaseException | None:
    """The steps need no API, so what they did decides the exit code, and not what Prefect could record."""
    from flows.setup import set_up
    from tasks.report import report

    warn("The Prefect API stopped answering, so its record of this run is incomplete.")
    with suppress(ConfigError):
        report.fn(folder, set_up(folder.run_id, folder.project).config.budget, None)
    if attempts and attempts[-1]:
        return worst(attempts[-1])
    if attempts and _all_done(folder, record):
        return None
    return JobError(f"The run cannot go on without the Prefect API. To finish it: rungway resume {folder.run_id}")


def _all_done(folder: RunFolder, record: RunRecord) -> bool:
    training = record.training if record.kind == "ladder" else None
    if record.series and (message := shortfall(summarise_series(folder, record))):
        warn(message)
        return False
    return training is None or not any(unfinished_cells(folder, training, rung) for rung in training.experiment.rungs)


def judge_ending(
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
        resumable = record.command is None or record.command.resumable or record.series
        advice = f" To go on:\n  rungway resume {folder.run_id}" if resumable else ""
        return 128 + interruptions[0], f"Stopped, with nothing left running.{advice}"
    if not is_explained(error) and not isinstance(error, OSError):
        err.print("".join(traceback.format_exception(error)), soft_wrap=True)
    return exit_code(error), describe(error)


def results_of(folder: RunFolder, record: RunRecord) -> dict[str, Any]:
    now, leases = datetime.now(UTC), leases_of(folder)
    common = {"run_id": folder.run_id, "cost_usd": float(sum(lease.cost(now) for lease in leases))}
    seconds, stored = sum(lease.seconds(now) for lease in leases), folder.path / RESULT_FILE
    if record.kind == "command":
        return {**common, "seconds": seconds, "outputs": folder.outputs(TARGET)}
    if record.kind == "smoke":
        return {**common, "seconds": seconds, "smoke": smoke_result(folder)}
    if not stored.exists():
        return common if record.series else {**common, "recommended": None, "report": None, "rungs": []}
    result: dict[str, Any] = json.loads(stored.read_bytes())
    if record.series:
        return result | {name: folder.path / result[name] for name in ("outputs", "table")}
    result["report"] = folder.path / result["report"]
    for rung in result["rungs"]:
        rung["model_dir"] = rung["model_dir"] and folder.path / rung["model_dir"]
    return result


def _show_ladder(result: dict[str, Any]) -> None:
    if not result["recommended"]:
        return
    chosen = [rung["rung"] for rung in result["rungs"]].index(result["recommended"])
    say()
    show_table(scoreboard(result), right=(3, 4), bold=chosen)
    say(f"\n{result['verdict']}", "bold")
    if reason := result["rungs"][-1]["reason"]:
        say(f"The ladder stopped early: {reason}")
    say(f"Model   {short(result['rungs'][chosen]['model_dir'])}")
    say(f"Report  {short(result['report'])}")


def _show_command(result: dict[str, Any]) -> None:
    if result["seconds"]:
        took = f"{duration(result['seconds'])} and {usd(result['cost_usd'])}"
        say(f"Run {result['run_id']}: {result['status']}, after {took}.")
        say(f"Outputs  {short(result['outputs'])}")


def _show_smoke(result: dict[str, Any]) -> None:
    if result["smoke"]:
        say()
        show_table(
            [*smoke_table(result["smoke"]), ["Cost", f"{usd(result['cost_usd'])} for {duration(result['seconds'])}"]]
        )


def _show_series(result: dict[str, Any]) -> None:
    if "table" not in result:
        return
    header, *rows = series_table(result)
    say()
    show_table(
        [header, *rows[:SHOWN_TRIALS]], right=(len(header) - 2, len(header) - 1), bold=0 if result.get("best") else None
    )
    say(f"({len(rows) - SHOWN_TRIALS:,} more are in the table)\n" if rows[SHOWN_TRIALS:] else "")
    if "trials" in result:
        say(f"Cost     {usd(result['cost_usd'])} in all")
        if not result["best"] and result["completed"]:
            warn(f"No trial wrote a number under {result['metric']!r} to $RUNGWAY_OUTPUT_DIR/metrics.json.")
    say(
        f"Best     {short(result['outputs'] / result['best'])}"
        if result.get("best")
        else f"Outputs  {short(result['outputs'])}"
    )
    say(f"Table    {short(result['table'])}")


SHOWS = {
    "ladder": _show_ladder,
    "command": _show_command,
    "smoke": _show_smoke,
    "sweep": _show_series,
    "map": _show_series,
}
